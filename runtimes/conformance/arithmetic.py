"""Vectors that take the integers of a tile to their limits."""

import numpy as np
from onnx import TensorProto

from maptools import Artifact
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_DEVICE
from runtimes.conformance.crafting import (
    Layer,
    exact_frame,
    fixed_point,
    full_frame,
    layers,
    scramble,
    scramble_layer,
)
from runtimes.conformance.recipe import SNAKE, UNSIGNED, Frame, Recipe
from tests.onnx_models import Model

BYTE = -128, 127


def _long_conv(m: Model, channels: int) -> list[str]:
    x = m.input([1, channels, 3, 3], data_type=TensorProto.FLOAT16)
    weights, bias = m.random(8, channels, 3, 3, scale=0.01), m.random(8)
    return [m.op("Conv", x, weights.astype("f2"), bias.astype("f2"), pads=[1, 1, 1, 1])]


def wide_sums(m: Model) -> list[str]:
    """Four tiles of 2,304 rows, whose own sums need 27 bits and whose total needs 29."""
    return _long_conv(m, 1024)


def bias_last(artifact: Artifact) -> Frame:
    """Params lie in the order of their names, so this bias gets an offset beyond 16 bits."""
    op = Layer(artifact, 0).op
    artifact.params = artifact.params.keeping([op.conv.weights])
    op.bias = "last"
    return largest_sums(artifact)


def wide_cuts(m: Model) -> list[str]:
    """Partial sums of 26 bits cross a cut."""
    return _long_conv(m, 256)


def wide_unsigned(m: Model) -> list[str]:
    """Inputs near 255 meet weights near -128 and 127, on 576 rows."""
    x = m.op("Abs", m.input([1, 64, 3, 3]))
    return [m.conv(x, 64, 8)]


