"""Vectors with large or unusual shapes, networks, regions, packs and programs."""

import numpy as np
from google.protobuf.message import Message

from maptools import Artifact
from runtimes.conformance.bridges import channels
from runtimes.conformance.crafting import scramble
from runtimes.conformance.recipe import SNAKE, UNSIGNED, Frame, LayerPlan, Recipe
from tests.onnx_models import Model


def resize(m: Model, x: str, down: int, across: int) -> str:
    scales = np.array([1, 1, down, across], np.float32)
    return m.op(
        "Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


def many_channels(m: Model) -> list[str]:
    """A tile with 300 columns, a stream and a bridge as wide, and a matrix product."""
    y = m.conv(m.input([1, 3, 1, 2]), 3, 300, (1, 1))
    z = m.op("Flatten", m.conv(y, 300, 6, (1, 1)))
    return [y, m.op("Gemm", z, m.random(12, 5), m.random(5))]


def large_windows(m: Model) -> list[str]:
    """A window of 17 by 17, a row and a column of 300 pixels, and strides that skip pixels."""
    square = m.conv(m.input([1, 1, 14, 15]), 1, 2, (17, 17), strides=[5, 4], pads=[9, 8, 7, 6])
    row = m.conv(m.input([1, 1, 1, 300], "row"), 1, 1, (1, 3), dilations=[1, 9])
    column = m.conv(m.input([1, 1, 300, 1], "column"), 1, 2, (2, 1), strides=[7, 1])
    return [square, m.op("MaxPool", row, kernel_shape=[1, 9], strides=[1, 11]), column]


def odd_layers(m: Model) -> list[str]:
    """Windows of padding alone, identity Convs, and a dilated ConvTranspose in groups."""
    x = m.input([2, 3, 5, 6])
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [0, 1, 2, 0], "ceil_mode": 1}
    wide = m.conv(x, 3, 9, (2, 1), group=3, strides=[3, 4], pads=[3, 0, 1, 5])
    spread = {"strides": [2, 3], "dilations": [2, 1], "output_padding": [1, 2], "group": 3}
    wide = m.op("ConvTranspose", wide, m.random(9, 1, 2, 2), pads=[3, 0, 0, 1], **spread)
    slopes = m.random(3, 1, 1)
    return [wide, resize(m, m.op("MaxPool", m.op("PRelu", x, slopes), **window), 3, 2)]


def all_steps(m: Model) -> list[str]:
    """Every step on each root, in clusters of unequal width that add a shifted part of a layer."""
    x = m.conv(m.input([2, 2, 4, 5]), 2, 8, (1, 1))
    y = m.op("Gelu", m.op("Add", m.conv(x, 8, 7, (1, 3)), channels(m, x, 1, 8)))
    y = resize(m, m.op("MaxPool", y, kernel_shape=[2, 3], strides=[2, 1]), 1, 2)
    z = m.op("Tanh", m.op("Add", m.conv(y, 7, 7, (1, 1)), y))
    return [resize(m, m.op("AveragePool", z, kernel_shape=[2, 3], pads=[0, 1, 1, 0]), 2, 1)]


def far_routes(m: Model) -> list[str]:
    """Deep merge trees, multicasts that fork, and large positions and virtual channels."""
    x = m.conv(m.input([1, 2, 2, 3]), 2, 6, (1, 1))
    y = m.conv(x, 6, 2)
    return [m.conv(m.op("Concat", y, x, axis=1), 8, 2, (1, 2))]


def renumber(artifact: Artifact) -> Frame:
    """Numbers that agree in their low bits meet, so a field that is too narrow mixes them up."""
    deployment = artifact.mapping.deployment
    deployment.mesh.width += 14
    deployment.mesh.height += 6
    for part in [*deployment.tiles, *deployment.routers]:
        part.position.x += 14
        part.position.y += 6
    for row in (row for router in deployment.routers for row in router.packet_table):
        row.virtual_channel = 256 * row.virtual_channel + 5
    for tile in deployment.tiles:
        tile.output_channels[:] = [256 * channel + 5 for channel in tile.output_channels]
        for given in [*tile.cast_inputs, tile.gather_input]:
            if given.HasField("virtual_channel"):
                given.virtual_channel = 256 * given.virtual_channel + 5
    return scramble(artifact)


def unknown_fields(m: Model) -> list[str]:
    """Messages have unknown fields of each wire type, and two params share their bytes."""
    x = m.input([1, 2, 3, 4])
    weights = m.random(2, 2, 1, 2)
    return [m.op("Conv", m.op("Tanh", m.op("Conv", x, weights, m.random(2))), weights * 2)]


