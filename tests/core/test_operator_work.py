"""Multiply-adds worked out on paper, against the compiler's count and the verifier's."""

import pytest

from maptools.core import operator_work
from maptools.v1.graph_pb2 import OriginGraph
from maptools.verify import operator_work as verified


def graph(kind, inputs, output, **attributes):
    """Return a graph of one operator. A shape of None is an input that is left out."""
    origin = OriginGraph()
    domain, _, op_type = kind.rpartition(":")
    op = origin.operators.add(op_type=op_type, domain=domain.replace("ms", "com.microsoft"))
    for at, shape in enumerate(inputs):
        op.inputs.append("" if shape is None else f"x{at}")
        if shape is not None:
            origin.inputs.add(name=f"x{at}", shape={"sizes": shape})
    op.outputs.append(origin.tensors.add(name="y", shape={"sizes": output}).name)
    for name, value in attributes.items():
        given = {"string_value": value.encode()} if isinstance(value, str) else {"int_value": value}
        op.attributes.add(name=name, **given)
    return origin


def einsum(equation, *shapes):
    return graph("Einsum", shapes, [], equation=equation)


HEADS = [1, 2, 5, 4], [1, 2, 7, 4], [1, 2, 7, 3]
CASES = [
    (graph("Conv", [[2, 6, 5, 5], [4, 3, 3, 3]], [2, 4, 3, 3]), 72 * 27),
    (graph("QLinearConv", [[1, 3, 5], [], [], [4, 3, 2]], [1, 4, 4]), 16 * 6),
    (graph("ConvTranspose", [[1, 3, 5, 5], [3, 4, 2, 2]], [1, 4, 10, 10]), 75 * 16),
    (graph("MatMul", [[2, 1, 5, 6], [3, 6, 4]], [2, 3, 5, 4]), 120 * 6),
    (graph("MatMul", [[6], [6]], []), 6),
    (graph("MatMulInteger", [[5, 6], [6, 4]], [5, 4]), 120),
    (graph("Gemm", [[6, 5], [4, 6]], [5, 4], transA=1, transB=1), 120),
    (graph("ms:FusedMatMul", [[6, 2, 5], [2, 6, 4]], [2, 5, 4], transA=1, transBatchA=1), 240),
    (graph("ms:FusedMatMul", [[5, 2, 6], [2, 6, 4]], [2, 5, 4], transBatchA=1), 240),
    (graph("ms:MatMulNBits", [[5, 32], [4, 1, 16]], [5, 4]), 640),
    (einsum("bij, bjk -> bik", [2, 3, 5], [2, 5, 7]), 210),
    (einsum("...ij,...jk", [11, 1, 3, 5], [2, 5, 7]), 22 * 105),
    (einsum("ij,jk,kl->il", [2, 3], [3, 5], [5, 7]), 30 + 70),
    (einsum("ij,jk,kl", [2, 3], [3, 5], [5, 7]), 30 + 70),
    (einsum("ij->ji", [2, 3]), None),
    (graph("LSTM", [[5, 2, 3], [2, 16, 3], [2, 16, 4]], [5, 2, 2, 4]), 10 * 2 * 16 * 7),
    (graph("Attention", HEADS, [1, 2, 5, 3]), 2 * 5 * 7 * (4 + 3)),
    (graph("Attention", [*HEADS, None, [1, 2, 3, 4]], [1, 2, 5, 3]), 2 * 5 * 10 * (4 + 3)),
    (graph("ms:MultiHeadAttention", [[1, 5, 8], [1, 7, 8], [1, 7, 6]], [1, 5, 6]), 35 * 14),
    (graph("ms:Attention", [[1, 5, 3], [3, 22]], [1, 5, 6]), 5 * 66 + 25 * 14),
    (graph("MatMul", [[0, 6], [6, 4]], [0, 4]), None),
    (graph("Mul", [[5], [5]], [5]), None),
    (graph("other:MatMul", [[5, 6], [6, 4]], [5, 4]), None),
]


def loop():
    origin = graph("Loop", [[]], [])
    origin.operators[0].attributes.add(name="body").graph.operators.add(op_type="MatMul")
    return origin


@pytest.mark.parametrize(("origin", "work"), CASES)
def test_multiply_adds(origin, work):
    expected = {0: work} if work else {}
    assert operator_work.multiply_adds(origin) == verified.multiply_adds(origin) == expected
    assert not operator_work.uncounted(origin)


@pytest.mark.parametrize(
    "origin",
    [
        graph("MatMul", [[-1, 6], [6, 4]], [-1, 4]),
        graph("Conv", [[1, 3, 5]], [1, 4, 4]),
        graph("Gemm", [[], []], []),
        einsum("ij,jk", [2, 3], [3]),
        einsum("ij,jk", [2, 3]),
        loop(),
    ],
)
def test_work_that_shapes_do_not_tell_counts_as_one(origin):
    assert operator_work.multiply_adds(origin) == verified.multiply_adds(origin) == {0: 1}
    assert operator_work.uncounted(origin) == [0]
