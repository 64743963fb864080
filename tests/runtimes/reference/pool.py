"""The Pool step."""

import numpy as np

from maptools.v1.operator_pb2 import POOL_MODE_MAX
from tests.runtimes.reference.mistakes import (
    SWAPPED,
    saturate,
    signed_widths,
    step,
    unsigned_widths,
    wrap,
    wrong,
)
from tests.runtimes.reference.rectangles import pair, region
from tests.runtimes.reference.rescale import rescaler

_kernel = step("Pool's window", SWAPPED)
_strides = step("Pool's stride", SWAPPED)
_pads = step("Pool's padding", SWAPPED)
_value = step("a value before AveragePool", signed_widths(9, 12, 15))
_total = step("an average's sum", signed_widths(16, 20, 24))
_divisor = step("an average's divisor", unsigned_widths(8))
_rescale = rescaler("the average", product_widths=(32, 48), shift_widths=(5,))


def _axes(config, summed):
    """Yield for each axis [outputs, kernel]: the places, and which are inside and are counted."""
    pool, counted = config.op.pool, config.op.pool.counted_pads
    if wrong("an average counts all padding"):
        counted = pool.pads
    if counted.ByteSize() and wrong("an average that counts padding counts ceil_mode's too"):
        counted = pool.pads
    befores, afters = (counted.top, counted.left), (counted.bottom, counted.right)
    if wrong("an average counts no padding"):
        befores = afters = 0, 0
    if wrong("counted_pads has its ends swapped"):
        befores, afters = afters, befores
    if wrong("counted_pads has its axes swapped"):
        befores, afters = befores[::-1], afters[::-1]
    pads = _pads((pool.pads.top, pool.pads.left))
    if wrong("Pool pads its start as it should its end"):
        pads = pool.pads.bottom, pool.pads.right
    for axis, outputs in enumerate(region(config)):
        starts = np.array(outputs) * _strides(pair(pool.strides))[axis] - pads[axis]
        if wrong("a region's Pool pads its own edge"):
            starts += summed[axis].start - pads[axis] - starts[0]
        places = starts[:, None] + np.arange(_kernel(pair(pool.kernel_size))[axis])
        local, size = places - summed[axis].start, pair(pool.input_size)[axis]
        is_counted = (places >= -befores[axis]) & (places < size + afters[axis])
        if wrong("a region's divisors take its size for the picture's"):
            is_counted = (places >= -befores[axis]) & (places < len(summed[axis]) + afters[axis])
        inside = (local >= 0) & (local < len(summed[axis]))
        yield local.clip(0, len(summed[axis]) - 1), inside, is_counted


def pooled(config, values, summed):
    (rows, row_in, row_counts), (columns, column_in, column_counts) = _axes(config, summed)
    windows = values[:, rows[:, None, :, None], columns[None, :, None, :]]
    inside = (row_in[:, None, :, None] & column_in[None, :, None, :])[..., None]
    if config.op.pool.mode == POOL_MODE_MAX:
        return _largest(windows, inside)
    if wrong("an average's padding repeats the edge"):
        inside = True
    totals = _total((_value(windows) * inside).sum(axis=(3, 4)))
    divisors = np.outer(row_counts.sum(axis=1), column_counts.sum(axis=1))[..., None]
    return _average(config.tqc, totals, _divisor(divisors))


def _largest(windows, inside):
    fill = 0 if wrong("MaxPool pads with 0") else -256
    if wrong("MaxPool compares bytes as signed"):
        largest = np.where(inside, wrap(windows, 8), fill).max(axis=(3, 4))
        return largest % 256 if windows.max() > 127 else largest
    if wrong("MaxPool compares bytes as unsigned"):
        largest = np.where(inside, windows % 256, fill).max(axis=(3, 4))
        return largest if windows.max() > 127 else wrap(largest, 8)
    largest = np.where(inside, windows, fill).max(axis=(3, 4))
    if wrong("MaxPool starts at 0"):
        return np.maximum(largest, 0)
    return np.maximum(largest, -127) if wrong("MaxPool starts at -127") else largest


def _average(tqc, totals, divisors):
    known, multipliers, shifts = np.array(
        [(one.divisor, one.rescale.multiplier, one.rescale.shift) for one in tqc.average_rescales]
    ).T
    entry = np.searchsorted(known, divisors).clip(0, len(known) - 1)
    if wrong("every window uses the last average rescale"):
        entry = -1
    if wrong("a tile holds 4 average rescales"):
        entry = entry % 4
    if wrong("a tile holds 8 average rescales"):
        entry = entry % 8
    averages = _rescale(totals, multipliers[entry], shifts[entry])
    if wrong("an average divides by its divisor"):
        averages = (2 * totals + divisors) // (2 * divisors)
    is_unsigned = tqc.output_max > 127
    if wrong("an average does not saturate"):
        return averages % 256 if is_unsigned else wrap(averages, 8)
    if wrong("an average saturates to a byte"):
        return averages.clip(0, 255) if is_unsigned else saturate(averages, 8)
    least, most = tqc.output_min, tqc.output_max
    if wrong("an average saturates only above"):
        least = None
    if wrong("an average saturates only below"):
        most = None
    if wrong("an unsigned average saturates at 127"):
        most = min(most, 127)
    return averages.clip(least, most)
