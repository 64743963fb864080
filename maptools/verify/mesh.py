"""The layout and the routing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

from maptools.core import limits
from maptools.core.geometry import PORT_STEP, LogicalTile
from maptools.v1.chip_pb2 import Chip, Mesh
from maptools.v1.ctg_pb2 import CTG, Connection
from maptools.v1.geometry_pb2 import MeshEdge, PhysicalTile
from maptools.v1.noc_pb2 import Layout, Route, Routing
from maptools.verify.connections import MERGE, connection_label
from maptools.verify.problems import Problems, in_turn, presence, problem, same, within
from maptools.verify.tiles import cluster_label, clusters_of, tile_label

Place = tuple[int, int]
Link = tuple[Place, Place]

_id_of = attrgetter("layer", "cluster", "block", "index")


def place_of(position: PhysicalTile) -> Place:
    return position.x, position.y


def link_of(edge: MeshEdge) -> Link:
    source, target = edge.source, edge.target
    return (source.x, source.y), (target.x, target.y)


def links_of(routing: Routing) -> list[list[Link]]:
    """Return those of each route. A link is one object, however many routes use it."""
    known: dict[Link, Link] = {}
    return [
        [known.setdefault(link, link) for link in map(link_of, route.edges)]
        for route in routing.routes
    ]


def places_of(ctg: CTG, layout: Layout) -> list[Place]:
    """Return where each of the CTG's tiles sits in a sound layout."""
    places = {_id_of(p.logical): place_of(p.physical) for p in layout.placements}
    return [places[_id_of(tile.id)] for tile in ctg.tiles]


class Grid:
    """A mesh with its faults."""

    def __init__(self, mesh: Mesh, chip: Chip) -> None:
        self.width, self.height = mesh.width, mesh.height
        self.dead_tiles = {place_of(tile) for tile in chip.dead_tiles}
        self.dead_links = {link_of(edge) for edge in chip.dead_links}
        self.dead_links |= {(target, source) for source, target in self.dead_links}
        self.channels = chip.virtual_channels or limits.MAX_VIRTUAL_CHANNELS

    def __str__(self) -> str:
        return f"the {self.width}x{self.height} mesh"

    def __contains__(self, place: Place) -> bool:
        return 0 <= place[0] < self.width and 0 <= place[1] < self.height

    def link_fault(self, link: Link) -> str | None:
        (x, y), (to_x, to_y) = link
        width, height = self.width, self.height
        if not (0 <= x < width and 0 <= to_x < width and 0 <= y < height and 0 <= to_y < height):
            return f"leaves {self}"
        if abs(x - to_x) + abs(y - to_y) != 1:
            return "does not join neighbours"
        return "is a dead link" if link in self.dead_links else None

    def check_places(self, places: Iterable[tuple[int, Place, str, str]]) -> Problems:
        """Check tiles given as (program, place, label, field)."""
        taken: dict[tuple[int, Place], str] = {}
        for program, place, label, field in places:
            if place not in self:
                yield problem("off_mesh", field, f"{label} is placed at {place}, outside {self}")
            elif place in self.dead_tiles:
                yield problem("dead_tile", field, f"{label} is placed at {place}, a dead tile")
            elif taken.setdefault((program, place), label) != label:
                message = f"{label} and {taken[program, place]} are both placed at {place}"
                yield problem("shared_tile", field, message)

    def check_channel(self, channel: int, field: str, label: str) -> Problems:
        if channel >= self.channels:
            message = f"{label} uses virtual channel {channel}, and the chip has {self.channels}"
            yield problem("chip_limit", field, message)


def check_mesh(mesh: Mesh, chip: Chip, field: str) -> Problems:
    for name in ("width", "height"):
        side, label = getattr(mesh, name), f"the mesh's {name}"
        yield from within(side, 1, limits.MAX_MESH_SIDE, f"{field}.{name}", label)
    if chip.HasField("mesh"):
        yield from same(mesh, chip.mesh, field, "the mesh", "the chip's")


def check_layout(ctg: CTG, layout: Layout, chip: Chip) -> Problems:
    grid = Grid(layout.mesh, chip)
    programs = {_id_of(tile.id): tile.program for tile in ctg.tiles}
    placed = [LogicalTile(*_id_of(placement.logical)) for placement in layout.placements]
    return in_turn(
        check_mesh(layout.mesh, chip, "layout.mesh"),
        _check_each_placed_once(programs, placed, layout),
        grid.check_places(
            (
                programs[tile],
                place_of(placement.physical),
                f"tile {tile}",
                f"layout.placements[{index}].physical",
            )
            for index, (tile, placement) in enumerate(zip(placed, layout.placements, strict=True))
        ),
        _check_clusters(ctg, layout, grid),
    )


def _check_each_placed_once(
    ids: Iterable[tuple[int, int, int, int]], tiles: Sequence[LogicalTile], layout: Layout
) -> Problems:
    placed = dict.fromkeys(ids, False)
    for index, (tile, placement) in enumerate(zip(tiles, layout.placements, strict=True)):
        field = f"layout.placements[{index}]"
        for name in ("logical", "physical"):
            if not placement.HasField(name):
                yield from presence(placement, name, True, field, f"the placement of tile {tile}")
        if tile not in placed:
            message = f"the layout places tile {tile}, which the CTG lacks"
            yield problem("unexpected", f"{field}.logical", message)
            continue
        if placed[tile]:
            yield problem("duplicate", f"{field}.logical", f"the layout places tile {tile} twice")
        placed[tile] = True
    for own, is_placed in placed.items():
        if not is_placed:
            message = f"the layout does not place tile {LogicalTile(*own)}"
            yield problem("missing", "layout.placements", message)


