"""Walking the router tables, to learn what each tile receives and which tiles merge."""

from typing import Literal, NamedTuple

from maptools.core.geometry import OPPOSITE_PORT, PORT_STEP
from maptools.sim.checks import damage, require
from maptools.v1.deployment_pb2 import DeployedTile, Deployment, MergeRoute, TileInput
from maptools.v1.geometry_pb2 import Port

Position = tuple[int, int]


class Stream(NamedTuple):
    """What a bridge brings, by its id, or what a root emits, by its index in Deployment.tiles."""

    source: Literal["bridge", "root"]
    number: int


class Wiring:
    """`clusters` lists indexes into Deployment.tiles, each cluster's root first."""

    def __init__(self, deployment: Deployment) -> None:
        self._mesh = deployment.mesh.width, deployment.mesh.height
        self._tiles = list(deployment.tiles)
        self._positions = [(tile.position.x, tile.position.y) for tile in self._tiles]
        self._tile_at = {at: index for index, at in enumerate(self._positions)}
        for index, at in enumerate(self._positions):
            require(self._on_mesh(at), self._tiles[index], "is outside the mesh")
            require(self._tile_at[at] == index, self._tiles[index], "shares its position")
        self._rows: dict[tuple[Position, int, int], list[Port.ValueType]] = {}
        self._merges: dict[Position, MergeRoute] = {}
        self._read_routers(deployment)
        self.clusters = self._walk_merges()
        self._delivered: dict[tuple[Position, int], int] = {}
        for index, tile in enumerate(self._tiles):
            for channel in tile.output_channels:
                self._walk_packets(index, channel)

    def stream(self, tile: DeployedTile, given: TileInput) -> Stream:
        """Return what arrives at one of the tile's inputs."""
        if given.HasField("bridge"):
            return Stream("bridge", given.bridge)
        require(given.HasField("virtual_channel"), tile, "has an input without a source")
        root = self._delivered.get(((tile.position.x, tile.position.y), given.virtual_channel))
        if root is None:
            raise damage(tile, f"receives nothing on virtual channel {given.virtual_channel}")
        return Stream("root", root)

    def _on_mesh(self, at: Position) -> bool:
        return 0 <= at[0] < self._mesh[0] and 0 <= at[1] < self._mesh[1]

    def _read_routers(self, deployment: Deployment) -> None:
        for router in deployment.routers:
            at = router.position.x, router.position.y
            for row in router.packet_table:
                key = at, row.input, row.virtual_channel
                require(key not in self._rows, _router(at), "has two rows for one input")
                self._rows[key] = list(row.outputs)
            if router.HasField("merge"):
                require(at in self._tile_at, _router(at), "merges without a tile")
                require(at not in self._merges, _router(at), "has two merge routes")
                self._merges[at] = router.merge

    def _neighbour(self, at: Position, port: Port.ValueType) -> Position:
        require(port in PORT_STEP, _router(at), "names an unknown port")
        there = at[0] + PORT_STEP[port][0], at[1] + PORT_STEP[port][1]
        require(self._on_mesh(there), _router(at), "names a port at the edge of the mesh")
        return there

    def _walk_merges(self) -> list[list[int]]:
        clusters = []
        for root in self._positions:
            if root not in self._merges:
                clusters.append([self._tile_at[root]])
            elif self._merges[root].output == Port.PORT_LOCAL:
                members = [root]
                # A router has one output, so none is reached twice.
                for at in members:
                    members += self._merged_into(at)
                clusters.append([self._tile_at[at] for at in members])
        reached = {index for cluster in clusters for index in cluster}
        for index, tile in enumerate(self._tiles):
            require(index in reached, tile, "has partial sums that reach no root")
        return clusters

    def _merged_into(self, at: Position) -> list[Position]:
        ports = self._merges[at].inputs
        require(Port.PORT_LOCAL in ports, _router(at), "leaves out its own tile's partial sums")
        require(len(set(ports)) == len(ports), _router(at), "merges one port twice")
        senders = []
        for port in ports:
            if port != Port.PORT_LOCAL:
                there = self._neighbour(at, port)
                sends = there in self._merges and self._merges[there].output == OPPOSITE_PORT[port]
                require(sends, _router(at), f"waits for partial sums that {there} does not send")
                senders.append(there)
        return senders

    def _walk_packets(self, root: int, channel: int) -> None:
        pending = [(self._positions[root], Port.PORT_LOCAL)]
        while pending:
            at, entry = pending.pop()
            # A row is used up, which also stops loops and streams that share a channel.
            outputs = self._rows.pop((at, entry, channel), None)
            if not outputs:
                raise damage(_router(at), f"has no row for a stream on virtual channel {channel}")
            for port in outputs:
                if port == Port.PORT_LOCAL:
                    self._deliver(root, at, channel)
                else:
                    pending.append((self._neighbour(at, port), OPPOSITE_PORT[port]))

    def _deliver(self, root: int, at: Position, channel: int) -> None:
        require(at in self._tile_at, _router(at), "delivers a stream where there is no tile")
        tile = self._tiles[self._tile_at[at]]
        inputs = (*tile.cast_inputs, tile.gather_input)
        if TileInput(virtual_channel=channel) not in inputs:
            raise damage(tile, f"gets a stream on virtual channel {channel}, which it never reads")
        if (at, channel) in self._delivered:
            raise damage(tile, f"gets two streams on virtual channel {channel}")
        self._delivered[at, channel] = root


def _router(at: Position) -> str:
    return f"the router at {at}"
