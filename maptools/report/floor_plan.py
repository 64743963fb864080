"""The floor plan: tiles coloured by layer, and links by their load."""

import math
from itertools import product
from typing import Any

import numpy as np

from maptools.core.geometry import MeshEdge, PhysicalTile
from maptools.core.regions import Rect
from maptools.report.cuts import CUT_EDGE, crossings, maker_loads
from maptools.report.dot import Drawing
from maptools.report.index import Index, Link, bridges_read, bridges_written
from maptools.report.places import Place, place_of
from maptools.report.templates import template
from maptools.support.units import with_prefix

# The distance between two tiles, and half a tile's side.
PITCH, HALF = 64, 18
# The room for the numbers of the axes.
MARGIN = 22
# How far an arrow keeps to the right of its link's middle, so that both directions show.
_LANE = 8
HEAT = ("#b9c2cf", "#f2b035", "#e2552b", "#7f1236")


def heat(share: float) -> str:
    """Return the colour of a share from 0 to 1."""
    stops = np.array([list(bytes.fromhex(stop[1:])) for stop in HEAT])
    at = np.linspace(0, 1, len(HEAT))
    return "#" + bytes(round(np.interp(share, at, shade)) for shade in stops.T).hex()


def _warmth(index: Index, link: Link) -> float:
    # Loads span orders of magnitude, and on a straight scale all but a few would look alike.
    return math.sqrt(link.load / max(index.mapping.summary.peak_load, link.load))


def _centre(tile: PhysicalTile) -> tuple[int, int]:
    return tile.x * PITCH + PITCH // 2, tile.y * PITCH + PITCH // 2


def _along(edge: MeshEdge, points: list[tuple[float, float]]) -> str:
    """Return a polygon, given as distances along an edge and to its right."""
    x, y = _centre(edge.source)
    dx, dy = edge.target.x - edge.source.x, edge.target.y - edge.source.y
    return " ".join(
        f"{x + along * dx - across * dy:g},{y + along * dy + across * dx:g}"
        for along, across in points
    )


def _arrow(edge: MeshEdge, width: float) -> str:
    start, tip = HALF + 1, PITCH - HALF - 1
    half = [(start, width / 2), (tip - 8, width / 2), (tip - 8, width / 2 + 3)]
    outline = [*half, (tip, 0), *((along, -across) for along, across in reversed(half))]
    return _along(edge, [(along, _LANE + across) for along, across in outline])


def _strip(edge: MeshEdge, start: int, left: int, right: int) -> str:
    end = PITCH - start
    return _along(edge, [(start, left), (end, left), (end, right), (start, right)])


def _frames(index: Index) -> list[str]:
    """Return a polygon around each part that ties as the bottleneck."""

    def square(at: PhysicalTile, half: int, right: int = 0, down: int = 0) -> str:
        x, y = _centre(at)
        corners = (-half, -half), (half, -half), (half, half), (-half, half)
        return " ".join(f"{x + right + dx},{y + down + dy}" for dx, dy in corners)

    def around(place: Place) -> list[str]:
        if place.kind == "tile":
            return [square(index.spots[place.number], HALF + 5)]
        if place.kind == "link":
            edge, merges, _, program = index.links[place.number]
            sides = (-HALF - 2, HALF + 2) if merges else (0, 2 * _LANE)
            return [_strip(index.sheet.edge(program, edge), HALF - 2, *sides)]
        down = 22 if index.bridges[place.number].cut else -22
        return [square(index.spots[n], 9, -22, down) for n in index.tiles_at[place.number]]

    parts = index.ties.bottleneck.parts if index.ties else []
    places = dict.fromkeys(place_of(index, part) for part in parts)
    return [frame for place in places if place for frame in around(place)]


def _link(index: Index, link: Link) -> dict[str, Any]:
    edge, load = index.sheet.edge(link.program, link.edge), with_prefix(link.load)
    if link.merges:
        # It reaches under the round corners of both tiles.
        points = _strip(edge, HALF - 6, -HALF, HALF)
        colour = index.colour(index.names[link.connections[0].targets[0]].layer)
    else:
        warmth = _warmth(index, link)
        points, colour = _arrow(edge, round(2 + 5 * warmth, 1)), heat(warmth)
    ends = f"{link.edge.source} to {link.edge.target}{index.where(link.program)}"
    label = f"{link.kind} {ends}: {load} values an image"
    return {"merges": link.merges, "points": points, "colour": colour, "label": label}


