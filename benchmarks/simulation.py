"""Simulation time for one frame on one thread, as a ratio to onnxruntime's in the same run.

python -m benchmarks.simulation [NETWORK ...] [--beside CHECKOUT]

With --beside, it compares the default analog path with that of another checkout instead.
"""

import argparse
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, Popen

import onnxruntime as ort
from threadpoolctl import threadpool_limits

import maptools
from maptools.sim import Simulator
from tests.networks import network
from tests.onnx_models import reference

QUICK = {"place": "reverse-s", "route": "xy"}
NOISE = {"programming_noise": 0.01, "read_noise": 0.005, "stuck_at_zero": 0.001}
WIRES = {"wires": {"ohms_per_cell": 0.35, "on_ohms": 4e4}}
WORN = {"device": {"model": "pcm", "drift_compensation": True}, "wires": {"ohms_per_cell": 0.35}}
SLICED = {
    f"pairs, {7 // bits + 1} slices": {"sign": "differential", "cell_bits": bits} for bits in (4, 2)
}
WORKER = """
import sys, time, maptools, threadpoolctl
from tests.onnx_models import reference
inputs, _ = reference(sys.argv[1])
keys = {"quantize": 8, "calibration": inputs, "place": "reverse-s", "route": "xy"}
simulator = maptools.Simulator(maptools.compile(sys.argv[1], **keys), analog=True)
threadpoolctl.threadpool_limits(1)
for _ in sys.stdin:
    start = time.process_time()
    simulator.run(inputs)
    print(time.process_time() - start, flush=True)
"""


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def contenders(path):
    """Return, for each way of running the model, a function that prepares it."""
    inputs, _ = reference(path)
    exact = maptools.compile(path, **QUICK)

    def quantized(**keys):
        return maptools.compile(exact, quantize=8, calibration=inputs, **keys)

    def onnxruntime():
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        session = ort.InferenceSession(str(path), options)
        return lambda: session.run(None, inputs)

    def simulator(artifact, analog, age=None):
        def prepare():
            prepared = Simulator(artifact, analog, age)
            return lambda: prepared.run(inputs)

        return prepare

    def changed(artifact, **keys):
        return maptools.compile(artifact, set=keys)

    plain, pair = quantized(), quantized(set={"array.sign": "differential"})
    pcm = {"device": {"model": "pcm"}}
    return {
        "onnxruntime, optimized": onnxruntime,
        "float": simulator(exact, False),
        "8-bit integer": simulator(plain, False),
        "8-bit analog": simulator(plain, True),
        "8-bit analog with noise": simulator(changed(plain, analog=NOISE), True),
        "pairs, ideal": simulator(pair, True),
        "pairs, with wires alone": simulator(changed(pair, array=WIRES), True),
        "pairs of PCM": simulator(changed(pair, array=pcm), True),
        "the same, aged, with wires": simulator(changed(pair, array=pcm | WORN), True, "365d"),
        **{
            label: simulator(quantized(set={"array": array}), True)
            for label, array in SLICED.items()
        },
        **{
            name: simulator(quantized(chip=name, mesh="16x16"), True)
            for name in ("isaac", "hermes", "sonos")
        },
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
    print(f"{name:<30}{'CPU s':>8}{'ratio':>8}{'set-up and first frame':>25}")
    for label, seconds in medians.items():
        print(f"  {label:<28}{seconds:>8.3f}{seconds / base:>8.2f}{first[label]:>25.3f}")


def beside(name, rounds, checkout):
    """Run both in processes of their own, which take turns."""
    path, folders = network(name), [Path(checkout), Path(__file__).parents[1]]
    with ExitStack() as stack:
        workers = [
            stack.enter_context(
                Popen(
                    [sys.executable, "-c", WORKER, path], cwd=at, stdin=PIPE, stdout=PIPE, text=True
                )
            )
            for at in folders
        ]
        times = [[], []]
        for _ in range(rounds + 1):
            for worker, own in zip(workers, times, strict=True):
                print(file=worker.stdin, flush=True)
                own.append(float(worker.stdout.readline()))
    theirs, ours = (statistics.median(own[1:]) for own in times)
    print(f"{name}: {ours:.3f} CPU s, {ours / theirs:.2f} of the {theirs:.3f} in {checkout}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["resnet18"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--beside", metavar="CHECKOUT")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for name in arguments.networks:
            if arguments.beside:
                beside(name, arguments.rounds, arguments.beside)
            else:
                measure(name, arguments.rounds)


if __name__ == "__main__":
    main()
