"""How compile time grows with the model, vgg16's peak memory, and start-up time."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import maptools
from maptools.frontend import import_model
from maptools.tiling import tile
from tests.networks import DIGITS, network
from tests.onnx_models import Model

COMMAND = Path(sys.executable).parent / "maptools"


def cpu_seconds(work):
    """Return the least CPU time of three runs, and the result."""
    times = []
    for _ in range(3):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return min(times), result


def chain(folder, length):
    model = Model()
    x = model.input((1, 8, 8, 8))
    for _ in range(length):
        x = model.op("Relu", model.conv(x, 8, 8))
    path, chip = model.save(folder / "chain.onnx", x), maptools.load_chip()
    importing, imported = cpu_seconds(lambda: import_model(path))
    origin = maptools.core.OriginGraph(imported.graph, imported.params)
    dispatching, (_, device) = cpu_seconds(lambda: origin.dispatch(chip))
    tiling, _ = cpu_seconds(lambda: tile(device.message, chip))
    return importing, dispatching, tiling, importing + dispatching + tiling


def usage(*words):
    """Run a command, and return its CPU seconds and its peak memory in bytes."""
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0, words
    return used.ru_utime + used.ru_stime, used.ru_maxrss * 1024


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        short, long = chain(folder, 200), chain(folder, 2000)
        print("CPU s        200 Convs  2,000 Convs  ratio")
        for name, a, b in zip(("import", "dispatch", "tile", "together"), short, long, strict=True):
            print(f"{name:12} {a:9.3f} {b:12.3f} {b / a:6.1f}")

        usage(COMMAND, "compile", DIGITS / "digits.onnx", "-o", folder / "digits.pb")
        commands = {
            "importing numpy, networkx and protobuf": (
                sys.executable,
                "-c",
                "import numpy, networkx, google.protobuf",
            ),
            "maptools --help": (COMMAND, "--help"),
            "maptools inspect": (COMMAND, "inspect", folder / "digits.pb"),
        }
        times = {name: min(usage(*words)[0] for _ in range(7)) for name, words in commands.items()}
        for name, seconds in times.items():
            print(f"{name}: {seconds:.2f} CPU s, {seconds / next(iter(times.values())):.2f} x")

        for name in ("resnet18", "resnet50", "vgg16"):
            model = network(name)
            seconds, peak = usage(COMMAND, "compile", model, "-o", folder / "out.pb")
            share = peak / model.stat().st_size
            print(
                f"compile {name}: {seconds:.1f} CPU s, {peak / 1e6:.0f} MB, {share:.2f} x the file"
            )


if __name__ == "__main__":
    main()
