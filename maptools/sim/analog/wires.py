"""Wire resistance. A row-driven array is linear, so it acts as if its cells conducted less."""

import numpy as np

from maptools.core.array import ArrayLayout
from maptools.core.tensors import Array


def effective_conductances(cells: Array, resistance: float) -> Array:
    """Return what subarrays [..., columns, rows] conduct from each driver to each ADC.

    `resistance` is that of a segment, in the inverse of the cells' unit. Each wire is solved as
    if those that cross it were ideal, which is exact to the first order in the resistance.
    """
    along_columns = _shares(np.moveaxis(cells, -1, 0), resistance)
    along_rows = _shares(np.moveaxis(cells, -2, 0)[::-1], resistance)[::-1]
    effective: Array = cells * np.moveaxis(along_columns, 0, -1) * np.moveaxis(along_rows, 0, -2)
    return effective


def _shares(cells: Array, resistance: float) -> Array:
    """Return the share of each cell's current that gets through, from a wire's far end onwards."""
    ratios, beyond = np.empty(cells.shape), np.zeros(cells.shape[1:])
    for cell, ratio in zip(cells, ratios, strict=True):
        beyond += cell
        ratio[...] = 1 / (1 + resistance * beyond)
        beyond *= ratio
    return np.cumprod(ratios[::-1], axis=0)[::-1]


def through_wires(cells: Array, layout: ArrayLayout, resistance: float, unused: float) -> Array:
    """Lay cells [arrays, slices, columns, rows] out on whole subarrays, and solve those."""
    arrays, slices, columns, rows = cells.shape
    down, across = layout.subarrays(rows, columns)
    height, width = layout.subarray_rows, layout.subarray_columns
    whole = np.full((arrays, across * width, down * height), unused)
    used = np.s_[:, : columns * slices, :rows]
    whole[used] = cells.swapaxes(1, 2).reshape(arrays, -1, rows)
    subarrays = whole.reshape(arrays, across, width, down, height).swapaxes(2, 3)
    solved = effective_conductances(subarrays, resistance).swapaxes(2, 3).reshape(whole.shape)
    return solved[used].reshape(arrays, columns, slices, rows).swapaxes(1, 2)
