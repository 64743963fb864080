"""The inputs, attributes and shapes of the ONNX operators that the device may run.

These are conditions that every valid model meets, not all of ONNX's shape inference.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest

from maptools.core.params import ModelParams
from maptools.core.tensors import static_shape
from maptools.v1.onnx_operator_pb2 import Attribute, Operator
from maptools.v1.tensor_pb2 import TensorInfo
from maptools.verify.problems import Problems, listed, problem, quoted

Shape = tuple[int, ...]

_ANY = 2**31

# Among these operators, an attribute's name tells its type.
_ATTRIBUTE_KINDS = {
    name: kind
    for kind, names in {
        "int_value": "allowzero antialias axis ceil_mode count_include_pad exclude_outside group "
        "keepdims noop_with_empty_axes num_outputs to training_mode transA transB",
        "float_value": "alpha beta epsilon max min ratio value",
        "string_value": "approximate auto_pad coordinate_transformation_mode mode nearest_mode",
        "ints": "axes dilations ends kernel_shape output_padding output_shape pads perm split "
        "starts strides",
        "floats": "scales",
    }.items()
    for name in names.split()
}


class _Node:
    """An operator whose tensors all have static shapes."""

    def __init__(self, op: Operator, shapes: Mapping[str, Shape], params: ModelParams) -> None:
        self.op, self.params = op, params
        self.inputs = [shapes[name] for name in op.inputs if name]
        self.outputs = [shapes[name] for name in op.outputs if name]
        self.x, self.y = self.inputs[0], self.outputs[0]
        self.attributes = {attribute.name: attribute for attribute in op.attributes}

    def number(self, name: str, default: int) -> int:
        return self.attributes[name].int_value if name in self.attributes else default

    def numbers(self, name: str, position: int = _ANY) -> list[int] | None:
        """Return a list that is an attribute or, at later opsets, a constant input."""
        if name in self.attributes:
            return list(self.attributes[name].ints.values)
        if position < len(self.op.inputs) and self.op.inputs[position] in self.params:
            values = self.params[self.op.inputs[position]]
            # No list of axes or sizes is as long as this.
            return values.ravel()[:1024].tolist() if values.dtype.kind == "i" else [_ANY]
        return None

    def are_axes(self, axes: Sequence[int] | None) -> bool:
        return all(-len(self.x) <= axis < len(self.x) for axis in axes or ())


def _elementwise(node: _Node) -> bool:
    return node.x == node.y


def _broadcast(node: _Node) -> bool:
    if node.op.opset < 7:  # broadcasting had other rules then
        return True
    columns = zip_longest(node.y[::-1], *(shape[::-1] for shape in node.inputs), fillvalue=1)
    return max(map(len, node.inputs)) == len(node.y) and all(
        set(sizes) - {1} == {size} - {1} for size, *sizes in columns
    )


def _clip(node: _Node) -> bool:
    return node.x == node.y and all(math.prod(bound) == 1 for bound in node.inputs[1:])


def _normalization(node: _Node) -> bool:
    return node.x == node.y and all(shape[:1] == (node.x[1:2] or (1,)) for shape in node.inputs[1:])


def _reshaping(node: _Node) -> bool:
    return math.prod(node.x) == math.prod(node.y)


def _transpose(node: _Node) -> bool:
    axes = list(range(len(node.x)))
    order = node.numbers("perm") or axes[::-1]
    return sorted(order) == axes and node.y == tuple(node.x[axis] for axis in order)


def _joins(parts: Sequence[Shape], whole: Shape, axis: int) -> bool:
    if not -len(whole) <= axis < len(whole):
        return False
    axis, parts = axis % len(whole), [part for part in parts if 0 not in part]
    return 0 in whole or (
        all(len(part) == len(whole) for part in parts)
        and all((*part[:axis], whole[axis], *part[axis + 1 :]) == whole for part in parts)
        and sum(part[axis] for part in parts) == whole[axis]
    )


def _concat(node: _Node) -> bool:
    return _joins(node.inputs, node.y, node.number("axis", _ANY))


def _split(node: _Node) -> bool:
    return not all(node.op.outputs) or _joins(node.outputs, node.x, node.number("axis", 0))


def _slice(node: _Node) -> bool:
    lists = [
        node.numbers(name, at) for at, name in enumerate(("starts", "ends", "axes", "steps"), 1)
    ]
    lengths = {len(values) for values in lists if values is not None}
    has_ends = len(list(filter(None, node.op.inputs[1:3]))) == 2 or None not in lists[:2]
    return (
        has_ends
        and len(node.x) == len(node.y) >= max(lengths, default=0)
        and len(lengths) <= 1
        and node.are_axes(lists[2])
        and 0 not in (lists[3] or ())
    )


def _pad(node: _Node) -> bool:
    pads, axes = node.numbers("pads", 1), node.numbers("axes", 3)
    if len(node.x) != len(node.y) or not node.are_axes(axes):
        return False
    if pads is None or (axes is None and any(node.op.inputs[3:])):
        return len(node.inputs) > 1 or node.op.opset < 2
    axes = list(range(len(node.x))) if axes is None else axes
    return len(pads) == 2 * len(axes) and all(
        node.x[axis] + pads[at] + pads[at + len(axes)] == node.y[axis]
        for at, axis in enumerate(axes)
    )


def _resize(node: _Node) -> bool:
    has_target = len(node.inputs) > 1 or "scales" in node.attributes or node.op.opset < 7
    return has_target and len(node.x) == len(node.y) and node.are_axes(node.numbers("axes"))


def _reduce(node: _Node) -> bool:
    return len(node.y) <= len(node.x) and node.are_axes(node.numbers("axes", 1))


def _keeps_channels(node: _Node) -> bool:
    return len(node.x) == len(node.y) >= 2 and node.x[:2] == node.y[:2]


def _has_window(node: _Node) -> bool:
    axes = len(node.x) - 2
    for name, count, least in (
        ("kernel_shape", axes, 1),
        ("strides", axes, 1),
        ("dilations", axes, 1),
        ("output_padding", axes, 0),
        ("pads", 2 * axes, -_ANY),
    ):
        values = node.numbers(name)
        if values and not (len(values) == count and least <= min(values) <= max(values) < _ANY):
            return False
    return axes > 0 and len(node.x) == len(node.y)


def _pool(node: _Node) -> bool:
    return _keeps_channels(node) and _has_window(node) and bool(node.numbers("kernel_shape"))


def _conv(node: _Node) -> bool:
    weights, groups = node.inputs[1], node.number("group", 1)
    if not _has_window(node) or len(weights) != len(node.x) or groups < 1:
        return False
    dense, grouped = (node.y, node.x) if node.op.op_type == "Conv" else (node.x, node.y)
    return (
        (node.x[0], dense[1], grouped[1]) == (node.y[0], weights[0], weights[1] * groups)
        and weights[0] % groups == 0
        and tuple(node.numbers("kernel_shape") or weights[2:]) == weights[2:]
        and node.inputs[2:] in ([], [node.y[1:2]])
    )


def _gemm(node: _Node) -> bool:
    left = node.x[:: -1 if node.number("transA", 0) else 1]
    right = node.inputs[1][:: -1 if node.number("transB", 0) else 1]
    if len(left) != 2 or len(right) != 2:  # onnxruntime lets a vector pass
        return len(left) in (1, 2) and len(right) in (1, 2)
    return (left[1], *node.y) == (right[0], left[0], right[1]) and all(
        len(bias) <= 2
        and all(size in (1, full) for size, full in zip(bias[::-1], node.y[::-1], strict=False))
        for bias in node.inputs[2:]
    )


def _matmul(node: _Node) -> bool:
    left, right = node.inputs
    if not left or not right or left[-1] != right[-2:][0]:
        return False
    columns = list(zip_longest(left[-3::-1], right[-3::-1], fillvalue=1))
    stack = [first if second == 1 else second for first, second in reversed(columns)]
    matrix = (*left[-2:-1], *(right[-1:] if len(right) > 1 else ()))
    return all(1 in pair or pair[0] == pair[1] for pair in columns) and node.y == (*stack, *matrix)


_RULES: list[tuple[str, int, int, Callable[[_Node], bool]]] = [
    # Operators; the least and the most inputs, at any opset; what their shapes must meet.
    (
        "Cast Gelu HardSigmoid HardSwish Identity LeakyRelu Neg Relu Sigmoid Tanh",
        1,
        1,
        _elementwise,
    ),
    ("Abs Erf Exp Log Reciprocal Softplus Sqrt", 1, 1, _elementwise),
    ("Dropout", 1, 3, _elementwise),
    ("Clip", 1, 3, _clip),
    ("Add Div Mul Pow PRelu Sub", 2, 2, _broadcast),
    ("Max Min Sum", 1, _ANY, _broadcast),
    ("BatchNormalization", 5, 5, _normalization),
    ("Flatten", 1, 1, _reshaping),
    ("Reshape Squeeze Unsqueeze", 1, 2, _reshaping),
    ("Transpose", 1, 1, _transpose),
    ("Concat", 1, _ANY, _concat),
    ("Split", 1, 2, _split),
    ("Slice", 1, 5, _slice),
    ("Pad", 1, 4, _pad),
    ("Resize Upsample", 1, 4, _resize),
    ("ReduceMax ReduceMean", 1, 2, _reduce),
    ("GlobalAveragePool GlobalMaxPool", 1, 1, _keeps_channels),
    ("AveragePool MaxPool", 1, 1, _pool),
    ("Conv ConvTranspose", 2, 3, _conv),
    ("Gemm", 2, 3, _gemm),
    ("MatMul", 2, 2, _matmul),
]
_SIGNATURES = {
    op_type: (least, most, rule) for types, least, most, rule in _RULES for op_type in types.split()
}


def _has_its_type(attribute: Attribute) -> bool:
    kind = attribute.WhichOneof("value")
    return _ATTRIBUTE_KINDS.get(attribute.name, kind) == kind


def check_signature(
    op: Operator, tensors: Mapping[str, TensorInfo], params: ModelParams, field: str, label: str
) -> Problems:
    if op.domain or op.op_type not in _SIGNATURES:
        return
    least, most, rule = _SIGNATURES[op.op_type]
    needed = op.inputs if most == _ANY else op.inputs[:least]
    if not least <= len(op.inputs) <= most or not all(needed):
        inputs = listed([quoted(name) for name in op.inputs])
        yield problem("wrong_arity", f"{field}.inputs", f"{label} cannot have the inputs {inputs}")
        return
    if not op.outputs[0] and op.op_type != "Split":
        yield problem("wrong_arity", f"{field}.outputs", f"{label} lacks its first output")
        return
    for index, attribute in enumerate(op.attributes):
        if not _has_its_type(attribute):
            message = f"{label} has a value of the wrong type for {quoted(attribute.name)}"
            yield problem("wrong_attribute", f"{field}.attributes[{index}]", message)
            return
    names = {name for name in (*op.inputs, *op.outputs) if name}
    shapes = {name: shape for name in names if (shape := static_shape(tensors[name])) is not None}
    if len(shapes) == len(names) and not rule(node := _Node(op, shapes, params)):
        message = (
            f"{label}, with its attributes, cannot turn the shapes {listed(node.inputs)} "
            f"into {listed(node.outputs)}"
        )
        yield problem("wrong_shape", field, message)
