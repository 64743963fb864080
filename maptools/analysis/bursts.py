"""Cutting a station's picture into bursts: runs of tokens in raster order that move as one.

A burst takes its room when its first token would, and gives up its input and arrives when its
last would. So whatever bursts can do in some buffers, single tokens can do there no later,
if they take shared wires in the same order.
"""

from typing import NamedTuple

import numpy as np

from maptools.analysis.network import Network
from maptools.analysis.windows import Grid
from maptools.core.shapes import Size
from maptools.core.wires import Numbers

_GROWTH = 2 ** (1 / 4)


class Plan(NamedTuple):
    """Bursts of at most `most` tokens. The cuts bound the cells whose tokens go one way."""

    most: int
    bands: tuple[int, ...]
    strips: tuple[int, ...]

    @property
    def size(self) -> Size:
        return self.bands[-1], self.strips[-1]

    @property
    def cells(self) -> int:
        return (len(self.bands) - 1) * (len(self.strips) - 1)

    def grid(self) -> Grid:
        """A burst lies in one cell, and is a part of a row or else whole rows."""
        height, width = self.size
        rows = max(self.most // width, 1) if len(self.strips) == 2 else 1
        return _cuts(height, rows, self.bands), _cuts(width, self.most, self.strips)

    def rows(self) -> np.ndarray:
        """Return the tokens and the cell of each burst."""
        down, across = self.grid()
        band = np.searchsorted(self.bands, down[:-1], "right") - 1
        strip = np.searchsorted(self.strips, across[:-1], "right") - 1
        rows = np.empty((len(band), len(strip), 2), np.int32)
        rows[..., 0] = np.diff(down)[:, None] * np.diff(across)
        rows[..., 1] = band[:, None] * (len(self.strips) - 1) + strip
        return rows.reshape(-1, 2)


def _cuts(size: int, step: int, also: tuple[int, ...]) -> Numbers:
    steps, others = np.arange(0, size, step), [cut for cut in also if cut % step or cut == size]
    return np.insert(steps, steps.searchsorted(others), others)


def burst_sizes(network: Network, events: int) -> Numbers:
    """Return the least bursts for each station that leave a round about this many events.

    They grow with the side of the picture, as windows do, so all buffers grow by a like share.
    """
    gives = network.stations.gives
    sides = np.sqrt(gives)
    share, sizes = 1 / sides.max(), np.ones_like(gives)
    while (network.events / sizes).sum() > events and (sizes < gives).any():
        share *= _GROWTH
        sizes = (share * sides).astype(np.int64).clip(1, gives)
    return sizes


def plans_of(network: Network, sizes: Numbers) -> tuple[list[Plan], Numbers]:
    """Return the plans that differ, and the number of each station's."""
    cuts: dict[int, tuple[set[int], set[int]]] = {}
    for station, tokens in network.streams:
        if tokens != (picture := network.pictures[station]):
            own = cuts.setdefault(station, (set(), set()))
            for ends, span in zip(own, tokens.within(picture), strict=True):
                ends.update((span.start, span.stop))
    plans: dict[tuple[int, tuple[int, ...], tuple[int, ...]], int] = {}
    numbers = []
    for station, (picture, most) in enumerate(zip(network.pictures, sizes.tolist(), strict=True)):
        bands: tuple[int, ...] = 0, len(picture.rows)
        strips: tuple[int, ...] = 0, len(picture.columns)
        if station in cuts:
            down, across = cuts[station]
            bands, strips = (*sorted(down.union(bands)),), (*sorted(across.union(strips)),)
        numbers.append(plans.setdefault((most, bands, strips), len(plans)))
    return [Plan(*plan) for plan in plans], np.array(numbers, np.int64)


def events_of(network: Network, plans: list[Plan], numbers: Numbers) -> int:
    """Return about how many events a round takes."""
    bursts = np.array([np.prod([len(cuts) - 1 for cuts in plan.grid()]) for plan in plans])
    return round(float((network.events * (bursts[numbers] / network.stations.gives)).sum()))