def _reachable(start: Place, onward: Mapping[Place, Sequence[Place]]) -> set[Place]:
    reached, frontier = {start}, [start]
    while frontier:
        for place in onward.get(frontier.pop(), ()):
            if place not in reached:
                reached.add(place)
                frontier.append(place)
    return reached


def _check_clusters(ctg: CTG, layout: Layout, grid: Grid) -> Problems:
    places = places_of(ctg, layout)
    for cluster in clusters_of(ctg.tiles):
        onward = {
            (x, y): [
                (x + dx, y + dy)
                for dx, dy in PORT_STEP.values()
                if ((x, y), (x + dx, y + dy)) not in grid.dead_links
            ]
            for x, y in places[cluster.start : cluster.stop]
        }
        reached = _reachable(places[cluster[0]], onward)
        if apart := [index for index in cluster if places[index] not in reached]:
            tile = ctg.tiles[apart[0]]
            message = (
                f"{cluster_label(tile)} is not connected: {tile_label(tile)} at "
                f"{places[apart[0]]} has no path of live links within the cluster to its root at "
                f"{places[cluster[0]]}"
            )
            yield problem("split_cluster", "layout.placements", message)


def check_routing(
    ctg: CTG, routing: Routing, places: Sequence[Place], links: Sequence[list[Link]], grid: Grid
) -> Problems:
    """`places` are those of the tiles, and `links` those of the routes."""
    return in_turn(
        _check_each_routed_once(ctg, routing),
        (
            found
            for at, route in enumerate(routing.routes)
            for found in _check_route(route, links[at], ctg, places, grid, f"routing.routes[{at}]")
        ),
        _check_sharing(ctg, routing, places, links),
    )


def _check_each_routed_once(ctg: CTG, routing: Routing) -> Problems:
    waiting = set(range(len(ctg.connections)))
    for index, route in enumerate(routing.routes):
        if route.connection not in waiting:
            fault = "twice" if route.connection < len(ctg.connections) else "which the CTG lacks"
            message = f"the routing has a route for connection {route.connection}, {fault}"
            yield problem("unexpected", f"routing.routes[{index}].connection", message)
        waiting.discard(route.connection)
    for number in sorted(waiting):
        message = f"{connection_label(ctg.connections[number])} has no route"
        yield problem("missing", "routing.routes", message)


def _check_route(
    route: Route, links: list[Link], ctg: CTG, places: Sequence[Place], grid: Grid, field: str
) -> Problems:
    connection = ctg.connections[route.connection]
    label = f"the route of {connection_label(connection)}"
    if connection.kind != MERGE:
        yield from grid.check_channel(route.virtual_channel, f"{field}.virtual_channel", label)
    for index, link in enumerate(links):
        if fault := grid.link_fault(link):
            message = f"{label} has the edge {link[0]}-{link[1]}, which {fault}"
            yield problem("wrong_link", f"{field}.edges[{index}]", message)
            return
    if fault := _tree_fault(connection, links, ctg, places):
        yield problem("wrong_route", f"{field}.edges", f"{label} {fault}")


def _tree_fault(
    connection: Connection, links: list[Link], ctg: CTG, places: Sequence[Place]
) -> str | None:
    (hub, *_), tiles = connection.sources, connection.targets
    if connection.kind == MERGE:
        # Seen from its root, a merge tree is a multicast tree.
        (hub, *_), tiles = connection.targets, connection.sources
        links = [(target, source) for source, target in links]
    ends = {places[index]: index for index in tiles}
    children: dict[Place, list[Place]] = defaultdict(list)
    nodes = {places[hub]}
    for parent, child in links:
        if child in nodes:
            return f"is no tree: it has a loop, a second path or a reversed link at {child}"
        if connection.kind == MERGE and child not in ends:
            return f"leaves its cluster at {child}"
        nodes.add(child)
        children[parent].append(child)
    reached = _reachable(places[hub], children)
    for place, index in ends.items():
        if place not in reached:
            return (
                f"does not join {tile_label(ctg.tiles[index])} at {place} "
                f"to {tile_label(ctg.tiles[hub])} at {places[hub]}"
            )
    for _, child in links:
        if child not in reached:
            return f"has a link at {child} that is not connected to its tree"
        if child not in children and child not in ends:
            return f"has a branch that ends at {child}, where no tile reads it"
    return None


def _check_sharing(
    ctg: CTG, routing: Routing, places: Sequence[Place], links: Sequence[list[Link]]
) -> Problems:
    # By program, channel and kind of part: the connection that uses each.
    users: dict[tuple[int, int, str], dict[Place | Link, int]] = defaultdict(dict)
    for index, route in enumerate(routing.routes):
        connection = ctg.connections[number := route.connection]
        if connection.kind == MERGE:
            continue
        channel, program = route.virtual_channel, ctg.tiles[connection.sources[0]].program
        parts: dict[str, Sequence[Place | Link]] = {
            "link": links[index],
            "local input port of the router at": [places[at] for at in connection.sources],
            "local output port of the router at": [places[at] for at in connection.targets],
        }
        shared = (
            (what, where, other)
            for what, own in parts.items()
            for taken in [users[program, channel, what]]
            for where in own
            if (other := taken.setdefault(where, number)) != number
        )
        if clash := next(shared, None):
            what, where, other = clash
            message = (
                f"{connection_label(ctg.connections[other])} and {connection_label(connection)} "
                f"share virtual channel {channel} on the {what} {where}"
            )
            yield problem("shared_channel", f"routing.routes[{index}].virtual_channel", message)
