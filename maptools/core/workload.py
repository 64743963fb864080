"""What each tile and each link has to do for one frame, and how long that takes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from maptools.core.array import Parts
from maptools.core.geometry import LogicalTile, PhysicalTile, is_root
from maptools.core.programs import program_ranges
from maptools.core.regions import Footprint, Rect
from maptools.core.shapes import sides
from maptools.core.tile_inputs import Part, parts_of
from maptools.core.timing import ChipTiming
from maptools.v1.chip_pb2 import Chip
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, Connection, CTGTile
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.noc_pb2 import Route


class Wire(NamedTuple):
    """A link, or a local port, whose two ends are equal. `kind` is a field of ResourceUse."""

    kind: Literal["link", "merge_link", "send_port", "receive_port"]
    source: PhysicalTile
    target: PhysicalTile


class Flow(NamedTuple):
    """What one tile sends over a multicast tree, or over its merge link.

    `tokens` are the pixels, or the packs, of one image. Each is a packet.
    """

    sender: int
    tokens: Rect
    # For one frame.
    packets: int
    packet_bits: int
    # Each wire, after the one that feeds it, with that one's index in the list or else -1.
    wires: list[tuple[Wire, int]]


class Tile(NamedTuple):
    """A tile's work. `channels` are those of one pixel, and `sums` those of a whole pack."""

    message: CTGTile
    at: PhysicalTile
    is_root: bool
    images: int
    footprint: Footprint
    casts: list[list[Part]]
    gather: list[Part]
    rows: int
    sums: int
    channels: int
    # Of each cast input, the channels that the rows read.
    stored_channels: list[int]
    seconds_per_read: float
    operations_per_read: Parts

    @property
    def busy_seconds(self) -> float:
        return self.images * self.footprint.reads * self.seconds_per_read

    def __str__(self) -> str:
        return f"tile {LogicalTile.from_message(self.message.id)} at {self.at}"


class Workload:
    """The work of one program of a legal mapping. Its tiles count from 0, in the CTG's order."""

    def __init__(
        self, mapping: Mapping, chip: Chip, numbers: range, routes: Sequence[Route]
    ) -> None:
        self.chip, self.deployment, self.numbers = chip, mapping.deployment, numbers
        self._connections = mapping.ctg.connections
        quantized = self.deployment.HasField("precision")
        self.precision = self.deployment.precision if quantized else self.chip.precision
        self.timing = ChipTiming(chip, self.precision)

        self.tiles: list[Tile] = []
        for number in numbers:
            at = PhysicalTile.from_message(self.deployment.tiles[number].position)
            self.tiles.append(self._tile(mapping.ctg.tiles[number], at))
        self.program = self.tiles[0].message.program if self.tiles else 0
        self.tile_at = {tile.at: number for number, tile in enumerate(self.tiles)}
        parts = (
            part for tile in self.tiles for given in (*tile.casts, tile.gather) for part in given
        )
        read = sorted({part.number for part in parts if part.kind == "bridge"})
        # Those that bring streams. Partial sums are there when a root needs them.
        self.bridges = [self.deployment.bridges[number] for number in read]
        # By connection, and by sender.
        self.casts: dict[int, Flow] = {}
        self.merges: dict[int, Flow] = {}
        for route in routes:
            connection = self._connections[route.connection]
            if connection.kind == CONNECTION_KIND_MERGE:
                self.merges.update((flow.sender, flow) for flow in self._merge_flows(route))
            else:
                self.casts[connection.id] = self._cast_flow(connection, route)
        self.flows = [*self.casts.values(), *self.merges.values()]

    @property
    def where(self) -> str:
        """What follows the name of a part of the mesh, if a position alone does not name it."""
        return f" in program {self.program}" if self.deployment.programs else ""

    def _sender(self, connection: Connection) -> int:
        return connection.sources[0] - self.numbers.start

    def _tile(self, tile: CTGTile, at: PhysicalTile) -> Tile:
        config, conv = tile.config, tile.config.op.conv
        footprint = Footprint.of_root(config) if is_root(tile.id) else self.tiles[-1].footprint
        casts = [parts_of(given, Rect.whole(sides(conv.input_size))) for given in tile.cast_inputs]
        gather = []
        if tile.HasField("gather_input"):
            gather = parts_of(tile.gather_input, Rect.whole(sides(conv.output_size)))
        kind, number, _ = casts[0][0]
        if kind == "bridge":
            images = self.deployment.bridges[number].view.images
        else:
            images = self.tiles[self._sender(self._connections[number])].images
        runs = [(run.stream, run.channels.first, run.channels.end) for run in config.xbar_icfg.runs]
        stored, reached = [0] * len(tile.cast_inputs), [0] * len(tile.cast_inputs)
        for stream, first, end in sorted(set(runs)):
            stored[stream] += max(end - max(first, reached[stream]), 0)
            reached[stream] = max(reached[stream], end)
        rows = sum(end - first for _, first, end in runs)
        sums = footprint.pack_pixels * config.xbar_num_ochan
        return Tile(
            message=tile,
            at=at,
            is_root=is_root(tile.id),
            images=images,
            footprint=footprint,
            casts=casts,
            gather=gather,
            rows=rows,
            sums=sums,
            channels=config.xbar_num_ochan,
            stored_channels=stored,
            seconds_per_read=self.timing.read_seconds(sums),
            operations_per_read=self.timing.array.operations(rows, sums),
        )

    def _merge_flows(self, route: Route) -> Iterator[Flow]:
        for source, target in _edges(route):
            sender = self.tile_at[source]
            tile = self.tiles[sender]
            bits = tile.sums * self.precision.accumulator_bits
            wire = Wire("merge_link", source, target)
            packs = Rect.whole(tile.footprint.packs)
            yield Flow(sender, packs, tile.images * packs.pixels, bits, [(wire, -1)])

    def _cast_flow(self, connection: Connection, route: Route) -> Flow:
        root = self.tiles[sender := self._sender(connection)]
        readers = {self.tiles[target - self.numbers.start].at for target in connection.targets}
        onward = defaultdict(list)
        for source, target in _edges(route):
            onward[source].append(target)
        wires = [(Wire("send_port", root.at, root.at), -1)]
        for index, (wire, _) in enumerate(wires):
            if wire.kind != "receive_port":
                here = wire.target
                wires += [(Wire("link", here, there), index) for there in onward.pop(here, ())]
                if here in readers:
                    wires.append((Wire("receive_port", here, here), index))
        bits, pixels = root.channels * self.timing.activation_bits, root.footprint.sent
        if connection.HasField("pixels"):
            pixels = Rect.from_message(connection.pixels)
        return Flow(sender, pixels, root.images * pixels.pixels, bits, wires)


def workloads(mapping: Mapping, chip: Chip) -> list[Workload]:
    """Return that of each program."""
    tiles, connections = mapping.ctg.tiles, mapping.ctg.connections
    ranges = program_ranges(tiles)
    routes: list[list[Route]] = [[] for _ in ranges]
    for route in sorted(mapping.routing.routes, key=lambda route: route.connection):
        routes[tiles[connections[route.connection].sources[0]].program].append(route)
    return [Workload(mapping, chip, *own) for own in zip(ranges, routes, strict=True)]


def _edges(route: Route) -> list[tuple[PhysicalTile, PhysicalTile]]:
    at = PhysicalTile.from_message
    return sorted((at(edge.source), at(edge.target)) for edge in route.edges)
