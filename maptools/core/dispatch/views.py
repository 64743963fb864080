"""Rules for operators that compute nothing: they reshape, reorder, join or pick channels."""

from itertools import accumulate, pairwise

from maptools.core.dispatch.forms import form_of
from maptools.core.dispatch.model import Node
from maptools.core.dispatch.steps import Declined, Step, View


def same_elements(node: Node) -> Step:
    """Identity, Reshape and their like keep the elements' order, and so the form."""
    model, name = node.model, node.op.inputs[0]
    if node.op.op_type == "Dropout" and (training := node.array(2, "mode")) and training.any():
        raise Declined("it is in training mode")
    # The output's shape and type show all that these decide.
    node.irrelevant("axis", "axes", "allowzero", "ratio", "seed", "to", "saturate", "round_mode")
    form = model.forms.get(name) or model.value(node.op.outputs[0]).form
    return View([node.input(form)], [node.output(form)], [(0, form.channels)])


def transpose(node: Node) -> Step:
    """A stream has no axis order, so moving the channels first or last is free."""
    source = node.input()
    axes = node.model.axes(source)
    order = node.attribute("perm") or reversed(range(len(axes)))
    moved = "".join(axes[axis] for axis in order)

    def significant(names: str) -> list[str]:
        return [name for name in names if source.form.sizes[name] > 1]

    for target in ("nchw", "nhwc"):
        if significant(moved) == significant(target):
            form = form_of(tuple(source.form.sizes[name] for name in target), target)
            return View([source], [node.output(form)], [(0, form.channels)])
    raise Declined("it does more than move the channels first or last")


def concat(node: Node) -> Step:
    model, names = node.model, node.op.inputs
    known = [model.value(name) for name in names if name in model.forms] or [node.input()]
    axes = model.axes(max(known, key=lambda value: value.form.channels))
    sources = [model.value(name, form_of(model.shape(name), axes)) for name in names]
    if axes[node.attribute("axis")] != "c" or not set(known) <= set(sources):
        raise Declined("it joins along another axis than the channels")
    result = node.output(form_of(node.output_shape, axes))
    return View(sources, [result], [(0, result.form.channels)])


def split(node: Node) -> Step:
    model, source = node.model, node.input()
    axes = model.axes(source)
    if axes[node.attribute("axis", 0)] != "c":
        raise Declined("it splits along another axis than the channels")
    node.irrelevant("split", "num_outputs")  # the outputs' shapes show the sizes
    results = [model.value(name, form_of(model.shape(name), axes)) for name in node.op.outputs]
    borders = accumulate((result.form.channels for result in results), initial=0)
    return View([source], results, list(pairwise(borders)))


def slice_channels(node: Node) -> Step:
    source, shape = node.input(), node.input_shape
    axes = node.model.axes(source)
    starts, ends = node.setting("starts", 1, []), node.setting("ends", 2, [])
    sliced = node.setting("axes", 3, range(len(starts)))
    strides = node.setting("steps", 4, [1] * len(starts))
    channels = range(source.form.channels)
    for axis, start, end, stride in zip(sliced, starts, ends, strides, strict=True):
        whole = range(shape[axis])
        if stride == 1 and axes[axis] == "c":
            channels = channels[start:end]
        elif stride < 1 or whole[start:end:stride] != whole:
            raise Declined("it picks something other than a range of channels")
    result = node.output(form_of(node.output_shape, axes))
    return View([source], [result], [(channels.start, channels.stop)])
