"""CPU time of the analyze stage, and how near the simulated rate comes to the closed-form bound.

python -m benchmarks.analysis [NETWORK[:ROWSxCOLS] ...]
python -m benchmarks.analysis --bursts
"""

import argparse
import time

import maptools
from maptools.analysis import analyze, simulation, sustained_rate
from tests.analysis.small_chips import chain
from tests.networks import network

QUICK = {"place": "reverse-s", "route": "dyxy", "stop_after": "deploy"}
NETWORKS = ["resnet18", "resnet50", "vgg16", "squeezenet1_1", "googlenet", "yolov3"]
# Slow enough for a link to be the bottleneck of each of them.
SLOW_LINK_HERTZ = 2e6


def share_of_bound(mapping):
    result = analyze(mapping)
    mapping.deployment.CopyFrom(result.deployment)
    return sustained_rate(mapping) / result.analysis.bound_frames_per_second


def timed(mapping):
    start = time.process_time()
    analysis = analyze(mapping).analysis
    return analysis, time.process_time() - start


def compare_bursts():
    """Analyze frames that are over a limit of events, and then again with the limit lifted."""
    model, output = chain(3, 16, 16, 3, size=(2160, 3840), kernel=(3, 3))
    usual = simulation.MAX_EVENTS_PER_FRAME
    print("| Network | Tiles | Longest burst | CPU s | Rate | Latency | Buffer values |")
    print("| --- " * 7 + "|")
    for name, source, keywords, limit in [
        ("three 3x3 Convs on 3840x2160", model.build(output), {}, usual),
        ("resnet50 at 128x64", network("resnet50"), {"xbar": "128x64"}, usual // 20),
    ]:
        mapping = maptools.compile(source, **keywords, **QUICK).mapping
        simulation.MAX_EVENTS_PER_FRAME = limit
        bursts, seconds = timed(mapping)
        simulation.MAX_EVENTS_PER_FRAME = 10 * usual
        single, longer = timed(mapping)
        figures = "frames_per_second", "latency_seconds", "buffer_values"
        ratios = " | ".join(f"{getattr(bursts, f) / getattr(single, f):.4f}" for f in figures)
        print(
            f"| {name} | {len(bursts.tiles):,} | {bursts.burst_pixels} "
            f"| {seconds:.1f}, against {longer:.1f} | {ratios} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=[*NETWORKS, "resnet50:128x64"])
    parser.add_argument("--bursts", action="store_true", help="compare bursts with single pixels")
    arguments = parser.parse_args()
    # Loads the kernel, or builds it.
    analyze(maptools.compile(network("lenet5"), **QUICK).mapping)
    if arguments.bursts:
        compare_bursts()
        return
    print("| Network | Tiles | CPU s | Frames/s | Latency, ms | Rate ÷ bound | With slow links |")
    print("| --- " * 7 + "|")
    for case in arguments.networks:
        name, _, xbar = case.partition(":")
        mapping = maptools.compile(network(name), xbar=xbar or None, **QUICK).mapping
        analysis, seconds = timed(mapping)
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
