"""Rules for operators that slide a window or change an image's size."""

import math
from collections.abc import Sequence

import numpy as np

from maptools.core.limits import MAX_WINDOW
from maptools.core.shapes import dilated, window_count
from maptools.dispatch.model_index import Node
from maptools.dispatch.steps import Constant, Conv, Declined, Pool, Step, Value, View
from maptools.dispatch.tensor_layout import CHANNELS_FIRST, TensorLayout, layout_of, resized
from maptools.v1.geometry_pb2 import Extent, Padding
from maptools.v1.operator_pb2 import POOL_MODE_AVERAGE, POOL_MODE_MAX, Convolution, Pooling

Pair = Sequence[int]
# (before, after) along the height, then along the width.
Pads = list[tuple[int, int]]


def extent(pair: Pair) -> Extent:
    return Extent(height=pair[0], width=pair[1])


def padding(pads: Pads) -> Padding:
    (top, bottom), (left, right) = pads
    return Padding(top=top, right=right, bottom=bottom, left=left)


def pads_of(message: Padding) -> Pads:
    return [(message.top, message.bottom), (message.left, message.right)]


def convolution(
    source: TensorLayout, result: TensorLayout, kernel: Pair = (1, 1), groups: int = 1
) -> Convolution:
    """Return a Conv with stride 1 and no pads."""
    one = extent((1, 1))
    return Convolution(
        kernel_size=extent(kernel),
        strides=one,
        dilation=one,
        input_dilation=one,
        pads=Padding(),
        input_size=extent(_size(source)),
        output_size=extent(_size(result)),
        input_channels=source.channels,
        output_channels=result.channels,
        groups=groups,
    )


def _size(layout: TensorLayout) -> Pair:
    return layout.height, layout.width


def _images(node: Node) -> tuple[Value, Value]:
    """Return the input and output of an operator that ONNX defines as channels-first."""
    rank = len(node.input_shape)
    if rank not in (3, 4):
        raise Declined(f"its window is {rank - 2}-D, and tiles slide 1-D and 2-D windows")
    axes = CHANNELS_FIRST[rank]
    return node.input(layout_of(node.input_shape, axes)), node.output(
        layout_of(node.output_shape, axes)
    )


def _pair(values: Pair | None, default: int = 1) -> list[int]:
    """A 1-D operator works along the width."""
    return [default, default, *(values or ())][-2:]


def _explicit_pads(node: Node) -> Pads:
    pads = node.attribute("pads") or []
    half = len(pads) // 2
    return list(zip(_pair(pads[:half], 0), _pair(pads[half:], 0), strict=True))


def _split(total: int, larger_after: bool) -> tuple[int, int]:
    smaller = max(total, 0) // 2
    larger = max(total, 0) - smaller
    return (smaller, larger) if larger_after else (larger, smaller)


def _window_pads(node: Node, source: TensorLayout, spans: Pair, strides: Pair) -> Pads:
    mode, explicit = node.attribute("auto_pad") or "NOTSET", _explicit_pads(node)
    if mode == "NOTSET":
        return explicit
    if mode == "VALID":
        return [(0, 0), (0, 0)]
    totals = [
        (math.ceil(size / stride) - 1) * stride + span - size
        for size, span, stride in zip(_size(source), spans, strides, strict=True)
    ]
    # A stride longer than the window leaves pixels over. ONNX does not say where the windows
    # then start, and beyond these amounts onnxruntime and other runtimes disagree.
    if min(totals) < (-2 if node.op.op_type == "Conv" else -1):
        raise Declined("its automatic padding is negative, which runtimes read differently")
    return [_split(total, mode == "SAME_UPPER") for total in totals]


def _check_window(kernel: Pair, *others: Pair) -> None:
    if max(math.prod(kernel), *(max(pair) for pair in others)) > MAX_WINDOW:
        raise Declined(f"its window, stride or padding is larger than {MAX_WINDOW:,}")


def _spans(kernel: Pair, dilation: Pair) -> list[int]:
    return [dilated(size, step) for size, step in zip(kernel, dilation, strict=True)]


def _check_output(size: Pair, pads: Pads, spans: Pair, strides: Pair, result: TensorLayout) -> None:
    """Guard against any difference between these rules and the model's own shapes."""
    computed = tuple(
        window_count(length + sum(pad), span, stride)
        for length, pad, span, stride in zip(size, pads, spans, strides, strict=True)
    )
    if computed != _size(result):
        raise Declined("its output size is not the one that a tile's window gives")


