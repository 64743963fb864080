"""Artifacts that use each feature of a tile, and a plain reader of what they export."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import maptools
from maptools.export import layout
from tests.onnx_models import Model, reference
from tests.replicated import compile_with_random_plan
from tests.sim.subjects import QUICK, compiled, every_step
from tests.verify import subjects

NARROW = {"precision.adc_bits": 5}
UNSIGNED = {"precision.unsigned_activations": True}
ARRAYS = {
    "pairs": {"array.sign": "differential", "array.cell_bits": 3, "array.subarray": "7x5"},
    "digital pairs": {
        "array.sign": "differential",
        "array.subtract": "digital",
        "array.input_bits": 3,
        "array.on_off_ratio": 10,
        "array.subarray": "11x3",
    },
    "offset": {"array.sign": "offset", "array.cell_bits": 4, "array.on_off_ratio": 20, **UNSIGNED},
    "offset planes": {"array.sign": "offset", "array.subarray": "9x2"},
    "signed slices": {"array.cell_bits": 4, "array.input_bits": 2, "precision.adc_range": "tile"},
    "pulses": {"array.sign": "differential", "array.accumulate": "analog", **UNSIGNED},
}
CASES = "plain", "replicated", "unsigned", "narrow", "exact adcs", "images", "programs", *ARRAYS


def _small(path):
    m = Model()
    stem = m.op("Relu", m.conv(m.input(["batch", 3, 4, 3]), 3, 4))
    return m.save(path, m.op("Tanh", m.conv(stem, 4, 3, (2, 2))))


@cache
def _case(name):
    if name in ("plain", "replicated"):
        return subjects.compiled(True, name == "replicated"), subjects.INPUTS
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "m.onnx")
        if name == "unsigned":
            every_step(path)
            samples = reference(path, batch=4)[0]
            keys = {"quantize": 8, "calibration": samples, "set": NARROW | UNSIGNED, **QUICK}
            return compile_with_random_plan(path, 3, xbar="48x12", **keys), reference(path)[0]
        if name == "images":
            m = Model()
            m.save(path, m.op("Sigmoid", m.conv(m.input([2, 3, 4, 3]), 3, 4, strides=[2, 1])))
            return compiled(path, 8, xbar="16x4"), reference(path)[0]
        keys = {
            "narrow": {"bits": 4, "set": {"precision.adc_bits": 3, **UNSIGNED}},
            "exact adcs": {"set": {"precision.adc_bits": 20}},
            "programs": {"xbar": "7x4", "mesh": "2x1", "reprogram": True, "chips": 2},
        }.get(name) or {"set": NARROW | ARRAYS[name]}
        artifact = compiled(_small(path), **{"bits": 8, "xbar": "16x4"} | keys)
        return artifact, reference(path, batch=2)[0]


def case(name):
    """Return an artifact that the caller may change, and inputs for it."""
    artifact, inputs = _case(name)
    return artifact.copy(), inputs


def words(path):
    """Return [lines, words] of a .hex file, as they are written."""
    return np.array([[int(w, 16) for w in line.split()] for line in path.read_text().splitlines()])


def numbers(folder, manifest, name):
    """Return the same as numbers, with the sign that the manifest gives."""
    entry, values = manifest["files"][name], words(folder / name)
    assert values.shape == (entry["lines"], entry["words"])
    return values - (values >> entry["bits"] - 1 << entry["bits"]) * bool(entry["signed"])


def records(folder, file):
    [record] = (one for one in layout.RECORDS if one.file == file)
    path = folder / f"{file}.hex"
    lines = words(path).tolist() if path.exists() else []
    return [dict(zip(record.fields, line, strict=True)) for line in lines]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


HOSTILE_NAMES = [
    "*/ #error in a comment /*",
    'a\nb\r"); #error \\',
    "../../escaped",
    "what??/??)",
    "größe\u202e名前",
    "=cmd|' /C calc'!A0,%s`x",
    "long" * 1200,
]


def with_names(path, names):
    """Return an artifact whose inputs, operators and weights have these names, and inputs."""
    m = Model()
    ends = [
        m.op("Conv", m.input([1, 2, 2, 2], name), m.random(2, 2, 1, 1), name=name) for name in names
    ]
    for weight, node, name in zip(m.weights, m.nodes, names, strict=True):
        weight.name = node.input[1] = f"{name}.weight"
    inputs = reference(m.save(path, *ends))[0]
    return maptools.compile(path, quantize=8, calibration=inputs, **QUICK), inputs
