"""The time and the size of each part of an export: python -m benchmarks.export [NETWORK]"""

import sys
import tempfile
import time

import maptools
from tests.networks import network
from tests.onnx_models import reference


def main():
    path = network(sys.argv[1] if sys.argv[1:] else "resnet18")
    inputs, _ = reference(path)
    artifact = maptools.compile(path, quantize=8, calibration=inputs)
    one_tile = [(1, 0, 0, 0)]
    print("| Parts | Files | MB | CPU seconds |\n| --- | --- | --- | --- |")
    for label, keywords in {
        "`routers,tiles`": {"parts": "routers,tiles"},
        "`cells`": {"parts": "cells"},
        "`packets`": {"parts": "packets"},
        "`golden`, for one frame": {"parts": "golden", "inputs": inputs},
        "`golden,codes`": {"parts": "codes", "inputs": inputs},
        "all": {"inputs": inputs},
        "all, with `--tile 1,0,0,0`": {"inputs": inputs, "tiles": one_tile},
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            began = time.process_time()
            files = maptools.export(artifact, folder, **keywords)["files"]
            seconds = time.process_time() - began
        size = sum(entry["bytes"] for entry in files.values())
        print(f"| {label} | {len(files):,} | {size / 1e6:,.1f} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
