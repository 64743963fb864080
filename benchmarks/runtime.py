"""CPU time to load an artifact and to run its first frame, in C++ and in Python side by side.

python -m benchmarks.runtime [NETWORK ...]
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

import maptools
from benchmarks.simulation import QUICK, cpu_seconds
from tests.networks import network
from tests.onnx_models import reference
from tests.runtimes.builds import build_cpp, call


def steps(path, inputs):
    """Return, for each step that applies to the artifact, Python's way of doing it."""
    artifact = maptools.load(path)
    found = {"load": partial(maptools.load, path)}
    if list(path.parent.glob("*.weights")):
        found["load, no digest"] = partial(maptools.load, path, check_digest=False)
    if artifact.mapping.HasField("quantization"):
        found["first frame"] = lambda: maptools.Simulator(artifact).run(inputs)
    return found


def measure(name, rounds, stopwatch):
    inputs, _ = reference(network(name))
    print(f"{name:<56}{'C++ ms':>10}{'Python ms':>11}")
    for kind, options in [("float", {}), ("8-bit", {"quantize": 8, "calibration": inputs})]:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "artifact.pb")
            maptools.compile(network(name), **QUICK, **options).save(path)
            sizes = [file.stat().st_size for file in path.parent.iterdir()]
            label = f"{kind}, {sum(sizes) / 1e6:.0f} MB {'inline' if len(sizes) == 1 else 'mapped'}"
            for step, in_python in steps(path, inputs).items():
                times = [
                    (float(call(stopwatch, path, step).stdout), cpu_seconds(in_python))
                    for _ in range(rounds)
                ]
                cpp, python = (1e3 * statistics.median(side) for side in zip(*times, strict=True))
                print(f"  {label:<30}{step:<24}{cpp:>10.1f}{python:>11.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["resnet50"])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    stopwatch = build_cpp("stopwatch") / "stopwatch"
    with threadpool_limits(1):
        for name in arguments.networks:
            measure(name, arguments.rounds, stopwatch)


if __name__ == "__main__":
    main()
