"""Whole compiles of large mappings, beside those of another checkout, and their growth by stage.

python -m benchmarks.scaling --beside CHECKOUT      such as a clone at release 1.0
python -m benchmarks.scaling                        about 95,600 tiles, and a tenth of them
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import dropwhile
from pathlib import Path

import maptools
from benchmarks.accuracy import print_table
from maptools.core.stage_table import STAGES
from tests.networks import ROOT, network

CASES = [
    ("resnet18", "--xbar 128x128 --fc device"),
    ("resnet50", "--xbar 128x64 --streams-per-tile 2"),
    *((name, "") for name in ("resnet18", "vgg16", "resnet50", "yolov3")),
]
ROUNDS = 3
# For vgg16 with its Gemms on tiles.
CROSSBARS = "147x96", "49x32"
TIMED = [*dropwhile(lambda name: name != "tile", (row.name for row in STAGES)), "verify"]


def command(checkout, name, flags):
    """Return the CPU seconds and the summary of `maptools compile`."""
    with tempfile.TemporaryDirectory() as folder:
        output, before = Path(folder, "a.pb"), os.times()
        words = "-m", "maptools.cli", "compile", network(name), "-o", output, *flags.split()
        subprocess.run([sys.executable, *words], cwd=checkout, check=True, capture_output=True)
        return sum(os.times()[2:4]) - sum(before[2:4]), maptools.load(output).summary


def typical(runs):
    """Return the median of the seconds, and the summary, which is the same each time."""
    seconds, summaries = zip(*runs, strict=True)
    return statistics.median(seconds), summaries[0]


def beside(checkout):
    for folder in (checkout, ROOT):  # builds the kernels
        command(folder, "resnet18", "--xbar 128x128 --fc device --effort low")
    for name, flags in CASES:
        rounds = [[command(at, name, flags) for at in (checkout, ROOT)] for _ in range(ROUNDS)]
        (then, old), (now, new) = map(typical, zip(*rounds, strict=True))
        yield [
            f"{name} `{flags}`" if flags else name,
            f"{new.tiles:,}",
            f"{now:.1f}, {now / then:.2f}",
            f"{new.hop_load / new.hop_load_bound:.3f}, {new.hop_load / old.hop_load:.3f}",
            f"{new.peak_load / new.peak_load_bound:.1f}, {new.peak_load / old.peak_load:.1f}",
        ]


def by_stage(xbar):
    model, seconds = network("vgg16"), Counter()

    def clock(task, done, total):
        if task in TIMED and total == 1:
            seconds[task] += time.process_time() * (1 if done else -1)

    start = time.process_time()
    summary = maptools.compile(model, xbar=xbar, fc="device", progress=clock).summary
    return {
        "Tiles": f"{summary.tiles:,}",
        **{name: f"{seconds[name]:.1f}" for name in TIMED if seconds[name]},
        "All": f"{time.process_time() - start:.0f}",
        "GB": f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f}",
        "hop_load ÷ bound": f"{summary.hop_load / summary.hop_load_bound:.2f}",
        "Channels": str(summary.virtual_channels),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", metavar="CHECKOUT")
    if checkout := parser.parse_args().beside:
        header = ["Model", "Tiles", "CPU s", "hop_load ÷ bound", "peak_load ÷ bound"]
        print_table(header, list(beside(checkout)))
    else:
        rows = [by_stage(xbar) for xbar in CROSSBARS]
        print_table(list(rows[0]), [list(row.values()) for row in rows])
