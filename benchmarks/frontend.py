"""Time and memory of the import stage. Run as `python -m benchmarks.frontend`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from maptools.frontend import import_model
from tests.networks import network
from tests.onnx_models import Model

MEASURE = """
import os, re, sys, time
from maptools.frontend import import_model
start = time.process_time()
imported = import_model(sys.argv[1])
seconds, size = time.process_time() - start, os.path.getsize(sys.argv[1])
status = open("/proc/self/status").read()
peak, end = (1024 * int(re.search(key + r":\\s*(\\d+)", status)[1]) for key in ("VmHWM", "VmRSS"))
print(f"{seconds:.2f} s; memory over the file's size: peak {peak / size:.2f}, end {end / size:.2f}")
"""


def chain_seconds(length, folder):
    model = Model()
    x = model.input(["N", 8, 8, 8])
    for _ in range(length):
        x = model.op("Relu", model.conv(x, 8, 8))
    path = model.save(folder / "chain.onnx", x)
    times = []
    for _ in range(3):
        start = time.process_time()
        import_model(path)
        times.append(time.process_time() - start)
    return min(times)


def main():
    with tempfile.TemporaryDirectory() as folder:
        short, long = (chain_seconds(length, Path(folder)) for length in (200, 2000))
    print(f"200 Convs: {short:.3f} s; 2,000 Convs: {long:.3f} s; ratio {long / short:.1f}")
    print("vgg16: ", end="", flush=True)
    subprocess.run([sys.executable, "-c", MEASURE, network("vgg16")], check=True)


if __name__ == "__main__":
    main()
