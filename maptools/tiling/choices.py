"""The ways to copy and pack one cluster, and what each costs in tiles and in time."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maptools.core.regions import Axes, Axis
from maptools.tiling.bands import Bands


class Freedom(IntEnum):
    """What a plan may do. Each step down asks less of buffers and virtual channels."""

    # Packs one pixel high, which leave the root in the order of their reads.
    FLAT_PACKS = 0
    # A band's first row waits for the last row of the band above, so about a whole frame.
    STRIPS = 1
    GRIDS = 2


class Pack(NamedTuple):
    """`tiles` are those of one copy, and `seconds` the time of one read."""

    height: int
    width: int
    tiles: int
    seconds: float


class Demand(NamedTuple):
    """All that a cluster's choices depend on. Many clusters have the same."""

    pool: Axes
    images: int
    packs: Sequence[Pack]
    # The time for which its busiest port or link would work on a frame. Copies share it.
    wire_seconds: float
    # That its copies may have together. One copy without a pack is allowed in any case.
    most_tiles: int


# In the order of preference. `down` and `across` are the most packs that one copy has.
CHOICE = np.dtype(
    [
        *((name, np.int64) for name in ("tiles", "bands", "pack_pixels", "pack_height")),
        ("seconds", np.float64),
        *((name, np.int64) for name in ("strips", "down", "across")),
    ]
)


def best_choices(
    demand: Demand, freedom: Freedom, bands_of: Callable[[Axis], Bands]
) -> NDArray[Any]:
    """Return the choices that are faster than all that are preferred to them, slowest first."""
    rows, columns = map(bands_of, demand.pool)
    listed = []
    for pack in demand.packs:
        if pack.height > 1 and freedom is Freedom.FLAT_PACKS:
            continue
        allowed = slice(None if freedom is Freedom.GRIDS else 1)
        bands, down = (each[allowed, None] for each in rows.choices(pack.height))
        strips, across = columns.choices(pack.width)
        choices = np.empty((len(bands), len(strips)), CHOICE)
        choices["bands"], choices["down"] = bands, down
        choices["strips"], choices["across"] = strips, across
        choices["pack_pixels"], choices["pack_height"] = pack.height * pack.width, pack.height
        choices["tiles"] = bands * strips * pack.tiles
        reading = demand.images * down * across * pack.seconds
        choices["seconds"] = np.maximum(reading, demand.wire_seconds / (bands * strips))
        is_plain = choices["pack_pixels"] * bands * strips == 1
        listed.append(_undominated(choices[is_plain | (choices["tiles"] <= demand.most_tiles)]))
    return _undominated(np.concatenate(listed))


def _undominated(choices: NDArray[Any]) -> NDArray[Any]:
    ordered = choices[np.lexsort([choices[name] for name in reversed(CHOICE.names or ())])]
    fastest_before = np.minimum.accumulate(np.append(np.inf, ordered["seconds"]))[:-1]
    kept: NDArray[Any] = ordered[ordered["seconds"] < fastest_before]
    return kept
