"""The stored times agree with each other, and lie between bounds that need no simulation."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import accumulate

import numpy as np

from maptools.core.tensors import Array
from maptools.v1.analysis_pb2 import Analysis
from maptools.verify.dataflow import Feed, Node
from maptools.verify.pixels import Area
from maptools.verify.problems import Problems, in_turn, problem
from maptools.verify.rates import BusyTimes
from maptools.verify.tiles import tile_label
from maptools.verify.windows import Demand, places_in
from maptools.verify.workload import Workload

# A simulation counts in whole ticks, so its times may be off by this share of a frame's.
_TOLERANCE = 1e-3


def check_latency(
    analysis: Analysis, work: Workload, nodes: Sequence[Node], times: BusyTimes
) -> Problems:
    segments = sorted({one.tile.segment for one in work.tiles})
    starts = accumulate(analysis.segment_latency_seconds, initial=0.0)
    begins = dict(zip(segments, starts, strict=False))
    slack = _TOLERANCE / analysis.bound_frames_per_second
    return in_turn(
        _check_segments(analysis, work, begins, slack),
        _check_earliest(analysis, work, nodes, begins, slack),
        _check_slowest(analysis, times, slack),
    )


def _check_segments(
    analysis: Analysis, work: Workload, begins: dict[int, float], slack: float
) -> Problems:
    ends = dict(begins)
    for index, (one, figures) in enumerate(zip(work.tiles, analysis.tiles, strict=True)):
        tile, start, end = one.tile, figures.start_seconds, figures.end_seconds
        # A Pool may have no use for the last reads.
        reads = 1 if tile.config.op.HasField("pool") else one.reads
        if (
            start < begins[tile.segment] - slack
            or end - start < reads * work.read_seconds(one) - slack
        ):
            message = (
                f"{tile_label(tile)} cannot work from {start} to {end} seconds: its segment begins "
                f"at {begins[tile.segment]}, and it needs {reads * work.read_seconds(one)}"
            )
            yield problem("wrong_figure", f"analysis.tiles[{index}].end_seconds", message)
        if tile.bridge_taps or tile.HasField("sums_output"):
            ends[tile.segment] = max(ends[tile.segment], end)
    for index, (segment, begin) in enumerate(begins.items()):
        stored, true = analysis.segment_latency_seconds[index], ends[segment] - begin
        if abs(stored - true) > slack:
            message = (
                f"the analysis gives segment {segment} a latency of {stored} seconds, "
                f"and its last output leaves after {true}"
            )
            yield problem("wrong_figure", f"analysis.segment_latency_seconds[{index}]", message)


def _check_earliest(
    analysis: Analysis,
    work: Workload,
    nodes: Sequence[Node],
    begins: dict[int, float],
    slack: float,
) -> Problems:
    for node, end in _earliest_ends(work, nodes):
        root, earliest = node.tiles[0], begins[node.segment] + end
        if (stored := analysis.tiles[root].end_seconds) < earliest - slack:
            message = (
                f"the analysis has {tile_label(work.tiles[root].tile)} end after {stored} seconds, "
                f"and the reads and links before its last pixel take {earliest}"
            )
            yield problem("wrong_figure", f"analysis.tiles[{root}].end_seconds", message)


def _check_slowest(analysis: Analysis, times: BusyTimes, slack: float) -> Problems:
    # Until a frame is done, some part works on it, or the head of a packet crosses a link.
    most = 2 * sum(sum(seconds.values()) for seconds in times.values()) + slack
    for name, seconds in (
        ("latency_seconds", analysis.latency_seconds),
        ("frames_per_second", 1 / analysis.frames_per_second),
    ):
        if seconds > most:
            message = (
                f"the analysis has {name} {getattr(analysis, name):,}, and a frame takes at most "
                f"{most} seconds, even if the chip's parts work one at a time"
            )
            yield problem("wrong_figure", f"analysis.{name}", message)


def _served(ready: Array, seconds: float) -> Array:
    """Return when a part is done with each thing that it takes in turn, `seconds` for each."""
    waits = np.arange(ready.size) * seconds
    done: Array = np.maximum.accumulate(ready.ravel() - waits) + (waits + seconds)
    return done.reshape(ready.shape)


def _awaited(arrivals: Array, demand: Demand) -> Array:
    """Return when each output has its inputs. Times are [images, pixels]."""
    if demand.is_pixelwise:
        return arrivals
    needed = demand.needed[1:]
    return np.where(needed, arrivals.take(needed - 1, axis=1), 0)


def _earliest_ends(work: Workload, nodes: Sequence[Node]) -> Iterator[tuple[Node, float]]:
    """Time a frame as if no buffer were ever full, and no two connections shared a link."""
    sent: list[Array] = []
    cycle = work.cycle_seconds

    @cache
    def departures(source: int, area: Area, connection: int | None) -> Array:
        times = sent[source]
        if area != nodes[source].sent:
            times = times[:, places_in(area, nodes[source].sent)]
        if connection is None:
            return times
        return _served(times, work.packet_seconds(work.casts[connection][0]))

    def ready(feeds: Sequence[Feed]) -> Array:
        # Of the tiles that read one stream, the furthest gets it last.
        streams: dict[tuple[int, Area, int | None], int] = {}
        demands: dict[Area, Demand] = {}
        for source, area, connection, queue, _ in feeds:
            cycles, demands[area] = 0, queue.demand
            if connection is not None:
                x, y = work.tiles[nodes[source].tiles[0]].place
                to_x, to_y = work.tiles[queue.tile].place
                cycles = abs(x - to_x) + abs(y - to_y) + 1
            key = source, area, connection
            streams[key] = max(cycles, streams.get(key, 0))
        # A cluster's inputs with the same pixels have the same demand, so the latest one counts.
        latest: dict[Area, Array] = {}
        for (source, area, connection), cycles in streams.items():
            times = departures(source, area, connection) + cycles * cycle
            latest[area] = np.maximum(times, latest[area]) if area in latest else times
        return reduce(np.maximum, (_awaited(latest[area], demands[area]) for area in latest))

    for node in nodes:
        if not node.merge:
            pixels = np.arange(node.images * math.prod(node.sent.size)).reshape(node.images, -1)
            sent.append(pixels * work.bridge_pixel_seconds)
            continue
        root, *others = node.tiles
        own = sum(feed.queue.tile == root for feed in node.casts)
        read = work.read_seconds(work.tiles[root])
        times = _served(ready(node.casts[:own]), read)
        if others:
            merging = work.packet_seconds(work.merges[others[0]])
            times = np.maximum(times, _served(_served(ready(node.casts[own:]), read), merging))
        times = _awaited(times, node.merge.demand)
        if node.gathers:
            times = np.maximum(times, ready(node.gathers))
        sent.append(_awaited(times, node.pool.demand) if node.pool else times)
        yield node, float(sent[-1][-1, -1])
