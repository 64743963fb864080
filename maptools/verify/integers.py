"""The arithmetic of a quantized mapping: ranges, tables, and no overflow for any input."""

import math
from collections.abc import Sequence

import numpy as np

from maptools.core.limits import MAX_QUANTIZED_VALUES
from maptools.core.params import ModelParams
from maptools.core.tensors import Array
from maptools.v1.chip_pb2 import Precision
from maptools.v1.graph_pb2 import Bridge, DeviceGraph, DeviceOperator
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.operator_pb2 import Pooling, PoolMode
from maptools.v1.quant_pb2 import (
    CalibrationMethod,
    CalibrationSource,
    OperatorQuantConfig,
    Rescale,
    TileQuantConfig,
)
from maptools.verify.device import PARTIAL_SUMS, source_of, width_of
from maptools.verify.operators import adds, check_param, pads_by_axis, size_of
from maptools.verify.problems import (
    Problems,
    Span,
    at_most,
    in_turn,
    known,
    presence,
    problem,
    quoted,
    within,
)
from maptools.verify.ranges import (
    carried,
    emitted,
    exceeds_signed,
    limits_for,
    signed,
)
from maptools.verify.rescales import check_rescales

QUANT_CONFIGS = ("conv_quant_config", "sum_quant_config", "act_quant_config")

_MAX_MULTIPLIER = 2**30
_MAX_SHIFT = 61
_WEIGHTS_AT_ONCE = 2**20


def precision_of(mapping: Mapping) -> Precision | None:
    """Return the widths with which the tiles of a mapping compute, or None for floats."""
    if not mapping.HasField("quantization"):
        return None
    record = mapping.quantization
    precision = Precision(weight_bits=record.weight_bits, activation_bits=record.activation_bits)
    precision.MergeFrom(mapping.chip.precision)
    return precision


def check_record(mapping: Mapping) -> Problems:
    record, options = mapping.quantization, mapping.provenance.options
    for name in ("weight_bits", "activation_bits"):
        bits, field = getattr(record, name), f"quantization.{name}"
        yield from within(bits, 2, 8, field, field)
        wanted = getattr(mapping.chip.precision, name) or options.quantize_bits or bits
        if bits != wanted:
            message = f"{field} is {bits}, and the chip and the options say {wanted}"
            yield problem("mismatch", field, message)
    for name, enum in (("method", CalibrationMethod), ("source", CalibrationSource)):
        field = f"quantization.{name}"
        yield from known(enum.DESCRIPTOR, getattr(record, name), field, field)


def check_integers(
    device: DeviceGraph, params: ModelParams, precision: Precision | None, described: bool
) -> Problems:
    """`described` says that the operators should tell what their integers mean."""
    checks = [_check_presence(device, precision is not None, described)]
    if precision is not None:
        rescales = [_fixed_points(op.tqc.rescales[:]) for op in device.operators]
        checks.append(_check_arithmetic(device, rescales, params, precision))
        if described:
            checks += _check_meanings(device, params, precision), _check_output_scales(device)
            checks.append(check_rescales(device, rescales, params))
    yield from in_turn(*checks)


def _fixed_points(rescales: Sequence[Rescale]) -> Array:
    """Return a row of multipliers, and one of shifts."""
    rows = [one.multiplier for one in rescales], [one.shift for one in rescales]
    return np.array(rows, np.int64)


def _scaled_bridges(device: DeviceGraph) -> list[Bridge]:
    """A graph that was rebuilt from a Deployment also has its cuts."""
    return [bridge for bridge in device.bridges if bridge.cut != PARTIAL_SUMS]


def _check_presence(device: DeviceGraph, quantized: bool, described: bool) -> Problems:
    kind = "quantized" if quantized else "float"
    for bridge in _scaled_bridges(device):
        field = f"device_graph.bridges[{bridge.id}]"
        yield from presence(bridge, "quant", quantized, field, f"{kind} bridge {bridge.id}")
    for op in device.operators:
        field, label = f"device_graph.operators[{op.id}]", f"{kind} layer {op.id}"
        yield from presence(op, "tqc", quantized, field, label)
        for name in QUANT_CONFIGS:
            yield from presence(op.config, name, quantized and described, f"{field}.config", label)


