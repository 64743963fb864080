"""The error of float arithmetic itself, which matters where results are near 0.

onnxruntime's Sigmoid is off by up to 1.5e-7 however small its result, so it is written out in
operators that are precise. What cannot be helped so, such as 1 + Erf(x) far below 0, gets a bound.
"""

from collections.abc import Callable, Iterator

import numpy as np

from maptools.core.tensors import Array

_EPSILON = float(np.finfo(np.float32).eps)


def precise_sigmoid(x: str, y: str) -> Iterator[tuple[str, list[str], str]]:
    """Yield the type, inputs and output of operators that make `y`, and need no constant.

    They compute exp(min(x, 0)) / (exp(min(x, 0)) + exp(-max(x, 0))).
    """

    def part(name: str) -> str:
        return f"{y}~sigmoid.{name}"

    yield "Neg", [x], part("negated")
    for side, source in (("below", part("negated")), ("above", x)):
        yield "Relu", [source], part(f"{side}.distance")
        yield "Neg", [part(f"{side}.distance")], part(f"{side}.exponent")
        yield "Exp", [part(f"{side}.exponent")], part(side)
    yield "Add", [part("below"), part("above")], part("sum")
    yield "Div", [part("below"), part("sum")], y


def _of_sums(x: Array, y: Array) -> Array:
    # Terms come in another order on the device, and may be larger than a sum in which they cancel.
    pixels = tuple(range(2, y.ndim)) or None
    typical = np.sqrt(np.square(y, dtype=np.float64).mean(axis=pixels, keepdims=True))
    result: Array = np.abs(y, dtype=np.float64)
    result += typical
    result *= 4 * _EPSILON
    return result


def _of_result(x: Array, y: Array) -> Array:
    return _EPSILON * np.abs(y, dtype=np.float64)


def _of_input(x: Array, y: Array) -> Array:
    # x times a gate between 0 and 1, which has the same error however nearly it is shut.
    return _EPSILON / 2 * np.abs(x, dtype=np.float64)


def _of_one(x: Array, y: Array) -> Array:
    # A difference from 1, or from a constant of its size.
    return np.full(y.shape, _EPSILON / 2)


def _of_exponent(x: Array, y: Array) -> Array:
    # The last bit of the exponent, which in float16 is far more than the result's.
    result: Array = np.abs(y, dtype=np.float64) * (_EPSILON + np.spacing(np.abs(x)) / 4)
    return result


# The typical error of an operator, from its first input and its result. In onnxruntime the
# largest errors of these functions are up to three times as much.
TYPICAL_ERRORS: dict[str, Callable[[Array, Array], Array]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "MatMul"), _of_sums),
    **dict.fromkeys(("Tanh", "Erf", "Softmax", "Softplus", "Mish"), _of_result),
    **dict.fromkeys(("Gelu", "FastGelu", "QuickGelu", "HardSwish", "Swish"), _of_input),
    **dict.fromkeys(("HardSigmoid", "Elu", "Selu", "Celu", "LogSoftmax"), _of_one),
    "Exp": _of_exponent,
}