def _conv_step(
    node: Node, weights: Constant, strides: Pair, pads: Pads, input_dilation: Pair = (1, 1)
) -> Conv:
    source, result = _images(node)
    dilation = _pair(node.attribute("dilations"))
    # A negative pad crops. Zero taps at that end of the kernel have the same effect.
    taps = [
        tuple(max(-(pad // step), 0) for pad in pair)
        for pair, step in zip(pads, dilation, strict=True)
    ]
    pads = [
        (pair[0] + extra[0] * step, pair[1] + extra[1] * step)
        for pair, extra, step in zip(pads, taps, dilation, strict=True)
    ]
    kernel = [size + sum(extra) for size, extra in zip(weights.array.shape[2:], taps, strict=True)]
    _check_window(kernel, strides, dilation, input_dilation, *pads)
    size = _spans(_size(source.layout), input_dilation)
    _check_output(size, pads, _spans(kernel, dilation), strides, result.layout)
    if np.any(taps):
        weights = Constant(np.pad(weights.array, np.array([(0, 0), (0, 0), *taps])))
    node.irrelevant("kernel_shape")  # it repeats the weights' shape
    config = convolution(source.layout, result.layout, kernel, node.attribute("group", 1))
    config.strides.CopyFrom(extent(strides))
    config.dilation.CopyFrom(extent(dilation))
    config.input_dilation.CopyFrom(extent(input_dilation))
    config.pads.CopyFrom(padding(pads))
    bias = node.constant(2, "bias") if node.has_input(2) else None
    return Conv([source], [result], config, weights, bias)


def _kernel(node: Node) -> Constant:
    weights = node.constant(1, "weights")
    return weights if weights.array.ndim == 4 else Constant(weights.array[:, :, None])


def conv(node: Node) -> Step:
    source, _ = _images(node)
    weights = _kernel(node)
    strides = _pair(node.attribute("strides"))
    spans = _spans(weights.array.shape[2:], _pair(node.attribute("dilations")))
    return _conv_step(node, weights, strides, _window_pads(node, source.layout, spans, strides))


def conv_transpose(node: Node) -> Step:
    """ConvTranspose = Conv with a flipped kernel over an input with zeros between its pixels."""
    source, result = _images(node)
    strides = _pair(node.attribute("strides"))
    if max(strides) > 1 and not node.model.chip.input_dilation:
        raise Declined("the chip cannot put zeros between input pixels")
    weights, groups = _kernel(node).array, node.attribute("group", 1)
    inputs, outputs, *kernel = weights.shape
    spans = _spans(kernel, _pair(node.attribute("dilations")))
    extra = _pair(node.attribute("output_padding"), 0)
    mode, crops = node.attribute("auto_pad") or "NOTSET", _explicit_pads(node)
    size_is_given = bool(node.attribute("output_shape")) or mode.startswith("SAME")
    pads = []
    for axis, size in enumerate(_spans(_size(source.layout), strides)):
        full, wanted = size + spans[axis] - 1, _size(result.layout)[axis]
        crop = 0 if mode == "VALID" else crops[axis][0]
        if size_is_given:
            crop = _split(full + extra[axis] - wanted, mode == "SAME_UPPER")[0]
        pads.append((spans[axis] - 1 - crop, wanted + crop - size))
    flipped = weights.reshape(groups, inputs // groups, outputs, *kernel).swapaxes(1, 2)
    flipped = flipped.reshape(groups * outputs, inputs // groups, *kernel)[:, :, ::-1, ::-1]
    return _conv_step(node, Constant(flipped), (1, 1), pads, strides)


def pool_step(
    source: Value,
    result: Value,
    is_max: bool,
    kernel: Pair,
    strides: Pair,
    pads: Pads,
    counted: Pads,
) -> Step:
    """Build a pool from pads that need not cover its last window, as with ceil_mode."""
    size = _size(source.layout)
    covering = [
        (before, max((count - 1) * stride + window - length - before, 0))
        for (before, _), count, stride, window, length in zip(
            pads, _size(result.layout), strides, kernel, size, strict=True
        )
    ]
    _check_window(kernel, strides)
    if any(max(pair) >= window for pair, window in zip(covering, kernel, strict=True)):
        raise Declined("one of its windows holds nothing but padding")
    _check_output(size, covering, kernel, strides, result.layout)
    if math.prod(kernel) == 1 and size == _size(result.layout):
        return View([source], [result], [(0, source.layout.channels)])
    config = Pooling(
        mode=POOL_MODE_MAX if is_max else POOL_MODE_AVERAGE,
        kernel_size=extent(kernel),
        strides=extent(strides),
        pads=padding(covering),
        input_size=extent(size),
        output_size=extent(_size(result.layout)),
    )
    counted = np.minimum(counted, covering).tolist()
    if not is_max and np.any(counted):
        config.counted_pads.CopyFrom(padding(counted))
    return Pool([source], [result], config)


NO_PADS = [(0, 0), (0, 0)]


def pool(node: Node) -> Step:
    source, result = _images(node)
    if max(_pair(node.attribute("dilations"))) > 1:
        raise Declined("tiles do not dilate a pool's window")
    kernel, strides = _pair(node.attribute("kernel_shape")), _pair(node.attribute("strides"))
    pads = _window_pads(node, source.layout, kernel, strides)
    if not node.attribute("ceil_mode", 0):
        _check_output(_size(source.layout), pads, kernel, strides, result.layout)
    node.irrelevant("storage_order")  # it orders the indices, which only the host gives
    counted = pads if node.attribute("count_include_pad", 0) else NO_PADS
    return pool_step(source, result, node.op.op_type == "MaxPool", kernel, strides, pads, counted)


def global_pool(node: Node) -> Step:
    source, result = _images(node)
    is_max = node.op.op_type == "GlobalMaxPool"
    return pool_step(source, result, is_max, _size(source.layout), (1, 1), NO_PADS, NO_PADS)


def reduce(node: Node) -> Step:
    """A mean or maximum over pixels = a pool whose window spans those axes."""
    source = node.input()
    axes = node.model.axes(source)
    reduced = {axes[axis] for axis in node.setting("axes", 1, [])}
    if not reduced or not reduced <= {"h", "w"}:
        raise Declined("it reduces more than the height and the width")
    node.irrelevant("keepdims", "noop_with_empty_axes")
    kernel = [source.layout.sizes[name] if name in reduced else 1 for name in "hw"]
    height, width = (1 if name in reduced else source.layout.sizes[name] for name in "hw")
    result = node.output(resized(source.layout, height, width, axes.endswith("c")))
    is_max = node.op.op_type == "ReduceMax"
    return pool_step(source, result, is_max, kernel, (1, 1), NO_PADS, NO_PADS)