def _check_inside(values: Span, limits: Span, field: str, label: str) -> Problems:
    if not limits[0] <= values[0] <= values[1] <= limits[1]:
        message = f"the range of {label} is {list(values)}, which is not within {list(limits)}"
        yield problem("wrong_quantization", field, message)


def _check_scales(
    config: OperatorQuantConfig,
    bits: int,
    may_be_unsigned: bool,
    channels: int,
    field: str,
    label: str,
) -> Problems:
    yield from in_turn(
        within(config.bits, 1, bits, f"{field}.bits", f"the width in bits of {label}"),
        _check_own_width(config, may_be_unsigned, field, label),
    )
    scales = config.scales[:]
    if len(scales) not in (1, channels) or not (min(scales) > 0 and math.isfinite(sum(scales))):
        message = f"{label} needs one positive scale, or one for each of {channels} channels"
        yield problem("wrong_quantization", f"{field}.scales", message)


def _check_own_width(
    config: OperatorQuantConfig, may_be_unsigned: bool, field: str, label: str
) -> Problems:
    values = config.min, config.max
    yield from _check_inside(values, limits_for(values, config.bits, may_be_unsigned), field, label)


def check_bridge_scales(bridge: Bridge, precision: Precision, field: str) -> Problems:
    bits, unsigned = precision.activation_bits, precision.unsigned_activations
    channels, label = width_of(bridge.channels), f"bridge {bridge.id}"
    return _check_scales(bridge.quant, bits, unsigned, channels, field, label)


def _check_arithmetic(
    device: DeviceGraph, rescales: Sequence[Array], params: ModelParams, precision: Precision
) -> Problems:
    def each_part() -> Problems:
        for bridge in _scaled_bridges(device):
            field = f"device_graph.bridges[{bridge.id}].quant"
            yield from check_bridge_scales(bridge, precision, field)
        for op in device.operators:
            field, label = f"device_graph.operators[{op.id}].tqc", f"layer {op.id}"
            yield from _check_tqc(op, rescales[op.id], params, precision, field, label)

    names = (
        name for op in device.operators for name in (op.config.conv.weights, op.tqc.table.param)
    )
    values = sum(params[name].size for name in names if name in params)
    return in_turn(
        at_most(
            values,
            MAX_QUANTIZED_VALUES,
            "device_graph.operators",
            "the size of all weights and tables",
        ),
        each_part(),
        _check_bridges_to_host(device, precision),
        _check_accumulators(device, params, precision),
    )


def _check_bridges_to_host(device: DeviceGraph, precision: Precision) -> Problems:
    """The host reads a bridge's bits as the bridge's own range says."""
    bits = precision.activation_bits
    for output in device.outputs:
        low, high = values = emitted(device.operators[output.box.layer].tqc)
        least, most = limits_for(carried(device.bridges[output.bridge]), bits, True)
        if low < least or high > most:
            message = (
                f"layer {output.box.layer} emits {list(values)}, "
                f"and bridge {output.bridge} is read as {[least, most]}"
            )
            field = f"device_graph.bridges[{output.bridge}].quant"
            yield problem("wrong_quantization", field, message)


def _check_fixed_points(rescales: Array, field: str, label: str) -> Problems:
    multipliers, shifts = rescales
    for index in np.flatnonzero((multipliers > _MAX_MULTIPLIER) | (shifts > _MAX_SHIFT)):
        message = f"a rescale of {label} has a multiplier over 2^30 or a shift over 61"
        yield problem("wrong_quantization", f"{field}[{index}]", message)


