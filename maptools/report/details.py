"""What the page's script shows on a click, as plain data."""

from collections import defaultdict
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import Message

from maptools.core.config_dicts import to_dict
from maptools.core.enums import enum_word
from maptools.core.geometry import PhysicalTile
from maptools.core.regions import Rect
from maptools.core.shapes import sides
from maptools.report.copies import divisions, outline
from maptools.report.cuts import Crossing, bridge_load, crossings
from maptools.report.floor_plan import MARGIN, PITCH, dead_links
from maptools.report.index import (
    Index,
    bridges_read,
    bridges_written,
    kind_of,
    rows_used,
    size_text,
)
from maptools.report.places import place_of
from maptools.report.programs import Listed
from maptools.report.ties import Tie
from maptools.support.text import printable
from maptools.support.units import plain, with_prefix
from maptools.v1.deployment_pb2 import Router
from maptools.v1.geometry_pb2 import Port
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_DEVICE, Bridge


def details(index: Index) -> dict[str, Any]:
    """Places are spots of the sheet, from which the script works out program and position."""
    joined, sheet = defaultdict(list), index.sheet
    for connection in index.connections:
        for number in (*connection.sources, *connection.targets):
            joined[number].append(connection.id)
    routers = {
        sheet.spot(r.program, PhysicalTile.from_message(r.position)): r
        for r in index.mapping.deployment.routers
    }
    busiest_out: dict[PhysicalTile, int] = defaultdict(int)
    for link in index.links:
        if not link.merges:
            source = sheet.spot(link.program, link.edge.source)
            busiest_out[source] = max(busiest_out[source], link.load)
    # Most of a config repeats from tile to tile, so each distinct line is stored once.
    lines: dict[tuple[str, str], int] = {}
    # A picture of regions on the page is named for its first root.
    pictures = {
        index.names[root][:2]: roots[0]
        for layer in index.copies_of
        for roots in divisions(index, layer).values()
        for root in roots
    }
    tiles = []
    for number, at in enumerate(index.spots):
        tile = index.tiles[number]
        config = [(key, _text(value)) for key, value in to_dict(tile.config).items()]
        analyzed = index.mapping.analysis.tiles
        tiles.append(
            {
                "id": index.names[number],
                "at": at,
                "used": round(index.used_share(number), 4),
                "busy": round(analyzed[number].busy_share, 4) if analyzed else 0,
                "traffic": round(busiest_out[at] / max(index.mapping.summary.peak_load, 1), 4),
                "facts": [lines.setdefault(line, len(lines)) for line in _facts(index, number)],
                "config": [lines.setdefault(line, len(lines)) for line in config],
                "connections": joined[number],
            }
        )
        if bridges := sorted({*bridges_read(tile), *bridges_written(tile)}):
            tiles[-1]["bridges"] = bridges
        if tile.config.HasField("region"):
            region = outline(index.footprints[number].region)
            tiles[-1] |= {"picture": pictures[index.names[number][:2]], "region": region}
    return {
        "pitch": PITCH,
        "margin": MARGIN,
        "mesh": (sheet.mesh.width, sheet.mesh.height),
        "programs": [
            {"origin": origin, "facts": _program_facts(program)}
            for program, origin in zip(index.programs, sheet.origins, strict=True)
        ],
        "layers": [printable(layer.name) for layer in index.layers],
        "tiles": tiles,
        "lines": list(lines),
        "routers": {f"{at.x},{at.y}": _tables(router) for at, router in routers.items()},
        "connections": [
            {
                "kind": kind_of(connection),
                "load": with_prefix(connection.load),
                "pixels": str(Rect.from_message(connection.pixels))
                if connection.HasField("pixels")
                else "",
                "sources": list(connection.sources),
                "targets": list(connection.targets),
                "channel": route.virtual_channel
                if (route := index.routes.get(connection.id))
                else None,
            }
            for connection in index.connections
        ],
        # There are several for each tile, so they go without keys.
        "links": [
            (
                *sheet.edge(link.program, link.edge),
                link.load,
                with_prefix(link.load),
                [user.id for user in link.connections],
            )
            for link in index.links
        ],
        "bridges": [_bridge(bridge) for bridge in index.bridges],
        "cuts": list(map(_crossing, crossings(index))),
        "deadTiles": list(map(PhysicalTile.from_message, index.mapping.chip.dead_tiles)),
        "deadLinks": [sheet.edge(*link) for link in dead_links(index)],
        "ties": [_tie(index, tie) for tie in (index.ties.bottleneck, *index.ties.busiest)]
        if index.ties
        else [],
    }


