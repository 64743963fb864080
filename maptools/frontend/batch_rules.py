"""For each kind of operator: when it keeps frames apart, and on which axis they come out."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from maptools.core.tensors import Array
from maptools.frontend.examine import Examiner
from maptools.frontend.operators import attribute, kind, operand
from maptools.frontend.values import Shape
from maptools.v1.onnx_operator_pb2 import Operator

TRIAL_BATCHES = (2, 3, 65_521)


class Site(NamedTuple):
    """An operator whose inputs and outputs have static shapes for one frame."""

    op: Operator
    known: Examiner
    axes: Mapping[str, int]
    sizes: Mapping[str, Sequence[Array]]

    def axis(self, index: int = 0) -> int | None:
        return self.axes.get(operand(self.op, index))

    def shape(self, index: int = 0) -> Shape:
        return self.known.shape(operand(self.op, index)) or ()

    @property
    def result(self) -> Shape:
        return self.known.shape(self.op.outputs[0]) or ()

    def shape_for(self, index: int, batch: int) -> Shape:
        return _scaled(self.shape(index), self.axis(index), batch)

    def is_fixed(self, *apart_from: int) -> bool:
        """Tell whether all other inputs are the same for every batch."""
        others = [name for index, name in enumerate(self.op.inputs) if index not in apart_from]
        return not any(name in self.axes or name in self.sizes for name in others)

    def trials(self, index: int) -> list[tuple[int, list[Any]]]:
        """Return a constant input's elements for each batch size, or nothing if not constant."""
        name = operand(self.op, index)
        if name not in self.known.constants or name in self.axes:
            return []
        single = self.known.constants[name]
        values = [single, *self.sizes.get(name, [single] * len(TRIAL_BATCHES))]
        pairs = zip((1, *TRIAL_BATCHES), values, strict=True)
        return [(batch, value.reshape(-1).tolist()) for batch, value in pairs]

    def setting(self, name: str, index: int, default: Any = None) -> Any:
        """Return what is an attribute in some opsets and an input in others; None if unknown."""
        if not operand(self.op, index):
            return attribute(self.op, name, default)
        trials = self.trials(index)
        return trials[0][1] if trials and self.op.inputs[index] not in self.sizes else None


# A rule gives the frame axis of all outputs, or a list with that of each, or None for no proof.
_Rule = Callable[[Site], int | list[int] | None]


def frame_axis(site: Site) -> int | list[int] | None:
    rule = _RULES.get(kind(site.op))
    return rule(site) if rule else None


def _scaled(shape: Shape, axis: int | None, batch: int) -> Shape:
    return tuple(size * batch if index == axis else size for index, size in enumerate(shape))


def _apart(site: Site, worked_on: Iterable[int] | None, dropped: bool = False) -> int | None:
    """For an operator that works along some axes of its first input, and may drop them."""
    axis = site.axis()
    if axis is None or worked_on is None or not site.is_fixed(0):
        return None
    touched = {index % len(site.shape()) for index in worked_on}
    if axis in touched:
        return None
    return axis - sum(index < axis for index in touched) if dropped else axis


def _aligned(site: Site, operands: Mapping[int, int | None], rank: int) -> int | None:
    """For inputs (with their frame axes) that broadcast against each other, to `rank` axes."""
    places = {axis + rank - len(site.shape(i)) for i, axis in operands.items() if axis is not None}
    if len(places) != 1 or any(name in site.sizes for name in site.op.inputs):
        return None
    (place,) = places
    for index, axis in operands.items():
        padded = (1,) * (rank - len(site.shape(index))) + site.shape(index)
        if padded[place] != (1 if axis is None else site.result[place]):
            return None
    return place


def _elementwise(site: Site) -> int | None:
    operands = {index: site.axis(index) for index, name in enumerate(site.op.inputs) if name}
    return _aligned(site, operands, len(site.result))


def _per_image(site: Site) -> int | None:
    # A second output is a MaxPool's indices or a BatchNormalization's statistics.
    if len(site.op.outputs) > 1 or attribute(site.op, "training_mode", 0):
        return None
    return _apart(site, range(1, len(site.shape())))


