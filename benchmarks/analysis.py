"""CPU time of the analyze stage, and how near the simulated rate comes to the closed-form bound.

python -m benchmarks.analysis [NETWORK[:ROWSxCOLS] ...]
"""

import argparse
import time

import maptools
from maptools.analysis import analyze, sustained_rate
from tests.networks import network

QUICK = {"place": "reverse-s", "route": "dyxy", "stop_after": "deploy"}
NETWORKS = ["resnet18", "resnet50", "vgg16", "squeezenet1_1", "googlenet", "yolov3"]
# Slow enough for a link to be the bottleneck of each of them.
SLOW_LINK_HERTZ = 2e6


def share_of_bound(mapping):
    result = analyze(mapping)
    mapping.deployment.CopyFrom(result.deployment)
    return sustained_rate(mapping) / result.analysis.bound_frames_per_second


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=[*NETWORKS, "resnet50:128x64"])
    cases = parser.parse_args().networks
    # Loads the kernel, or builds it.
    analyze(maptools.compile(network("lenet5"), **QUICK).mapping)
    print("| Network | Tiles | CPU s | Frames/s | Latency, ms | Rate ÷ bound | With slow links |")
    print("| --- " * 7 + "|")
    for case in cases:
        name, _, xbar = case.partition(":")
        mapping = maptools.compile(network(name), xbar=xbar or None, **QUICK).mapping
        start = time.process_time()
        analysis = analyze(mapping).analysis
        seconds = time.process_time() - start
        share = share_of_bound(mapping)
        mapping.chip.timing.link_hertz = SLOW_LINK_HERTZ
        print(
            f"| {case} | {len(analysis.tiles):,} | {seconds:.2f} "
            f"| {analysis.frames_per_second:.1f} | {analysis.latency_seconds * 1e3:.1f} "
            f"| {share:.4f} | {share_of_bound(mapping):.4f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
