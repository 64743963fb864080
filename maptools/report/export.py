"""Choosing what to write from an output's name."""

from pathlib import Path

from maptools.core.errors import OptionError
from maptools.core.stage_table import require_stage
from maptools.report.rate_curve import Planner
from maptools.support.csv_files import write_csv
from maptools.support.errors import suggest
from maptools.support.files import StrPath, atomic_write
from maptools.support.progress import Progress, silent
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import Stage

# The stage that each part needs. The first of each kind is the default.
DRAWINGS = {
    "floor-plan": Stage.STAGE_PLACE,
    "origin-graph": Stage.STAGE_IMPORT,
    "host-graph": Stage.STAGE_DISPATCH,
    "device-graph": Stage.STAGE_DISPATCH,
    "ctg": Stage.STAGE_TILE,
}
TABLES = {
    "layers": Stage.STAGE_DISPATCH,
    "tiles": Stage.STAGE_TILE,
    "connections": Stage.STAGE_TILE,
    "links": Stage.STAGE_ROUTE,
    "host-operators": Stage.STAGE_DISPATCH,
}
PARTS = [*DRAWINGS, *TABLES]
_PARTS_OF = {
    ".html": {"page": Stage.STAGE_IMPORT},
    ".svg": DRAWINGS,
    ".dot": DRAWINGS,
    ".csv": TABLES,
}


def write_report(
    mapping: Mapping,
    output: StrPath,
    part: str | None,
    title: str,
    planner: Planner | None = None,
    progress: Progress = silent,
) -> None:
    """Write one part of a verified mapping, in the format that `output` is named for.

    With a `planner`, a page also has the curve of rate against tiles.
    """
    suffix = Path(output).suffix.lower()
    if suffix not in _PARTS_OF:
        raise OptionError(f"cannot write {output}: its name must end in {', '.join(_PARTS_OF)}")
    parts = _PARTS_OF[suffix]
    part = part or next(iter(parts))
    if part not in parts:
        raise OptionError(f"a {suffix} file cannot hold {part!r}; {suggest(part, parts)}", "part")
    require_stage(mapping, parts[part], f"for its {part}")

    from maptools.report import floor_plan, graphs, page, tables
    from maptools.report.index import Index

    progress("report", 0, 1)
    index = Index(mapping)
    if suffix == ".csv":
        rows = tables.TABLES[part](index)
        write_csv(
            output,
            list(rows[0] if rows else tables.LEAST_COLUMNS[part]),
            (list(row.values()) for row in rows),
        )
        return
    if suffix == ".html":
        text = page.render(index, title, planner, progress)
    elif part == "floor-plan":
        text = floor_plan.as_svg(index) if suffix == ".svg" else floor_plan.as_dot(index)
    else:
        drawings = graphs.GRAPHS[part](index)
        text = graphs.draw(drawings)[0] if suffix == ".svg" else next(drawings).as_dot()
    with atomic_write(output) as file:
        file.write(text.encode())
