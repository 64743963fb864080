"""What stands where on the floor plan. A drawing and the page's script both place these shapes."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from maptools.core.geometry import MeshEdge, PhysicalTile
from maptools.report.index import Index, Link, bridges_read, bridges_written
from maptools.report.places import Place, place_of

# The distance between two tiles, and half a tile's side.
PITCH, HALF = 64, 18
# The room for the numbers of the axes.
MARGIN = 22
# How far an arrow keeps to the right of its link's middle, so that both directions show.
_LANE = 8
HEAT = ("#b9c2cf", "#f2b035", "#e2552b", "#7f1236")
_STOPS = np.array([list(bytes.fromhex(stop[1:])) for stop in HEAT])

Step = tuple[int, int]


class Look(NamedTuple):
    """How a shape is drawn about its centre. `form` is a case in assets/looks.svg."""

    form: str
    group: str
    colour: str = ""
    points: str = ""
    # The rest is for a tile.
    layer: int = 0
    is_root: bool = False
    # The bridges that it reads and those that it writes, and then the same of cuts.
    bridges: tuple[tuple[int, ...], ...] = ()


class Shape(NamedTuple):
    centre: tuple[int, int]
    look: Look


def shapes(index: Index) -> dict[str, list[Shape]]:
    """Return them by kind, each in the order of its numbers."""
    return {
        "link": _links(index),
        "site": [
            Shape(_centre(index.sheet.spot(program, at)), Look(form, "others"))
            for program, at, form in sites(index)
        ],
        "dead-link": [
            Shape(_middle(index.sheet.edge(*link)), Look("dead link", "others"))
            for link in dead_links(index)
        ],
        "tile": [Shape(_centre(at), _tile(index, n)) for n, at in enumerate(index.spots)],
        "frame": _frames(index),
    }


def sites(index: Index) -> list[tuple[int, PhysicalTile, str]]:
    """Return the program and position of each router without a tile, and of each dead tile."""
    dead = {PhysicalTile.from_message(tile) for tile in index.mapping.chip.dead_tiles}
    found = {(link.program, end) for link in index.links for end in link.edge}
    found |= {(program.number, at) for program in index.programs for at in dead}
    return [
        (program, at, "dead tile" if at in dead else "router")
        for program, at in sorted(found - index.tile_numbers.keys())
    ]


def dead_links(index: Index) -> list[tuple[int, MeshEdge]]:
    """Return them for each program, as all chips are equal."""
    edges = list(map(MeshEdge.from_message, index.mapping.chip.dead_links))
    return [(program.number, edge) for program in index.programs for edge in edges]


def heat(share: float) -> str:
    """Return the colour of a share from 0 to 1."""
    at = np.linspace(0, 1, len(HEAT))
    return "#" + bytes(round(np.interp(share, at, shade)) for shade in _STOPS.T).hex()


def warmth(index: Index, load: int) -> float:
    # Loads span orders of magnitude, and on a straight scale all but a few would look alike.
    return math.sqrt(load / max(index.mapping.summary.peak_load, load))


def _centre(tile: PhysicalTile) -> tuple[int, int]:
    return tile.x * PITCH + PITCH // 2, tile.y * PITCH + PITCH // 2


def _middle(edge: MeshEdge) -> tuple[int, int]:
    (x, y), (dx, dy) = _centre(edge.source), step_of(edge)
    return x + dx * PITCH // 2, y + dy * PITCH // 2


def step_of(edge: MeshEdge) -> Step:
    (x, y), (to_x, to_y) = edge
    return to_x - x, to_y - y


def _start(index: Index, link: Link) -> tuple[int, int]:
    return _centre(index.sheet.spot(link.program, link.edge.source))


def _along(step: Step, points: list[tuple[float, float]]) -> str:
    """Return a polygon, given as distances along a step and to its right."""
    dx, dy = step
    return " ".join(
        f"{along * dx - across * dy:g},{along * dy + across * dx:g}" for along, across in points
    )


def _arrow(step: Step, width: float) -> str:
    start, tip = HALF + 1, PITCH - HALF - 1
    half = [(start, width / 2), (tip - 8, width / 2), (tip - 8, width / 2 + 3)]
    outline = [*half, (tip, 0), *((along, -across) for along, across in reversed(half))]
    return _along(step, [(along, _LANE + across) for along, across in outline])


def _strip(step: Step, start: int, left: int, right: int) -> str:
    end = PITCH - start
    return _along(step, [(start, left), (end, left), (end, right), (start, right)])


def _links(index: Index) -> list[Shape]:
    @cache
    def band(step: Step, layer: int) -> Look:
        # It reaches under the round corners of both tiles.
        return Look("polygon", "merges", index.colour(layer), _strip(step, HALF - 6, -HALF, HALF))

    @cache
    def arrow(step: Step, load: int) -> Look:
        share = warmth(index, load)
        return Look("polygon", "links", heat(share), _arrow(step, round(2 + 5 * share, 1)))

    return [
        Shape(
            _start(index, link),
            band(step_of(link.edge), index.names[index.roots[link.connections[0]]].layer)
            if link.merges
            else arrow(step_of(link.edge), link.load),
        )
        for link in index.links
    ]


def _tile(index: Index, number: int) -> Look:
    name, tile = index.names[number], index.tiles[number]
    ways = sorted(set(bridges_read(tile))), bridges_written(tile)
    bridges = tuple(
        tuple(n for n in way if bool(index.bridges[n].cut) == is_cut)
        for is_cut in (False, True)
        for way in ways
    )
    colour, is_root = index.colour(name.layer), not any(name[2:])
    return Look("tile", "tiles", colour, layer=name.layer, is_root=is_root, bridges=bridges)


def _frames(index: Index) -> list[Shape]:
    """Return a polygon around each part that ties as the bottleneck."""

    def frame(centre: tuple[int, int], points: str) -> Shape:
        return Shape(centre, Look("polygon", "bottleneck", "none", points))

    def square(tile: int, half: int, right: int = 0, down: int = 0) -> Shape:
        corners = (-half, -half), (half, -half), (half, half), (-half, half)
        points = " ".join(f"{right + dx},{down + dy}" for dx, dy in corners)
        return frame(_centre(index.spots[tile]), points)

    def around(place: Place) -> list[Shape]:
        if place.kind == "tile":
            return [square(place.number, HALF + 5)]
        if place.kind == "link":
            link = index.links[place.number]
            sides = (-HALF - 2, HALF + 2) if link.merges else (0, 2 * _LANE)
            return [frame(_start(index, link), _strip(step_of(link.edge), HALF - 2, *sides))]
        down = 22 if index.bridges[place.number].cut else -22
        return [square(tile, 9, -22, down) for tile in index.tiles_at[place.number]]

    parts = index.ties.bottleneck.parts if index.ties else []
    places = dict.fromkeys(place_of(index, part) for part in parts)
    return [frame for place in places if place for frame in around(place)]
