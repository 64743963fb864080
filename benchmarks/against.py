"""The peak memory of `verify --against` beside that of `run`, on large pictures.

python -m benchmarks.against [--size HEIGHT WIDTH] [--convs COUNT]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.onnx_models import Model

COMMAND = Path(sys.executable).parent / "maptools"
CHANNELS = 16


def save_chain(path, size, convs, seed=0):
    model = Model(seed=seed)
    x, channels = model.input((1, 3, *size)), 3
    for _ in range(convs - 1):
        x, channels = model.op("Relu", model.conv(x, channels, CHANNELS)), CHANNELS
    return model.save(path, model.conv(x, channels, 3))


def usage(*words, code=0):
    """Run a command, and return its CPU seconds and its peak memory in MB."""
    process = subprocess.Popen(
        [COMMAND, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, used = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == code, words
    return used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=(1080, 1920))
    parser.add_argument("--convs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = save_chain(folder / "model.onnx", options.size, options.convs)
        other = save_chain(folder / "other.onnx", options.size, options.convs, seed=1)
        frame, artifact = folder / "frame.npy", folder / "model.pb"
        np.save(frame, np.random.default_rng(0).standard_normal((1, 3, *options.size), np.float32))
        quantize = "--quantize", "8", "--calibration", frame
        for kind, flags in (("float", ()), ("8 bits", quantize)):
            usage("compile", model, "-o", artifact, "--stop-after", "deploy", *flags)
            seconds, base = usage("run", artifact, "-i", frame, "-o", folder / "out.npz")
            print(f"{kind}, run: {seconds:.0f} CPU s, {base:,.0f} MB", flush=True)
            for name, against, code in (("the model", model, 0), ("another model", other, 1)):
                seconds, peak = usage("verify", artifact, "--against", against, code=code)
                figures = f"{seconds:.0f} CPU s, {peak:,.0f} MB, {peak / base:.2f} x"
                print(f"{kind}, against {name}: {figures}", flush=True)


if __name__ == "__main__":
    main()
