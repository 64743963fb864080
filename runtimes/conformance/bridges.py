"""Vectors for the host's side: parts of tensors, scales by channel, and awkward floats."""

import numpy as np
from onnx import TensorProto

from maptools import Artifact
from maptools.core.tensors import data_type_of
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.graph_pb2 import ELEMENT_ORDER_CHANNELS_LAST
from runtimes.conformance.crafting import layers, scramble
from runtimes.conformance.recipe import Frame, Recipe
from tests.onnx_models import Model


def channels(m: Model, x: str, first: int, end: int) -> str:
    return m.op("Slice", x, np.array([first]), np.array([end]), np.array([1]))


def taps(m: Model) -> list[str]:
    """Roots with several taps that start inside their columns, and a scale for each channel."""
    y = m.conv(m.input([2, 2, 3, 4]), 2, 8, (1, 2))
    z = m.conv(channels(m, y, 1, 7), 6, 3, (1, 1))
    parts = channels(m, y, 6, 8), channels(m, z, 1, 3), channels(m, y, 1, 4)
    return [y, channels(m, y, 2, 7), channels(m, y, 3, 4), m.op("Concat", *parts, axis=1)]


def input_parts(m: Model) -> list[str]:
    """Bridges bring channels from the middle of a tensor, to Conv and to Add, in both orders."""
    x, addend = m.input([2, 3, 3, 4]), m.input([2, 4, 3, 4], "addend")
    y = m.op("Add", m.conv(x, 3, 3), channels(m, addend, 1, 4))
    last = m.op("Transpose", m.input([2, 3, 4, 4], "last"), perm=[0, 3, 1, 2])
    z = m.conv(channels(m, last, 1, 4), 3, 4, (1, 1))
    joined = m.op("Concat", y, channels(m, z, 1, 4), axis=1)
    return [m.op("Transpose", joined, perm=[0, 2, 3, 1])]


def _embed(deployment: Deployment, name: str, whole: str, first: int, count: int) -> None:
    """Make the input `name` some channels of the input `whole`, which has `count` of them."""
    (info,) = (info for info in deployment.inputs if info.name == whole)
    for bridge in deployment.bridges:
        if bridge.view.tensor.name == name:
            info.shape.sizes[-1 if bridge.view.order == ELEMENT_ORDER_CHANNELS_LAST else 1] = count
            bridge.view.tensor.CopyFrom(info)
            bridge.view.shape.channels = count
            bridge.channels.first += first
            bridge.channels.end += first


def widen_inputs(artifact: Artifact) -> Frame:
    deployment = artifact.mapping.deployment
    _embed(deployment, "x", "x", 5, 9)
    _embed(deployment, "addend", "x", 2, 9)
    _embed(deployment, "last", "last", 3, 8)
    del deployment.inputs[1]
    return scramble(artifact)


def widen_input(artifact: Artifact) -> Frame:
    _embed(artifact.mapping.deployment, "x", "x", 1, 7)
    return scramble(artifact)


def divided_scales(m: Model) -> list[str]:
    """Programs each fill part of two outputs, with a scale for each channel."""
    y = m.conv(channels(m, m.input([1, 5, 3, 4]), 2, 5), 3, 11, (1, 2))
    return [y, channels(m, y, 2, 9)]


_TYPES = "float32", "float16", "float64"
# In turn they make ties exact, are ordinary, and give subnormal and infinite results in float16.
_SCALES = 0.25, 0.1, 1 / 3, 0.0123, 3.3e-7, 700.7
# Three times the first rounds to a tie of float16 in float32, and the second is such a tie.
_HALF_TIES = 2057 / 2048 / 3, 2049 / 2048


def floats(m: Model) -> list[str]:
    """Float16, float32 and float64 values at and beside ties, and huge and subnormal ones."""
    count = len(_SCALES + _HALF_TIES)
    inputs = [m.input([1, count, 6, 10], name) for name in _TYPES]
    return [m.conv(x, count, count, (1, 1), bias=False) for x in inputs]


def _retype(deployment: Deployment, name: str, kind: str) -> None:
    views = [bridge.view.tensor for bridge in deployment.bridges]
    for info in [*deployment.inputs, *deployment.outputs, *views]:
        if info.name == name:
            info.data_type = data_type_of(np.dtype(kind))


def awkward_floats(artifact: Artifact) -> Frame:
    """The tiles pass their inputs on, so only the host's conversions change a value."""
    rng, deployment, frame = np.random.default_rng(10), artifact.mapping.deployment, {}
    spans = (-128, 127), (-127, 127), (-100, 90)
    for layer, kind, span in zip(layers(artifact), _TYPES, spans, strict=True):
        scales, root = np.array(_SCALES + _HALF_TIES, np.float32), layer.roots[0]
        layer.set_weights(np.eye(len(scales))[..., None, None])
        layer.set_rescales([(1, 0)] * len(scales))
        layer.set_ranges(span, span)
        for number in root.cast_inputs[0].bridge, root.bridge_taps[0].bridge:
            bridge = deployment.bridges[number]
            bridge.quant.min, bridge.quant.max = span
            bridge.quant.scales[:] = scales
            _retype(deployment, bridge.view.tensor.name, kind)
        bridge.quant.scales[5] *= 2  # toward the host, so that float16 overflows
        near = [-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, span[0] - 0.5, span[1] + 0.5]
        halves = np.hstack([np.tile(near, (len(scales), 1)), rng.integers(-99, 90, (8, 6)) + 0.5])
        ties = (halves.astype(np.float32) * scales[:, None]).astype(kind)
        beside = [np.nextafter(ties, np.array(end, kind)) for end in (-np.inf, np.inf)]
        steps = np.outer(
            scales, [1, -1, 3, -3, 6, 200, -200, 2**16 + 5, 2**32 + 2**10, -(2**31) - 2**9]
        )
        info = np.finfo(kind)
        ends = [0, -0.0, 1e10, -1e20, info.max, info.min, info.tiny, -info.smallest_subnormal]
        values = np.hstack([ties, *beside, steps, np.tile(ends, (len(scales), 1))])
        frame[kind] = values.clip(info.min, info.max).astype(kind).reshape(1, -1, 6, 10)
    return frame


def infinities(m: Model) -> list[str]:
    """A host segment makes infinities of both signs, in float32 and in float16."""
    x, half = m.input([1, 2, 3, 4]), m.input([1, 2, 3, 4], "half", TensorProto.FLOAT16)
    weights = m.random(3, 2, 1, 1)
    return [
        m.op("Conv", m.op("Reciprocal", x), weights),
        m.op("Conv", m.op("Reciprocal", half), weights.astype(np.float16)),
    ]


def zeros_among_inputs(artifact: Artifact) -> Frame:
    frame = scramble(artifact)
    for bridge in artifact.mapping.deployment.bridges:
        bridge.quant.scales[:] = [0.01]
    for values in frame.values():
        values.flat[::7], values.flat[3::7] = 0.0, -0.0
    return frame


RECIPES = [
    Recipe(taps, {"xbar": "8x5"}, craft=scramble),
    Recipe(input_parts, {"xbar": "16x2"}, craft=widen_inputs),
    Recipe(floats, {}, craft=np.errstate(over="ignore")(awkward_floats)),
    Recipe(infinities, {}, craft=zeros_among_inputs),
    Recipe(divided_scales, {"xbar": "8x4", "mesh": "1x1", "chips": "auto"}, craft=widen_input),
]
