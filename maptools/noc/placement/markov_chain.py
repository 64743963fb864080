"""One Markov chain of simulated annealing, and the problem that all chains share."""

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from maptools.noc.mesh import Floats, Ints, Mask, MeshGraph
from maptools.noc.netlist import Netlist
from maptools.noc.placement.metropolis import count_excess, run_round
from maptools.noc.placement.state import (
    MAX_MOVED,
    ChangeScratch,
    Groups,
    MeshArrays,
    Move,
    Placement,
    TreeScratch,
)
from maptools.noc.rng import Rng, new_rng
from maptools.support.kernels import announce_builds
from maptools.support.progress import Progress

# A straight gap has one shortest route, so a heavy net there often raises the peak or must go
# around. This fraction of a link favours gaps with a bend, which have two.
_STRAIGHT_GAP = 0.375
_HEAVY_SHARE = 0.2
# A larger netlist gets its overall shape from global placement.
_MOST_TILES_TO_MELT = 500
# The tiles of a larger group stay where that put them, since its exact price takes too long.
_MOST_TO_PRICE = 120
_LEAST_DIFFICULTY = 300


def _flatten(lists: list[list[int]]) -> tuple[Ints, Ints]:
    starts = np.array([0, *itertools.accumulate(map(len, lists))], np.int32)
    return starts, np.fromiter(itertools.chain.from_iterable(lists), np.int32)


def _ints(count: int) -> Ints:
    return np.zeros(count, np.int32)


class Problem:
    """The netlist and the mesh in the arrays that the kernels take."""

    def __init__(self, netlist: Netlist, mesh: MeshGraph, usable: Mask) -> None:
        self.tiles = len(netlist.tiles)
        self.clusters = len(netlist.clusters)
        self.mesh = MeshArrays(
            mesh.width,
            mesh.height,
            mesh.x,
            mesh.y,
            mesh.neighbours,
            usable,
            mesh.has_dead_link,
        )
        members = netlist.groups()
        memberships: list[list[int]] = [[] for _ in range(self.tiles + 1)]
        for group, tiles in enumerate(members):
            for tile in tiles if len(tiles) > 1 else ():
                memberships[tile].append(group)
        self.net_loads: Floats = np.array([max(net.load, 1) for net in netlist.nets], np.float64)
        heavy = self.net_loads >= _HEAVY_SHARE * max(self.net_loads, default=0.0)
        straight_gap = np.zeros(len(members))
        straight_gap[self.clusters :] = _STRAIGHT_GAP * heavy
        self.groups = Groups(*_flatten(members), straight_gap, *_flatten(memberships))
        self.sizes = np.diff(self.groups.member_start)
        self.cluster_of = _ints(self.tiles)
        for number, cluster in enumerate(netlist.clusters):
            self.cluster_of[cluster] = number

        # What pulls a cluster apart is the heaviest net on it, so that is its own load.
        cluster_loads = np.full(self.clusters, min(self.net_loads, default=1.0))
        ends = self.cluster_of[self.groups.members[self.tiles :]]
        np.maximum.at(cluster_loads, ends, self.net_loads.repeat(self.sizes[self.clusters :]))
        self.loads: Floats = np.concatenate([cluster_loads, self.net_loads])
        self.tile_loads: Floats = self.loads[self.cluster_of]
        ranked = np.sort(self.tile_loads)
        self.light_and_heavy = ranked[self.tiles // 10], ranked[self.tiles * 19 // 20]
        self.melts = self.tiles <= _MOST_TILES_TO_MELT
        self.is_pinned = np.zeros(self.tiles, np.bool_)
        if not self.melts:
            self.is_pinned[self.groups.members[self.sizes.repeat(self.sizes) > _MOST_TO_PRICE]] = (
                True
            )
        # Few groups leave little to arrange, however many tiles they have.
        self.difficulty = _LEAST_DIFFICULTY + math.sqrt(self.tiles * len(members))


def build_kernels(problem: Problem, nodes: list[int], progress: Progress) -> None:
    """Load or compile the kernels on this thread, where that can be reported."""
    with announce_builds(progress):
        MarkovChain(problem, nodes, new_rng(0)).run(problem.loads, problem.cluster_of, 0)


class MarkovChain:
    """A layout with its own generator and scratch, so that chains can run side by side."""

    def __init__(self, problem: Problem, nodes: ArrayLike, rng: Rng) -> None:
        self.problem, self.rng = problem, rng
        mesh, groups = problem.mesh, len(problem.sizes)
        self.placement = Placement(_ints(problem.tiles + 1), _ints(len(mesh.x)), np.zeros(groups))
        self.nodes = self.placement.node_of[:-1]
        self.cluster_excess = self.placement.excess[: problem.clusters]
        # Multiplies the weight of each cluster; it grows while that stays split.
        self.penalty = np.ones(problem.clusters)
        self.smoothed_cost = 0.0
        self._move = Move(_ints(MAX_MOVED), _ints(MAX_MOVED), _ints(MAX_MOVED))
        touched = len(problem.groups.memberships)
        self._change = ChangeScratch(_ints(touched), np.zeros(touched), np.zeros(groups, np.uint64))
        largest = int(problem.sizes.max())
        self._trees = TreeScratch(
            0,
            _ints(largest),
            _ints(largest),
            np.zeros(len(mesh.x) + 2, np.int64),
            _ints(largest),
            _ints(largest),
            _ints(len(mesh.x) + 1),
        )
        self.load(nodes)

    def load(self, nodes: ArrayLike) -> None:
        self.nodes[:] = nodes
        self.placement.tile_at[:] = self.problem.tiles
        self.placement.tile_at[self.nodes] = np.arange(self.problem.tiles)
        count_excess(self.problem.mesh, self.problem.groups, self.placement, self._trees)

    def set_spanning_limit(self, spanning_up_to: int) -> None:
        """Price groups up to this size by spanning trees from now on."""
        self._trees = self._trees._replace(spanning_up_to=spanning_up_to)
        self.load(self.nodes)

    def copy_from(self, other: "MarkovChain") -> None:
        self.nodes[:] = other.nodes
        self.placement.tile_at[:] = other.placement.tile_at
        self.placement.excess[:] = other.placement.excess
        self.penalty[:] = other.penalty
        self.smoothed_cost = other.smoothed_cost

    def run(self, weights: Floats, picks: Ints, moves: int) -> None:
        """No move is made if `picks` is empty."""
        problem, scratch = self.problem, (self._move, self._change, self._trees)
        mesh = problem.mesh._replace(usable=problem.mesh.usable.copy())
        mesh.usable[self.nodes[problem.is_pinned]] = False
        moves *= len(picks) > 0
        run_round(mesh, problem.groups, self.placement, weights, picks, moves, self.rng, *scratch)

    def excess_traffic(self) -> float:
        """Return the traffic above the bound; infinity while a cluster is split."""
        if self.cluster_excess.any():
            return math.inf
        return float(
            (self.problem.net_loads * self.placement.excess[self.problem.clusters :]).sum()
        )