def largest_sums(artifact: Artifact) -> Frame:
    """Coarse columns show the top bits of a sum. Fine ones, whose bias cancels it, the lowest."""
    rng, layer = np.random.default_rng(4), Layer(artifact, 0)
    inward = np.maximum(rng.integers(-6, 7, (9, *layer.shape[1:])), 0)
    is_unsigned = layer.roots[0].cast_inputs[0].is_unsigned
    inputs = 255 - inward[8] if is_unsigned else inward[8] - 128
    weights = np.where(np.arange(8)[:, None, None, None] % 2, 127 - inward[:8], inward[:8] - 128)
    weights[6, layer.shape[1] // 2 :] = 127
    weights[7] = rng.integers(-128, 128, layer.shape[1:])
    middle = (weights * inputs).sum(axis=(1, 2, 3))
    coarse, medium = 120 / abs(middle[0]), 0.004 / inputs.size**0.5
    layer.set_weights(weights)
    layer.set_bias(rng.integers(-50, 50, 8) - middle * (np.arange(8) > 1))
    gains = coarse, coarse * 0.9, 1, 1, 1, 1, coarse * 3, medium
    layer.set_rescales([fixed_point(gain) for gain in gains])
    layer.set_ranges(BYTE, BYTE)
    for bridge in artifact.mapping.deployment.bridges:
        if bridge.direction == BRIDGE_DIRECTION_TO_DEVICE and not bridge.cut:
            bridge.quant.min, bridge.quant.max = (0, 255) if is_unsigned else BYTE
            bridge.quant.scales[:] = [1]
    frame = full_frame(artifact)
    frame["x"][...] = inputs
    return frame


_SHIFTS = 24, 31, 32, 36, 40, 44, 47, 48, 50, 52, 54, 56, 58, 60, 61
# The bias, the multiplier and the shift.
_CORNERS = [
    *((0, multiplier, 0) for multiplier in (0, 1, 3, 2**16, 2**30)),
    *((0, 1, shift) for shift in (1, 2, 3)),
    *((0, 2**30, shift) for shift in (29, 30, 31, 32, 33)),
    *((bias, 2**30, shift) for bias in (2**31 - 128, 128 - 2**31) for shift in (0, 55, 61)),
    *((sign * (2**30 - 2**23), 1, 24) for sign in (1, -1)),
    # These products lie 1 below a tie, which float64 cannot tell.
    *((odd * 2**26 - 1, odd * 2**26 + 1, 53) for odd in (7, 11, 15)),
]


def rescales(m: Model) -> list[str]:
    """Shifts from 0 to 61, biases of 32 bits, and products of up to 62 that just miss a tie."""
    return [m.conv(m.input([1, 1, 4, 4]), 1, len(_CORNERS) + 4 * len(_SHIFTS), (1, 1))]


def _near_tie(rng: np.random.Generator, shift: int, sign: int, side: int) -> tuple[int, int, int]:
    """Return an accumulator and a multiplier whose product lies just to one side of a tie."""
    largest = min(2 ** (60 - min(shift, 60)), 120)
    tie = (2 * int(rng.integers(largest // 2, largest)) + 1) << shift - 1
    top = min(2**30, tie // 100)
    multipliers = rng.integers(top * 3 // 4, top, 2**16) | 1
    misses = (tie * -side - 1) % multipliers + 1
    best = int(misses.argmin())
    multiplier = int(multipliers[best])
    return sign * (tie + side * int(misses[best])) // multiplier, multiplier, shift


def near_ties(artifact: Artifact) -> Frame:
    rng, layer = np.random.default_rng(5), Layer(artifact, 0)
    ways = [(shift, sign, side) for shift in _SHIFTS for sign in (1, -1) for side in (1, -1)]
    columns = _CORNERS + [_near_tie(rng, *way) for way in ways]
    layer.set_weights(1)
    layer.set_bias([bias for bias, _, _ in columns])
    layer.set_rescales([(multiplier, shift) for _, multiplier, shift in columns])
    layer.set_ranges(BYTE, BYTE)
    artifact.mapping.deployment.bridges[0].quant.min = -128
    values = [0, 1, -1, 2, -2, 3, -3, 4, -4, 6, -6, 12, -12, 64, 127, -128]
    return exact_frame(artifact, x=np.reshape(values, (4, 4)))


def add_rescales(m: Model) -> list[str]:
    """Gather multipliers up to 2^30, ties that Add decides, and large terms that cancel."""
    y = m.conv(m.input([1, 1, 4, 4]), 1, 20, (1, 1))
    return [m.op("Add", y, m.input([1, 20, 4, 4], "addend"))]


def gathered_ties(artifact: Artifact) -> Frame:
    rng, layer = np.random.default_rng(6), Layer(artifact, 0)
    inputs, addends = rng.integers(-127, 128, (4, 4)), rng.integers(-128, 128, (20, 4, 4))
    inputs[0, 0] = 0
    # The weight, the bias, the multiplier, the shift and the gather multiplier.
    columns = [(1, 0, 2**30, 31, 2**30), (1, 0, 1, 0, 1), (1, 5, 0, 30, 2**30), (1, 5, 1, 1, 0)]
    for at in range(4, 16):
        gather = int(rng.integers(2**29, 2**30)) | 1
        # In the first pixel, the accumulator is 1 and takes the sum to a tie, or to 1 below it.
        missing = (2**29 - int(addends[at, 0, 0]) * gather - at % 2) % 2**30
        columns.append((1, 1, missing, 30, gather))
    for at, shift in enumerate((27, 24, 20, 12), 16):
        addends[at] = -inputs
        columns.append((1, 0, 2**30 - 2**shift // 3, shift, 2**30))
    weights, bias, multipliers, shifts, gathers = zip(*columns, strict=True)
    layer.set_weights(np.reshape(weights, layer.shape))
    layer.set_bias(bias)
    layer.set_rescales(list(zip(multipliers, shifts, strict=True)), gathers)
    layer.set_ranges(BYTE, BYTE)
    artifact.mapping.deployment.bridges[1].quant.min = -128
    return exact_frame(artifact, x=inputs, addend=addends)


def wide_average(m: Model) -> list[str]:
    """An average of 576 values of 16 bits that just misses a tie, and divisors around 256."""
    x = m.input([1, 1, 24, 24])
    window = {"kernel_shape": [17, 17], "strides": [10, 10], "pads": [5, 5, 5, 5]}
    return [
        m.op("GlobalAveragePool", m.conv(x, 1, 6, (1, 1))),
        m.op("AveragePool", m.conv(x, 1, 2, (1, 1)), **window),
    ]


def largest_average(artifact: Artifact) -> Frame:
    layer, padded = layers(artifact)
    # Their product is 223 * 2^46 + 1, which float64 takes for a tie.
    total, multiplier = 16_219_729, 967_477_937
    inputs = np.random.default_rng(7).integers(-126, 127, 576)
    bias, rest = divmod(total - int(inputs.sum()), 576)
    inputs[:rest] += 1
    layer.set_weights(np.reshape([1, -1, 127, -127, 100, 1], layer.shape))
    layer.set_bias([bias, -bias, 30000, -30000, 2000, -700])
    layer.set_rescales([(1, 0), (1, 0), (1, 0), (1, 0), (4, 0), (5, 1)])
    layer.set_averages([(multiplier, 47)])
    padded.set_weights(100)
    padded.set_bias([9000, -5000])
    padded.set_rescales([(1, 0)] * 2)
    padded.set_averages([fixed_point(0.01 / one.divisor) for one in padded.tqc.average_rescales])
    for one in layer, padded:
        one.set_ranges((-(2**15), 2**15 - 1), BYTE)
    return exact_frame(artifact, x=inputs.reshape(24, 24))


def averages(m: Model) -> list[str]:
    """Averages that saturate at both ends, with and without a table, and with many divisors."""
    x = m.input([1, 2, 7, 8])
    large = {"kernel_shape": [5, 6], "strides": [1, 2], "pads": [4, 3, 2, 5]}
    counted = {"strides": [3, 2], "pads": [0, 2, 1, 0], "count_include_pad": 1, "ceil_mode": 1}

    def conv() -> str:
        return m.conv(x, 2, 3, (1, 1))

    return [
        m.op("AveragePool", conv(), **large),
        m.op("AveragePool", m.op("Tanh", conv()), kernel_shape=[4, 3], **counted),
        m.op("AveragePool", conv(), kernel_shape=[1, 2]),
        m.op("AveragePool", m.op("Relu", conv()), kernel_shape=[2, 2], strides=[3, 3]),
    ]


def saturating_averages(artifact: Artifact) -> Frame:
    rng, (padded, tabled, pairs, squares) = np.random.default_rng(8), layers(artifact)
    for layer, sums, outputs, gain in [
        (padded, (-(2**15), 2**15 - 1), BYTE, 0.02),
        (tabled, (-100, 140), (-70, 90), 3),
        (pairs, (-90, 100), (-100, 80), 2),
        (squares, (0, 200), (0, 120), 1),
    ]:
        layer.set_ranges(sums, BYTE)
        scramble_layer(artifact, layer, rng)
        layer.set_ranges(sums, outputs)
        layer.set_averages([fixed_point(gain / one.divisor) for one in layer.tqc.average_rescales])
    pairs.set_averages([(1, 0)])
    return full_frame(artifact)


def tables(m: Model) -> list[str]:
    """Tables of up to 4,096 entries that rise and fall, before MaxPool, and lopsided ranges."""
    x = m.input([1, 2, 9, 8])
    window = {"kernel_shape": [2, 3], "strides": [1, 2], "pads": [1, 0, 0, 2]}

    def conv(channels: int) -> str:
        return m.conv(x, 2, channels, (1, 2))

    return [
        m.op("HardSwish", conv(2)),
        m.op("MaxPool", m.op("HardSwish", conv(5)), **window),
        m.op("MaxPool", m.op("Tanh", conv(4)), kernel_shape=[2, 1]),
        m.op("Clip", conv(2), np.float32(0.5), np.float32(1.5)),
        m.op("Clip", conv(2), np.float32(-1.5), np.float32(-0.5)),
        m.op("MaxPool", conv(2), **window),
    ]


def uneven_tables(artifact: Artifact) -> Frame:
    rng, own = np.random.default_rng(9), layers(artifact)
    sums = (-1500, 2595), (-40, 22), (300, 811), (17, 101), (-90, -9), BYTE
    for layer, span in zip(own, sums, strict=True):
        layer.set_ranges(span, BYTE if layer.tqc.HasField("table") else span)
        scramble_layer(artifact, layer, rng)
    own[2].set_table(rng.integers(-128, 128, (1, 512)))
    own[5].set_bias([-25000, -9000])  # so that whole windows hold -128
    return full_frame(artifact)


def unsigned_limits(m: Model) -> list[str]:
    """Unsigned tables before both pools, averages that saturate, and several unsigned streams."""
    x = m.input([1, 2, 6, 6])
    first, second = m.op("Relu", m.conv(x, 2, 2, (1, 1))), m.op("Sigmoid", m.conv(x, 2, 3, (1, 2)))
    second = m.op("MaxPool", second, kernel_shape=[1, 2])
    joined = m.op("Concat", first, second, axis=1)
    window = {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}
    return [
        m.op("AveragePool", m.op("Sigmoid", m.conv(joined, 5, 3, (2, 1))), **window),
        m.op("AveragePool", m.op("Relu", m.conv(joined, 5, 2, (1, 1))), **window),
        m.op("MaxPool", m.op("Relu", m.conv(joined, 5, 2, (1, 1))), **window),
        m.conv(joined, 5, 2, (1, 1)),
    ]


def saturating_unsigned(artifact: Artifact) -> Frame:
    own = layers(artifact)
    own[0].set_ranges((0, 100), (0, 100))  # a stream that is unsigned only by its reader's mark
    own[4].set_ranges((0, 200), (0, 200))
    quant = artifact.mapping.deployment.bridges[0].quant
    quant.min, quant.max = 0, 240
    for layer in own[:2]:
        layer.roots[0].cast_inputs[0].is_unsigned = True
    frame = scramble(artifact)
    frame["x"].flat[::9] *= -1
    for layer, most in (own[2], 230), (own[3], 255):
        top = 255 if layer.tqc.HasField("table") else layer.tqc.sum_max
        layer.set_ranges((layer.tqc.sum_min, layer.tqc.sum_max), (0, most))
        entries = layer.tqc.average_rescales
        layer.set_averages([fixed_point(400 / top / one.divisor) for one in entries])
    return frame


def two_bits(m: Model) -> list[str]:
    """Weights and activations of 2 bits, in accumulators of 8."""
    x = m.conv(m.input([1, 2, 6, 6]), 2, 3, (2, 2))
    return [m.op("Add", m.conv(x, 3, 3, (1, 3)), x)]


def uneven_widths(m: Model) -> list[str]:
    """Weights of 3 bits and activations of 7, with Add, a table and both pools."""
    x = m.op("MaxPool", m.conv(m.input([1, 3, 6, 6]), 3, 4), kernel_shape=[2, 1])
    y = m.op("Tanh", m.op("Add", m.conv(x, 4, 4, (1, 3)), x))
    return [x, m.op("AveragePool", y, kernel_shape=[1, 2])]


def narrow_cuts(m: Model) -> list[str]:
    """Streams of 5 bits and partial sums of 16 cross cuts, and are often negative."""
    return [m.conv(m.conv(m.input([2, 2, 3, 4]), 2, 4, (1, 2)), 4, 3)]


def widths(weights: int, activations: int, accumulator: int) -> dict[str, int]:
    return {
        "precision.weight_bits": weights,
        "precision.activation_bits": activations,
        "precision.accumulator_bits": accumulator,
    }


_PIECES = {"mesh": "1x1", "reprogram": True}
RECIPES = [
    Recipe(wide_sums, {**SNAKE, "xbar": "2304x8"}, craft=bias_last),
    Recipe(rescales, {}, craft=near_ties),
    Recipe(add_rescales, {}, craft=gathered_ties),
    Recipe(wide_average, {}, craft=largest_average),
    Recipe(averages, {}, craft=saturating_averages),
    Recipe(tables, {"xbar": "8x3", "set": {"precision.table_bits": 12}}, craft=uneven_tables),
    Recipe(two_bits, {"set": widths(2, 2, 8)}, craft=scramble),
    Recipe(uneven_widths, {"xbar": "16x4", "set": widths(3, 7, 16)}, craft=scramble),
    Recipe(wide_unsigned, UNSIGNED, craft=largest_sums),
    Recipe(unsigned_limits, {**UNSIGNED, "streams_per_tile": 2}, craft=saturating_unsigned),
    Recipe(wide_cuts, {**_PIECES, "xbar": "768x8"}, craft=largest_sums),
    Recipe(narrow_cuts, {**_PIECES, "xbar": "12x4", "set": widths(6, 5, 16)}, craft=scramble),
]
