"""The report as one HTML file that needs nothing else."""

import base64
import hashlib
from functools import partial
from typing import Any

from markupsafe import Markup

from maptools.core.enums import enum_word
from maptools.core.errors import MaptoolsError
from maptools.core.shapes import images_per_frame
from maptools.core.stage_table import has_stage
from maptools.report import floor_plan, graphs, shapes, tables
from maptools.report.array import describe_array
from maptools.report.copies import divisions
from maptools.report.cuts import crossings
from maptools.report.details import connection_details, details
from maptools.report.export import DRAWINGS
from maptools.report.index import Index
from maptools.report.limit import find_limit
from maptools.report.places import place_of
from maptools.report.programs import arrangement, batch
from maptools.report.rate_curve import Planner, rate_curve
from maptools.report.signal import signal_chart
from maptools.report.templates import ASSETS, template
from maptools.report.timeline import timeline
from maptools.support.progress import Progress
from maptools.support.text import printable
from maptools.v1.analysis_pb2 import Breakdown
from maptools.v1.noc_pb2 import DLEMethod, DREMethod
from maptools.v1.options_pb2 import Stage

_GRAPH_TITLES = {
    "device-graph": "Device graph",
    "ctg": "CTG",
    "origin-graph": "Origin graph",
    "host-graph": "Host graph",
}
_COMPONENTS = {"adcs": "ADCs", "dacs": "DACs", "digital": "other digital parts"}
# The page has one script, made of these. Each uses only those before it.
_SCRIPTS = (
    *("columns", "dom", "keyboard", "zoom", "tables", "places", "shapes", "far_view", "plan"),
    *("plan_keys", "views", "lists", "selection", "graphs", "start"),
)


def render(index: Index, title: str, planner: Planner | None, progress: Progress) -> str:
    mapping = index.mapping
    options, supplied = mapping.provenance.options, mapping.provenance.supplied_stages
    methods = {
        Stage.STAGE_PLACE: ("placed", enum_word(DLEMethod.DESCRIPTOR, options.place)),
        Stage.STAGE_ROUTE: ("routed", enum_word(DREMethod.DESCRIPTOR, options.route)),
    }
    script = "\n".join((ASSETS / "scripts" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    data, looks = details(index, progress) if index.positions else ({}, [])
    data["layers"] = [printable(layer.name) for layer in index.layers]
    data["connections"] = connection_details(index)
    parts = [part for part in _GRAPH_TITLES if has_stage(mapping, DRAWINGS[part])]
    drawn: list[dict[str, Any]] = []
    for part in parts:
        progress("graphs", len(drawn), len(parts))
        drawn.append(_graph(index, part))
    progress("page", 0, 1)
    return template("report.html").render(
        title=title,
        mapping=mapping,
        index=index,
        place_of=partial(place_of, index),
        images=images_per_frame(mapping),
        limit=find_limit(mapping),
        timeline=timeline(mapping),
        programs=index.programs,
        arrangement=arrangement(mapping),
        batch=batch(mapping),
        crossings=list(crossings(index)),
        methods=[
            f"{verb} by {'another tool' if stage in supplied else method}"
            for stage, (verb, method) in methods.items()
            if has_stage(mapping, stage)
        ],
        floor_plan=Markup(floor_plan.empty_svg(index)) if index.positions else "",
        looks=looks,
        half=shapes.HALF,
        heat=shapes.HEAT,
        graphs=drawn,
        layers=tables.layers(index),
        divisions=[divisions(index, layer.id) for layer in index.layers],
        replicated=any(
            t.config.HasField("region") or t.config.HasField("pack") for t in index.tiles
        ),
        curve=rate_curve(mapping, planner(mapping)) if planner and index.tiles else None,
        signal=signal_chart(mapping),
        host_operators=tables.host_operators(index),
        array=describe_array(mapping),
        energies=_components(mapping.analysis.energy_joules),
        areas=_components(mapping.analysis.areas_mm2),
        details=data,
        style=Markup((ASSETS / "report.css").read_text("utf-8")),
        script=Markup(script),
        # The page may run this script and no other.
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _graph(index: Index, part: str) -> dict[str, Any]:
    try:
        svg, caption = graphs.draw(graphs.GRAPHS[part](index))
    except MaptoolsError as error:
        svg, caption = "", f"Not shown: {error}."
    return {"part": part, "title": _GRAPH_TITLES[part], "svg": Markup(svg), "caption": caption}


def _components(breakdown: Breakdown) -> list[tuple[str, float, float]]:
    """Return each component's name, amount and share."""
    amounts = {field.name: getattr(breakdown, field.name) for field in breakdown.DESCRIPTOR.fields}
    total = sum(amounts.values()) or 1
    return [
        (_COMPONENTS.get(name, name), amount, amount / total) for name, amount in amounts.items()
    ]
