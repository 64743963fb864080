"""A mapping as stations, queues and gates; records.py describes them."""

import math
from collections import Counter, defaultdict
from itertools import count, groupby
from typing import NamedTuple

from maptools.analysis import records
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
from maptools.core.workload import Flow, Wire, Workload

# The bound on a round's time takes at least this many ticks, so rounding to them is harmless.
_TICKS_DIGITS = 11


class Place(NamedTuple):
    """Where a queue's tokens wait: in which buffer of which tile, and in which share of it."""

    tile: int
    buffer: str
    channels: int
    share: int = 0


# An event and its delay. Until `arrays_of`, that is a queue or, counting on from those, a gate.
Hop = tuple[int, int]


class Outlet(NamedTuple):
    """Where some of a station's tokens go: the queues, and the first steps toward them."""

    readers: list[int]
    hops: list[Hop]


class Station(NamedTuple):
    """It gives the tokens of `picture`, and each outlet gets a rectangle of them."""

    role: int
    picture: Rect
    gives: int
    per_round: int
    interval: int
    queues: range
    outlets: dict[Rect, Outlet]


class Queue(NamedTuple):
    """`view` is the consumer's window and the part of its input that comes this way.

    It is None where each output reads just its own token.
    """

    place: Place
    producer: int
    consumer: int
    takes: int
    view: tuple[Window, Rect | None] | None


class Gate(NamedTuple):
    wire: int
    duration: int
    hops: list[Hop]


