"""Simulation time for one frame on one thread, as a ratio to onnxruntime's in the same run.

python -m benchmarks.simulation [NETWORK ...]
"""

import argparse
import statistics
import time

import onnxruntime as ort
from threadpoolctl import threadpool_limits

import maptools
from maptools.sim import Simulator
from tests.networks import network
from tests.onnx_models import reference

QUICK = {"place": "reverse-s", "route": "xy"}
NOISE = {"programming_noise": 0.01, "read_noise": 0.005, "stuck_at_zero": 0.001}


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def contenders(path):
    """Return, for each way of running the model, a function that prepares it."""
    inputs, _ = reference(path)
    exact = maptools.compile(path, **QUICK)
    quantized = maptools.compile(path, quantize=8, calibration=inputs, **QUICK)
    noisy = quantized.copy()
    noisy.mapping.chip.analog.MergeFrom(type(noisy.mapping.chip.analog)(**NOISE))

    def onnxruntime():
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        session = ort.InferenceSession(str(path), options)
        return lambda: session.run(None, inputs)

    def simulator(artifact, analog):
        def prepare():
            prepared = Simulator(artifact, analog)
            return lambda: prepared.run(inputs)

        return prepare

    return {
        "onnxruntime, optimized": onnxruntime,
        "float": simulator(exact, False),
        "8-bit integer": simulator(quantized, False),
        "8-bit analog": simulator(quantized, True),
        "8-bit analog with noise": simulator(noisy, True),
    }


def measure(name, rounds):
    runs, first = {}, {}
    for label, prepare in contenders(network(name)).items():
        start = time.process_time()
        runs[label] = prepare()
        runs[label]()
        first[label] = time.process_time() - start
    # Taking turns spreads the machine's moods evenly.
    times = [{label: cpu_seconds(run) for label, run in runs.items()} for _ in range(rounds)]
    medians = {label: statistics.median(row[label] for row in times) for label in runs}
    base = next(iter(medians.values()))
    print(f"{name:<26}{'CPU s':>8}{'ratio':>8}{'set-up and first frame':>25}")
    for label, seconds in medians.items():
        print(f"  {label:<24}{seconds:>8.3f}{seconds / base:>8.2f}{first[label]:>25.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["resnet18"])
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for name in arguments.networks:
            measure(name, arguments.rounds)


if __name__ == "__main__":
    main()
