"""Where to cut the row of all tiles. A cut at position p has p tiles before it.

Clusters keep their order, so no program reads what a later one makes. Filling programs from the
front gives the latest place of each cut, and from the back the earliest. Between those, dynamic
programming finds the cuts with the best balance and the least traffic.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from maptools.core.programs import ClusterLoad, latest_ends

# Places that are tried for one cut. Where there are more, each stretch gives its quietest.
_MOST_PLACES = 256


def best_cuts(
    clusters: Sequence[ClusterLoad], capacity: int, value_bits: int, sum_bits: int
) -> list[int]:
    sizes = [cluster.tiles for cluster in clusters]
    *latest, total = latest_ends(sizes, capacity)
    if not latest:
        return []
    earliest = [total - end for end in reversed(latest_ends(sizes[::-1], capacity)[:-1])]
    traffic = _crossing_bits(clusters, capacity, value_bits, sum_bits)
    # A cut with the usual traffic costs as much as a program that is empty, or twice the mean.
    traffic /= traffic[np.isfinite(traffic)].mean() or 1
    mean = total / (len(latest) + 1)
    places, costs, trail = np.zeros(1, np.int64), np.zeros(1), []
    for first, last in (*zip(earliest, latest, strict=True), (total, total)):
        following = _places(traffic, first, last)
        loads = following[:, None] - places
        fits = (loads > 0) & (loads <= capacity)
        totals = np.where(fits, costs + (loads / mean - 1) ** 2, np.inf)
        trail.append((places, totals.argmin(axis=1)))
        places, costs = following, totals.min(axis=1) + traffic[following]
    cuts, chosen = [], 0
    for places, best in reversed(trail[1:]):
        chosen = best[chosen]
        cuts.append(int(places[chosen]))
    return cuts[::-1]


def _crossing_bits(
    clusters: Sequence[ClusterLoad], capacity: int, value_bits: int, sum_bits: int
) -> NDArray[np.float64]:
    """Return what is made before each position and read after it; infinity where no cut may be."""
    starts = [0, *accumulate(cluster.tiles for cluster in clusters)]
    last_readers = {source: n for n, cluster in enumerate(clusters) for source in cluster.sources}
    changes = np.zeros(starts[-1] + 1)
    for source, reader in last_readers.items():
        changes[starts[source + 1]] += clusters[source].values * value_bits
        changes[starts[reader + 1]] -= clusters[source].values * value_bits
    crossing = changes.cumsum()
    for start, cluster in zip(starts, clusters, strict=False):
        inside = cluster.sums * sum_bits if cluster.tiles > capacity else np.inf
        crossing[start + 1 : start + cluster.tiles] += inside
    return crossing


def _places(traffic: NDArray[np.float64], first: int, last: int) -> NDArray[np.int64]:
    places = first + np.flatnonzero(np.isfinite(traffic[first : last + 1]))
    if len(places) <= _MOST_PLACES:
        return places
    quietest = [part[traffic[part].argmin()] for part in np.array_split(places, _MOST_PLACES)]
    return np.unique([first, *quietest, last])