def _add_unknown_fields(message: Message) -> None:
    for field, value in message.ListFields():
        for part in () if not field.message_type else value if field.is_repeated else [value]:
            _add_unknown_fields(part)
    # The fields 900 to 903: a varint of 10 bytes, 64 bits, 3 bytes, and 32 bits.
    message.MergeFromString(
        b"\xa0\x38" + b"\xff" * 9 + b"\x01\xa9\x3812345678\xb2\x38\x03\x08\x01\x80\xbd\x381234"
    )


def share_and_extend(artifact: Artifact) -> Frame:
    frame, deployment = scramble(artifact), artifact.mapping.deployment
    first, second = (tile.config.op.conv.weights for tile in deployment.tiles)
    artifact.params = artifact.params.updated({second: artifact.params[first]})
    _add_unknown_fields(artifact.mapping)
    return frame


def region_grid(m: Model) -> list[str]:
    """An input of nine parts, copies of several clusters, and merges before an overlapping Pool."""
    x = m.conv(m.input([1, 1, 7, 8]), 1, 2, (1, 2), pads=[0, 0, 0, 1])
    y = m.op("HardSwish", m.op("Add", m.conv(x, 2, 2), x))
    y = m.op("MaxPool", y, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 1, 1, 0])
    z = m.conv(y, 2, 5, (1, 1))
    return [z, channels(m, z, 1, 4)]


def region_edges(m: Model) -> list[str]:
    """Regions that read only padding, only inserted zeros, or less than their input."""
    x = m.conv(m.input([2, 1, 6, 7]), 1, 2, (2, 1), strides=[3, 2], pads=[0, 4, 0, 3])
    y = m.op("ConvTranspose", x, m.random(2, 2, 2, 2), m.random(2), strides=[2, 3])
    counted = {"strides": [2, 3], "pads": [1, 2, 0, 1], "count_include_pad": 1, "ceil_mode": 1}
    z = m.op("AveragePool", m.conv(y, 2, 2, (1, 1)), kernel_shape=[2, 4], **counted)
    return [y, resize(m, z, 2, 1)]


def pack_steps(m: Model) -> list[str]:
    """Packs of up to 20 pixels with interleaved windows, Add, tables and an unsigned average."""
    x = m.conv(m.input([2, 1, 6, 7]), 1, 3, (2, 2), dilations=[2, 3], pads=[1, 2, 1, 1])
    y = m.op("Sigmoid", m.op("Add", m.conv(x, 3, 3, (3, 1)), x))
    z = m.op("Relu", m.conv(y, 3, 2, (1, 2), strides=[2, 3]))
    return [m.op("AveragePool", z, kernel_shape=[2, 2], pads=[1, 0, 0, 1])]


def mixed_programs(m: Model) -> list[str]:
    """Phases that reuse routes and merges, with unsigned cuts and partial sums."""
    x = m.op("Relu", m.conv(m.input([2, 2, 3, 3]), 2, 5, (1, 2), pads=[0, 1, 0, 0]))
    y = m.op("Tanh", m.op("Add", m.conv(x, 5, 5), x))
    z = m.conv(m.op("Relu", m.conv(y, 5, 2, (1, 3))), 2, 3, (1, 1), bias=False)
    return [m.op("Concat", z, channels(m, x, 1, 4), axis=1), m.op("GlobalAveragePool", y)]


RECIPES = [
    Recipe(many_channels, {"xbar": "160x300", "fc": "device"}, craft=scramble),
    Recipe(large_windows, {}, craft=scramble),
    Recipe(odd_layers, {"xbar": "16x5"}, craft=scramble),
    Recipe(all_steps, {"xbar": "16x5", "streams_per_tile": 2}, craft=scramble),
    Recipe(far_routes, {"xbar": "4x3", "streams_per_tile": 3}, craft=renumber),
    Recipe(unknown_fields, {}, craft=share_and_extend),
    Recipe(
        region_grid,
        {**SNAKE, "xbar": "12x3"},
        plans=[
            LayerPlan(row_cuts=[2, 4], column_cuts=[3, 5]),
            LayerPlan(row_cuts=[1, 3], column_cuts=[6]),
            LayerPlan(column_cuts=[3]),
        ],
        craft=scramble,
    ),
    Recipe(
        region_edges,
        {},
        plans=[
            LayerPlan(column_cuts=[2, 6]),
            LayerPlan(row_cuts=[1], column_cuts=[8, 9]),
            LayerPlan(row_cuts=[1], column_cuts=[3]),
        ],
        craft=scramble,
    ),
    Recipe(
        pack_steps,
        {**UNSIGNED, "xbar": "32x64"},
        plans=[LayerPlan((4, 5)), LayerPlan((3, 2), [1], [3]), LayerPlan((2, 2))],
        craft=scramble,
    ),
    Recipe(
        mixed_programs,
        {**UNSIGNED, "xbar": "8x3", "mesh": "2x2", "chips": 2, "reprogram": True},
        craft=scramble,
    ),
]
