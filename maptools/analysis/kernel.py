"""The event loop of the token simulation. records.py describes its arrays."""

from typing import Any

from numpy.typing import NDArray

from maptools.analysis.records import (
    BRIDGE,
    COUNT_BITS,
    CROSSBAR,
    HEAP_FULL,
    IDLE,
    REACHED,
    SENT,
    STEP_LIMIT,
)
from maptools.support.kernels import helper, lean_kernel

Array = NDArray[Any]
Record = Any


@helper
def _push(heap: Array, clock: Record, time: int, event: int) -> None:
    slot = clock.heap_size
    clock.heap_size += 1
    while slot > 0:
        parent = (slot - 1) >> 1
        if heap[parent, 0] < time or (heap[parent, 0] == time and heap[parent, 1] <= event):
            break
        heap[slot, 0], heap[slot, 1] = heap[parent, 0], heap[parent, 1]
        slot = parent
    heap[slot, 0], heap[slot, 1] = time, event


@helper
def _pop(heap: Array, clock: Record) -> int:
    first: int = heap[0, 1]
    clock.heap_size -= 1
    size = clock.heap_size
    time, event = heap[size, 0], heap[size, 1]
    slot, child = 0, 1
    while child < size:
        # The entry at `size` is the one that moves, so it is harmless to look at.
        child += (heap[child + 1, 0] < heap[child, 0]) | (
            (heap[child + 1, 0] == heap[child, 0]) & (heap[child + 1, 1] < heap[child, 1])
        )
        if time < heap[child, 0] or (time == heap[child, 0] and event <= heap[child, 1]):
            break
        heap[slot, 0], heap[slot, 1] = heap[child, 0], heap[child, 1]
        slot, child = child, 2 * child + 1
    heap[slot, 0], heap[slot, 1] = time, event
    return first


@helper
def _send(heap: Array, clock: Record, hops: Array, owner: Record, time: int, count: int) -> None:
    for number in range(owner.first_hop, owner.end_hop):
        hop = hops[number]
        _push(heap, clock, time + hop.delay + count * hop.each, hop.event << COUNT_BITS | count)


@helper
def _wake(stations: Array, stacks: Array, clock: Record, number: int) -> None:
    station = stations[number]
    if not station.is_stacked:
        station.is_stacked = 1
        if station.role == CROSSBAR:
            stacks[1, clock.timed_size] = number
            clock.timed_size += 1
        else:
            stacks[0, clock.instant_size] = number
            clock.instant_size += 1


@helper
def _can_fire(
    station: Record, fan_out: Record, queues: Array, readers: Array, clock: Record
) -> bool:
    """Tell whether it has all its input, and every reader has room."""
    if station.role == BRIDGE and (
        station.round >= station.feed or station.round > clock.open_round
    ):
        return False
    for number in range(station.first_queue, station.end_queue):
        if queues[number].arrived < queues[number].need:
            return False
    while fan_out.first_reader + station.readers_with_room < fan_out.end_reader:
        queue = queues[readers[fan_out.first_reader + station.readers_with_room]]
        if queue.sent + station.count - queue.freed > queue.capacity:
            queue.is_awaited = 1
            return False
        station.readers_with_room += 1
    return True


@helper
def _slide(queue: Record, station: Record, tables: Array) -> int:
    """Move on to the next window, and return how many tokens it no longer needs in all."""
    if queue.table < 0:
        queue.need = station.sent + station.count
        return int(station.sent)
    earlier, row = station.image * queue.takes, queue.table + station.burst
    queue.need = earlier + tables[row, 0]
    return int(earlier + tables[row, 1])


@helper
def _end_round(
    station: Record, stations: Array, stacks: Array, rounds: Array, clock: Record
) -> None:
    """`rounds` holds for each round how many stations have ended it, and when the last did."""
    rounds[station.round, 0] += 1
    rounds[station.round, 1] = clock.now
    if rounds[station.round, 0] == len(stations):
        clock.rounds_done += 1
    station.round += 1
    if station.role == BRIDGE:
        clock.bridges_done += 1
        if clock.bridges_done == clock.bridges_fed:
            clock.bridges_done = 0
            clock.open_round += 1
            for number in range(len(stations)):
                if stations[number].role != BRIDGE:
                    break
                _wake(stations, stacks, clock, number)


