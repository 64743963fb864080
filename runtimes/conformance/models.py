"""Vectors that are small models as the compiler maps them, one for each feature."""

from typing import Any

import numpy as np
from onnx import TensorProto

from maptools.v1.mapping_pb2 import Mapping
from runtimes.conformance.recipe import SNAKE, UNSIGNED, LayerPlan, Recipe, strip
from tests.onnx_models import Model


def single_tile(m: Model) -> list[str]:
    """Start here: one tile with Conv, Bias and Relu."""
    return [m.op("Relu", m.conv(m.input([1, 2, 5, 6]), 2, 3))]


def windows(m: Model) -> list[str]:
    """Strides, dilation, uneven pads and a kernel that is not square."""
    x = m.conv(m.input([1, 2, 11, 13]), 2, 3, (2, 3), strides=[2, 1], pads=[1, 0, 0, 2])
    return [m.conv(x, 3, 4, (3, 2), bias=False, dilations=[1, 3], strides=[1, 2])]


def residual(m: Model) -> list[str]:
    """Cast, gather and merge connections between clusters of several tiles."""
    x = m.op("Relu", m.conv(m.input([1, 2, 5, 5]), 2, 6))
    y = m.conv(m.op("Relu", m.conv(x, 6, 4, (1, 1))), 4, 6)
    return [m.op("Relu", m.op("Add", y, x))]


def upside_down(m: Model) -> list[str]:
    """The residual block laid out from south to north."""
    return residual(m)


def bridged_add(m: Model) -> list[str]:
    """Add takes its operand from a bridge, each cluster at its own offset."""
    y = m.conv(m.input([1, 2, 4, 5]), 2, 7, (1, 1))
    return [m.op("Tanh", m.op("Add", y, m.input([1, 7, 4, 5], "addend")))]


def activations(m: Model) -> list[str]:
    """Every activation, by saturation or by table, with a table for each channel in PRelu."""
    x = m.input([1, 2, 4, 6])

    def conv() -> str:
        return m.conv(x, 2, 3, (1, 1))

    gated = conv()
    return [
        *(m.op(name, conv()) for name in ("Relu", "HardSigmoid", "Sigmoid", "Tanh", "HardSwish")),
        m.op("PRelu", conv(), np.array([0.1, -0.5, 0.7], np.float32).reshape(3, 1, 1)),
        m.op("Clip", conv(), np.float32(-0.5), np.float32(1.5)),
        m.op("Mul", gated, m.op("Sigmoid", gated)),
        m.op("Gelu", conv()),
    ]


def pools(m: Model) -> list[str]:
    """Max and average pools with pads, counted and not, and with windows that overhang."""
    x = m.input([1, 2, 8, 9])
    padded = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    forms: list[tuple[str, dict[str, Any]]] = [
        ("MaxPool", padded),
        ("AveragePool", padded),
        ("AveragePool", {**padded, "count_include_pad": 1, "ceil_mode": 1}),
        ("GlobalAveragePool", {}),
    ]
    return [m.op(name, m.conv(x, 2, 4, (1, 1)), **settings) for name, settings in forms]