def _tie(index: Index, tie: Tie) -> dict[str, Any]:
    return {
        "time": with_prefix(tie.first.busy_seconds, "s"),
        "parts": [
            (printable(p.description), place_of(index, p), list(p.layers)) for p in tie.parts
        ],
    }


def _bridge(bridge: Bridge) -> dict[str, Any]:
    view, channels = bridge.view, bridge.channels
    ways = (
        ("from an earlier program", "to a later program")
        if bridge.cut
        else ("from the host", "to the host")
    )
    return {
        "way": ways[bridge.direction != BRIDGE_DIRECTION_TO_DEVICE],
        "tensor": printable(view.tensor.name),
        "facts": [
            ("channels", f"{channels.first} to {channels.end - 1}"),
            ("pixels", size_text(sides(view.shape))),
            ("load", f"{with_prefix(bridge_load(bridge))} values an image"),
            ("device segment", str(bridge.segment)),
        ],
    }


def _crossing(cut: Crossing) -> dict[str, Any]:
    return {
        "ends": (cut.sent.id, cut.received.id),
        "programs": (cut.source, cut.target),
        "what": f"{cut.kind} of layer {cut.layer}, channels {cut.channels}",
        "way": cut.way,
    }


def _program_facts(program: Listed) -> list[tuple[str, str]]:
    facts = [("chip", str(program.chip)), ("phase", str(program.phase))]
    facts += [("tiles", f"{program.tiles:,}"), ("layers", program.layers_text)]
    if program.frames_per_second:
        facts.append(("rate alone", f"{plain(program.frames_per_second)} frames/s"))
    return facts


def _text(value: object) -> str:
    if isinstance(value, Message):
        value = text_format.MessageToString(value, as_one_line=True)
    return printable(str(value))


def _facts(index: Index, number: int) -> list[tuple[str, str]]:
    mapping, tile = index.mapping, index.tiles[number]
    crossbar = mapping.chip.crossbar
    used = f"{rows_used(tile)}×{index.columns_used(number)} of {crossbar.rows}×{crossbar.cols}"
    footprint = index.footprints[number]
    each = f", of {size_text(footprint.pack)} pixels each" if footprint.pack_pixels > 1 else ""
    facts = [("crossbar", used), ("reads", f"{footprint.reads:,} an image{each}")]
    if tile.HasField("sums_input"):
        facts.append(("cut cluster", "adds the partial sums of the piece before"))
    if tile.HasField("sums_output"):
        facts.append(("cut cluster", "hands its partial sums to the next piece"))
    if tile.config.HasField("region"):
        facts += [("its region", str(footprint.region)), ("its input", str(footprint.read))]
    if mapping.analysis.tiles:
        figures, buffers = mapping.analysis.tiles[number], mapping.deployment.tiles[number].buffers
        facts.append(("busy", f"{figures.busy_share:.1%}"))
        facts.append(("energy", f"{with_prefix(figures.energy_joules_per_frame, 'J')} a frame"))
        for kind in ("window", "pool", "merge", "gather"):
            if size := getattr(buffers, kind):
                facts.append((f"{kind} buffer", f"{size:,} values"))
    return facts


def _tables(router: Router) -> list[tuple[str, str, str]]:
    def ports(*numbers: int) -> str:
        return ", ".join(enum_word(Port.DESCRIPTOR, number) for number in numbers)

    rows = [
        (ports(r.input), str(r.virtual_channel), ports(*r.outputs)) for r in router.packet_table
    ]
    if router.HasField("merge"):
        rows.append((ports(*router.merge.inputs), "merge", ports(router.merge.output)))
    return rows