@lean_kernel
def advance(
    stations: Array,
    queues: Array,
    bursts: Array,
    fan_outs: Array,
    readers: Array,
    gates: Array,
    hops: Array,
    tables: Array,
    wires_free_at: Array,
    rounds: Array,
    stacks: Array,
    heap: Array,
    log: Array,
    clocks: Array,
) -> int:
    """Simulate until one of the clock's stops, and return why it ended.

    Within one instant, tokens arrive; then bridges, joins and pools act; then crossbars start.
    """
    clock = clocks[0]
    first_gate = len(stations) + len(queues)
    while clock.steps < clock.stop_steps:
        if clock.heap_size + clock.most_events >= len(heap):
            return HEAP_FULL
        clock.steps += 1
        now = clock.now
        if clock.heap_size and heap[0, 0] == now:
            entry = _pop(heap, clock)
            event, count = entry >> COUNT_BITS, entry & ((1 << COUNT_BITS) - 1)
            if event < len(stations):
                stations[event].has_alarm = 0
                _wake(stations, stacks, clock, event)
            elif event < first_gate:
                queue = queues[event - len(stations)]
                queue.arrived += count
                if queue.arrived - count < queue.need <= queue.arrived:
                    _wake(stations, stacks, clock, queue.consumer)
            else:
                gate = gates[event - first_gate]
                start = max(now, wires_free_at[gate.wire])
                wires_free_at[gate.wire] = start + count * gate.duration
                _send(heap, clock, hops, gate, start, count)
            continue

        if clock.instant_size:
            clock.instant_size -= 1
            number = stacks[0, clock.instant_size]
        elif clock.timed_size:
            clock.timed_size -= 1
            number = stacks[1, clock.timed_size]
        elif clock.rounds_done >= clock.stop_round:
            return REACHED
        elif not clock.heap_size:
            return IDLE
        elif heap[0, 0] >= clock.stop_at:
            return REACHED
        elif stations[0].sent >= clock.stop_sent:
            return SENT
        else:
            clock.now = heap[0, 0]
            continue

        station = stations[number]
        station.is_stacked = 0
        fan_out = fan_outs[station.fan_out]
        if station.has_alarm or not _can_fire(station, fan_out, queues, readers, clock):
            continue
        count = station.count
        if now >= station.ready_at and not station.is_under_way:
            if not station.sent:
                station.started = now
            for reader in range(fan_out.first_reader, fan_out.end_reader):
                queue = queues[readers[reader]]
                queue.sent += count
                queue.peak = max(queue.peak, queue.sent - queue.freed)
            # All else happens when the burst's last token starts.
            station.is_under_way = 1
            station.ready_at = now + (count - 1) * station.interval
        if now < station.ready_at:
            station.has_alarm = 1
            _push(heap, clock, station.ready_at, number << COUNT_BITS)
            continue

        station.ended = now
        if station.log >= 0:
            log[station.log + station.sent] = now
        station.sent += count
        station.readers_with_room = station.is_under_way = 0
        station.ready_at = now + station.interval
        _send(heap, clock, hops, fan_out, now, count)
        station.burst += 1
        if station.plan >= 0:
            row = station.plan + (station.burst if station.burst < station.bursts else 0)
            station.count = bursts[row, 0]
            station.fan_out = station.first_fan_out + bursts[row, 1]
        may_go_on = True
        for own in range(station.first_queue, station.end_queue):
            queue = queues[own]
            freed = _slide(queue, station, tables)
            may_go_on &= queue.arrived >= queue.need
            if queue.is_awaited and freed > queue.freed:
                queue.is_awaited = 0
                _wake(stations, stacks, clock, queue.producer)
            queue.freed = freed
        if station.burst == station.bursts:
            station.burst = 0
            station.image += 1
        if station.sent == (station.round + 1) * station.per_round:
            _end_round(station, stations, stacks, rounds, clock)
        if station.role == BRIDGE:
            whole, rest = divmod(clock.period, station.per_round)
            part = station.sent - station.round * station.per_round
            offered = station.round * clock.period + part * whole + part * rest // station.per_round
            station.ready_at = max(station.ready_at, offered)
        if may_go_on:
            _wake(stations, stacks, clock, number)
    return STEP_LIMIT