def _check_tqc(
    op: DeviceOperator,
    rescales: Array,
    params: ModelParams,
    precision: Precision,
    field: str,
    label: str,
) -> Problems:
    tqc, channels, pool = op.tqc, op.config.conv.output_channels, op.config.pool
    counts = {"rescales": channels, "gather_multipliers": channels if adds(op.config) else 0}
    for name, wanted in counts.items():
        if (count := len(getattr(tqc, name))) != wanted:
            message = f"{label} has {count} {name}, and its channels need {wanted}"
            yield problem("wrong_quantization", f"{field}.{name}", message)
    yield from _check_fixed_points(rescales, f"{field}.rescales", label)
    if max(tqc.gather_multipliers[:], default=0) > _MAX_MULTIPLIER:
        message = f"a gather multiplier of {label} is over 2^30"
        yield problem("wrong_quantization", f"{field}.gather_multipliers", message)
    outputs, sums = emitted(tqc), (tqc.sum_min, tqc.sum_max)
    limits = limits_for(outputs, precision.activation_bits, precision.unsigned_activations)
    is_unsigned = exceeds_signed(outputs, precision.activation_bits)
    yield from _check_inside(outputs, limits, f"{field}.output_min", f"the outputs of {label}")
    if pool.mode == PoolMode.POOL_MODE_AVERAGE:
        yield from _check_averages(tqc, pool, is_unsigned, f"{field}.average_rescales", label)
        # The pool saturates them, but a table's bytes are read as the outputs are.
        outputs = (0, 255) if is_unsigned and tqc.HasField("table") else signed(32)
    elif tqc.average_rescales:
        message = f"{label} has average rescales and no AveragePool"
        yield problem("unexpected", f"{field}.average_rescales", message)
    if not tqc.HasField("table"):
        yield from _check_inside(sums, outputs, f"{field}.sum_min", f"the sums of {label}")
        return
    field, label, entries = f"{field}.table", f"the table of {label}", sums[1] - sums[0] + 1
    name, shapes = tqc.table.param, [(1, entries), (channels, entries)]
    yield from in_turn(
        within(entries, 1, 1 << precision.table_bits, field, f"the length of {label}"),
        check_param(
            params, name, shapes, ["int8", "uint8"] if is_unsigned else ["int8"], field, label
        ),
        _check_values(params, name, outputs, field, label),
    )


def _check_values(params: ModelParams, name: str, limits: Span, field: str, label: str) -> Problems:
    possible = np.iinfo((array := params[name]).dtype)
    if possible.min < limits[0] or possible.max > limits[1]:
        values = int(array.min()), int(array.max())
        yield from _check_inside(values, limits, field, f"{label} (param {quoted(name)})")


