"""A root's steps after Conv, as TileQuantConfig describes them."""

import numpy as np

from maptools.v1.operator_pb2 import ACTIVATION_MODE_RELU
from tests.runtimes.reference.mistakes import (
    FIRST_ONLY,
    IN_FLOAT32,
    SWAPPED,
    saturate,
    signed_widths,
    step,
    unsigned_widths,
    wrap,
    wrong,
)
from tests.runtimes.reference.pool import pooled
from tests.runtimes.reference.rectangles import pair
from tests.runtimes.reference.rescale import rescaler

_bias = step("the bias", signed_widths(16, 24, 31) | IN_FLOAT32 | FIRST_ONLY)
_accumulator = step("the accumulator", signed_widths(16, 18, 20, 22, 24, 28, 31) | IN_FLOAT32)
_rescale = rescaler("the rescale", product_widths=(32, 40, 48, 56, 60), shift_widths=(4, 5))
_gather_multiplier = step("the gather multiplier", unsigned_widths(16, 24, 30) | FIRST_ONLY)
_addend = step("the gather input's product", signed_widths(32, 36) | IN_FLOAT32)
_unsaturated = step(
    "the rescaled sum", {f"wraps at {n} bits": lambda x, n=n: wrap(x, n) for n in (16, 32)}
)
_index = step("a table's index", unsigned_widths(8, 10, 11))
_scales = step("Rsz", SWAPPED)


def _sums(config, merged, gather, params, precision):
    tqc, first, count = config.tqc, config.xbar_ocfg.first, config.xbar_num_ochan
    bias = np.zeros(count, np.int64)
    if config.op.HasField("bias"):
        at = 0 if wrong("the bias ignores xbar_ocfg.first") else first
        bias = _bias(params[config.op.bias][at : at + count].astype(np.int64))
    bits = precision.accumulator_bits
    if wrong("the accumulator saturates before the bias"):
        merged = saturate(merged, bits)
    acc = _accumulator(merged + bias)
    if wrong("an accumulator that ADCs push too far wraps"):
        acc = wrap(acc, bits)
    if not wrong("the accumulator ignores accumulator_bits"):
        acc = saturate(acc, bits)

    own = np.arange(count)
    if wrong("the lists of tqc count from xbar_ocfg.first"):
        own = (own + first) % count
    multipliers, shifts = np.array([(one.multiplier, one.shift) for one in tqc.rescales])[own].T
    if wrong("all columns use the first multiplier"):
        multipliers = multipliers[:1]
    if wrong("all columns use the first shift"):
        shifts = shifts[:1]
    if wrong("the bias is rescaled apart"):
        return _rescale(acc - bias, multipliers, shifts) + _rescale(bias, multipliers, shifts)
    if gather is None:
        return _rescale(acc, multipliers, shifts)

    offset = config.gather_offset
    if wrong("gather_offset is ignored"):
        offset = 0
    if wrong("xbar_ocfg.first serves as gather_offset"):
        offset = first
    addend = gather.take(offset + np.arange(count), axis=-1, mode="wrap")
    addend = _addend(addend * _gather_multiplier(np.array(tqc.gather_multipliers)[own]))
    if wrong("the gather input is rounded apart"):
        return _rescale(acc, multipliers, shifts) + _rescale(addend, np.int64(1), shifts)
    if wrong("Conv's result saturates before Add"):
        acc = np.clip(acc * multipliers / 2.0**shifts, tqc.sum_min, tqc.sum_max) * 2.0**shifts
        return _rescale(acc.astype(np.int64) + addend, np.int64(1), shifts)
    return _rescale(acc, multipliers, shifts, addend)


def _saturated(config, sums):
    tqc = config.tqc
    least, most = tqc.sum_min, tqc.sum_max
    if not tqc.HasField("table"):
        if wrong("sums saturate to the output's range"):
            least, most = tqc.output_min, tqc.output_max
        if wrong("sums saturate to plus and minus sum_max") and least < 0:
            least = -most
        if wrong("sums saturate at 127 in place of a lower sum_max"):
            most = max(most, 127)
        if wrong("a sum_min above 0 is taken for 0"):
            least = min(least, 0)
        if wrong("only Activation.mode raises the lower bound"):
            least = 0 if config.op.act.mode == ACTIVATION_MODE_RELU else min(least, -most - 1)
    return _unsaturated(sums).clip(least, most)


def _looked_up(config, sums, params):
    tqc = config.tqc
    if not tqc.HasField("table"):
        return sums
    table = params[tqc.table.param].astype(np.int64)
    if wrong("table entries are always signed"):
        table = wrap(table, 8)
    if wrong("table entries saturate to the output's range"):
        table = table.clip(tqc.output_min, tqc.output_max)
    first = 0 if wrong("tables ignore xbar_ocfg.first") else config.xbar_ocfg.first
    channels = (first + np.arange(sums.shape[-1])) % len(table)
    if wrong("all columns use the first table"):
        channels = 0
    index, entries = _index(sums - tqc.sum_min), table.shape[1]
    if wrong("a table is centred on 0"):
        index = sums + entries // 2
    if wrong("a table lacks its last entry"):
        index = np.minimum(index, entries - 2)
    if wrong("a table lacks its first entry"):
        index = np.maximum(index, 1)
    return table[channels, index % entries]


def output(config, merged, gather, summed, params, precision):
    """Return the sent rectangle, from the sums and the gather input of the summed one."""
    op = config.op
    sums = _saturated(config, _sums(config, merged, gather, params, precision))
    if not op.HasField("pool"):
        values = _looked_up(config, sums, params)
    elif not config.tqc.average_rescales and wrong("MaxPool comes before the table"):
        values = _looked_up(config, pooled(config, sums, summed), params)
    else:
        values = pooled(config, _looked_up(config, sums, params), summed)
    down, across = pair(op.resize_scales)
    larger = values.repeat(down, axis=1).repeat(across, axis=2)
    if wrong("Rsz repeats the whole picture"):
        return np.tile(values, (1, down, across, 1))
    down, across = _scales((down, across))
    return values.repeat(down, axis=1).repeat(across, axis=2).reshape(larger.shape)
