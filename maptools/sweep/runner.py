"""Running a sweep, and writing its table and its plot."""

import contextlib
import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from maptools.core.errors import MaptoolsError, OptionError
from maptools.data.warnings import issue
from maptools.support.csv_files import write_csv
from maptools.support.files import StrPath, check_output
from maptools.support.progress import Progress, silent
from maptools.sweep.journal import append_to_journal, read_journal
from maptools.sweep.plan import Plan, make_plan
from maptools.sweep.plot import plot
from maptools.sweep.point import Outcome, Task, failure, file_digest
from maptools.sweep.trade_offs import Row, mark_best
from maptools.v1.mapping_pb2 import Warning
from maptools.v1.summary_pb2 import Summary
from maptools.version import __version__

_FIGURES = list(Summary.DESCRIPTOR.fields_by_name)
# Figures that were added after release 1.0 come last, so that every older column keeps its place.
_FIRST_FIGURES = _FIGURES.index("reads_per_frame")
_RENAMED = {"chips": "chips_used"}


def sweep(
    output: StrPath,
    file: StrPath | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    **keys: Any,
) -> list[Row]:
    """Compile every combination, write `output` (a .csv) and a plot beside it, and return the rows.

    `keys` are those of a sweep file, and replace the ones in `file`. Points that an earlier call
    with this `output` finished are not compiled again.
    """
    from maptools.sweep.workers import run_locally, run_on_cluster

    table = Path(output)
    if table.suffix.lower() != ".csv":
        raise OptionError(f"a sweep's output is a .csv file, not {output}", "output")
    if jobs is not None and jobs < 1:
        raise OptionError(f"jobs must be 1 or more, not {jobs}", "jobs")
    plan, journal = make_plan(file, keys), table.with_suffix(".jsonl")
    for path in (table, journal, table.with_suffix(".svg")):
        check_output(path, file, *plan.paths.values())
    outcomes = read_journal(journal)
    points, tasks = _tasks(plan, outcomes)
    pending = {key: task for key, task in tasks.items() if key not in outcomes}
    _write_table(table, plan, points, outcomes)
    try:
        progress("sweep", len(tasks) - len(pending), len(tasks))
        if pending:
            done = run_on_cluster(pending, scheduler) if scheduler else run_locally(pending, jobs)
            with contextlib.closing(done):
                for count, (key, outcome) in enumerate(done, len(tasks) - len(pending) + 1):
                    outcomes[key] = outcome
                    if outcome["final"]:
                        append_to_journal(journal, key, outcome)
                    progress("sweep", count, len(tasks))
    finally:
        rows = _write_table(table, plan, points, outcomes)
    plot(table.with_suffix(".svg"), rows, varied_axes(plan))
    # Points share their data, so one warning of each kind is enough.
    told: dict[str, str] = {}
    for key in reversed(tasks):
        told |= outcomes[key]["figures"].get("data_warnings", {})
    issue(Warning(code=code, message=message) for code, message in told.items())
    return rows


def varied_axes(plan: Plan) -> list[str]:
    return [name for name, values in plan.axes.items() if len(values) > 1]


def _tasks(plan: Plan, outcomes: dict[str, Outcome]) -> tuple[dict[str, Row], dict[str, Task]]:
    """Return the points and their tasks, by a key that covers all that decides an outcome."""
    from maptools.frontend import external_data_files

    @cache
    def digests(name: str, is_model: bool = False) -> list[str]:
        files = [plan.paths[name]] if name in plan.paths else []
        with contextlib.suppress(MaptoolsError):  # compiling will give the reason
            files += (
                [files[0].parent / f for f in external_data_files(files[0])] if is_model else []
            )
        return [file_digest(file) for file in files]

    points, tasks = {}, {}
    for point in plan.points():
        content = [digests(point["model"], True), digests(plan.calibration), digests(plan.data)]
        if plan.classes or any(plan.images):
            content.append([*digests(plan.classes), json.dumps(plan.images)])
        if plan.against or "age" in point:
            content.append([json.dumps([plan.against, point.get("age")])])
        try:
            settings = json_format.MessageToDict(plan.settings(point))
        except MaptoolsError as error:
            key = repr(point)
            outcomes[key] = failure(error.message, final=False)
        else:
            described = json.dumps([__version__, point["model"], content, settings, plan.analog])
            key = hashlib.sha256(described.encode()).hexdigest()
            tasks[key] = Task(
                settings=settings,
                model=str(plan.paths[point["model"]]),
                calibration=str(plan.paths.get(plan.calibration, "")),
                data=str(plan.paths.get(plan.data, "")),
                classes=str(plan.paths.get(plan.classes, "")),
                images=list(plan.images),
                analog=plan.analog,
                age=point.get("age"),
                against=plan.against,
                model_sha256=content[0][0],
            )
        points[repr(point)] = {**point, "key": key}
    return points, tasks


def _write_table(
    path: Path, plan: Plan, points: dict[str, Row], outcomes: dict[str, Outcome]
) -> list[Row]:
    header = [*plan.axes, "status", "best", *_FIGURES[:_FIRST_FIGURES]]
    header += [*(("top1", "top5") if plan.data else ()), "warnings", "reason"]
    # The axis `chips` has those that a point may use.
    header += [_RENAMED.get(name, name) for name in (*_FIGURES[_FIRST_FIGURES:], "adc_bits")]
    header += ["agreement", "snr_db"] if plan.against else []
    rows = []
    for point in points.values():
        outcome = outcomes.get(point["key"])
        status = "pending" if outcome is None else "failed" if outcome["reason"] else "ok"
        known = {**point, "status": status}
        if outcome:
            known |= {_RENAMED.get(name, name): v for name, v in outcome["figures"].items()}
            known["reason"] = outcome["reason"]
        rows.append({column: known.get(column) for column in header})
    mark_best(rows)
    write_csv(path, header, (list(row.values()) for row in rows))
    return rows
