"""Quantizing small models, and measuring them against onnxruntime."""

import numpy as np

import maptools
from tests.onnx_models import reference

QUICK = {"place": "reverse-s", "route": "xy", "stop_after": "deploy"}


def noise(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def quantized(path, samples, bits=8, precision=None, **keywords):
    if precision:
        keywords["chip"] = keywords.get("chip", {}) | {"precision": precision}
    return maptools.compile(path, quantize=bits, calibration=samples, **(QUICK | keywords))


def decibels(actual, expected):
    """Return the signal-to-noise ratio. A millionth is added to the signal, which may be 0."""
    expected = expected.astype(np.float64)
    error = np.square(actual - expected).mean()
    return 10 * np.log10((np.square(expected).mean() + 1e-12) / max(error, 1e-300))


def worst_decibels(artifact, path, inputs):
    found, expected = maptools.run(artifact, inputs), reference(path, inputs)[1]
    return min(decibels(found[name], expected[name]) for name in expected)


def layers(artifact):
    return artifact.mapping.device_graph.operators


def warnings(artifact):
    return {warning.code: warning.message for warning in artifact.mapping.warnings}
