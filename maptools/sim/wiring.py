"""Walking the router tables, to learn what each tile receives and which tiles merge."""

from typing import Literal, NamedTuple, Self

from maptools.core.geometry import OPPOSITE_PORT, PORT_STEP
from maptools.core.regions import Rect
from maptools.core.shapes import output_size
from maptools.core.tile_inputs import Part
from maptools.sim.checks import damage, require
from maptools.v1.deployment_pb2 import DeployedTile, Deployment, MergeRoute, Router
from maptools.v1.geometry_pb2 import Port


class Position(NamedTuple):
    program: int
    x: int
    y: int

    @classmethod
    def of(cls, part: DeployedTile | Router) -> Self:
        return cls(part.program, part.position.x, part.position.y)

    def __str__(self) -> str:
        return f"({self.x}, {self.y})" + f" in program {self.program}" * bool(self.program)


class Stream(NamedTuple):
    """What a bridge brings, by its id, or what a root emits, by its index in Deployment.tiles."""

    source: Literal["bridge", "root"]
    number: int


class Wiring:
    """`clusters` lists indexes into Deployment.tiles, each cluster's root first."""

    def __init__(self, deployment: Deployment) -> None:
        self._mesh = deployment.mesh.width, deployment.mesh.height
        self._tiles = list(deployment.tiles)
        self._positions = list(map(Position.of, self._tiles))
        self._tile_at = {at: index for index, at in enumerate(self._positions)}
        for index, at in enumerate(self._positions):
            require(self._on_mesh(at), self._tiles[index], "is outside the mesh")
            require(self._tile_at[at] == index, self._tiles[index], "shares its position")
        self._rows: dict[tuple[Position, int, int], list[Port.ValueType]] = {}
        self._merges: dict[Position, MergeRoute] = {}
        self._read_routers(deployment)
        self.clusters = self._walk_merges()
        self._delivered: dict[tuple[Position, int], tuple[int, Rect]] = {}
        for index, tile in enumerate(self._tiles):
            whole = [Rect.whole(output_size(tile.config.op))] * len(tile.output_channels)
            sent = list(map(Rect.from_message, tile.output_pixels)) or whole
            require(len(sent) == len(whole), tile, "lacks the pixels of a channel that it sends on")
            for channel, pixels in zip(tile.output_channels, sent, strict=True):
                self._walk_packets(index, channel, pixels)

    def stream(self, tile: DeployedTile, part: Part) -> Stream:
        """Return what arrives at a part of one of the tile's inputs."""
        if part.kind == "bridge":
            return Stream("bridge", part.number)
        require(part.kind, tile, "has an input without a source")
        delivered = self._delivered.get((Position.of(tile), part.number))
        if delivered is None:
            raise damage(tile, f"receives nothing on virtual channel {part.number}")
        root, pixels = delivered
        require(pixels == part.pixels, tile, "receives a stream of another size than it expects")
        return Stream("root", root)

    def _on_mesh(self, at: Position) -> bool:
        return 0 <= at.x < self._mesh[0] and 0 <= at.y < self._mesh[1]

    def _read_routers(self, deployment: Deployment) -> None:
        for router in deployment.routers:
            at = Position.of(router)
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
        there = Position(at.program, at.x + PORT_STEP[port][0], at.y + PORT_STEP[port][1])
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

    def _walk_packets(self, root: int, channel: int, pixels: Rect) -> None:
        pending = [(self._positions[root], Port.PORT_LOCAL)]
        while pending:
            at, entry = pending.pop()
            # A row is used up, which also stops loops and streams that share a channel.
            outputs = self._rows.pop((at, entry, channel), None)
            if not outputs:
                raise damage(_router(at), f"has no row for a stream on virtual channel {channel}")
            for port in outputs:
                if port == Port.PORT_LOCAL:
                    self._check_delivery(at, channel)
                    self._delivered[at, channel] = root, pixels
                else:
                    pending.append((self._neighbour(at, port), OPPOSITE_PORT[port]))

    def _check_delivery(self, at: Position, channel: int) -> None:
        require(at in self._tile_at, _router(at), "delivers a stream where there is no tile")
        tile = self._tiles[self._tile_at[at]]
        inputs = (*tile.cast_inputs, tile.gather_input)
        sources = (part for given in inputs for part in given.assembled.parts or [given])
        if not any(s.HasField("virtual_channel") and s.virtual_channel == channel for s in sources):
            raise damage(tile, f"gets a stream on virtual channel {channel}, which it never reads")
        if (at, channel) in self._delivered:
            raise damage(tile, f"gets two streams on virtual channel {channel}")


def _router(at: Position) -> str:
    return f"the router at {at}"
