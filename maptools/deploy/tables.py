"""Router tables from the trees of a routing."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from maptools.core.geometry import OPPOSITE_PORT
from maptools.core.route_edges import Integers, group_starts, route_edges
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, CTG
from maptools.v1.deployment_pb2 import MergeRoute, PacketRoute, Router
from maptools.v1.geometry_pb2 import PORT_LOCAL, PhysicalTile, Port
from maptools.v1.noc_pb2 import Routing

# A set of ports is a number with a bit for each.
_LOCAL = 1 << PORT_LOCAL
_PORT_SETS = 2 << max(Port.values())


def router_tables(
    ctg: CTG, routing: Routing, positions: Sequence[tuple[int, int]]
) -> Iterator[Router]:
    """Yield the routers that have work, in order. `positions` is in the order of CTG.tiles."""
    connections = [ctg.connections[route.connection] for route in routing.routes]
    programs = np.array([ctg.tiles[c.sources[0]].program for c in connections], np.int64)
    merges = np.array([c.kind == CONNECTION_KIND_MERGE for c in connections], np.int64)
    channels = np.array([route.virtual_channel for route in routing.routes], np.int64)
    route, x, y, inputs, outputs = _passages(ctg, routing, positions)
    # Each router and each different row of a table is one number, which is quick to sort.
    places = (programs.max(initial=0) + 1, y.max(initial=0) + 1, x.max(initial=0) + 1)
    routers = np.ravel_multi_index((programs[route], y, x), places)
    fields = (2, _PORT_SETS, channels.max(initial=0) + 1, _PORT_SETS)
    rows = np.ravel_multi_index((merges[route], inputs, channels[route], outputs), fields)
    order = np.lexsort((rows, routers))
    different, picks = np.unique(rows[order], return_inverse=True)
    # Few rows differ, and joining their encodings is far quicker than building each again.
    known = list(map(_encoded_row, *np.array(np.unravel_index(different, fields)).tolist()))
    encoded = [known[pick] for pick in picks.tolist()]
    starts = group_starts(routers[order])
    spans = pairwise([*starts.tolist(), len(encoded)])
    firsts = np.transpose(np.unravel_index(routers[order[starts]], places)).tolist()
    for (program, row, column), (start, end) in zip(firsts, spans, strict=True):
        router = Router(program=program, position=PhysicalTile(x=column, y=row))
        router.MergeFromString(b"".join(encoded[start:end]))
        yield router


def _passages(ctg: CTG, routing: Routing, positions: Sequence[tuple[int, int]]) -> Integers:
    """Return the route, x, y, input ports and output ports wherever a route leaves a router."""
    edges = route_edges(routing.routes)
    opposite = np.array([OPPOSITE_PORT.get(port, 0) for port in Port.values()])
    places = np.array(positions, np.int64).reshape(-1, 2)

    def uses(route: Integers, at: Integers, ins: Integers | int, outs: Integers | int) -> Integers:
        return np.array(np.broadcast_arrays(route, *at.T, ins, outs))

    def ends(field: str) -> tuple[Integers, Integers]:
        tiles = [getattr(ctg.connections[route.connection], field) for route in routing.routes]
        owners = np.repeat(np.arange(len(tiles)), list(map(len, tiles)))
        return owners, places[[tile for own in tiles for tile in own]]

    used = np.hstack(
        [
            uses(edges.route, edges.source, 0, 1 << edges.exit_port),
            uses(edges.route, edges.target, 1 << opposite[edges.exit_port], 0),
            uses(*ends("sources"), _LOCAL, 0),
            uses(*ends("targets"), 0, _LOCAL),
        ]
    )
    keys = np.ravel_multi_index(tuple(used[:3]), used[:3].max(axis=1, initial=0) + 1)
    order = np.argsort(keys)
    # The first three are equal within a group, so joining them leaves them as they are.
    joined: Integers = np.bitwise_or.reduceat(used[:, order], group_starts(keys[order]), axis=1)
    return joined[:, joined[4] > 0]


def _ports(bits: int) -> list[Port.ValueType]:
    return [port for port in Port.values() if bits >> port & 1]


def _encoded_row(merges: int, inputs: int, channel: int, outputs: int) -> bytes:
    """Return a Router with just this row. In a tree, only one side of a row has several ports."""
    if merges:
        merge = MergeRoute(inputs=_ports(inputs | _LOCAL), output=_ports(outputs)[-1])
        return Router(merge=merge).SerializeToString()
    row = PacketRoute(input=_ports(inputs)[-1], virtual_channel=channel, outputs=_ports(outputs))
    return Router(packet_table=[row]).SerializeToString()
