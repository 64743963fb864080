"""The verifier's CPU time and memory, on mappings of up to the most tiles that are allowed.

python -m benchmarks.verify [ARTIFACT.pb ...]
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import maptools
from tests.networks import network

QUICK = {"place": "reverse-s", "route": "dyxy"}
CASES = (
    ("resnet18", {"xbar": "128x128", "fc": "device"}),
    ("resnet50", {"xbar": "128x64", "streams_per_tile": 2}),
    ("vgg16", {"xbar": "128x128", "fc": "device", **QUICK}),
    ("vgg16", {"xbar": "49x32", "fc": "device", **QUICK}),
)


def megabytes(name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name)) * 1024 / 1e6


def measure(path):
    artifact = maptools.load(path)
    before, start = megabytes("VmRSS"), time.process_time()
    assert not maptools.find_problems(artifact)
    seconds, more = time.process_time() - start, megabytes("VmHWM") - before
    tiles = artifact.summary.tiles
    print(f"{path.stem}: {tiles:,} tiles, {seconds:.2f} CPU s, at most {more:,.0f} MB more")


def compile_case(name, options, path):
    maptools.compile(network(name), **options).save(path)


def alone(work, *arguments):
    """Use a fresh process, whose peak memory is this work's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(work, *arguments).result()


def main():
    for path in sys.argv[1:]:
        alone(measure, Path(path))
    for name, options in () if sys.argv[1:] else CASES:
        with tempfile.TemporaryDirectory() as scratch:
            alone(compile_case, name, options, path := Path(scratch) / f"{name}.pb")
            alone(measure, path)


if __name__ == "__main__":
    main()
