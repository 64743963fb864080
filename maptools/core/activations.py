"""The activation functions of the Act step, on real numbers."""

import math

import numpy as np

from maptools.core.errors import ArtifactError
from maptools.core.tensors import Array
from maptools.v1.operator_pb2 import Activation, ActivationMode

# Abramowitz and Stegun, formula 7.1.26: erf to within 1.5e-7. Highest power first.
_ERF_SCALE = 0.3275911
_ERF_POLYNOMIAL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0)


def activate(act: Activation, x: Array, channels: slice = slice(None)) -> Array:
    """Return `act` of `x`, in the float type of `x`.

    The last axis of `x` runs over `channels` of the layer, which matters only to PRelu's slopes.
    """
    result: Array
    match act.mode:
        case ActivationMode.ACTIVATION_MODE_RELU:
            result = np.maximum(x, 0)
        case ActivationMode.ACTIVATION_MODE_PRELU:
            slopes = np.array(act.slopes[channels] if len(act.slopes) > 1 else act.slopes, x.dtype)
            result = np.maximum(x, 0) + np.minimum(x, 0) * slopes
        case ActivationMode.ACTIVATION_MODE_HARD_SIGMOID:
            result = np.clip(x * act.alpha + act.beta, 0, 1)
        case ActivationMode.ACTIVATION_MODE_CLIP:
            least = act.min if act.HasField("min") else -math.inf
            result = np.clip(x, least, act.max if act.HasField("max") else math.inf)
        case ActivationMode.ACTIVATION_MODE_SIGMOID:
            result = _sigmoid(x)
        case ActivationMode.ACTIVATION_MODE_TANH:
            result = np.tanh(x)
        case ActivationMode.ACTIVATION_MODE_HARD_SWISH:
            result = x * np.clip(x / 6 + 0.5, 0, 1)
        case ActivationMode.ACTIVATION_MODE_SILU:
            result = x * _sigmoid(x)
        case ActivationMode.ACTIVATION_MODE_GELU if act.tanh_approximation:
            with np.errstate(over="ignore"):
                result = x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
        case ActivationMode.ACTIVATION_MODE_GELU:
            result = x * _normal_distribution(x)
        case _:
            raise ArtifactError(f"unknown activation number {act.mode}")
    return result


def _sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):
        result: Array = 1 / (1 + np.exp(-x))
    return result


def _normal_distribution(x: Array) -> Array:
    """Return (1 + erf(x / sqrt(2))) / 2."""
    distance = np.abs(x, dtype=np.float64) / math.sqrt(2)
    tail = np.polyval(_ERF_POLYNOMIAL, 1 / (1 + _ERF_SCALE * distance)) * np.exp(-(distance**2)) / 2
    result: Array = np.where(x < 0, tail, 1 - tail).astype(x.dtype)
    return result
