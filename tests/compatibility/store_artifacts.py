"""Store one artifact of each kind for a release: `store_artifacts NEW_FOLDER [--replicate]`."""

import argparse
from pathlib import Path

import numpy as np
import onnx

import maptools
from tests.networks import EDGE
from tests.onnx_models import Model, reference

PLAIN = EDGE / "host_op_between_convs.onnx", {"xbar": "32x4"}
# Its copies exchange borders, add and pool.
REPLICATED = EDGE / "pool_after_add.onnx", {"xbar": "96x16", "mesh": "3x3", "replicate": True}
ARRAYS = {
    "sliced": {
        "array": {"sign": "offset", "cell_bits": 2, "subarray": "32x16", "on_off_ratio": 50},
        "precision.adc_bits": 6,
        "precision.cell_bits": 8,
    },
    "pcm": {
        "array": {"sign": "differential", "input_bits": 8, "wires": {"ohms_per_cell": 2}},
        "array.device": {"model": "pcm", "drift_compensation": True},
        "precision.cell_bits": 8,
    },
}
PROGRAMS = {
    "chips": {"mesh": "2x2", "chips": 3},
    "phases": {"xbar": "16x16", "mesh": "2x1", "chips": 2, "reprogram": True, "batch": 4},
}


def store(folder, replicate):
    folder.mkdir(parents=True)  # a release's files are never written again
    model, options = REPLICATED if replicate else PLAIN
    inputs, outputs = reference(model)
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "float-outputs.npz", **outputs)
    whole = maptools.compile(model, **options)
    whole.save(folder / "float.pb")
    whole.save(folder / "float.json")
    whole.save(folder / "side-file.pb", inline_limit=0)
    maptools.compile(whole, stop_after="place").save(folder / "partial.pb")
    quantized = maptools.compile(whole, quantize=8, calibration=inputs)
    quantized.save(folder / "quantized.pb")
    quantized.save(folder / "quantized.txtpb")
    np.savez(folder / "quantized-outputs.npz", **maptools.run(quantized, inputs))
    store_unsigned(folder, whole, inputs)
    store_arrays(folder, whole, inputs)
    store_programs(folder, whole, inputs)
    store_bring_up(folder, quantized)
    store_other_models(folder)


def store_unsigned(folder, whole, inputs):
    """Its ADCs are narrow, so its analog outputs depend on each column's step."""
    keys = {"precision.unsigned_activations": True, "precision.adc_bits": 6}
    keys["precision.adc_range"] = "column"
    unsigned = maptools.compile(whole, quantize=8, calibration=inputs, set=keys)
    unsigned.save(folder / "unsigned.pb")
    np.savez(folder / "unsigned-outputs.npz", **maptools.run(unsigned, inputs))
    np.savez(folder / "unsigned-analog-outputs.npz", **maptools.run(unsigned, inputs, analog=True))


def store_arrays(folder, whole, inputs):
    for name, keys in ARRAYS.items():
        artifact = maptools.compile(whole, quantize=8, calibration=inputs, set=keys)
        artifact.save(folder / f"{name}.pb")
        np.savez(folder / f"{name}-analog-outputs.npz", **maptools.run(artifact, inputs, age="1d"))


def store_programs(folder, whole, inputs):
    for name, keys in PROGRAMS.items():
        maptools.compile(whole, quantize=8, calibration=inputs, **keys).save(folder / f"{name}.pb")


def store_bring_up(folder, quantized):
    site = quantized.mapping.layout.placements[0].physical
    die = {"mesh": "4x4", "dead_tiles": [[site.x, site.y]]}
    maptools.relocate(quantized, die).save(folder / "relocated.pb")
    maptools.strip(quantized).save(folder / "stripped.pb", inline_limit=0)


def store_other_models(folder):
    """A product over tokens, a model with its own scales, and one with a host segment."""
    m = Model(seed=1)
    tokens = m.build(m.op("Relu", m.op("MatMul", m.input([1, 5, 6]), m.random(6, 4))))
    qdq, hosted = onnx.load(EDGE / "qdq_int8.onnx"), onnx.load(PLAIN[0])
    for name, model in {"tokens": tokens, "qdq": qdq, "hosted": hosted}.items():
        inputs, _ = reference(model.SerializeToString())
        artifact = maptools.compile(model, fc="device", quantize=8, calibration=inputs)
        artifact.save(folder / f"{name}.pb")
        np.savez(folder / f"{name}-inputs.npz", **inputs)
        np.savez(folder / f"{name}-outputs.npz", **maptools.run(artifact, inputs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--replicate", action="store_true")
    store(**vars(parser.parse_args()))
