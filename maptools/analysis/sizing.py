"""Choosing the buffer sizes, and measuring the chip with exactly those."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from maptools.analysis.buffers import find_shortfalls, kind_name, share_out, sizes_for
from maptools.analysis.simulation import SAME_RATE, BurstsStuck, Simulation, Timeline
from maptools.core.errors import FitError
from maptools.core.workload import Workload
from maptools.v1.analysis_pb2 import BufferShortfall
from maptools.v1.chip_pb2 import TileBuffers

# Pixels, or bursts of them, to add to every queue, in turn, until the rate holds.
_SLACKS = (1, 2, 4, 8)


class Sizing(NamedTuple):
    buffers: list[TileBuffers]
    shortfalls: list[BufferShortfall]
    frames_per_second: float
    timeline: Timeline
    burst_pixels: int


def size_buffers(simulation: Simulation) -> Sizing:
    """Return buffers for the highest rate that the chip's allow. A FitError reports a deadlock."""
    network, work = simulation.network, simulation.network.work
    peaks = simulation.occupancy(network.period)
    sizes = sizes_for(network, peaks)
    if shortfalls := list(find_shortfalls(sizes, work.chip.buffers)):
        limits = share_out(network, sizes, simulation.spans())
        remedy = f"Raise the chip's {describe_shortfalls(shortfalls, work)}"
        try:
            simulation.one_frame(limits)
        except FitError as error:
            raise FitError(f"{error}. {remedy}", error.field) from None
        except BurstsStuck as error:
            raise BurstsStuck(f"{error}. {remedy}") from None
        pace = max(math.ceil(simulation.period(limits, network.period)), network.period)
        sizes = sizes_for(network, simulation.occupancy(pace, limits))
    timeline, period = simulation.one_frame(sizes), simulation.period(sizes)

    # Under back-pressure, tokens take a busy link in another order, which can leave it idle.
    for slack in () if shortfalls else _SLACKS:
        if period <= network.period * (1 + SAME_RATE):
            break
        roomier = sizes_for(network, peaks + slack * simulation.bursts)
        if any(find_shortfalls(roomier, work.chip.buffers)):
            break
        if (shorter := simulation.period(roomier)) < period:
            sizes, period, timeline = roomier, shorter, simulation.one_frame(roomier)
    rate = network.frames_per_second(period)
    return Sizing(sizes, shortfalls, rate, timeline, simulation.burst_pixels)


def rate_with(sizes: Sequence[TileBuffers], simulation: Simulation) -> float:
    """Return the frames per second with these buffers. A FitError reports a deadlock."""
    simulation.one_frame(sizes)
    return simulation.network.frames_per_second(simulation.period(sizes))


def describe_shortfalls(shortfalls: Sequence[BufferShortfall], work: Workload) -> str:
    """Return a phrase on the worst shortfall of each kind, to follow "raise the chip's"."""
    parts = []
    by_kind = sorted(shortfalls, key=lambda short: (short.buffer, -short.needed))
    for kind, group in groupby(by_kind, lambda short: short.buffer):
        worst, *others = group
        parts.append(
            f"buffers.{kind_name(kind)} from {worst.available:,} to {worst.needed:,} values "
            f"({worst.needed - worst.available:,} more, for {work.tiles[worst.tile]}"
            + (f"; {len(others) + 1:,} tiles fall short)" if others else ")")
        )
    return ", and ".join(parts)