def _counted_sides(pool: Pooling, axis: int) -> set[int]:
    """Return how many pixels an average can count along one axis."""
    size, side = size_of(pool.input_size)[axis], size_of(pool.kernel_size)[axis]
    stride, windows = size_of(pool.strides)[axis], size_of(pool.output_size)[axis]
    before, after = pads_by_axis(pool.pads)[axis]
    counted_before, counted_after = pads_by_axis(pool.counted_pads)[axis]
    # Windows away from both ends all count the same.
    near = min(windows, max(before, after) // stride + 2)
    starts = (at * stride - before for at in (*range(near), *range(windows - near, windows)))
    return {min(at + side, size + counted_after) - max(at, -counted_before) for at in starts}


def _check_averages(
    tqc: TileQuantConfig, pool: Pooling, is_unsigned: bool, field: str, label: str
) -> Problems:
    entries = tqc.average_rescales
    yield from _check_fixed_points(
        _fixed_points([entry.rescale for entry in entries]), field, label
    )
    divisors, possible = [entry.divisor for entry in entries], set[int]()
    widths = _counted_sides(pool, 1)
    for height in _counted_sides(pool, 0):
        possible.update(height * width for width in widths)
        if len(possible) > len(divisors):
            break
    if divisors != sorted(possible):
        message = f"{label} needs one average rescale for each divisor of its windows, in order"
        yield problem("wrong_quantization", field, message)
    largest = (
        (255 if is_unsigned else 128) if tqc.HasField("table") else max(-tqc.sum_min, tqc.sum_max)
    )
    if any(largest * entry.divisor * entry.rescale.multiplier > 2**62 for entry in entries):
        yield problem("overflow", field, f"the average of {label} can overflow 64 bits")


def _check_accumulators(device: DeviceGraph, params: ModelParams, precision: Precision) -> Problems:
    ranges = {
        "layer": [emitted(op.tqc) for op in device.operators],
        "bridge": [carried(bridge) for bridge in device.bridges],
    }
    least, most = signed(precision.accumulator_bits)
    for op in device.operators:
        config, field = op.config, f"device_graph.operators[{op.id}].config"
        name, limits = config.conv.weights, signed(precision.weight_bits)
        label = f"the weights of layer {op.id}"
        yield from _check_values(params, name, limits, f"{field}.conv.weights", label)
        bias = params[config.bias].astype(np.int64) if config.HasField("bias") else np.int64(0)
        if params[name][0].size * 128 * 255 + np.abs(bias).max() <= most:
            continue
        inputs = np.repeat(
            [ranges[kind][number] for kind, number in map(source_of, op.inputs)],
            [width_of(box.channels) for box in op.inputs],
            axis=0,
        )
        lows, highs = _sum_bounds(params[name], inputs, config.conv.groups)
        low, high = (lows + np.minimum(bias, 0)).min(), (highs + np.maximum(bias, 0)).max()
        if low < least or high > most:
            message = (
                f"the accumulator of layer {op.id} can overflow: its sums reach from {low:,} to "
                f"{high:,}, and it has {precision.accumulator_bits} bits"
            )
            yield problem("overflow", field, message)


def _sum_bounds(weights: Array, inputs: Array, groups: int) -> tuple[Array, Array]:
    """Bound each output channel's partial sums, given each input channel's [min, max]."""
    outputs, fan = weights.shape[:2]
    # Padding, and the rows that a partial sum leaves out, give 0.
    least = np.minimum(inputs[:, 0], 0).reshape(groups, fan)
    most = np.maximum(inputs[:, 1], 0).reshape(groups, fan)
    lows, highs = np.empty(outputs, np.int64), np.empty(outputs, np.int64)
    step = max(1, _WEIGHTS_AT_ONCE // weights[0].size)
    for first in range(0, outputs, step):
        rows = slice(first, first + step)
        part, group = (
            weights[rows],
            np.arange(first, min(first + step, outputs)) * groups // outputs,
        )
        positive = np.maximum(part, 0).sum(axis=(2, 3), dtype=np.int64)
        negative = np.minimum(part, 0).sum(axis=(2, 3), dtype=np.int64)
        lows[rows] = (positive * least[group] + negative * most[group]).sum(axis=1)
        highs[rows] = (positive * most[group] + negative * least[group]).sum(axis=1)
    return lows, highs


def _check_meanings(device: DeviceGraph, params: ModelParams, precision: Precision) -> Problems:
    widths: Sequence[int] = (precision.weight_bits, 32, precision.activation_bits)
    for op in device.operators:
        field, conv = f"device_graph.operators[{op.id}].config", op.config.conv
        for name, bits in zip(QUANT_CONFIGS, widths, strict=True):
            config, label = getattr(op.config, name), f"{name} of layer {op.id}"
            unsigned = precision.unsigned_activations and name != "conv_quant_config"
            yield from _check_scales(
                config, bits, unsigned, conv.output_channels, f"{field}.{name}", label
            )
        limits = op.config.conv_quant_config.min, op.config.conv_quant_config.max
        label = f"the weights of layer {op.id}"
        yield from _check_values(params, conv.weights, limits, f"{field}.conv_quant_config", label)


def _check_output_scales(device: DeviceGraph) -> Problems:
    for output in device.outputs:
        box, quant = output.box, device.bridges[output.bridge].quant
        scales = device.operators[box.layer].config.act_quant_config.scales
        own = scales[box.channels.first : box.channels.end] if len(scales) > 1 else scales[:]
        if not np.allclose(quant.scales[:], own, rtol=1e-6, atol=0):
            message = (
                f"bridge {output.bridge} has another scale than the output of layer {box.layer}"
            )
            field = f"device_graph.bridges[{output.bridge}].quant.scales"
            yield problem("wrong_quantization", field, message)
