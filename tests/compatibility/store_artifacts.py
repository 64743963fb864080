"""Store one artifact of each kind for a release, in the new folder that the argument names."""

import sys
from pathlib import Path

import numpy as np

import maptools
from tests.networks import EDGE
from tests.onnx_models import reference

MODEL = EDGE / "host_op_between_convs.onnx"


def store(folder):
    folder.mkdir(parents=True)  # a release's files are never written again
    inputs, outputs = reference(MODEL)
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "float-outputs.npz", **outputs)
    whole = maptools.compile(MODEL, xbar="32x4")
    whole.save(folder / "float.pb")
    whole.save(folder / "float.json")
    whole.save(folder / "side-file.pb", inline_limit=0)
    maptools.compile(whole, stop_after="place").save(folder / "partial.pb")
    quantized = maptools.compile(whole, quantize=8, calibration=inputs)
    quantized.save(folder / "quantized.pb")
    np.savez(folder / "quantized-outputs.npz", **maptools.run(quantized, inputs))


if __name__ == "__main__":
    store(Path(sys.argv[1]))
