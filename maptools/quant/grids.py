"""The integers that stand for a tensor, and how calibration chooses their scale."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import numpy.typing as npt

from maptools.core.tensors import Array
from maptools.quant.histogram import Histogram
from maptools.v1.quant_pb2 import CalibrationMethod, OperatorQuantConfig

_PERCENTILE = 99.99
# Shares of the largest magnitude that the MSE method tries as the range, widest first.
_MSE_SHARES = 2 ** -np.linspace(0, 8, 129)
# For a tensor that was always 0: so small that it takes no range from those that it joins.
_DEAD_SCALE = 2.0**-60
_SCALE_LIMITS = 2.0**-120, 2.0**120


class Grid(NamedTuple):
    """Integers from `least` to `most`. `scales` has one entry, or one for each channel."""

    scales: Array
    least: int
    most: int

    @classmethod
    def of(cls, scales: npt.ArrayLike, least: int, most: int) -> Self:
        """Round the scales as the artifact stores them, and keep one if all are equal."""
        stored = np.clip(np.ravel(scales), *_SCALE_LIMITS).astype(np.float32).astype(np.float64)
        return cls(stored[:1] if (stored == stored[0]).all() else stored, int(least), int(most))

    @property
    def uniform(self) -> bool:
        return len(self.scales) == 1

    def levels(self, values: npt.ArrayLike) -> Array:
        """Return the nearest integers, as floats. Channels are on the last axis."""
        levels: Array = np.clip(np.rint(np.divide(values, self.scales)), self.least, self.most)
        return levels

    def to_message(self, bits: int) -> OperatorQuantConfig:
        scales = self.scales.tolist()
        return OperatorQuantConfig(bits=bits, min=self.least, max=self.most, scales=scales)


class Channels(NamedTuple):
    """The scale and the range of each channel of a Concat."""

    scales: Array
    least: Array
    most: Array

    @classmethod
    def join(cls, parts: Iterable[tuple[Grid, int, int]]) -> Self:
        """Each part is a grid, and the first and the end of the channels taken from it."""
        scales, ranges, widths = [], [], []
        for grid, first, end in parts:
            widths.append(end - first)
            scales.append(
                grid.scales.repeat(end - first) if grid.uniform else grid.scales[first:end]
            )
            ranges.append((grid.least, grid.most))
        least, most = np.repeat(ranges, widths, axis=0).T
        return cls(np.concatenate(scales), least, most)

    def as_grid(self) -> Grid:
        return Grid.of(self.scales, self.least.min(), self.most.max())


def signed_limits(bits: int) -> tuple[int, int]:
    return -(1 << bits - 1), (1 << bits - 1) - 1


def calibrated(seen: Histogram, bits: int, method: int) -> Grid:
    """Return the grid of `bits` for a tensor with these values."""
    least, most = signed_limits(bits)
    if not seen.counts.size:
        return Grid.of(_DEAD_SCALE, least, most)
    reach = seen.peak
    if method == CalibrationMethod.CALIBRATION_METHOD_PERCENTILE:
        reach = min(reach, _percentile(seen))
    elif method == CalibrationMethod.CALIBRATION_METHOD_MSE:
        scales = reach * _MSE_SHARES / most
        reach *= _MSE_SHARES[_squared_errors(seen, scales, least, most).argmin()]
    return Grid.of(reach / most, least, most)


def _percentile(seen: Histogram) -> float:
    magnitudes = np.abs(seen.edges()[1])
    order = np.argsort(magnitudes, kind="stable")
    below = seen.counts[order].cumsum()
    return float(magnitudes[order[np.searchsorted(below, below[-1] * _PERCENTILE / 100)]])


def _squared_errors(seen: Histogram, scales: Array, least: int, most: int) -> Array:
    """Return the error at each scale, with the values of a bin spread evenly over it."""
    near, far = seen.edges()
    matters = np.abs(far) > scales.min() / 2  # the others round to 0 at every scale
    near, far, counts = near[matters], far[matters], seen.counts[matters]

    def integral(ends: Array) -> Array:
        steps = ends / scales[:, None]
        levels = np.clip(np.rint(steps), least, most)
        rest = steps - levels
        integrals: Array = levels / 12 + rest * rest * rest / 3
        return integrals

    errors: Array = ((integral(far) - integral(near)) * (counts / (far - near))).sum(axis=1)
    errors *= scales**3
    return errors
