"""The multiply-adds of the model's operators, counted afresh."""

import math
import re
from collections.abc import Sequence

from maptools.core.tensors import static_shape
from maptools.v1.graph_pb2 import OriginGraph
from maptools.v1.onnx_operator_pb2 import Operator
from maptools.verify.onnx_graphs import tensors_by_name

Shape = tuple[int, ...]

# By domain: the operators of each family.
_FAMILIES = {
    "": {
        "conv": "Conv ConvInteger ConvTranspose DeformConv QLinearConv",
        "product": "Gemm MatMul MatMulInteger QLinearMatMul",
        "einsum": "Einsum",
        "cell": "GRU LSTM RNN",
        "attention": "Attention",
    },
    "com.microsoft": {
        "conv": "ConvTransposeWithDynamicPads FusedConv NhwcConv NhwcFusedConv QLinearConv",
        "product": "DynamicQuantizeMatMul FusedGemm FusedMatMul MatMulBnb4 MatMulInteger16 "
        "MatMulIntegerToFloat MatMulNBits QGemm TransposeMatMul",
        "cell": "DynamicQuantizeLSTM",
        "attention": "MultiHeadAttention",
        "self-attention": "Attention QAttention",
        "uncounted": "GroupQueryAttention",
    },
}
_FAMILY_OF = {
    (domain, op_type): family
    for domain, families in _FAMILIES.items()
    for family, op_types in families.items()
    for op_type in op_types.split()
}
# The input that has the keys of earlier tokens.
_PAST = {"Attention": 4, "MultiHeadAttention": 6, "QAttention": 8}


def multiply_adds(origin: OriginGraph) -> dict[int, int]:
    """Return each operator's multiply-adds in a frame, if it has any; 1 if shapes do not tell."""
    found = ((name, static_shape(info)) for name, info in tensors_by_name(origin).items())
    shapes = {name: shape for name, shape in found if shape is not None}
    work = {}
    for op in filter(_multiplies, origin.operators):
        try:
            work[op.id] = _count(op, shapes)
        except LookupError:  # a shape, an operand or an axis that is not there
            work[op.id] = 1
    return {number: count for number, count in work.items() if count}


def _multiplies(op: Operator) -> bool:
    return (op.domain, op.op_type) in _FAMILY_OF or any(
        _multiplies(inner) for attribute in op.attributes for inner in attribute.graph.operators
    )


def _count(op: Operator, shapes: dict[str, Shape]) -> int:
    def shape(position: int) -> Shape:
        return shapes[op.inputs[position]]

    def size(position: int) -> int:
        return math.prod(shape(position))

    def results() -> int:
        return math.prod(shapes[op.outputs[0]])

    def earlier_tokens() -> int:
        at = _PAST[op.op_type]
        return shape(at)[-2] if at < len(op.inputs) and op.inputs[at] else 0

    attributes = {attribute.name: attribute for attribute in op.attributes}
    flags = {name for name, attribute in attributes.items() if attribute.int_value}
    match _FAMILY_OF.get((op.domain, op.op_type)):
        case "conv":
            _, *filter_shape = shape(3 if op.op_type == "QLinearConv" else 1) or (1,)
            return (size(0) if "Transpose" in op.op_type else results()) * math.prod(filter_shape)
        case "product":
            sizes = list(shape(0))
            if "transBatchA" in flags and len(sizes) > 2:
                sizes.insert(-1, sizes.pop(0))
            return results() * sizes[-2:][0 if "transA" in flags else -1]
        case "einsum":
            equation = attributes["equation"].string_value.decode(errors="replace")
            return _contractions(equation, [shapes[name] for name in op.inputs])
        case "cell":
            return math.prod(shape(0)[:2]) * (size(1) + size(2))
        case "attention" if len(shape(1)) <= 4:
            keys = shape(1)[-2] + earlier_tokens()
            return size(0) * keys + results() * keys
        case "self-attention":
            tokens, keys = shape(0)[0] * shape(0)[1], shape(0)[1] + earlier_tokens()
            values = shapes[op.outputs[0]][-1]
            return tokens * (size(1) + keys * (max(shape(1)[1] - values, 0) // 2 + values))
    return 1


def _contractions(equation: str, shapes: Sequence[Shape]) -> int:
    """Each operand after the first costs one multiply-add for each value of the live indices."""
    left, *right = equation.split("->")
    terms: list[list[str | int]] = []
    sizes: list[tuple[int, str | int, int]] = []
    for at, text in enumerate(left.split(",")):
        term: list[str | int] = re.findall(r"\.\.\.|[A-Za-z]", text)
        if "..." in term:
            first = term.index("...")
            term[first : first + 1] = range(len(term) - 1 - len(shapes[at]), 0)
        if len(term) != len(shapes[at]):
            return 1
        terms.append(term)
        sizes += [(at, index, size) for index, size in zip(term, shapes[at], strict=True)]

    def is_result(index: str | int) -> bool:
        return isinstance(index, int) or (index in right[0] if right else left.count(index) == 1)

    work = 0
    for step in range(1, len(terms)):
        live = {
            index: size
            for at, index, size in sizes
            if at <= step and size != 1
            if is_result(index)
            or any(index in term for term in terms[step:])
            or (step == 1 and at == 0)
        }
        work += math.prod(live.values())
    return work
