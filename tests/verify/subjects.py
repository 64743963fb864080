"""A small model that uses every step and kind of connection, and its artifacts."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import maptools
from maptools.core.artifact import Artifact
from maptools.v1.replication_pb2 import Replication
from tests.onnx_models import Model
from tests.replicated import compile_with_plan

INPUTS = {"x": np.random.default_rng(1).standard_normal((1, 3, 8, 8)).astype(np.float32)}


def build_model(path):
    model = Model()
    stem = model.op("Relu", model.conv(model.input([1, 3, 8, 8]), 3, 6))
    grouped = model.op("PRelu", model.conv(stem, 6, 6, group=3), model.random(6, 1, 1))
    joined = model.op("Sigmoid", model.op("Add", model.conv(grouped, 6, 6, (1, 1)), stem))
    both = model.op("Concat", joined, grouped, axis=1)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    pooled = model.op("AveragePool", model.conv(both, 12, 4, (1, 1)), **window)
    hosted = model.op("Softmax", pooled, axis=1)
    grown = model.op("ConvTranspose", hosted, model.random(4, 3, 2, 2), strides=[2, 2])
    picked = model.op("MaxPool", model.conv(grown, 3, 5), **window)
    resized = model.op("Resize", picked, "", np.float32([1, 1, 2, 2]), mode="nearest")
    return model.save(path, resized, both)


def plan_of(*clusters):
    """Each is a layer, its channel count, a pack, and the cuts of rows and of columns."""
    plan = Replication()
    for layer, channels, (height, width), rows, columns in clusters:
        plan.clusters.add(
            layer=layer,
            channels={"end": channels},
            pack={"height": height, "width": width},
            row_cuts=rows,
            column_cuts=columns,
        )
    return plan


# Layer 1 sends both the whole picture and strips of it, and layer 2 adds an assembled input.
_PLAN = plan_of(
    (0, 6, (1, 2), [], [3]),
    (1, 6, (2, 1), [], []),
    (3, 4, (1, 3), [], [2]),
    (4, 3, (2, 2), [3], []),
    (5, 5, (1, 2), [2], [1]),
)


@cache
def _compiled(quantized, replicated, options):
    with tempfile.TemporaryDirectory() as folder:
        settings = {"xbar": "16x4", "effort": "low", "place": "reverse-s", "route": "dyxy"}
        if quantized:
            samples = np.random.default_rng(2).standard_normal((4, 3, 8, 8)).astype(np.float32)
            settings |= {"quantize": 8, "calibration": {"x": samples}}
        path, settings = build_model(Path(folder) / "m.onnx"), settings | dict(options)
        if replicated:
            return compile_with_plan(path, _PLAN, **settings | {"xbar": "40x12"})
        return maptools.compile(path, **settings)


def compiled(quantized=False, replicated=False, **options):
    """Return an artifact that the caller may change."""
    return _compiled(quantized, replicated, tuple(sorted(options.items()))).copy()


def stripped(artifact, keep=()):
    """Return the artifact with only what a runtime reads, and the fields in `keep`."""
    mapping = artifact.copy().mapping
    kept = {"format_version", "required_features", "host_graph", "deployment", *keep}
    for field, _ in mapping.ListFields():
        if field.name not in kept:
            mapping.ClearField(field.name)
    return Artifact(mapping, artifact.params)


def in_programs(quantized=True, **options):
    """Two chips in six phases, with cuts of streams and of partial sums."""
    return compiled(
        quantized, **{"mesh": "2x1", "chips": 2, "reprogram": True, "batch": 4} | options
    )
