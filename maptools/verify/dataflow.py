"""A deployment as clusters that hand pixels to one another through the tiles' buffers."""

import math
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from maptools.v1.chip_pb2 import TileBuffers
from maptools.v1.ctg_pb2 import SourcePart, StreamSource
from maptools.verify.operators import size_of
from maptools.verify.pixels import Area, pack_of, region_of
from maptools.verify.sources import parts_of
from maptools.verify.tiles import clusters_of
from maptools.verify.windows import (
    Demand,
    Window,
    demand_of,
    packed,
    pixelwise,
    repeated,
    unpacking,
    window_of,
)
from maptools.verify.workload import Workload

# The room in a buffer without a size, which is more than any picture has.
_UNLIMITED = 2**40
# Following more pixels than this would take too much memory.
_MOST_PIXELS = 2**25


class Queue(NamedTuple):
    """A buffer of a tile, or one share of it. `room` counts the pixels or packs that may wait."""

    tile: int
    kind: str
    demand: Demand
    room: int
    # The values of one pixel or pack, and how many of those wait outside the buffer.
    values: int
    beside: int


class Feed(NamedTuple):
    """The pixels `area` of a node, on their way into a queue. A bridge's have no connection."""

    source: int
    area: Area
    connection: int | None
    queue: Queue
    # How many reads the tile's crossbar can be ahead of its root.
    lead: int


class Node(NamedTuple):
    """A cluster, or a bridge to the device, which has no tiles and no queues."""

    # The layer of a cluster. A bridge counts as a layer of its own, before all others.
    layer: int
    segment: int
    images: int
    sent: Area
    tiles: range = range(0)
    casts: tuple[Feed, ...] = ()
    gathers: tuple[Feed, ...] = ()
    merge: Queue | None = None
    pool: Queue | None = None


def can_follow(work: Workload) -> bool:
    """Say if there are few enough pixels to derive what each waits for."""
    pixels = sum(b.view.images * b.view.shape.height * b.view.shape.width for b in work.bridges)
    for root in (work.tiles[cluster[0]] for cluster in clusters_of(work.deployed)):
        sizes = root.footprint.summed.size, root.footprint.sent.size
        pixels += root.images * max(map(math.prod, sizes))
    return pixels <= _MOST_PIXELS


def nodes_of(work: Workload, is_sampled: bool) -> list[Node]:
    """Return the nodes with producers first. `is_sampled` is that of `demand_of`."""
    builder = _Builder(work, is_sampled)
    for cluster in clusters_of(work.deployed):
        builder.add(cluster)
    return builder.nodes


class _Builder:
    def __init__(self, work: Workload, is_sampled: bool) -> None:
        self._work, self._demand_of = work, cache(partial(demand_of, is_sampled=is_sampled))
        self._buffers = [tile.buffers for tile in work.deployed]
        self.nodes: list[Node] = []
        self._bridges: dict[int, int] = {}
        self._roots: dict[int, int] = {}
        for bridge in work.bridges:
            picture = Area.whole((bridge.view.shape.height, bridge.view.shape.width))
            self._bridges[bridge.id] = len(self.nodes)
            self.nodes.append(Node(-1 - bridge.id, bridge.segment, bridge.view.images, picture))

    def add(self, tiles: range) -> None:
        root = self._work.tiles[first := tiles[0]]
        config, (sent, summed, read, _) = root.tile.config, root.footprint
        op, pack, channels = config.op, pack_of(config), config.xbar_num_ochan
        window = packed(window_of(op.conv, read, summed), pack)
        order = unpacking(summed.size, pack)
        merge = self._queue(first, "merge", self._whole(order), root.columns, beside=1)
        casts: list[Feed] = []
        for index, lead in self._leads(tiles, merge.room).items():
            one = self._work.tiles[index]
            inputs = list(zip(one.tile.cast_inputs, one.stored, strict=True))
            casts += self._feeds(index, "window", inputs, window, lead)
        gathers: list[Feed] = []
        if root.tile.HasField("gather_input"):
            inputs = [(root.tile.gather_input, channels)]
            gathers += self._feeds(first, "gather", inputs, pixelwise(summed), 0)
        pool = None
        if op.HasField("pool") or op.HasField("resize_scales"):
            window = pixelwise(summed)
            if op.HasField("pool"):
                window = window_of(op.pool, summed, region_of(config))
            if op.HasField("resize_scales"):
                window = repeated(window, size_of(op.resize_scales))
            pool = self._queue(first, "pool", self._whole(window), channels)
        self._roots[first] = len(self.nodes)
        layer, segment = root.tile.id.layer, root.tile.segment
        self.nodes.append(
            Node(layer, segment, root.images, sent, tiles, (*casts,), (*gathers,), merge, pool)
        )

    def _whole(self, window: Window) -> Demand:
        return self._demand_of(window, Area(window[0].given, window[1].given))

    def _queue(self, tile: int, kind: str, demand: Demand, values: int, beside: int = 0) -> Queue:
        room = _room(self._buffers[tile], kind, values) + beside
        return Queue(tile, kind, demand, room, values, beside)

    def _leads(self, tiles: range, root_room: int) -> dict[int, int]:
        """A tile's sums may wait in each merge buffer on their way, and in its own."""
        leads, columns = {tiles[0]: root_room}, self._work.tiles[tiles[0]].columns
        for index in tiles:
            way = []
            while index not in leads:
                way.append(index)
                [index] = self._work.merges[index].receivers
            for sender in reversed(way):
                leads[sender] = leads[index] + _room(self._buffers[sender], "merge", columns) + 1
                index = sender
        return leads

    def _feeds(
        self,
        tile: int,
        kind: str,
        inputs: list[tuple[StreamSource, int]],
        window: Window,
        lead: int,
    ) -> Iterator[Feed]:
        shares = getattr(self._buffers[tile], f"{kind}_parts")
        parts = [(part, values) for stream, values in inputs for _, part in parts_of(stream)]
        for at, (part, values) in enumerate(parts):
            if part.HasField("bridge"):
                source, connection = self._bridges[part.bridge], None
                picture = self.nodes[source].sent
                area = Area.of(part.pixels) if isinstance(part, SourcePart) else picture
            else:
                flow, area = self._work.casts[connection := part.connection]
                source = self._roots[flow.sender]
            demand = self._demand_of(window, area)
            if shares:
                queue = Queue(tile, kind, demand, min(shares[at] // values, _UNLIMITED), values, 0)
            else:
                queue = self._queue(tile, kind, demand, values, beside=int(kind == "gather"))
            yield Feed(source, area, connection, queue, lead)


def _room(buffers: TileBuffers, kind: str, values: int) -> int:
    is_sized = buffers.HasField(kind)  # type: ignore[arg-type]
    return min(getattr(buffers, kind) // values, _UNLIMITED) if is_sized else _UNLIMITED
