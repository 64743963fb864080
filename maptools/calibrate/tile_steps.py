"""One step of the ADC for a whole tile, whose columns together give many sums to judge it by."""

import numpy as np

from maptools.calibrate.step_ranges import Steps, with_ranges
from maptools.core.tensors import Array
from maptools.sim.analog.encoding import convert
from maptools.sim.readings import Span

_CANDIDATES = 48
# Larger sums are counted more coarsely, which bounds the memory.
_MOST_BINS = 2**23


class TileHistogram:
    """A tile's column sums, each weighted by how much its squared error would matter."""

    def __init__(self, reach: int, codes: Span, column_weights: Array) -> None:
        self._codes = codes
        self._column_weights = column_weights
        self._sums: Array = np.zeros(0, np.int64)
        self._weights: Array = np.zeros(0)
        self._reach, self._grain = reach, max(-(-reach // _MOST_BINS), 1)

    def add(self, sums: Array, part_places: Array) -> None:
        """Count `sums`, which are [parts, pixels, columns]."""
        weights = np.outer(part_places, self._column_weights)[:, None] ** 2
        values = np.concatenate([self._sums, np.rint(sums).ravel().astype(np.int64)])
        if self._grain > 1:
            values = (values + self._grain // 2) // self._grain
        least = values.min()
        weights = np.concatenate([self._weights, np.broadcast_to(weights, sums.shape).ravel()])
        totals: Array = np.bincount(values - least, weights)
        [seen] = totals.nonzero()
        self._sums, self._weights = (seen + least) * self._grain, totals[seen]

    def best_step(self) -> Steps:
        largest_code = self._codes[1]
        if not self._sums.any():
            # Nothing is known, so nothing may saturate.
            safe = np.array([max(-(-self._reach // largest_code), 1)])
            return Steps(safe, safe, safe)
        peak = int(np.abs(self._sums).max())
        # A coarse ADC may do best with a step above that which just holds the peak.
        widest = min(peak, 2 * -(-peak // largest_code))
        spread = np.rint(np.geomspace(max(widest // 32, 1), widest, _CANDIDATES))
        # The common divisor is exact where all weights are alike, as on an identity Conv.
        steps = np.unique([1, np.gcd.reduce(self._sums), *spread])
        misses = convert(self._sums, steps[:, None], self._codes) * steps[:, None] - self._sums
        errors, tried = (misses**2 * self._weights).sum(axis=1), steps.astype(np.int64)
        return with_ranges(tried[[errors.argmin()]], tried, errors[None])
