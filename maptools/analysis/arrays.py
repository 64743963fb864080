"""A Network as the flat arrays of records.py."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maptools.analysis import records
from maptools.analysis.bursts import Plan
from maptools.analysis.network import Network
from maptools.analysis.windows import window_table
from maptools.core.wires import Numbers


class Arrays(NamedTuple):
    stations: NDArray[Any]
    queues: NDArray[Any]
    # For each burst of an image: its tokens, and which of the station's fan-outs they take.
    bursts: NDArray[np.int32]
    fan_outs: NDArray[Any]
    readers: Numbers
    gates: NDArray[Any]
    hops: NDArray[Any]
    tables: NDArray[np.uint32]


def arrays_of(network: Network, plans: list[Plan], plan_of: Numbers) -> Arrays:
    """Return the kernel's arrays, as they are before a run. `plan_of` is by station."""
    stations, bursts = _stations(network, plans, plan_of)
    queues, tables = _queues(network, plans, plan_of, stations["count"])

    # Streams and gates are the sources of hops. A stream belongs to each fan-out of its cells.
    ways, streams = _ways(network, plans, plan_of, stations["first_fan_out"])
    fan_outs = np.zeros(sum(plans[plan].cells for plan in plan_of.tolist()), records.FAN_OUT)
    owners, readers = _join(ways, streams, network.queues.stream)
    _number(fan_outs, "reader", owners)

    gates = np.zeros(len(network.gates.wire), records.GATE)
    gates["wire"], gates["duration"] = network.gates.wire, network.gates.duration
    of_ways, from_streams = _join(ways, streams, network.hops.source)
    numbers = np.arange(len(gates))
    of_gates, from_gates = _join(numbers, numbers + len(network.streams), network.hops.source)
    _number(fan_outs, "hop", of_ways)
    _number(gates, "hop", of_gates, len(of_ways))
    order = np.concatenate([from_streams, from_gates])
    hops = np.zeros(len(order), records.HOP)
    hops["event"] = network.hops.target[order] + len(stations)
    hops["delay"], hops["each"] = network.hops.delay[order], network.hops.each[order]
    return Arrays(stations, queues, bursts, fan_outs, readers, gates, hops, tables)


def spans_of(arrays: Arrays) -> Numbers:
    """Return the most tokens that one output needs at once, for each queue with a window."""
    firsts, numbers = np.unique(arrays.queues["table"].clip(0), return_inverse=True)
    held = arrays.tables[:, 0].astype(np.int64) - arrays.tables[:, 1]
    spans: Numbers = np.maximum.reduceat(held, firsts).clip(0)[numbers]
    return spans


def _stations(
    network: Network, plans: list[Plan], plan_of: Numbers
) -> tuple[NDArray[Any], NDArray[np.int32]]:
    stations = np.zeros(len(plan_of), records.STATION)
    for name in ("role", "per_round", "interval"):
        stations[name] = getattr(network.stations, name)
    stations["log"] = -1
    _number(stations, "queue", network.queues.consumer)
    cells = np.array([plan.cells for plan in plans])[plan_of]
    stations["fan_out"] = stations["first_fan_out"] = cells.cumsum() - cells

    none = np.zeros((0, 2), np.int32)
    rows = [none if plan.most == plan.cells == 1 else plan.rows() for plan in plans]
    lengths = np.array([len(own) for own in rows])
    firsts = np.where(lengths, lengths.cumsum() - lengths, -1)
    stations["plan"] = firsts[plan_of]
    stations["bursts"] = np.where(lengths[plan_of], lengths[plan_of], network.stations.gives)
    stations["count"] = np.array([own[0, 0] if len(own) else 1 for own in rows])[plan_of]
    return stations, np.concatenate(rows)


def _queues(
    network: Network, plans: list[Plan], plan_of: Numbers, counts: Numbers
) -> tuple[NDArray[Any], NDArray[np.uint32]]:
    own, views = network.queues, list(network.views)
    queues = np.zeros(len(own.stream), records.QUEUE)
    queues["producer"], queues["takes"] = network.producers[own.stream], network.takes[own.stream]
    queues["consumer"], queues["table"], queues["need"] = own.consumer, -1, counts[own.consumer]

    slides = own.view >= 0
    pairs = own.view[slides] * len(plans) + plan_of[own.consumer[slides]]
    pairs, numbers = np.unique(pairs, return_inverse=True)
    tables = []
    for view, plan in zip(*np.divmod(pairs, len(plans)), strict=True):
        window, part = views[view]
        tables.append(window_table(window, part, plans[plan].grid()))
    rows, table = np.cumsum([0, *map(len, tables)])[numbers], np.concatenate(tables)
    queues["table"][slides] = rows
    queues["need"][slides], queues["freed"][slides] = table[rows].T
    return queues, table


def _ways(
    network: Network, plans: list[Plan], plan_of: Numbers, firsts: Numbers
) -> tuple[Numbers, Numbers]:
    """Return each pair of a fan-out and a stream that it feeds, sorted."""
    is_cut = np.array([plan.cells > 1 for plan in plans])[plan_of[network.producers]]
    streams, listed = np.flatnonzero(~is_cut).tolist(), list(network.streams)
    ways = firsts[network.producers[~is_cut]].tolist()
    for stream in np.flatnonzero(is_cut).tolist():
        station, tokens = listed[stream]
        _, bands, strips = plans[plan_of[station]]
        rows, columns = tokens.within(network.pictures[station])
        for band in range(bands.index(rows.start), bands.index(rows.stop)):
            first = int(firsts[station]) + band * (len(strips) - 1)
            ways += range(first + strips.index(columns.start), first + strips.index(columns.stop))
        streams += [stream] * (len(ways) - len(streams))
    order = np.lexsort((streams, ways))
    return np.array(ways, np.int64)[order], np.array(streams, np.int64)[order]


def _join(owners: Numbers, keys: Numbers, item_keys: Numbers) -> tuple[Numbers, Numbers]:
    """Pair each owner with all items that have its key. Return the owners and the items."""
    items = item_keys.argsort(kind="stable")
    first, end = (item_keys[items].searchsorted(keys, side) for side in ("left", "right"))
    counts = end - first
    places = np.arange(counts.sum()) + (end - counts.cumsum()).repeat(counts)
    return owners.repeat(counts), items[places]


def _number(owners: NDArray[Any], items: str, owner_of: Numbers, first: int = 0) -> None:
    """Give each owner its range of items, which are sorted by owner."""
    counts = np.bincount(owner_of, minlength=len(owners))
    owners[f"end_{items}"] = first + counts.cumsum()
    owners[f"first_{items}"] = owners[f"end_{items}"] - counts
