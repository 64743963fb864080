"""What a notebook shows of an artifact: its overview and its floor plan, both kept small."""

from markupsafe import Markup

from maptools.report import floor_plan
from maptools.report.index import Index
from maptools.report.overview import on_meshes, overview
from maptools.report.templates import template
from maptools.v1.mapping_pb2 import Mapping

# A notebook stores every cell's output.
_MOST_TILES = 1024
_MOST_SVG_LETTERS = 500_000


def render(mapping: Mapping, warnings: list[str]) -> str:
    """Return a fragment of HTML for a verified mapping."""
    rows, svg, note = overview(mapping), "", ""
    if mapping.HasField("deployment") and not mapping.HasField("ctg"):
        tiles, mesh = len(mapping.deployment.tiles), mapping.deployment.mesh
        rows.insert(0, ("tiles", f"{tiles}, {on_meshes(mapping, mesh.width, mesh.height)}"))
        note = "This artifact was stripped for a runtime, so it has no floor plan."
    elif mapping.layout.placements:
        if len(mapping.layout.placements) <= _MOST_TILES:
            svg = floor_plan.as_svg(Index(mapping))
        if not 0 < len(svg) <= _MOST_SVG_LETTERS:
            svg, note = "", "The floor plan is too large to show here; maptools.report draws it."
    return template("notebook.html").render(
        rows=rows, warnings=warnings, floor_plan=Markup(svg), note=note
    )
