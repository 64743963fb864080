"""A mapping as stations, queues and gates; records.py describes them."""

import math
from array import array
from collections import defaultdict
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np

from maptools.analysis import records
from maptools.analysis.gates import Ends, Gates, Hops, gates_of
from maptools.analysis.records import GATHER_BUFFER, MERGE_BUFFER, POOL_BUFFER, WINDOW_BUFFER
from maptools.analysis.windows import (
    Window,
    conv_window,
    pixel_window,
    pool_window,
    unpacking_window,
)
from maptools.core.regions import Rect
from maptools.core.shapes import sides
from maptools.core.tile_inputs import Part
from maptools.core.wires import Numbers
from maptools.core.workload import Workload
from maptools.support.progress import Progress, counting, silent

# The bound on a round's time takes at least this many ticks, so rounding to them is harmless.
_TICKS_DIGITS = 11
# Beyond this many pixels in a round, each would get too few.
_MANY_PIXELS, _TICKS_DIGITS_FOR_MANY = 2**25, 13

# A consumer's window, and the part of its input that comes through one queue, if not all does.
View = tuple[Window, Rect | None]


class Stations(NamedTuple):
    role: Numbers
    segment: Numbers
    gives: Numbers
    per_round: Numbers
    interval: Numbers


class Queues(NamedTuple):
    """Their tokens wait in a share of a tile's buffer, and have `channels` values each."""

    tile: Numbers
    buffer: Numbers
    channels: Numbers
    share: Numbers
    stream: Numbers
    consumer: Numbers
    # An index into `views`; -1 where each output reads just its own token.
    view: Numbers
    # The flow that brings its tokens. Without one this is -1, and they take `delay`.
    flow: Numbers
    delay: Numbers