def _quantize(site: Site) -> int | None:
    is_per_axis = math.prod(site.shape(1)) > 1
    if attribute(site.op, "block_size", 0):
        return None
    return _apart(site, [attribute(site.op, "axis", 1)] if is_per_axis else [])


def _from_axis_on(site: Site, default: int) -> int | None:
    rank = max(len(site.shape()), 1)
    return _apart(site, range(attribute(site.op, "axis", default) % rank, rank))


def _softmax(site: Site) -> int | None:
    return _from_axis_on(site, 1) if site.op.opset < 13 else _along(site, -1)


def _along(site: Site, default: int) -> int | None:
    return _apart(site, [attribute(site.op, "axis", default)])


def _layer_normalization(site: Site) -> int | None:
    normalized = len(site.shape()) - attribute(site.op, "axis", -1) % max(len(site.shape()), 1)
    fits = max(len(site.shape(1)), len(site.shape(2))) <= normalized
    return _from_axis_on(site, -1) if fits else None


def _reduce(site: Site) -> int | None:
    is_arg = site.op.op_type.startswith("Arg")
    axes = [attribute(site.op, "axis", 0)] if is_arg else site.setting("axes", 1)
    return _apart(site, axes or None, dropped=not attribute(site.op, "keepdims", 1))


def _concat(site: Site) -> int | None:
    axes = {site.axis(index) for index in range(len(site.op.inputs))}
    axis = axes.pop()
    return None if axes or axis == attribute(site.op, "axis") % len(site.result) else axis


def _transpose(site: Site) -> int | None:
    order = attribute(site.op, "perm") or list(range(len(site.shape())))[::-1]
    return next((place for place, axis in enumerate(order) if axis == site.axis()), None)


def _regrouped(site: Site, candidates: Iterable[int]) -> int | None:
    """Return the first candidate that has as many elements outside it as the frame axis had."""
    outside = math.prod(site.shape()[: site.axis()])
    return next((axis for axis in candidates if math.prod(site.result[:axis]) == outside), None)


def _flatten(site: Site) -> int | None:
    if (axis := site.axis()) is None:
        return None
    cut = attribute(site.op, "axis", 1)
    return _regrouped(site, [int(axis >= (cut + len(site.shape()) if cut < 0 else cut))])


def _reshape(site: Site) -> int | None:
    if site.axis() is None or not site.trials(1) or 0 in site.result:
        return None
    shapes = {}
    for batch, target in site.trials(1):
        source = site.shape_for(0, batch)
        sizes = [size or (source[i] if i < len(source) else 0) for i, size in enumerate(target)]
        rest = math.prod(source) / max(-math.prod(sizes), 1)
        shapes[batch] = tuple(rest if size == -1 else size for size in sizes)
    return _regrouped(site, _growing(site, shapes))


def _growing(site: Site, shapes: Mapping[int, Sequence[float]]) -> list[int]:
    """Return the axis that alone explains the result's shape for each batch size, if one does."""
    return [
        axis
        for axis in range(len(site.result))
        if all(tuple(shape) == _scaled(site.result, axis, n) for n, shape in shapes.items())
    ]


def _unsqueeze(site: Site) -> int | None:
    axis, added = site.axis(), site.setting("axes", 1)
    if axis is None or added is None:
        return None
    rank = len(site.result)
    return sorted(set(range(rank)) - {index % rank for index in added})[axis]


def _expand(site: Site) -> int | None:
    """For Expand and ConstantOfShape, which can also make equal frames out of a constant."""
    is_expand = site.op.op_type == "Expand"
    trials = site.trials(int(is_expand))
    if not trials or (is_expand and site.op.inputs[0] in site.sizes):
        return None
    shapes = {}
    for batch, target in trials:
        both = (site.shape_for(0, batch) if is_expand else (), target)
        source, target = ([1] * (len(site.result) - len(shape)) + list(shape) for shape in both)
        if any(1 not in pair and pair[0] != pair[1] for pair in zip(source, target, strict=True)):
            return None
        shapes[batch] = list(map(max, source, target))
    growing = _growing(site, shapes)
    if len(growing) != 1:
        return None
    if is_expand and (axis := site.axis()) is not None:
        place = axis + len(site.result) - len(site.shape())
        return place if growing == [place] and site.shape()[axis] == site.result[place] else None
    return growing[0]


