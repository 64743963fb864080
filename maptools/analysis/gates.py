"""Where tokens may wait for a wire, and how long they take from one such place to the next."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maptools.core.wires import MERGE_LINK, RECEIVE_PORT, Crossings, Numbers
from maptools.core.workload import Workload


class Gates(NamedTuple):
    stream: Numbers
    wire: Numbers
    # For which one token takes the wire.
    duration: Numbers


class Hops(NamedTuple):
    """From a stream to a queue. Gates count on from the streams, and also from the queues."""

    source: Numbers
    target: Numbers
    delay: Numbers
    # What each token adds to the delay.
    each: Numbers


class Ends(NamedTuple):
    """The queues that flows fill."""

    queue: Numbers
    flow: Numbers
    tile: Numbers
    stream: Numbers


def gates_of(
    work: Workload, ticks_per_second: float, ends: Ends, streams: int, queues: int
) -> tuple[Gates, Hops]:
    """Return the gates and the hops of all flows, in a network of so many streams and queues."""
    flow, wire, before = work.crossings
    seconds = np.array([work.timing.packet_seconds(one.packet_bits) for one in work.flows])
    duration = np.rint(seconds * ticks_per_second).astype(np.int64)[flow]
    stream_of = np.zeros(len(work.flows), np.int64)
    stream_of[ends.flow] = ends.stream
    is_gate = _is_contested(work.crossings, len(work.wires.kind))[wire] & (duration > 0)
    number = is_gate.cumsum() - 1

    last, links = _last_gates(before, is_gate)
    source = np.where(last < 0, stream_of[flow], streams + number[last])
    delay = links * round(work.timing.cycle_seconds * ticks_per_second)
    gates = Gates(stream_of[flow[is_gate]], wire[is_gate], duration[is_gate])
    at_once = np.zeros_like(gates.wire)
    to_gates = source[is_gate], queues + number[is_gate], delay[is_gate], at_once

    source[is_gate], delay[is_gate] = streams + number[is_gate], 0
    arrives = np.flatnonzero(np.isin(work.wires.kind, (RECEIVE_PORT, MERGE_LINK))[wire])
    # Sorted by flow and place, the last crossings and the queues pair up.
    arrives = arrives[np.lexsort((work.wires.target[wire[arrives]], flow[arrives]))]
    filled = ends.queue[np.lexsort((np.array(work.places)[ends.tile], ends.flow))]
    to_queues = source[arrives], filled, delay[arrives], duration[arrives]
    return gates, Hops(*map(np.concatenate, zip(to_gates, to_queues, strict=True)))


def _is_contested(crossings: Crossings, wires: int) -> NDArray[np.bool_]:
    """Tokens that all come from one wire are already in single file, and never wait."""
    _, wire, before = crossings
    feeder, any_feeder = np.where(before < 0, -1, wire[before]), np.zeros(wires, np.int64)
    any_feeder[wire] = feeder
    contested = np.zeros(wires, bool)
    contested[wire[(feeder < 0) | (feeder != any_feeder[wire])]] = True
    return contested


def _last_gates(before: Numbers, is_gate: NDArray[np.bool_]) -> tuple[Numbers, Numbers]:
    """Return the last gate before each crossing, or -1, and the wires crossed since."""
    last, links = before.copy(), (before >= 0).astype(np.int64)
    going = np.arange(len(last))
    # Each pass doubles the way looked back.
    while len(going := going[(last[going] >= 0) & ~is_gate[last[going]]]):
        links[going] += links[last[going]]
        last[going] = last[last[going]]
    return last, links
