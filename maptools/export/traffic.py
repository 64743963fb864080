"""The CTG and the routing that a sound deployment implies, as far as the analysis reads them."""

from collections import defaultdict
from collections.abc import Iterable

from maptools.core.geometry import OPPOSITE_PORT, PORT_STEP
from maptools.export.layout import Place
from maptools.sim.wiring import Wiring
from maptools.v1 import ctg_pb2
from maptools.v1.ctg_pb2 import CTG, SourcePart, StreamSource
from maptools.v1.deployment_pb2 import DeployedTile, Deployment, InputPart, TileInput
from maptools.v1.geometry_pb2 import MeshEdge, PhysicalTile, Port
from maptools.v1.noc_pb2 import Routing

_CAST, _GATHER = ctg_pb2.CONNECTION_KIND_CAST, ctg_pb2.CONNECTION_KIND_GATHER
_MERGE = ctg_pb2.CONNECTION_KIND_MERGE

# A root, by its index, and a virtual channel on which it sends.
_Sender = tuple[int, int]
_Link = tuple[Place, Place]


def traffic_of(deployment: Deployment) -> tuple[CTG, Routing]:
    """Number the connections as the tile stage does, since that breaks ties on a busy link."""
    traffic = _Traffic(deployment)
    for tile in deployment.tiles:
        traffic.add_tile(tile)
    for root, *others in sorted(Wiring(deployment).clusters):
        traffic.connect(root, sorted(others))
    return traffic.ctg, traffic.routing


class _Traffic:
    def __init__(self, deployment: Deployment) -> None:
        self.ctg, self.routing = CTG(), Routing()
        self._tiles = deployment.tiles
        self._merges = {Place.of(router): router.merge for router in deployment.routers}
        self._rows = {
            (Place.of(router), row.input, row.virtual_channel): row.outputs
            for router in deployment.routers
            for row in router.packet_table
        }
        self._links: dict[_Sender, list[_Link]] = defaultdict(list)
        self._roots: dict[tuple[Place, int], int] = {}
        for number, tile in enumerate(self._tiles):
            for channel in tile.output_channels:
                self._walk(number, channel)
        # By root and channel: the kind, the tile and the message of each input that reads it.
        self._readers: dict[int, dict[int, list[tuple[int, int, StreamSource | SourcePart]]]] = (
            defaultdict(lambda: defaultdict(list))
        )

    def _walk(self, root: int, channel: int) -> None:
        pending = [(Place.of(self._tiles[root]), Port.PORT_LOCAL)]
        for here, entry in pending:
            for port in self._rows[here, entry, channel]:
                if port == Port.PORT_LOCAL:
                    self._roots[here, channel] = root
                else:
                    self._links[root, channel].append((here, _beyond(here, port)))
                    pending.append((_beyond(here, port), OPPOSITE_PORT[port]))

    def add_tile(self, tile: DeployedTile) -> None:
        added = self.ctg.tiles.add(
            id=tile.id,
            config=tile.config,
            segment=tile.segment,
            bridge_taps=tile.bridge_taps,
            program=tile.program,
            sums_input=tile.sums_input if tile.HasField("sums_input") else None,
            sums_output=tile.sums_output if tile.HasField("sums_output") else None,
        )
        for given in tile.cast_inputs:
            self._read(_CAST, given, added.cast_inputs.add())
        if tile.HasField("gather_input"):
            self._read(_GATHER, tile.gather_input, added.gather_input)

    def _read(self, kind: int, given: TileInput, stream: StreamSource) -> None:
        reader = len(self.ctg.tiles) - 1
        parts: list[tuple[TileInput | InputPart, StreamSource | SourcePart]] = [
            (part, stream.assembled.parts.add(pixels=part.pixels)) for part in given.assembled.parts
        ]
        for part, source in parts or [(given, stream)]:
            if part.HasField("bridge"):
                source.bridge = part.bridge
            else:
                root = self._roots[Place.of(self._tiles[reader]), part.virtual_channel]
                self._readers[root][part.virtual_channel].append((kind, reader, source))

    def connect(self, root: int, others: list[int]) -> None:
        tile, connections = self._tiles[root], self.ctg.connections
        if others:
            senders = [Place.of(self._tiles[number]) for number in others]
            self._route([(at, _beyond(at, self._merges[at].output)) for at in senders], 0)
            connections.add(id=len(connections), kind=_MERGE, sources=others, targets=[root])
        pixels = dict(zip(tile.output_channels, tile.output_pixels, strict=False))
        for channel, readers in sorted(self._readers[root].items(), key=lambda one: one[1][0][0]):
            self._route(self._links[root, channel], channel)
            for _, _, source in readers:
                source.connection = len(connections)
            connections.add(
                id=len(connections),
                kind=readers[0][0],
                sources=[root],
                targets=[reader for _, reader, _ in readers],
                pixels=pixels.get(channel),
            )

    def _route(self, links: Iterable[_Link], channel: int) -> None:
        """Add the route of the next connection."""
        edges = [
            MeshEdge(source=PhysicalTile(x=a.x, y=a.y), target=PhysicalTile(x=b.x, y=b.y))
            for a, b in links
        ]
        number = len(self.ctg.connections)
        self.routing.routes.add(connection=number, edges=edges, virtual_channel=channel)


def _beyond(place: Place, port: Port.ValueType) -> Place:
    return Place(place.program, place.x + PORT_STEP[port][0], place.y + PORT_STEP[port][1])
