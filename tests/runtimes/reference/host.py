"""The host's side of a bridge. A stream is [images, height, width, channels]."""

import numpy as np

from maptools.v1.graph_pb2 import ELEMENT_ORDER_CHANNELS_LAST
from tests.runtimes.reference.loader import dtype
from tests.runtimes.reference.mistakes import rounding, signed_widths, step, wrap, wrong

_ratio = step(
    "quantizing",
    {
        "multiplies by the reciprocal": lambda x, scale: x.astype("f4") * (1 / scale),
        "divides in float64": lambda x, scale: x.astype("f4") / scale.astype("f8"),
        "keeps a float64 input": lambda x, scale: x / scale,
        "divides float16 in float16": lambda x, scale: (x / scale).astype(x.dtype),
        "takes an infinity for 0": lambda x, scale: (
            np.where(np.isinf(x), 0, x).astype("f4") / scale
        ),
        "flushes subnormal inputs": lambda x, scale: _flushed(x).astype("f4") / scale,
    },
    lambda x, scale: x.astype("f4") / scale,
)
_round = rounding("quantizing", "rounds ties to even")
_unsaturated = step(
    "a quantized value",
    {name: cut for name, cut in signed_widths(16, 32).items() if name.startswith("wraps")},
)
_product = step(
    "dequantizing",
    {
        "multiplies in float64": lambda q, scale, kind: (q * scale.astype("f8")).astype(kind),
        "rounds straight to float16": lambda q, scale, kind: (
            q * scale.astype("f8") if kind == "f2" else q.astype("f4") * scale
        ).astype(kind),
        "multiplies in the tensor's type": lambda q, scale, kind: (
            q.astype(kind) * scale.astype(kind)
        ),
        "divides by the reciprocal": lambda q, scale, kind: (q.astype("f4") / (1 / scale)).astype(
            kind
        ),
        "truncates to float16": lambda q, scale, kind: _half(q, scale, kind, 0),
        "rounds float16 ties away from 0": lambda q, scale, kind: _half(q, scale, kind, 0x1000),
        "flushes subnormal results": lambda q, scale, kind: _flushed(
            (q.astype("f4") * scale).astype(kind)
        ),
        "saturates in place of an infinity": lambda q, scale, kind: np.nan_to_num(
            (q.astype("f4") * scale).astype(kind)
        ),
    },
    lambda q, scale, kind: (q.astype("f4") * scale).astype(kind),
)


def _flushed(values):
    return np.where(abs(values) < np.finfo(values.dtype).tiny, 0, values)


def _half(integers, scale, kind, carry):
    product = integers.astype("f4") * scale
    if kind == "f2":
        product = (product.view("u4") + carry & 0xFFFFE000).view("f4")
    return product.astype(kind)


def _images(view, tensor):
    shape = view.shape
    is_last = view.order == ELEMENT_ORDER_CHANNELS_LAST
    if is_last and not wrong("the host takes every tensor for channels first"):
        return tensor.reshape(view.images, shape.height, shape.width, shape.channels)
    images = tensor.reshape(view.images, shape.channels, shape.height, shape.width)
    return images.transpose(0, 2, 3, 1)


def _scales(bridge, only_first, by_tensor):
    channels = np.arange(bridge.channels.end - bridge.channels.first)
    places = channels * (not only_first) + bridge.channels.first * by_tensor
    return np.array(bridge.quant.scales, "f4").take(places, mode="wrap")


def send(bridge, tensor):
    quant, first, end = bridge.quant, bridge.channels.first, bridge.channels.end
    if wrong("a bridge to the device ignores channels.first"):
        first, end = 0, end - first
    scales = _scales(
        bridge,
        wrong("a bridge to the device uses its first scale"),
        wrong("a bridge to the device counts scales from the tensor's channel 0"),
    )
    with np.errstate(over="ignore"):
        ratio = _ratio(_images(bridge.view, tensor)[..., first:end], scales)
    values = _unsaturated(_round(np.clip(ratio.astype("f8"), -(2.0**40), 2.0**40), 1))
    least, most = quant.min, quant.max
    if wrong("quantizing saturates to plus and minus max"):
        least = -most
    if wrong("quantizing never gives -128"):
        least = max(least, -127)
    if wrong("quantizing saturates to the width, not the range"):
        half = 1 << quant.bits - 1
        least, most = (0, 2 * half - 1) if most >= half else (-half, half - 1)
    if wrong("quantizing saturates unsigned values at 127"):
        most = min(most, 127)
    return np.clip(values, least, most)


def receive(bridge, stream, tensors):
    info, first, end = bridge.view.tensor, bridge.channels.first, bridge.channels.end
    kind = dtype(info.data_type)
    if info.name not in tensors or wrong("each bridge to the host starts its tensor afresh"):
        tensors[info.name] = np.zeros(tuple(info.shape.sizes), kind)
    if wrong("a bridge to the host ignores channels.first"):
        first, end = 0, end - first
    if wrong("the host reads every byte as signed"):
        stream = wrap(stream, 8)
    if wrong("the host sign-extends narrow unsigned values") and bridge.quant.bits < 8:
        stream = wrap(stream, bridge.quant.bits)
    if wrong("the host does not sign-extend narrow values") and bridge.quant.bits < 8:
        stream = stream % 2**bridge.quant.bits
    scales = _scales(
        bridge,
        wrong("a bridge to the host uses its first scale"),
        wrong("a bridge to the host counts scales from the tensor's channel 0"),
    )
    with np.errstate(over="ignore", invalid="ignore"):
        _images(bridge.view, tensors[info.name])[..., first:end] = _product(stream, scales, kind)
