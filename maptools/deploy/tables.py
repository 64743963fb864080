"""Router tables from the trees of a routing."""

from collections import defaultdict
from collections.abc import Sequence

from maptools.core.geometry import MeshEdge, PhysicalTile
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, CTG
from maptools.v1.deployment_pb2 import MergeRoute, PacketRoute, Router
from maptools.v1.geometry_pb2 import PORT_LOCAL, Port
from maptools.v1.noc_pb2 import Routing


def router_tables(ctg: CTG, routing: Routing, positions: Sequence[PhysicalTile]) -> list[Router]:
    """Return the routers that have work, in order. `positions` is in the order of CTG.tiles."""
    packets: dict[tuple[int, PhysicalTile], list[PacketRoute]] = defaultdict(list)
    merges: dict[tuple[int, PhysicalTile], MergeRoute] = {}
    for route in routing.routes:
        connection = ctg.connections[route.connection]
        program = ctg.tiles[connection.sources[0]].program
        inputs: dict[PhysicalTile, list[Port.ValueType]] = defaultdict(list)
        outputs: dict[PhysicalTile, list[Port.ValueType]] = defaultdict(list)
        for edge in map(MeshEdge.from_message, route.edges):
            outputs[edge.source].append(edge.exit_port)
            inputs[edge.target].append(edge.entry_port)
        for source in connection.sources:
            inputs[positions[source]].append(PORT_LOCAL)
        for target in connection.targets:
            outputs[positions[target]].append(PORT_LOCAL)
        for at, ports in outputs.items():
            if connection.kind == CONNECTION_KIND_MERGE:
                merged = sorted({PORT_LOCAL, *inputs[at]})
                merges[program, at] = MergeRoute(inputs=merged, output=ports[0])
            else:
                channel = route.virtual_channel
                packets[program, at].append(
                    PacketRoute(input=inputs[at][0], virtual_channel=channel, outputs=sorted(ports))
                )
    return [
        Router(
            program=program,
            position=at.to_message(),
            packet_table=sorted(
                packets.get((program, at), []), key=lambda row: (row.input, row.virtual_channel)
            ),
            merge=merges.get((program, at)),
        )
        for program, at in sorted({*packets, *merges}, key=lambda key: (key[0], *key[1][::-1]))
    ]