def upsampling(m: Model) -> list[str]:
    """Rsz after Pool, and a ConvTranspose as input dilation."""
    x = m.op("MaxPool", m.conv(m.input([1, 2, 4, 4]), 2, 3), kernel_shape=[2, 2], strides=[2, 2])
    scales = np.array([1, 1, 2, 3], np.float32)
    x = m.op(
        "Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    weights = m.random(3, 2, 3, 3, scale=0.3)
    return [m.op("ConvTranspose", x, weights, strides=[3, 2], pads=[1, 0, 1, 1])]


def groups(m: Model) -> list[str]:
    """Grouped and depthwise Convs whose groups straddle clusters."""
    x = m.conv(m.input([1, 4, 4, 5]), 4, 6, (1, 3), group=2)
    return [m.conv(x, 6, 6, (3, 1), group=6)]


def streams(m: Model) -> list[str]:
    """A tile with several cast inputs, and an output that several bridges fill."""
    x = m.input([1, 2, 4, 4])
    first, second = m.conv(x, 2, 2, (1, 1)), m.op("Relu", m.conv(x, 2, 3, (1, 1)))
    joined = m.conv(m.op("Concat", first, x, second, axis=1), 7, 3, (1, 3))
    return [m.op("Concat", joined, second, axis=1)]


def channels_last(m: Model) -> list[str]:
    """Two images a frame, with channels last on both bridges."""
    x = m.op("Transpose", m.input([2, 4, 5, 3]), perm=[0, 3, 1, 2])
    y = m.op("MaxPool", m.conv(x, 3, 4), kernel_shape=[2, 2])
    return [m.op("Transpose", y, perm=[0, 2, 3, 1])]


def images(m: Model) -> list[str]:
    """Three images a frame, with channels first, in 4 bits."""
    return [m.conv(m.op("Relu", m.conv(m.input([3, 2, 3, 4]), 2, 3)), 3, 2)]


def segments(m: Model) -> list[str]:
    """Host and device segments in turn, with a tensor that the host holds meanwhile."""
    x = m.conv(m.input([1, 2, 4, 4]), 2, 3)
    shuffled = m.op("Gather", x, np.array([3, 1, 2, 0]), axis=3)
    return [m.conv(m.op("Add", m.conv(shuffled, 3, 3), x), 3, 2)]


def float16(m: Model) -> list[str]:
    """The host's tensors are FLOAT16."""
    x = m.input([1, 2, 5, 5], data_type=TensorProto.FLOAT16)
    return [m.op("Conv", x, m.random(3, 2, 2, 2).astype(np.float16))]


def ties(m: Model) -> list[str]:
    """Multipliers are powers of two, so that many rescales, negative too, land halfway."""
    y = m.conv(m.input([1, 1, 12, 12]), 1, 3, (1, 2), pads=[0, 0, 0, 1])
    return [y, m.op("AveragePool", m.conv(y, 3, 3, (1, 1)), kernel_shape=[2, 1])]


def stripped(m: Model) -> list[str]:
    """The artifact holds only what a runtime reads."""
    return single_tile(m)


def weights_file(m: Model) -> list[str]:
    """The weights are in a file beside the artifact."""
    return single_tile(m)


def later_minor(m: Model) -> list[str]:
    """A later minor version, with fields that a reader ignores and a writer keeps."""
    return single_tile(m)


def packs(m: Model) -> list[str]:
    """Packs that overhang the picture, with strides, dilation, groups, a merge and a Pool."""
    x = m.conv(m.input([1, 2, 9, 11]), 2, 2, (2, 3), strides=[2, 1], pads=[1, 0, 0, 2])
    x = m.conv(x, 2, 4, (2, 2), group=2, dilations=[1, 3], strides=[1, 2])
    return [m.op("MaxPool", x, kernel_shape=[2, 2])]


def strips(m: Model) -> list[str]:
    """Start here for copies: strips that read part of a bridge, and their neighbours' borders."""
    return [m.conv(m.op("Relu", m.conv(m.input([1, 2, 4, 7]), 2, 3)), 3, 2)]


def copied_adds(m: Model) -> list[str]:
    """Regions whose gather inputs are assembled from other copies, or are part of a bridge."""
    x = m.op("Add", m.conv(m.input([1, 2, 5, 5]), 2, 3, (1, 1)), m.input([1, 3, 5, 5], "addend"))
    return [m.op("Relu", m.op("Add", m.conv(x, 3, 3, (3, 1)), x))]


def unsigned(m: Model) -> list[str]:
    """Unsigned bridges, tables and pools, and Adds whose cast and gather inputs differ in sign."""
    x = m.op("Relu", m.conv(m.op("Abs", m.input([1, 2, 5, 6])), 2, 3, (1, 2), pads=[0, 1, 0, 0]))
    signed = m.conv(x, 3, 3)
    y = m.op("Sigmoid", m.op("Add", m.conv(signed, 3, 3, (1, 1)), x))
    largest = m.op("Relu", m.op("Add", m.conv(y, 3, 3, (1, 1)), signed))
    mean = m.op("Sigmoid", m.conv(signed, 3, 2, (1, 1)))
    return [
        m.op("MaxPool", largest, kernel_shape=[2, 2]),
        m.op("AveragePool", mean, kernel_shape=[2, 1]),
    ]


def unsigned_narrow(m: Model) -> list[str]:
    """The same in 4 bits, with copies and packs."""
    return unsigned(m)


def sliced(m: Model) -> list[str]:
    """A physical array with four slices, which leaves the exact integers as they are."""
    return [m.conv(m.op("Relu", m.conv(m.input([1, 3, 4, 5]), 3, 6)), 6, 2, (1, 1))]


def copied_pools(m: Model) -> list[str]:
    """Regions whose Pool windows overlap, with averages at the picture's edges, and with Rsz."""
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    x = m.op("MaxPool", m.conv(m.input([1, 2, 7, 9]), 2, 3, (1, 1)), **window)
    scales = np.array([1, 1, 2, 3], np.float32)
    x = m.op(
        "Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    return [m.op("AveragePool", m.conv(x, 3, 2, (1, 2)), **window)]


def packed_copies(m: Model) -> list[str]:
    """Packed regions of two images, with strides, dilation, groups and a ConvTranspose."""
    x = m.conv(m.input([2, 2, 7, 9]), 2, 4, (2, 2), group=2, dilations=[1, 3], strides=[2, 1])
    weights = m.random(4, 2, 3, 2, scale=0.3)
    return [m.op("ConvTranspose", x, weights, strides=[3, 2], pads=[1, 0, 1, 1])]


def chips(m: Model) -> list[str]:
    """Start here for programs: three chips side by side, with a cut that two of them read."""
    x = m.op("Relu", m.conv(m.input([1, 2, 4, 5]), 2, 3, (1, 3)))
    y = m.conv(x, 3, 2, (3, 1))
    return [m.conv(m.op("Concat", x, y, axis=1), 5, 3, (1, 1))]


def phases(m: Model) -> list[str]:
    """Three phases on one chip, two images a frame, and a host segment inside a program."""
    x = m.conv(m.op("Relu", m.conv(m.input([2, 2, 3, 4]), 2, 3)), 3, 2, (1, 1))
    x = m.conv(m.op("Gather", x, np.array([3, 1, 2, 0]), axis=3), 2, 3, (1, 3))
    return [m.conv(x, 3, 2, (3, 2))]


def copied_programs(m: Model) -> list[str]:
    """Two chips and two phases, with copies on both sides of each cut. One chip has one program."""
    x = m.op("Relu", m.conv(m.input([1, 2, 5, 6]), 2, 3))
    return [m.conv(m.op("MaxPool", m.conv(x, 3, 2), kernel_shape=[2, 2]), 2, 2)]


def unsigned_cut(m: Model) -> list[str]:
    """A cut whose values exceed 127."""
    return [m.conv(m.op("Sigmoid", m.conv(m.input([1, 2, 5, 6]), 2, 3)), 3, 2)]


def gather_cut(m: Model) -> list[str]:
    """A gather input that crosses a cut, and skips a phase."""
    x = m.conv(m.input([1, 2, 4, 5]), 2, 3)
    return [m.op("Add", m.conv(m.op("Relu", m.conv(x, 3, 2)), 2, 3), x)]


def divided_bridge(m: Model) -> list[str]:
    """A layer on three chips, which each read its input and fill some channels of its output."""
    return [m.conv(m.input([1, 2, 4, 5]), 2, 11, (1, 3))]


def partial_sums(m: Model) -> list[str]:
    """A cluster in three pieces, with sums beyond 16 bits, two images, and then Add and Pool."""
    weights = np.sign(m.random(3, 20, 3, 3)) / np.float32(16)
    y = m.op("Conv", m.input([2, 20, 4, 4]), weights, m.random(3), pads=[1, 1, 1, 1])
    y = m.op("Add", y, m.input([2, 3, 4, 4], "addend"))
    return [m.op("MaxPool", y, kernel_shape=[2, 2])]


def flip_layout(mapping: Mapping) -> None:
    for placement in mapping.layout.placements:
        placement.physical.y = mapping.layout.mesh.height - 1 - placement.physical.y


def keep_top_bits(mapping: Mapping) -> None:
    strip(mapping)
    for tile in mapping.deployment.tiles:
        tqc = tile.config.tqc
        for rescale in [*tqc.rescales, *(entry.rescale for entry in tqc.average_rescales)]:
            rescale.multiplier = 1 << (rescale.multiplier.bit_length() - 1)


def add_unknown_fields(mapping: Mapping) -> None:
    mapping.format_version.minor = 99
    for message in (mapping, mapping.deployment.tiles[0].config):
        message.MergeFromString(b"\xb8\x3e\x2a")  # field 999, the number 42


SMALL_SNAKE = {**SNAKE, "xbar": "12x4", "mesh": "4x5"}
SLICED = {"array": {"sign": "offset", "cell_bits": 2, "subarray": "8x8"}}
RECIPES = [
    Recipe(single_tile, {}),
    Recipe(windows, {}),
    # The dead tile makes packets pass a router that has no tile.
    Recipe(residual, {**SMALL_SNAKE, "chip": {"mesh": "4x5", "dead_tiles": [[1, 1]]}}),
    Recipe(upside_down, {**SMALL_SNAKE, "stop_after": "place"}, flip_layout),
    Recipe(bridged_add, {"xbar": "8x3"}),
    Recipe(activations, {"xbar": "8x2"}),
    Recipe(pools, {}),
    Recipe(upsampling, {}),
    Recipe(groups, {"xbar": "12x4"}),
    Recipe(streams, {"streams_per_tile": 3}),
    Recipe(channels_last, {}),
    Recipe(images, {"quantize": 4}),
    Recipe(segments, {}),
    Recipe(float16, {}),
    Recipe(ties, {"quantize": 4}, keep_top_bits),
    Recipe(stripped, {}, strip),
    Recipe(weights_file, {}, inline_limit=0),
    Recipe(later_minor, {}, add_unknown_fields),
    Recipe(packs, {"xbar": "16x16"}, strip, plans=[LayerPlan((2, 3)), LayerPlan((2, 2))]),
    Recipe(strips, {}, plans=[LayerPlan(column_cuts=[3]), LayerPlan(column_cuts=[3, 5])]),
    Recipe(
        copied_adds,
        {},
        strip,
        plans=[LayerPlan(row_cuts=[2], column_cuts=[3]), LayerPlan(column_cuts=[2])],
    ),
    Recipe(
        copied_pools,
        {},
        strip,
        plans=[LayerPlan(row_cuts=[1], column_cuts=[2]), LayerPlan((2, 2), column_cuts=[3])],
    ),
    Recipe(
        packed_copies,
        {"xbar": "32x16"},
        plans=[LayerPlan((2, 2), column_cuts=[5]), LayerPlan((2, 3), [4], [7])],
    ),
    Recipe(unsigned, {**UNSIGNED, "xbar": "16x4"}),
    Recipe(
        unsigned_narrow,
        {**UNSIGNED, "quantize": 4},
        strip,
        plans=[LayerPlan(column_cuts=[3]), LayerPlan((1, 2)), *[LayerPlan()] * 3],
    ),
    Recipe(sliced, {"xbar": "16x4", "set": SLICED}, strip),
    Recipe(chips, {"xbar": "12x4", "mesh": "1x1", "chips": "auto", "streams_per_tile": 2}),
    Recipe(phases, {"xbar": "12x4", "mesh": "2x1", "reprogram": True, "batch": 4}, strip),
    Recipe(
        copied_programs,
        {"mesh": "2x2", "chips": 2, "reprogram": True},
        strip,
        plans=[
            LayerPlan(column_cuts=[2, 4]),
            LayerPlan(row_cuts=[2], column_cuts=[3]),
            LayerPlan((1, 2), row_cuts=[1]),
        ],
    ),
    Recipe(unsigned_cut, {**UNSIGNED, "mesh": "1x1", "chips": 2}, strip),
    Recipe(gather_cut, {"mesh": "1x1", "reprogram": True}, strip),
    Recipe(divided_bridge, {"xbar": "8x2", "mesh": "2x1", "chips": "auto"}, strip),
    Recipe(partial_sums, {"xbar": "32x4", "mesh": "2x1", "chips": 2, "reprogram": True}),
]