def dead_links(index: Index) -> list[tuple[int, MeshEdge]]:
    """Return them for each program, as all chips are equal."""
    edges = list(map(MeshEdge.from_message, index.mapping.chip.dead_links))
    return [(program.number, edge) for program in index.programs for edge in edges]


def as_svg(index: Index) -> str:
    mapping, sheet = index.mapping, index.sheet

    def split(bridges: list[int]) -> tuple[list[int], list[int]]:
        """Return the model's own, and the cuts."""
        cuts = [number for number in bridges if index.bridges[number].cut]
        return [number for number in bridges if number not in cuts], cuts

    tiles: list[dict[str, Any]] = [
        {
            "at": _centre(spot),
            "where": index.where(tile.program),
            "name": name,
            "layer": index.layers[name.layer],
            "colour": index.colour(name.layer),
            "is_root": not any(name[2:]),
            "enters": split(sorted(set(bridges_read(tile)))),
            "leaves": split(bridges_written(tile)),
            "region": tile.config.HasField("region") and Rect.from_message(tile.config.region),
        }
        for name, tile, spot in zip(index.names, index.tiles, index.spots, strict=True)
    ]
    dead = {PhysicalTile.from_message(tile) for tile in mapping.chip.dead_tiles}
    sites = {(link.program, end) for link in index.links for end in link.edge}
    sites |= {(program.number, at) for program in index.programs for at in dead}
    return template("floor_plan.svg").render(
        pitch=PITCH,
        half=HALF,
        margin=MARGIN,
        sheet=sheet,
        programs=index.programs,
        tiles=tiles,
        links=[_link(index, link) for link in index.links],
        sites=[
            (
                f"{at}{index.where(program)}",
                spot := sheet.spot(program, at),
                _centre(spot),
                at in dead,
            )
            for program, at in sorted(sites - index.tile_numbers.keys())
        ],
        dead_links=[
            (edge, index.where(program), *map(_centre, sheet.edge(program, edge)))
            for program, edge in dead_links(index)
        ],
        frames=_frames(index),
        cut_colour=CUT_EDGE["color"],
    )


def as_dot(index: Index) -> str:
    """Nodes are pinned to their places, for Graphviz's neato."""
    drawing = Drawing("", {"layout": "neato"})
    several = len(index.programs) > 1

    def pinned(x: float, y: float) -> str:
        return f"{x * 1.2:g},{-y * 1.2:g}!"

    def node(program: int, at: PhysicalTile, **settings: Any) -> str:
        name = f"p{at.x}_{at.y}" + f"_in{program}" * several
        if name not in drawing.nodes:
            pos = pinned(*index.sheet.spot(program, at))
            drawing.node(name, pos=pos, **(settings or {"shape": "point"}))
        return name

    for own, (x, y) in zip(index.programs, index.sheet.origins, strict=True) if several else ():
        label = [f"program {own.number}", f"chip {own.chip}, phase {own.phase}"]
        look = {"shape": "plaintext", "style": ""}
        drawing.node(f"program{own.number}", pos=pinned(x, y - 0.6), label=label, **look)
    nodes = []
    for name, (program, at) in zip(index.names, index.tile_numbers, strict=True):
        look = {"tooltip": index.layers[name.layer].name, "fillcolor": index.colour(name.layer)}
        nodes.append(node(program, at, label=",".join(map(str, name)), **look))
    for cut in crossings(index):
        loads = maker_loads(index, cut)
        for maker, reader in product(loads, index.tiles_at[cut.received.id]):
            drawing.edge(nodes[maker], nodes[reader], "cut", tooltip=loads[maker], **CUT_EDGE)
    for link in index.links:
        ends = node(link.program, link.edge.source), node(link.program, link.edge.target)
        if link.merges:
            drawing.edge(*ends, "merge", style="dotted")
        else:
            warmth = _warmth(index, link)
            width = f"{1 + 3 * warmth:.1f}"
            drawing.edge(*ends, tooltip=link.load, color=heat(warmth), penwidth=width)
    return drawing.as_dot()
