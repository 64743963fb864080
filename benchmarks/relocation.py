"""Relocating a mapping to 20 dies with seeded faults, beside a fresh compile for each.

python -m benchmarks.relocation [--dies N]
"""

import argparse
from statistics import median

import numpy as np

import maptools
from benchmarks.accuracy import print_table
from tests.networks import network

# The network, the side of its mesh, and a die's dead tiles and dead links.
CASES = [
    ("resnet18", 8, 1, 0),
    ("resnet18", 8, 4, 4),
    ("resnet50", 16, 1, 0),
    ("resnet50", 17, 8, 8),
]


def faults(artifact, side, tiles, links, seed):
    """The first dead tile is one that the mapping uses."""
    rng = np.random.default_rng(seed)
    used = artifact.mapping.deployment.tiles[rng.integers(artifact.summary.tiles)].position
    dead = {(used.x, used.y)}
    while len(dead) < tiles:
        dead.add(tuple(rng.integers(side, size=2).tolist()))
    starts = rng.integers(side - 1, size=(links, 2)).tolist()
    cut = [[(x, y), (x + n % 2, y + 1 - n % 2)] for n, (x, y) in enumerate(starts)]
    return {"mesh": (side, side), "dead_tiles": sorted(dead), "dead_links": cut}


def moved(first, second):
    pairs = zip(first.mapping.deployment.tiles, second.mapping.deployment.tiles, strict=True)
    return sum(a.position != b.position for a, b in pairs)


def row(name, side, tiles, links, dies):
    first, found = maptools.compile(network(name), mesh=(side, side)), []
    for seed in range(dies):
        die = faults(first, side, tiles, links, seed)
        ours, fresh = maptools.relocate(first, die), maptools.compile(first, chip=die)
        traffic = ours.summary.hop_load / fresh.summary.hop_load
        routes = len(maptools.diff(first, ours).routes)
        found.append((moved(first, ours), routes, moved(first, fresh), traffic))
    cells = [f"{median(column):.3g}, {max(column):.3g}" for column in zip(*found, strict=True)]
    return [f"{name} on {side}×{side}", f"{tiles}, {links}", *cells]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dies", type=int, default=20)
    header = ["Mapping", "Dead tiles, links", "Tiles moved", "Routes", "Moved afresh", "Traffic"]
    print_table(header, [row(*case, parser.parse_args().dies) for case in CASES])
