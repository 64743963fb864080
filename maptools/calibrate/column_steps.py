"""A step of the ADC for each column, from the few sums that are sampled of it."""

from functools import cache

import numpy as np

from maptools.calibrate.step_ranges import Steps, with_ranges
from maptools.core.limits import MAX_CROSSBAR_SIDE
from maptools.core.tensors import Array

# Magnitudes are counted, and steps are tried, on logarithmic scales that reach any sum.
_OCTAVES = (MAX_CROSSBAR_SIDE << 17).bit_length()
_BINS_AN_OCTAVE = 6
_STEPS = np.unique(np.rint(np.exp2(np.arange(12 * _OCTAVES) / 12))).astype(np.int64)
# Other data has larger sums than the largest of a few, and saturating them costs far more than
# a wider step. So a sum stands for a log-normal spread about it, of this standard deviation.
_SPREAD = 0.13


class ColumnHistograms:
    """The magnitudes of each column's sums, weighted by how much their squared error matters.

    They are counted in units of the column's common divisor, as a finer step would gain nothing.
    """

    def __init__(self, reaches: Array, divisors: Array, largest_code: int) -> None:
        self._largest_code, self._units = largest_code, divisors
        self._reaches = reaches // divisors
        bins = int(_bin(np.maximum(self._reaches.max(), 1))) + 1
        self._weights = np.zeros((len(self._units), bins), np.float32)
        self._active_pixels = np.zeros(len(self._units), np.int64)

    def add(self, sums: Array, part_places: Array) -> None:
        """Count `sums`, which are [parts, pixels, columns]."""
        columns, bins = self._weights.shape
        active = sums != 0
        places = _bin(np.maximum(np.abs(sums) / self._units.astype(sums.dtype), 1))
        places += np.arange(columns) * bins
        weights = active * part_places[:, None, None] ** 2
        counts = np.bincount(places.ravel(), weights.ravel(), columns * bins)
        self._weights += counts.reshape(columns, bins)
        self._active_pixels += active.any(axis=0).sum(axis=0)

    def best_steps(self) -> Steps:
        safe = np.maximum(-(-self._reaches // self._largest_code), 1)
        tried = np.searchsorted(_STEPS, safe.max()) + 1
        table = _squared_errors(self._largest_code)
        errors = self._weights @ table[: self._weights.shape[1], :tried]
        best = np.minimum(_STEPS[errors.argmin(axis=1)], safe)
        # The less a column has shown, the nearer it stays to the step that cannot saturate.
        doubt = 1 / (1 + self._active_pixels)
        chosen = np.rint(best * (safe / best) ** doubt).astype(np.int64)
        return Steps(
            *(steps * self._units for steps in with_ranges(chosen, _STEPS[:tried], errors))
        )


def _bin(magnitudes: Array) -> Array:
    # One type throughout, so that no sum falls beyond the bin of its column's reach.
    bins: Array = np.rint(np.log2(magnitudes, dtype=np.float32) * _BINS_AN_OCTAVE).astype(np.intp)
    return bins


@cache
def _squared_errors(largest_code: int) -> Array:
    """Return [bins, steps]: what a sum of that magnitude loses to rounding and saturation."""
    magnitudes = np.exp2(np.arange(_BINS_AN_OCTAVE * _OCTAVES)[:, None] / _BINS_AN_OCTAVE)
    steps = _STEPS.astype(np.float64)
    # Where a few sums happen to lie between two codes says nothing about other sums.
    errors: Array = np.minimum(magnitudes**2, (steps**2 - 1) / 12)
    deviations = np.arange(-2, 4.5, 0.5)
    odds = np.exp(-(deviations**2) / 2)
    ranges = steps * largest_code
    for deviation, share in zip(deviations, odds / odds.sum(), strict=True):
        errors += share * np.maximum(magnitudes * np.exp(_SPREAD * deviation) - ranges, 0) ** 2
    return errors
