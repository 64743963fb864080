"""The multiply-adds of a model's operators. The verifier has rules of its own for them."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from maptools.core.tensors import static_shape
from maptools.v1.graph_pb2 import OriginGraph
from maptools.v1.onnx_operator_pb2 import Attribute, Operator

Shape = tuple[int, ...]


def multiply_adds(origin: OriginGraph) -> dict[int, int]:
    """Return the multiply-adds of one frame, by id, for each operator that has any.

    An operator that `uncounted` lists has the least that it can have, which is 1.
    """
    return {key: work or 1 for key, work in _counts(origin) if work != 0}


def uncounted(origin: OriginGraph) -> list[int]:
    """Return the ids of the operators whose multiply-adds are known only when they run."""
    return [key for key, work in _counts(origin) if work is None]


class _Unknown(Exception):
    """The shapes do not tell an operator's work."""


class _Node:
    def __init__(self, op: Operator, shapes: Mapping[str, Shape | None]) -> None:
        self.op, self._shapes = op, shapes

    def input(self, index: int, least_rank: int = 1) -> Shape:
        return self._shape(self.op.inputs[index : index + 1], least_rank)

    def has_input(self, index: int) -> bool:
        return any(self.op.inputs[index : index + 1])

    @property
    def output(self) -> Shape:
        return self._shape(self.op.outputs[:1], 0)

    def attribute(self, name: str) -> Attribute:
        return next((each for each in self.op.attributes if each.name == name), Attribute())

    def _shape(self, names: list[str], least_rank: int) -> Shape:
        shape = self._shapes.get(names[0]) if names else None
        if shape is None or len(shape) < least_rank:
            raise _Unknown
        return shape


def _conv(node: _Node, weights: int = 1) -> int:
    return math.prod(node.output) * math.prod(node.input(weights)[1:])


def _conv_transpose(node: _Node) -> int:
    """The zeros between its input's pixels are no work."""
    return math.prod(node.input(0)) * math.prod(node.input(1)[1:])


def _product(node: _Node) -> int:
    left, summed = node.input(0), -1
    if node.attribute("transA").int_value and len(left) > 1:
        summed = 0 if node.attribute("transBatchA").int_value else -2
    return math.prod(node.output) * left[summed]


def _einsum(node: _Node) -> int:
    """The operands are multiplied in pairs, from the left."""
    equation = node.attribute("equation").string_value.decode(errors="replace").replace(" ", "")
    terms, arrow, result = equation.partition("->")
    operands = [_labelled(term, node.input(at, 0)) for at, term in enumerate(terms.split(","))]
    kept = set(result) if arrow else {label for label in terms if terms.count(label) == 1}
    work, held = 0, operands[0]
    for at, operand in enumerate(operands[1:], 2):
        held = held | {key: n for key, n in operand.items() if held.get(key, 1) == 1}
        work += math.prod(held.values())
        needed = kept.union(*operands[at:])
        held = {key: n for key, n in held.items() if key in needed or key.startswith(".")}
    return work


def _labelled(term: str, shape: Shape) -> dict[str, int]:
    """Return the size of each index. Those of an ellipsis are numbered from the right."""
    before, dots, after = term.partition("...")
    spare = len(shape) - len(before + after) if dots else 0
    labels = [*before, *(f".{number}" for number in range(spare, 0, -1)), *after]
    if len(labels) != len(shape):
        raise _Unknown
    return dict(zip(labels, shape, strict=True))


def _recurrent(node: _Node) -> int:
    """Each step of each sequence meets all weights, for its input and for the state."""
    return math.prod(node.input(0)[:-1]) * (math.prod(node.input(1)) + math.prod(node.input(2)))


def _past(node: _Node, index: int) -> int:
    return node.input(index, 2)[-2] if node.has_input(index) else 0


def _attention(node: _Node, past: int) -> int:
    """Each value of the queries, and of the result, meets one value for each key."""
    queries, keys = node.input(0), node.input(1, 2)
    if len(keys) > 4:  # packed with the values
        raise _Unknown
    return (math.prod(queries) + math.prod(node.output)) * (keys[-2] + _past(node, past))


def _projected_attention(node: _Node, past: int) -> int:
    """One matrix makes the queries, the keys of the same width, and the values."""
    source, weights = node.input(0, 2), node.input(1)
    tokens, results = math.prod(source[:-1]), math.prod(node.output)
    queries = max(tokens * weights[-1] - results, 0) // 2
    return tokens * math.prod(weights) + (queries + results) * (source[-2] + _past(node, past))


def _unknown(_node: _Node) -> int:
    raise _Unknown


_Rule = Callable[[_Node], int]
# By rule: the standard operators, and those of com.microsoft.
_ROWS: dict[_Rule, tuple[str, str]] = {
    _conv: ("Conv ConvInteger DeformConv", "FusedConv NhwcConv NhwcFusedConv"),
    partial(_conv, weights=3): ("QLinearConv", "QLinearConv"),
    _conv_transpose: ("ConvTranspose", "ConvTransposeWithDynamicPads"),
    _product: (
        "Gemm MatMul MatMulInteger QLinearMatMul",
        "DynamicQuantizeMatMul FusedGemm FusedMatMul MatMulBnb4 MatMulInteger16 "
        "MatMulIntegerToFloat MatMulNBits QGemm TransposeMatMul",
    ),
    _einsum: ("Einsum", ""),
    _recurrent: ("GRU LSTM RNN", "DynamicQuantizeLSTM"),
    partial(_attention, past=4): ("Attention", ""),
    partial(_attention, past=6): ("", "MultiHeadAttention"),
    partial(_projected_attention, past=4): ("", "Attention"),
    partial(_projected_attention, past=8): ("", "QAttention"),
    _unknown: ("", "GroupQueryAttention"),
}
_RULES = {
    (domain, op_type): rule
    for rule, row in _ROWS.items()
    for domain, op_types in zip(("", "com.microsoft"), row, strict=True)
    for op_type in op_types.split()
}


def _holds_work(op: Operator) -> bool:
    inner = (each for attribute in op.attributes for each in attribute.graph.operators)
    return any((each.domain, each.op_type) in _RULES or _holds_work(each) for each in inner)


def _counts(origin: OriginGraph) -> Iterator[tuple[int, int | None]]:
    infos = (*origin.constants, *origin.inputs, *origin.tensors)
    shapes = {info.name: static_shape(info) for info in infos}
    for op in origin.operators:
        if rule := _RULES.get((op.domain, op.op_type)):
            try:
                yield op.id, rule(_Node(op, shapes))
            except _Unknown:
                yield op.id, None
        elif _holds_work(op):  # the data decide how often a branch or a loop runs
            yield op.id, None
