"""What the page's script shows on a click, as plain data."""

from functools import cache
from typing import Any

from maptools.core.enums import enum_word
from maptools.core.geometry import PhysicalTile
from maptools.core.regions import Rect
from maptools.core.shapes import sides
from maptools.report import tables
from maptools.report.columns import Column, lists, numbers, repeated, table, texts
from maptools.report.cuts import Crossing, bridge_load, crossings
from maptools.report.index import Index, size_text
from maptools.report.places import place_of
from maptools.report.programs import Listed
from maptools.report.shapes import MARGIN, PITCH, Look, dead_links, shapes, step_of
from maptools.report.ties import Tie
from maptools.report.tile_details import tile_details
from maptools.support.progress import Progress
from maptools.support.text import printable
from maptools.support.units import plain, with_prefix
from maptools.v1.deployment_pb2 import MergeRoute, PacketRoute
from maptools.v1.geometry_pb2 import Port
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_DEVICE, Bridge


def details(index: Index, progress: Progress) -> tuple[dict[str, Any], list[Look]]:
    """Return the data of a placed mapping, and the looks that its shapes name by number.

    Places are spots of the sheet, from which the script works out program and position.
    """
    sheet, looks = index.sheet, dict[Look, int]()
    data = {
        "pitch": PITCH,
        "margin": MARGIN,
        "mesh": (sheet.mesh.width, sheet.mesh.height),
        "sheet": (sheet.width, sheet.height),
        "programs": [
            {"origin": origin, "facts": _program_facts(program)}
            for program, origin in zip(index.programs, sheet.origins, strict=True)
        ],
        "bridges": [_bridge(index, bridge) for bridge in index.bridges],
        "cuts": list(map(_crossing, crossings(index))),
        "deadTiles": list(map(PhysicalTile.from_message, index.mapping.chip.dead_tiles)),
        "deadLinks": [sheet.edge(*link) for link in dead_links(index)],
    }
    long = {
        "shapes": lambda index: _shapes(index, looks),
        "tiles": tile_details,
        "links": _links,
        "routers": _routers,
        "ties": _ties,
    }
    for done, (name, make) in enumerate(long.items()):
        progress("floor plan", done, len(long))
        data[name] = make(index)
    return data, list(looks)


def connection_details(index: Index) -> dict[str, Any]:
    """Return what the table of connections needs, which it also has before they are placed."""
    rows, roots = tables.connections(index), index.roots
    carried = "{pixels_height}×{pixels_width} from row {pixels_top}, column {pixels_left}"
    return table(
        kind=repeated(row["kind"] for row in rows),
        root=numbers(roots),
        rootName=texts([row["root"] for row in rows]),
        layer=numbers(index.names[root].layer for root in roots),
        program=numbers(row["program"] for row in rows),
        others=numbers(row["other_tiles"] for row in rows),
        sources=lists([connection.sources for connection in index.connections]),
        targets=lists([connection.targets for connection in index.connections]),
        load=_amounts([row["load"] for row in rows]),
        hopLoad=_amounts([row.get("hop_load") or 0 for row in rows]),
        carried=texts([carried.format(**row) if row["pixels_height"] else "" for row in rows]),
        pixels=texts(
            [
                str(Rect.from_message(connection.pixels)) if connection.HasField("pixels") else ""
                for connection in index.connections
            ]
        ),
        channel=repeated(
            route.virtual_channel if (route := index.routes.get(connection.id)) else None
            for connection in index.connections
        ),
    )


def _amounts(values: list[int]) -> Column:
    """Each is a number to sort by, and its text."""
    column = repeated(values)
    return column | {"values": [{"value": n, "text": with_prefix(n)} for n in column["values"]]}


def _shapes(index: Index, looks: dict[Look, int]) -> dict[str, Any]:
    return {
        kind: table(
            x=repeated(shape.centre[0] for shape in own),
            y=repeated(shape.centre[1] for shape in own),
            look=numbers(looks.setdefault(shape.look, len(looks)) for shape in own),
        )
        for kind, own in shapes(index).items()
    }


def _links(index: Index) -> dict[str, Any]:
    return table(
        step=repeated(step_of(link.edge) for link in index.links),
        load=_amounts([link.load for link in index.links]),
        connections=lists([link.connections for link in index.links]),
    )


def _routers(index: Index) -> dict[str, Any]:
    def ports(*numbers: int) -> str:
        return ", ".join(enum_word(Port.DESCRIPTOR, number) for number in numbers)

    @cache
    def packet_row(encoded: bytes) -> tuple[str, str, str]:
        row = PacketRoute.FromString(encoded)
        return ports(row.input), str(row.virtual_channel), ports(*row.outputs)

    @cache
    def merge_row(encoded: bytes) -> tuple[str, str, str]:
        row = MergeRoute.FromString(encoded)
        return ports(*row.inputs), "merge", ports(row.output)

    spots, rows = [], []
    for router in index.mapping.deployment.routers:
        spots.append(index.sheet.spot(router.program, PhysicalTile.from_message(router.position)))
        rows.append([packet_row(row.SerializeToString()) for row in router.packet_table])
        if router.HasField("merge"):
            rows[-1].append(merge_row(router.merge.SerializeToString()))
    return table(at=lists(spots), rows=lists(rows, repeated))


def _ties(index: Index) -> list[dict[str, Any]]:
    ties = index.ties
    return [_tie(index, tie) for tie in (ties.bottleneck, *ties.busiest)] if ties else []


def _tie(index: Index, tie: Tie) -> dict[str, Any]:
    places = [place_of(index, part) for part in tie.parts]
    parts = table(
        name=texts([printable(part.description) for part in tie.parts]),
        kind=repeated(place and place.kind for place in places),
        number=numbers(place.number if place else 0 for place in places),
        layers=lists([part.layers for part in tie.parts]),
    )
    return {"time": with_prefix(tie.first.busy_seconds, "s"), "parts": parts}


def _bridge(index: Index, bridge: Bridge) -> dict[str, Any]:
    view, channels = bridge.view, bridge.channels
    ways = (
        ("from an earlier program", "to a later program")
        if bridge.cut
        else ("from the host", "to the host")
    )
    return {
        "way": ways[bridge.direction != BRIDGE_DIRECTION_TO_DEVICE],
        "tensor": printable(view.tensor.name),
        "tiles": index.tiles_at[bridge.id],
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
