"""What each tile and each link has to do for one frame, and how long that takes."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from maptools.core.array import Parts
from maptools.core.geometry import LogicalTile, PhysicalTile, is_root
from maptools.core.programs import program_ranges
from maptools.core.regions import Footprint, Rect
from maptools.core.shapes import sides
from maptools.core.tile_inputs import Part, parts_of
from maptools.core.timing import ChipTiming
from maptools.core.wires import Tracer, edges_of, place_of
from maptools.support.progress import Progress, counting, silent
from maptools.v1.chip_pb2 import Chip
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, Connection, CTGTile, StreamSource
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.noc_pb2 import Route


class Flow(NamedTuple):
    """What one tile sends over a multicast tree, or over its merge link.

    `tokens` are the pixels, or the packs, of one image. Each is a packet.
    """

    sender: int
    tokens: Rect
    # For one frame.
    packets: int
    packet_bits: int
    receivers: Sequence[int]


class Tile(NamedTuple):
    """A tile's work. `channels` are those of one pixel, and `sums` those of a whole pack."""

    message: CTGTile
    at: PhysicalTile
    is_root: bool
    images: int
    footprint: Footprint
    casts: list[Sequence[Part]]
    gather: Sequence[Part]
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
    """The work of one program of a legal mapping. Its tiles count from 0, in the CTG's order.

    `crossings` says which of the `wires` each of the `flows` uses.
    """

    def __init__(
        self,
        mapping: Mapping,
        chip: Chip,
        numbers: range,
        routes: Sequence[Route],
        progress: Progress,
    ) -> None:
        self.chip, self.deployment, self.numbers = chip, mapping.deployment, numbers
        self._connections = mapping.ctg.connections
        quantized = self.deployment.HasField("precision")
        self.precision = self.deployment.precision if quantized else self.chip.precision
        self.timing = ChipTiming(chip, self.precision)

        self._read_seconds = cache(self.timing.read_seconds)
        self._operations = cache(self.timing.array.operations)
        self._parts: dict[tuple[bytes, Rect], Sequence[Part]] = {}
        self.tiles: list[Tile] = []
        for number in counting(numbers, "reading tiles", progress):
            at = PhysicalTile.from_message(self.deployment.tiles[number].position)
            self.tiles.append(self._tile(mapping.ctg.tiles[number], at))
        self.program = self.tiles[0].message.program if self.tiles else 0
        self.places = [place_of(tile.at) for tile in self.tiles]
        parts = (part for given in self._parts.values() for part in given)
        read = sorted({part.number for part in parts if part.kind == "bridge"})
        # Those that bring streams. Partial sums are there when a root needs them.
        self.bridges = [self.deployment.bridges[number] for number in read]
        # By connection, and by sender.
        self.casts: dict[int, Flow] = {}
        self.merges: dict[int, Flow] = {}
        self._trace(routes, progress)
        self.flows = [*self.casts.values(), *self.merges.values()]

    @property
    def where(self) -> str:
        """What follows the name of a part of the mesh, if a position alone does not name it."""
        return f" in program {self.program}" if self.deployment.programs else ""

    def _sender(self, connection: Connection) -> int:
        return connection.sources[0] - self.numbers.start

    def _parts_of(self, given: StreamSource, picture: Rect) -> Sequence[Part]:
        # Many tiles read the same input.
        if (key := (given.SerializeToString(), picture)) not in self._parts:
            self._parts[key] = parts_of(given, picture)
        return self._parts[key]

    def _tile(self, tile: CTGTile, at: PhysicalTile) -> Tile:
        config, heads_cluster = tile.config, is_root(tile.id)
        if heads_cluster:
            footprint = Footprint.of_root(config)
            self._picture = Rect.whole(sides(config.op.conv.input_size))
        else:
            footprint = self.tiles[-1].footprint
        casts = [self._parts_of(given, self._picture) for given in tile.cast_inputs]
        gather: Sequence[Part] = ()
        if tile.HasField("gather_input"):
            summed = Rect.whole(sides(config.op.conv.output_size))
            gather = self._parts_of(tile.gather_input, summed)
        kind, number, _ = casts[0][0]
        if kind == "bridge":
            images = self.deployment.bridges[number].view.images
        else:
            images = self.tiles[self._sender(self._connections[number])].images
        runs = [(run.stream, (c := run.channels).first, c.end) for run in config.xbar_icfg.runs]
        stored, reached = [0] * len(casts), [0] * len(casts)
        for stream, first, end in sorted(set(runs)):
            stored[stream] += max(end - max(first, reached[stream]), 0)
            reached[stream] = max(reached[stream], end)
        rows = sum(end - first for _, first, end in runs)
        sums = footprint.pack_pixels * config.xbar_num_ochan
        return Tile(
            message=tile,
            at=at,
            is_root=heads_cluster,
            images=images,
            footprint=footprint,
            casts=casts,
            gather=gather,
            rows=rows,
            sums=sums,
            channels=config.xbar_num_ochan,
            stored_channels=stored,
            seconds_per_read=self._read_seconds(sums),
            operations_per_read=self._operations(rows, sums),
        )

    def _trace(self, routes: Sequence[Route], progress: Progress) -> None:
        tracer, tile_at = Tracer(), {place: number for number, place in enumerate(self.places)}
        # Casts come first, as they do among the flows.
        routes = sorted(routes, key=self._is_merge)
        for route in counting(routes, "reading routes", progress):
            if self._is_merge(route):
                self.merges.update((f.sender, f) for f in self._merge_flows(route, tile_at, tracer))
            else:
                connection = self._connections[route.connection]
                self.casts[connection.id] = flow = self._cast_flow(connection)
                readers = {self.places[receiver] for receiver in flow.receivers}
                tracer.add_cast(route, self.places[flow.sender], readers)
        self.wires, self.crossings = tracer.finish()

    def _is_merge(self, route: Route) -> bool:
        return self._connections[route.connection].kind == CONNECTION_KIND_MERGE

    def _merge_flows(self, route: Route, tile_at: dict[int, int], tracer: Tracer) -> Iterator[Flow]:
        # The tiles of a cluster have the same footprint and columns.
        tile = self.tiles[self._sender(self._connections[route.connection])]
        packs, bits = Rect.whole(tile.footprint.packs), tile.sums * self.precision.accumulator_bits
        packets = tile.images * packs.pixels
        for source, target in edges_of(route):
            tracer.add_merge(source, target)
            yield Flow(tile_at[source], packs, packets, bits, (tile_at[target],))

    def _cast_flow(self, connection: Connection) -> Flow:
        root = self.tiles[sender := self._sender(connection)]
        receivers = sorted({target - self.numbers.start for target in connection.targets})
        bits, pixels = root.channels * self.timing.activation_bits, root.footprint.sent
        if connection.HasField("pixels"):
            pixels = Rect.from_message(connection.pixels)
        return Flow(sender, pixels, root.images * pixels.pixels, bits, receivers)


def workloads(mapping: Mapping, chip: Chip, progress: Progress = silent) -> list[Workload]:
    """Return that of each program."""
    tiles, connections = mapping.ctg.tiles, mapping.ctg.connections
    ranges = program_ranges(tiles)
    routes: list[list[Route]] = [[] for _ in ranges]
    for route in sorted(mapping.routing.routes, key=lambda route: route.connection):
        routes[tiles[connections[route.connection].sources[0]].program].append(route)
    return [Workload(mapping, chip, *own, progress) for own in zip(ranges, routes, strict=True)]