class Network:
    """The fixed part of a simulation.

    A round is the least part of a frame that repeats: one image, if all bridges bring as many.
    Bridges come first among the stations, and producers before consumers.
    """

    def __init__(self, work: Workload, frame_seconds: float) -> None:
        self.work = work
        self.rounds_per_frame = math.gcd(*(bridge.view.images for bridge in work.bridges))
        exponent = math.floor(math.log10(frame_seconds / self.rounds_per_frame))
        self.ticks_per_second = 10.0 ** (_TICKS_DIGITS - exponent)
        self.stations: list[Station] = []
        self.queues: list[Queue] = []
        self.gates: list[Gate] = []
        # By tile: the stations that start and that end its work.
        self.crossbars = [0] * len(work.tiles)
        self.outlets = [0] * len(work.tiles)
        # By connection, or by the sender of a merge link: the queue at each tile that it reaches.
        self._cast_queues: dict[int, dict[int, int]] = defaultdict(dict)
        self._merge_queues: dict[int, int] = {}
        self._wires: dict[Wire, int] = {}
        self._wire_ticks: Counter[int] = Counter()
        self.events_per_round = 0

        self._bridges = {}
        for bridge in work.bridges:
            picture, seconds = (
                Rect.whole(sides(bridge.view.shape)),
                work.timing.bridge_pixel_seconds,
            )
            self._bridges[bridge.id] = self._add(
                records.BRIDGE, bridge.view.images, picture, seconds
            )
        self._add_clusters()
        self._add_flows()
        # The bound on a round's time, in the ticks to which its parts were rounded.
        self.period = max(
            [*(s.per_round * s.interval for s in self.stations), *self._wire_ticks.values()]
        )

    def frames_per_second(self, period: float) -> float:
        return self.ticks_per_second / (period * self.rounds_per_frame)

    def _ticks(self, seconds: float) -> int:
        return round(seconds * self.ticks_per_second)

    def _add(self, role: int, images: int, picture: Rect, seconds: float = 0) -> int:
        """Add a station that reads the queues added since the last one."""
        first = self.stations[-1].queues.stop if self.stations else 0
        per_round = picture.pixels * images // self.rounds_per_frame
        queues, interval = range(first, len(self.queues)), self._ticks(seconds)
        self.stations.append(
            Station(role, picture, picture.pixels, per_round, interval, queues, {})
        )
        self.events_per_round += per_round
        return len(self.stations) - 1

    def _queue(
        self,
        producer: int,
        place: Place,
        window: Window | None,
        delay: int | None = None,
        part: tuple[Rect, Rect] | None = None,
    ) -> int:
        """Add a queue to the next station. Without a delay, its tokens come over wires.

        It brings all the producer's tokens, or else `part`: some pixels, and the whole input.
        """
        number, station = len(self.queues), self.stations[producer]
        tokens = part[0] if part else station.picture
        view = window and (window, part and tokens.counted_from(part[1]))
        self.queues.append(Queue(place, producer, len(self.stations), tokens.pixels, view))
        self.events_per_round += tokens.pixels * station.per_round // station.gives
        outlet = station.outlets.setdefault(tokens, Outlet([], []))
        outlet.readers.append(number)
        if delay is not None:
            outlet.hops.append((number, delay))
        return number

    def _read(self, part: Part, pixels: Rect, place: Place, window: Window | None) -> None:
        """Add a queue for a part of an input that brings `pixels`."""
        taken = part.pixels, pixels
        if part.kind == "bridge":
            self._queue(self._bridges[part.number], place, window, 0, taken)
        else:
            producer = self.outlets[self.work.casts[part.number].sender]
            queue = self._queue(producer, place, window, part=taken)
            self._cast_queues[part.number][place.tile] = queue

    def _add_clusters(self) -> None:
        work = self.work
        senders = defaultdict(list)
        for flow in work.merges.values():
            senders[work.tile_at[flow.wires[0][0].target]].append(flow.sender)
        ids = [tile.message.id for tile in work.tiles]
        for _, cluster in groupby(range(len(ids)), lambda n: (ids[n].layer, ids[n].cluster)):
            tree = [next(cluster)]
            for number in tree:
                tree += senders[number]
            for number in reversed(tree):
                self._add_tile(number, senders[number])

    def _add_tile(self, number: int, senders: list[int]) -> None:
        tile = self.work.tiles[number]
        op, footprint = tile.message.config.op, tile.footprint
        window, shares = conv_window(op.conv, footprint), count()
        for parts, channels in zip(tile.casts, tile.stored_channels, strict=True):
            for part in parts:
                place = Place(number, "window", channels, next(shares))
                self._read(part, footprint.read, place, window)
        packs = Rect.whole(footprint.packs)
        last = self._add(records.CROSSBAR, tile.images, packs, tile.seconds_per_read)
        self.crossbars[number] = last
        sums = Place(number, "merge", tile.sums)
        unpacks = tile.is_root and footprint.pack_pixels > 1
        order = unpacking_window(footprint) if unpacks else None
        self._queue(last, sums, order, delay=self.stations[last].interval)
        for sender in senders:
            self._merge_queues[sender] = self._queue(self.outlets[sender], sums, order)
        order = pixel_window(footprint.summed) if len(tile.gather) > 1 else None
        for share, part in enumerate(tile.gather):
            self._read(part, footprint.summed, Place(number, "gather", tile.channels, share), order)
        last = self._add(records.JOIN, tile.images, footprint.summed if tile.is_root else packs)
        if op.HasField("pool") or op.HasField("resize_scales"):
            place = Place(number, "pool", tile.channels)
            self._queue(last, place, pool_window(op, footprint), delay=0)
            last = self._add(records.POOL, tile.images, footprint.sent)
        self.outlets[number] = last

    def _add_flows(self) -> None:
        work = self.work
        feeders = defaultdict(set)
        for flow in work.flows:
            for wire, before in flow.wires:
                feeders[wire].add(flow.wires[before][0] if before >= 0 else None)
        # Tokens that all come from one wire are already in single file, and never wait.
        gated = {wire for wire, fed in feeders.items() if len(fed) > 1 or None in fed}
        for connection, flow in work.casts.items():
            self._add_flow(flow, self._cast_queues[connection], gated)
        for sender, flow in work.merges.items():
            receiver = work.tile_at[flow.wires[0][0].target]
            self._add_flow(flow, {receiver: self._merge_queues[sender]}, gated)

    def _add_flow(self, flow: Flow, queues: dict[int, int], gated: set[Wire]) -> None:
        outlet = self.stations[self.outlets[flow.sender]].outlets[flow.tokens]
        timing, per_round = self.work.timing, flow.packets // self.rounds_per_frame
        cycle = self._ticks(timing.cycle_seconds)
        duration = self._ticks(timing.packet_seconds(flow.packet_bits))
        # For each wire: the hops of the last place where a token could wait, and the time since.
        reached: list[tuple[list[Hop], int]] = []
        for wire, before in flow.wires:
            hops, delay = (outlet.hops, -cycle) if before < 0 else reached[before]
            delay += cycle
            if duration and wire in gated:
                hops.append((len(self.queues) + len(self.gates), delay))
                hops, delay = [], 0
                number = self._wires.setdefault(wire, len(self._wires))
                self.gates.append(Gate(number, duration, hops))
                self._wire_ticks[number] += per_round * duration
                self.events_per_round += per_round
            reached.append((hops, delay))
            if wire.kind in ("receive_port", "merge_link"):
                hops.append((queues[self.work.tile_at[wire.target]], delay + duration))
