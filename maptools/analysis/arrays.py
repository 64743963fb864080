"""A Network as the flat arrays of records.py."""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maptools.analysis import records
from maptools.analysis.network import Network, Outlet, Station
from maptools.analysis.windows import window_table


class Arrays(NamedTuple):
    stations: NDArray[Any]
    queues: NDArray[Any]
    # For each token of an image, an index into `fan_outs`.
    patterns: NDArray[np.int32]
    fan_outs: NDArray[Any]
    readers: NDArray[np.int64]
    gates: NDArray[Any]
    hops: NDArray[Any]
    tables: NDArray[np.int32]


def arrays_of(network: Network) -> Arrays:
    """Return the kernel's arrays, as they are before a run."""
    stations = np.zeros(len(network.stations), records.STATION)
    for name in ("role", "gives", "per_round", "interval"):
        stations[name] = [getattr(station, name) for station in network.stations]
    stations["log"] = -1
    _number(stations, "queue", [len(station.queues) for station in network.stations])
    ways: list[Outlet] = []
    patterns = {}
    for number, station in enumerate(network.stations):
        first = len(ways)
        stations["fan_out"][number] = first
        pattern, own = _fan_outs(station)
        ways += own
        if pattern is not None:
            patterns[number] = pattern + first
    pattern_starts, all_patterns = _joined(patterns, np.zeros(0, np.int32))
    stations["pattern"] = [pattern_starts.get(number, -1) for number in range(len(stations))]

    fan_outs = np.zeros(len(ways), records.FAN_OUT)
    _number(fan_outs, "reader", [len(way.readers) for way in ways])
    _number(fan_outs, "hop", [len(way.hops) for way in ways])
    readers = np.array([queue for way in ways for queue in way.readers], np.int64)
    gates = np.array([(*gate[:2], 0, 0) for gate in network.gates], records.GATE)
    _number(gates, "hop", [len(gate.hops) for gate in network.gates], fan_outs["end_hop"][-1])
    onward = [*(way.hops for way in ways), *(gate.hops for gate in network.gates)]
    hops = np.array([hop for listed in onward for hop in listed], records.HOP)
    hops["event"] += len(stations)

    queues = np.zeros(len(network.queues), records.QUEUE)
    for name in ("producer", "consumer", "takes"):
        queues[name] = [getattr(queue, name) for queue in network.queues]
    views = dict.fromkeys(queue.view for queue in network.queues if queue.view)
    tables = {view: window_table(*view) for view in views}
    first_rows, table = _joined(tables, np.zeros((0, 2), np.int32))
    queues["table"] = [first_rows.get(queue.view, -1) for queue in network.queues]
    slides = queues["table"] >= 0
    queues["need"] = np.where(slides, table[queues["table"], 0], 1)
    queues["freed"] = np.where(slides, table[queues["table"], 1], 0)
    return Arrays(stations, queues, all_patterns, fan_outs, readers, gates, hops, table)


def _fan_outs(station: Station) -> tuple[NDArray[np.int32] | None, list[Outlet]]:
    """Cut its picture into cells whose tokens go one way. Return each token's, and the ways."""
    bands, strips = (
        sorted({end for span in spans for end in (span.start, span.stop)})
        for spans in zip(station.picture, *station.outlets, strict=True)
    )
    across = len(strips) - 1
    ways = [Outlet([], []) for _ in range((len(bands) - 1) * across)]
    for (rows, columns), outlet in station.outlets.items():
        for band in range(bands.index(rows.start), bands.index(rows.stop)):
            for strip in range(strips.index(columns.start), strips.index(columns.stop)):
                ways[band * across + strip].readers.extend(outlet.readers)
                ways[band * across + strip].hops.extend(outlet.hops)
    if len(ways) == 1:
        return None, ways
    cells = np.arange(len(ways), dtype=np.int32).reshape(-1, across)
    heights, widths = ([b - a for a, b in pairwise(ends)] for ends in (bands, strips))
    return cells.repeat(heights, axis=0).repeat(widths, axis=1).ravel(), ways


def _joined(
    parts: dict[Any, NDArray[np.int32]], empty: NDArray[np.int32]
) -> tuple[dict[Hashable, int], NDArray[np.int32]]:
    """Return where each part starts, and all of them in a row."""
    starts = np.cumsum([0, *map(len, parts.values())]).tolist()
    return dict(zip(parts, starts, strict=False)), np.concatenate([empty, *parts.values()])


def _number(owners: NDArray[Any], items: str, counts: Sequence[int], first: int = 0) -> None:
    """Give each owner its range of consecutive items."""
    owners[f"end_{items}"] = first + np.cumsum(counts, dtype=np.int64)
    owners[f"first_{items}"] = owners[f"end_{items}"] - np.array(counts, np.int64)