class Network:
    """The fixed part of a simulation.

    A round is the least part of a frame that repeats: one image, if all bridges bring as many.
    Bridges come first among the stations, and producers before consumers.
    A station gives the tokens of its picture, and a stream is a station and a rectangle of those.
    """

    def __init__(self, work: Workload, frame_seconds: float, progress: Progress = silent) -> None:
        self.work = work
        self.rounds_per_frame = math.gcd(*(bridge.view.images for bridge in work.bridges))
        exponent = math.floor(math.log10(frame_seconds / self.rounds_per_frame))
        self.ticks_per_second = 10.0 ** (self._ticks_digits() - exponent)
        self.pictures: list[Rect] = []
        self.streams: dict[tuple[int, Rect], int] = {}
        self.views: dict[View, int] = {}
        # By tile: the stations that start and that end its work.
        self.crossbars = [0] * len(work.tiles)
        self.outlets = [0] * len(work.tiles)
        self._stations, self._queues = array("q"), array("q")
        self._cast_flows = dict(zip(work.casts, count()))
        self._merge_flows = dict(zip(work.merges, count(len(work.casts))))
        self._bridges = {}
        for bridge in work.bridges:
            picture = Rect.whole(sides(bridge.view.shape))
            ticks = self._ticks(work.timing.bridge_pixel_seconds)
            self._bridges[bridge.id] = self._add(
                records.BRIDGE, bridge.segment, bridge.view.images, picture, ticks
            )
        self._add_clusters(progress)
        self.stations = Stations(*np.reshape(self._stations, (-1, len(Stations._fields))).T)
        self.queues = Queues(*np.reshape(self._queues, (-1, len(Queues._fields))).T)
        # By stream: its station, and its tokens in one image and in one round.
        self.producers = np.array([station for station, _ in self.streams], np.int64)
        self.takes = np.array([tokens.pixels for _, tokens in self.streams], np.int64)
        per_round = self.takes * (self.stations.per_round // self.stations.gives)[self.producers]
        self.gates, self.hops = self._gates()

        uses = np.concatenate([self.queues.stream, self.gates.stream])
        sent_on = np.bincount(self.producers[uses], per_round[uses], len(self.pictures))
        # By station: what its tokens cause in one round, if each moves alone.
        self.events = self.stations.per_round + sent_on.astype(np.int64)
        self.events_per_round = int(self.events.sum())
        self._gate_ticks = per_round[self.gates.stream] * self.gates.duration
        # The bound on a round's time, in the ticks to which its parts were rounded.
        self.period = self.period_of(np.ones(len(self.pictures), bool))

    def period_of(self, stations: np.ndarray) -> int:
        """Return the bound on a round's time if only the stations of this mask work."""
        gates = stations[self.producers[self.gates.stream]]
        wires = np.zeros(len(self.work.wires.kind), np.int64)
        np.add.at(wires, self.gates.wire[gates], self._gate_ticks[gates])
        own = (self.stations.per_round * self.stations.interval)[stations]
        return int(max(own.max(), wires.max(initial=0)))

    def frames_per_second(self, period: float) -> float:
        return self.ticks_per_second / (period * self.rounds_per_frame)

    def _gates(self) -> tuple[Gates, Hops]:
        queues, sizes = self.queues, (len(self.streams), len(self.queues.flow))
        far, near = np.flatnonzero(queues.flow >= 0), np.flatnonzero(queues.flow < 0)
        ends = Ends(far, queues.flow[far], queues.tile[far], queues.stream[far])
        gates, hops = gates_of(self.work, self.ticks_per_second, ends, *sizes)
        direct = queues.stream[near], near, queues.delay[near], np.zeros_like(near)
        return gates, Hops(*map(np.concatenate, zip(direct, hops, strict=True)))

    def _ticks_digits(self) -> int:
        work = self.work
        given = [b.view.images * math.prod(sides(b.view.shape)) for b in work.bridges]
        given += (t.images * t.footprint.summed.pixels for t in work.tiles if t.is_root)
        most = max(*given, *(flow.packets for flow in work.casts.values()))
        is_many = most > _MANY_PIXELS * self.rounds_per_frame
        return _TICKS_DIGITS_FOR_MANY if is_many else _TICKS_DIGITS

    def _ticks(self, seconds: float) -> int:
        return round(seconds * self.ticks_per_second)

    def _add(self, role: int, segment: int, images: int, picture: Rect, ticks: int = 0) -> int:
        """Add a station that reads the queues added since the last one."""
        gives = picture.pixels
        per_round = gives * images // self.rounds_per_frame
        self._stations.extend((role, segment, gives, per_round, ticks))
        self.pictures.append(picture)
        return len(self.pictures) - 1

    def _queue(
        self,
        place: tuple[int, int, int, int],
        producer: int,
        view: int,
        flow: int = -1,
        delay: int = 0,
        tokens: Rect | None = None,
    ) -> None:
        """Add a queue to the next station. `place` is its tile, buffer, channels and share."""
        key = producer, self.pictures[producer] if tokens is None else tokens
        stream = self.streams.setdefault(key, len(self.streams))
        self._queues.extend((*place, stream, len(self.pictures), view, flow, delay))

    def _view(self, window: Window, part: Rect | None = None) -> int:
        return self.views.setdefault((window, part), len(self.views))

    def _read(self, place: tuple[int, int, int, int], part: Part, view: int) -> None:
        """Add a queue for a part of an input."""
        if part.kind == "bridge":
            producer, flow = self._bridges[part.number], -1
        else:
            producer = self.outlets[self.work.casts[part.number].sender]
            flow = self._cast_flows[part.number]
        self._queue(place, producer, view, flow, tokens=part.pixels)

    def _add_clusters(self, progress: Progress) -> None:
        work = self.work
        senders = defaultdict(list)
        for flow in work.merges.values():
            senders[flow.receivers[0]].append(flow.sender)
        roots = [number for number, tile in enumerate(work.tiles) if tile.is_root]
        for root in counting(roots, "joining tiles", progress):
            tree = [root]
            for number in tree:
                tree += senders.get(number, ())
            self._add_cluster(tree[::-1], senders)

    def _add_cluster(self, tiles: list[int], senders: dict[int, list[int]]) -> None:
        """Add its tiles, each after those that send it sums. The root is the last."""
        root = self.work.tiles[tiles[-1]]
        op, footprint = root.message.config.op, root.footprint
        stamp, packs = (root.message.segment, root.images), Rect.whole(footprint.packs)
        window = conv_window(op.conv, footprint)
        view_of = cache(lambda pixels: self._view(window, pixels.counted_from(footprint.read)))
        for number in tiles:
            tile, shares = self.work.tiles[number], count()
            for parts, channels in zip(tile.casts, tile.stored_channels, strict=True):
                for part in parts:
                    place = number, WINDOW_BUFFER, channels, next(shares)
                    self._read(place, part, view_of(part.pixels))
            ticks = self._ticks(tile.seconds_per_read)
            self.crossbars[number] = crossbar = self._add(records.CROSSBAR, *stamp, packs, ticks)
            unpacks = tile.is_root and footprint.pack_pixels > 1
            order = self._view(unpacking_window(footprint)) if unpacks else -1
            sums = number, MERGE_BUFFER, tile.sums, 0
            self._queue(sums, crossbar, order, delay=ticks)
            for sender in senders.get(number, ()):
                self._queue(sums, self.outlets[sender], order, self._merge_flows[sender])
            if not tile.is_root:
                self.outlets[number] = self._add(records.JOIN, *stamp, packs)

        number, summed = tiles[-1], footprint.summed
        for share, part in enumerate(root.gather):
            order = -1
            if len(root.gather) > 1:
                order = self._view(pixel_window(summed), part.pixels.counted_from(summed))
            self._read((number, GATHER_BUFFER, root.channels, share), part, order)
        last = self._add(records.JOIN, *stamp, summed)
        if op.HasField("pool") or op.HasField("resize_scales"):
            view = self._view(pool_window(op, footprint))
            self._queue((number, POOL_BUFFER, root.channels, 0), last, view)
            last = self._add(records.POOL, *stamp, footprint.sent)
        self.outlets[number] = last