def _tile(site: Site) -> int | None:
    if site.axis() is not None:
        repeats = site.setting("repeats", 1)
        return _apart(site, repeats and [i for i, count in enumerate(repeats) if count != 1])
    if not site.trials(1) or not site.is_fixed(1):
        return None
    shapes = {n: np.multiply(site.shape(), repeats).tolist() for n, repeats in site.trials(1)}
    return next(iter(_growing(site, shapes)), None)


def _slice(site: Site) -> int | None:
    axis, starts = site.axis(), site.setting("starts", 1)
    if axis is None or starts is None or not site.is_fixed(0, 2):
        return None
    axes, steps = (
        site.setting("axes", 3, range(len(starts))),
        site.setting("", 4, [1] * len(starts)),
    )
    ends = site.trials(2) or [(n, attribute(site.op, "ends")) for n in (1, *TRIAL_BATCHES)]
    if axes is None or steps is None or ends[0][1] is None:
        return None
    for place, (along, start, step) in enumerate(zip(axes, starts, steps, strict=False)):
        if along % len(site.shape()) != axis:
            if len({end[place] for _, end in ends}) > 1:
                return None
        elif (start, step) != (0, 1) or any(e[place] < n * site.shape()[axis] for n, e in ends):
            return None
    return axis


def _pad(site: Site) -> int | None:
    pads, axes = site.setting("pads", 1), site.setting("", 3, range(len(site.shape())))
    if pads is None or axes is None:
        return None
    sides = zip(axes, pads, pads[len(axes) :], strict=False)
    return _apart(site, [axis for axis, before, after in sides if before or after])


