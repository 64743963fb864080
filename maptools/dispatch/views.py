"""Rules for operators that compute nothing: they reshape, reorder, join or pick values."""

import math
from itertools import accumulate, pairwise

from maptools.dispatch.conv_pool import NO_PADS, padding, pool_step
from maptools.dispatch.model_index import Node
from maptools.dispatch.pads import zero_channels
from maptools.dispatch.steps import Crop, Declined, Step, View
from maptools.dispatch.tensor_layout import layout_of, resized


def same_elements(node: Node) -> Step:
    """Identity, Reshape and their like keep the elements' order, and so the layout."""
    model, name = node.model, node.op.inputs[0]
    if node.op.op_type == "Dropout" and (training := node.array(2, "mode")) and training.any():
        raise Declined("it is in training mode")
    # The output's shape and type show all that these decide.
    node.irrelevant("axis", "axes", "allowzero", "ratio", "seed", "to", "saturate", "round_mode")
    layout = model.layouts.get(name) or model.value(node.op.outputs[0]).layout
    return View([node.input(layout)], [node.output(layout)], [(0, layout.channels)])


def transpose(node: Node) -> Step:
    """A stream has no axis order, so moving the channels first or last is free."""
    source, shape = node.input(), node.input_shape
    layout, channel_axis = source.layout, node.model.channel_axis(source)
    order = [range(len(shape))[at] for at in node.attribute("perm") or range(len(shape))[::-1]]
    others = [axis for axis in order if axis != channel_axis and shape[axis] > 1]
    before = math.prod(shape[axis] for axis in order[: order.index(channel_axis)])
    is_first = before == layout.images or layout.channels == 1
    is_last = before == layout.images * layout.height * layout.width
    if others != sorted(others) or not (is_first or is_last):
        raise Declined("it does more than move the channels first or last")
    result = node.output(resized(layout, layout.height, layout.width, is_last))
    return View([source], [result], [(0, layout.channels)])


def concat(node: Node) -> Step:
    model = node.model
    names = [
        name for name in node.op.inputs if name not in model.params or model.params[name].any()
    ]
    if not names or 1 < len(names) < len(node.op.inputs):
        raise Declined("it joins a constant")
    known = [model.value(name) for name in names if name in model.layouts] or [
        model.value(names[0])
    ]
    axes = model.axes(max(known, key=lambda value: value.layout.channels))
    sources = [model.value(name, layout_of(model.shape(name), axes)) for name in names]
    if axes[node.attribute("axis")] != "c" or not set(known) <= set(sources):
        raise Declined("it joins along another axis than the channels")
    result = node.output_with(axes)
    if zeros := result.layout.channels - sum(source.layout.channels for source in sources):
        earlier = node.op.inputs[: list(node.op.inputs).index(names[0])]
        before = sum(model.params[name].shape[axes.index("c")] for name in earlier)
        return zero_channels(sources[0], result, before, zeros - before)
    return View(sources, [result], [(0, result.layout.channels)])


def split(node: Node) -> Step:
    model, source = node.model, node.input()
    axes = model.axes(source)
    if axes[node.attribute("axis", 0)] != "c":
        raise Declined("it splits along another axis than the channels")
    node.irrelevant("split", "num_outputs")  # the outputs' shapes show the sizes
    results = [model.value(name, layout_of(model.shape(name), axes)) for name in node.op.outputs]
    borders = accumulate((result.layout.channels for result in results), initial=0)
    return View([source], results, list(pairwise(borders)))


def slice_tensor(node: Node) -> Step:
    """A Slice picks a range of channels, or every so many pixels, or it crops."""
    source, shape = node.input(), node.input_shape
    axes = node.model.axes(source)
    starts, ends = node.setting("starts", 1, []), node.setting("ends", 2, [])
    sliced = node.setting("axes", 3, range(len(starts)))
    strides = node.setting("steps", 4, [1] * len(starts))
    sizes = source.layout.sizes
    kept = {name: range(size) for name, size in sizes.items()}
    for axis, start, end, stride in zip(sliced, starts, ends, strides, strict=True):
        if stride < 1:
            raise Declined("it reverses an axis")
        kept[axes[axis]] = range(shape[axis])[start : end : min(stride, shape[axis])]
    cut = {name for name, size in sizes.items() if len(kept[name]) < size}
    result = node.output_with(axes)
    if cut <= {"c"} and (kept["c"].step == 1 or len(kept["c"]) == 1):
        return View([source], [result], [(kept["c"][0], kept["c"][-1] + 1)])
    if cut <= {"h", "w"}:
        steps = [kept[name].step for name in "hw"]
        if all(kept[name] == range(0, sizes[name], kept[name].step) for name in "hw"):
            return pool_step(source, result, True, (1, 1), steps, NO_PADS, NO_PADS)
        if max(steps) == 1:
            margins = [(kept[name].start, sizes[name] - kept[name].stop) for name in "hw"]
            return Crop([source], [result], padding(margins))
    raise Declined("it picks neither a range of channels nor every so many pixels from the first")
