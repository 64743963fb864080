"""Programs: how much of a model one of them can hold, and which part of a mapping each has."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from maptools.core.geometry import MeshEdge, PhysicalTile
from maptools.support.units import divide_up
from maptools.v1.chip_pb2 import Chip
from maptools.v1.ctg_pb2 import CTGTile
from maptools.v1.deployment_pb2 import DeployedTile
from maptools.v1.options_pb2 import CompileOptions
from maptools.v1.partition_pb2 import Program


class ClusterLoad(NamedTuple):
    """A cluster with all its copies. It is named by its layer and its first channel."""

    layer: int
    channel: int
    tiles: int
    # For one frame: what its roots emit, and its merged partial sums.
    values: int
    sums: int
    # The clusters whose output it reads, by their places in the list.
    sources: frozenset[int]


class Room(NamedTuple):
    """The tiles of a chip that can reach each other, and the most that can merge their sums."""

    tiles: int
    cluster: int

    def for_clusters(self, sizes: Sequence[int]) -> int:
        """Return the tiles of a program. The piece of a cut cluster must hang together."""
        return self.cluster if max(sizes, default=0) > self.cluster else self.tiles


def has_faults(chip: Chip) -> bool:
    return bool(chip.dead_tiles or chip.dead_links)


def room_of(chip: Chip) -> Room:
    """Return that of a chip with a mesh. A dead tile still forwards packets, but no sums."""
    width, height = chip.mesh.width, chip.mesh.height
    if not has_faults(chip):
        return Room(width * height, width * height)
    import networkx as nx

    mesh = nx.grid_2d_graph(width, height)
    mesh.remove_edges_from((a, b) for a, b in map(MeshEdge.from_message, chip.dead_links))
    live = set(mesh) - set(map(PhysicalTile.from_message, chip.dead_tiles))
    island = max((part & live for part in nx.connected_components(mesh)), key=len)
    joined = nx.connected_components(mesh.subgraph(island))
    return Room(len(island), max(map(len, joined), default=0))


def latest_ends(sizes: Sequence[int], capacity: int) -> list[int]:
    """Fill programs one after another, and return how many tiles there are at the end of each."""
    ends, done, start = [], 0, 0
    for size in sizes:
        if size <= capacity < done + size - start:
            ends.append(start := done)
        done += size
        while done - start > capacity:
            ends.append(start := start + capacity)
    return [*ends, done]


def is_partitioned(options: CompileOptions) -> bool:
    return options.chips > 1 or options.auto_chips or options.reprogram


def programs_on(count: int, options: CompileOptions) -> list[Program]:
    chips = count if options.auto_chips else min(options.chips or 1, count)
    return [Program(chip=number % chips, phase=number // chips) for number in range(count)]


def most_programs(fewest: int, options: CompileOptions) -> int:
    """Return how many there can be without a further chip or phase, if one copy takes `fewest`."""
    chips = fewest if options.auto_chips else options.chips or 1
    return chips * divide_up(fewest, chips) if options.reprogram else chips


def chips_and_phases(programs: Sequence[Program]) -> tuple[int, int]:
    if not programs:
        return 1, 1
    return max(program.chip for program in programs) + 1, programs[-1].phase + 1


def batch_of(programs: Sequence[Program], options: CompileOptions) -> int:
    """Return Deployment.batch."""
    return options.batch or 1 if chips_and_phases(programs)[1] > 1 else 0


def program_ranges(tiles: Sequence[CTGTile] | Sequence[DeployedTile]) -> list[range]:
    """Return the numbers of each program's tiles. A mapping without tiles has one empty program."""
    ranges = [range(0)]
    for _, own in groupby(tile.program for tile in tiles):
        ranges.append(range(ranges[-1].stop, ranges[-1].stop + sum(1 for _ in own)))
    return ranges[1:] or ranges