def _resize(site: Site) -> int | None:
    op, axis = site.op, site.axis()
    crops = attribute(op, "coordinate_transformation_mode", "") == "tf_crop_and_resize"
    if axis is None or crops or not site.is_fixed(0, 3):
        return None
    axes = [index % len(site.shape()) for index in attribute(op, "axes", range(len(site.shape())))]
    if not math.prod(site.shape(3)) or not operand(op, 3):
        scales = site.setting("scales", 2 if len(op.inputs) > 2 else 1)
        return _apart(site, scales and [a for a, s in zip(axes, scales, strict=False) if s != 1])
    if axis in axes and attribute(op, "keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    trials = site.trials(3)
    for batch, sizes in trials:
        for along, size, single in zip(axes, sizes, trials[0][1], strict=False):
            if size != (site.shape()[axis] * batch if along == axis else single):
                return None
    return axis if trials else None


def _gather(site: Site) -> int | None:
    along = attribute(site.op, "axis", 0) % max(len(site.shape()), 1)
    if (axis := site.axis(1)) is not None:
        return along + axis if site.is_fixed(1) else None
    axis = _apart(site, [along])
    return axis + len(site.shape(1)) - 1 if axis is not None and axis > along else axis


def _side_by_side(site: Site, worked_on: Iterable[int]) -> int | None:
    """For two inputs of one rank whose frames go together."""
    axis = site.axis()
    if axis is None or site.axis(1) != axis or site.shape()[axis] != site.shape(1)[axis]:
        return None
    return None if axis in {index % len(site.shape()) for index in worked_on} else axis


def _gemm(site: Site) -> int | None:
    rows = 1 if attribute(site.op, "transA", 0) else 0
    if site.axis() != rows or not site.is_fixed(0, 2) or operand(site.op, 2) in site.sizes:
        return None
    if site.axis(2) is not None:
        return 0 if _aligned(site, {2: site.axis(2)}, 2) == 0 else None
    return 0 if len(site.shape(2)) < 2 or site.shape(2)[0] == 1 else None


def _matmul(site: Site, second: int = 1) -> int | None:
    left, right, rank = site.shape(), site.shape(second), len(site.result)
    if not site.is_fixed(0, second) or any(name in site.sizes for name in site.op.inputs):
        return None
    if len(right) == 1:
        return _apart(site, [-1])
    if len(left) == 1 or site.axis() == len(left) - 1 or site.axis(second) == len(right) - 2:
        return None
    if site.axis() == len(left) - 2:
        return rank - 2 if site.axis(second) is None else None
    if site.axis(second) == len(right) - 1:
        return rank - 1 if site.axis() is None else None
    return _aligned(site, {0: site.axis(), second: site.axis(second)}, rank)


def _einsum(site: Site) -> int | None:
    left, arrow, result = attribute(site.op, "equation").replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow or "." in left or any(name in site.sizes for name in site.op.inputs):
        return None
    letters = {term[axis] for i, term in enumerate(terms) if (axis := site.axis(i)) is not None}
    letter = letters.pop()
    if letters or letter not in result:
        return None
    for index, term in enumerate(terms):
        axis = site.axis(index)
        if term.count(letter) != (axis is not None):
            return None
        if axis is not None and site.shape(index)[axis] != site.result[result.index(letter)]:
            return None
    return int(result.index(letter))


def _recurrent(site: Site) -> list[int] | None:
    states = [index for index in (5, 6) if operand(site.op, index)]
    if attribute(site.op, "layout", 0) or operand(site.op, 4) or not site.is_fixed(0, *states):
        return None
    return [2, 1, 1] if all(site.axis(index) == 1 for index in (0, *states)) else None


def _dropout(site: Site) -> int | None:
    training = site.setting("", 2, [False])
    return _apart(site, []) if training == [False] else None


_ELEMENTWISE = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid
    HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not
    Or Pow PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub
    Sum Swish Tan Tanh ThresholdedRelu Where Xor com.microsoft.Gelu com.microsoft.BiasGelu
    com.microsoft.FastGelu com.microsoft.QuickGelu com.microsoft.QLinearAdd com.microsoft.QLinearMul
    com.microsoft.QLinearSigmoid com.microsoft.QLinearLeakyRelu
"""
_PER_IMAGE = """
    Conv ConvTranspose ConvInteger QLinearConv MaxPool AveragePool LpPool GlobalMaxPool LRN
    GlobalAveragePool GlobalLpPool BatchNormalization InstanceNormalization GroupNormalization
    DepthToSpace SpaceToDepth Col2Im com.microsoft.FusedConv com.microsoft.QLinearAveragePool
    com.microsoft.QLinearGlobalAveragePool
"""
_REDUCING = """
    ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare
"""
_QUANTIZING = """
    QuantizeLinear DequantizeLinear com.microsoft.QuantizeLinear com.microsoft.DequantizeLinear
"""
_GROUPS: Mapping[str, _Rule] = {
    _ELEMENTWISE: _elementwise,
    _PER_IMAGE: _per_image,
    _REDUCING: _reduce,
    _QUANTIZING: _quantize,
    "Softmax LogSoftmax Hardmax": _softmax,
    "LayerNormalization RMSNormalization": _layer_normalization,
    "LpNormalization TopK": lambda site: _along(site, -1),
    "Split": lambda site: _along(site, 0),
    "CumSum": lambda site: _apart(site, site.setting("", 1)),
    "Trilu": lambda site: _apart(site, [-2, -1]),
    "Squeeze": lambda site: _apart(site, site.setting("axes", 1) or None, dropped=True),
    "Unsqueeze": _unsqueeze,
    "Concat": _concat,
    "Transpose": _transpose,
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Expand ConstantOfShape": _expand,
    "Tile": _tile,
    "Slice": _slice,
    "Pad": _pad,
    "Resize Upsample": _resize,
    "Gather": _gather,
    "GatherElements": lambda site: _side_by_side(site, [attribute(site.op, "axis", 0)]),
    "GridSample": lambda site: _side_by_side(site, range(1, len(site.shape()))),
    "Gemm com.microsoft.FusedGemm": _gemm,
    "MatMul MatMulInteger": _matmul,
    "QLinearMatMul": lambda site: _matmul(site, second=3),
    "Einsum": _einsum,
    "RNN GRU LSTM": _recurrent,
    "Dropout": _dropout,
}
_RULES = {name: rule for names, rule in _GROUPS.items() for name in names.split()}
