"""Global placement: the overall shape of a large netlist, by annealing on estimates.

A large mesh is cut into strips, which anneal side by side against a snapshot of the others. Their
number depends only on the netlist, so the result is the same on any number of threads.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from maptools.noc.mesh import Floats, Ints, Mask
from maptools.noc.placement.markov_chain import Problem
from maptools.noc.placement.moments import MOMENTS, flood, swap_round
from maptools.noc.placement.schedule import between, weighted_picks
from maptools.noc.rng import Rng, new_rng
from maptools.support.cores import available_cores
from maptools.support.kernels import announce_builds
from maptools.support.progress import Progress

_TASK = "placing roughly"
_MOVES_PER_UNIT = 16_000
_FEWEST_MOVES = 1_500
_TEMPERATURES = 60
# The first is relative to the heavy tiles, and the last to the light ones.
_HOT, _COLD = 2.0, 0.23
# These pairs hold at the first and at the last temperature.
_LOAD_EXPONENT = 0.25, 0.65
_CLUSTER_WEIGHT = 0.3, 0.48
_CLUSTER_PIECE_WEIGHT = 0.52, 0.66
_STIFFNESS = 1.0, 0.56
_NET_WEIGHT, _NET_PIECE_WEIGHT = 1.1, 0.5
# The share of the growth in its tiles' spacing by which a tree grows.
_AREA_FACTOR = 0.68
_PICK_EXPONENT = 0.55
# A split cluster's weight grows once it is above this many temperatures.
_SETTING, _PENALTY_GROWTH, _PENALTY_DECAY = 1.6, 1.11, 0.98
_LEGALIZING_STEPS, _LEGALIZING_GROWTH = 30, 1.3
# The share of the tiles that it may leave apart from their clusters, for tempering to mend.
_MOST_STRAYS = 0.02
# The range limit follows the share of swaps that are taken, as in VPR.
_ACCEPTANCE = 0.24
_TILES_PER_STRIP, _MOST_STRIPS, _PASSES_OF_STRIPS = 2_000, 16, 4
_FIRST_STREAM = 100


class GlobalPlacer:
    def __init__(self, problem: Problem, start: list[int], work: float, seed: int) -> None:
        self._problem, mesh, clusters = problem, problem.mesh, problem.clusters
        # With a border around the mesh, and with the tile that stands on empty sites.
        self._xs, self._ys = (np.append(side[start] + 1, np.int32(0)) for side in (mesh.x, mesh.y))
        self._usable = np.pad(mesh.usable.reshape(mesh.height, mesh.width), 1)
        groups = problem.groups
        owners = np.arange(problem.tiles + 1).repeat(np.diff(groups.membership_start))
        sources = groups.members[groups.member_start[groups.memberships]]
        self._is_source = (groups.memberships >= clusters) & (sources == owners)

        counts = problem.sizes - (np.arange(len(problem.sizes)) >= clusters)
        self._moments = moments = np.zeros(len(counts), MOMENTS)
        moments["share"], moments["links"] = 1 / counts, counts - 1
        moments["span_factor"] = 12 * (counts - 1) / (counts + 1)  # exact for even spacing
        moments["area_factor"] = _AREA_FACTOR * (counts - 1)
        self._penalty = np.ones(clusters)

        strips = min(max(problem.tiles // _TILES_PER_STRIP, 1), _MOST_STRIPS)
        self._rngs = [new_rng(seed, _FIRST_STREAM + strip) for strip in range(strips)]
        self._passes = _PASSES_OF_STRIPS if strips > 1 else 1
        # Heavy tiles are worth more moves, but the lightest need some too, to form their clusters.
        worth = problem.tile_loads**_PICK_EXPONENT
        moves = work * _MOVES_PER_UNIT * problem.difficulty * worth / worth.sum()
        self._worth: Floats = np.maximum(moves, _FEWEST_MOVES * max(work, 1) ** 0.5)
        self._picks: Ints = np.zeros(0, np.int32)
        self._moves_per_pick = 0.0
        self._limit = self._widest = float(math.isqrt(problem.tiles))

    @property
    def _nodes(self) -> Ints:
        return (self._ys[:-1] - 1) * np.int32(self._problem.mesh.width) + self._xs[:-1] - 1

    def run(self, progress: Progress) -> list[int]:
        """Return a node for each tile. A few clusters may be split."""
        with announce_builds(progress):
            self._anneal(self._usable, self._picks, self._rngs[0])
            self._strays()
        with ThreadPoolExecutor(min(available_cores(), len(self._rngs))) as pool:
            for step in range(_TEMPERATURES + _LEGALIZING_STEPS):
                strays = self._strays()
                # What detailed placement cannot move, it cannot mend either.
                is_stuck = (strays & self._problem.is_pinned).any()
                if step >= _TEMPERATURES and not is_stuck and strays.mean() <= _MOST_STRAYS:
                    break
                self._weigh(step, strays)
                for number in range(self._passes):
                    progress(_TASK, min(step, _TEMPERATURES - 1), _TEMPERATURES)
                    self._sweep(pool, step * self._passes + number)
        progress(_TASK, _TEMPERATURES, _TEMPERATURES)
        return list(map(int, self._nodes))

    def _weigh(self, step: int, strays: Mask) -> None:
        """Set the weights and the picks. After the last temperature, only split clusters move."""
        elapsed, is_cold = min(step / (_TEMPERATURES - 1), 1), step >= _TEMPERATURES
        problem, moments, clusters = self._problem, self._moments, self._problem.clusters
        light, heavy = problem.light_and_heavy
        hottest = _HOT * (heavy / light) ** _LOAD_EXPONENT[0]
        exponent = _LOAD_EXPONENT[0] + elapsed * (_LOAD_EXPONENT[1] - _LOAD_EXPONENT[0])
        weights: Floats = (problem.loads / light) ** exponent / between(hottest, _COLD, elapsed)
        # The moments tell all there is to know of two tiles.
        is_large = problem.sizes > 2
        moments["weight"] = weights * np.where(is_large, _NET_WEIGHT, 1)
        moments["piece_weight"] = weights * is_large * _NET_PIECE_WEIGHT

        owners = problem.cluster_of
        strays = strays & (weights[owners] > _SETTING * (not is_cold))
        counts = np.bincount(owners, strays)
        is_late = counts > 0
        # However large a split cluster is, its strays get as many moves as all its tiles.
        urgency = 1 + strays * (problem.sizes[:clusters] / np.maximum(counts, 1))[owners]
        worth = self._worth * (is_late[owners] | (not is_cold))
        self._picks = weighted_picks(worth * urgency)
        self._moves_per_pick = worth.sum() / (len(self._picks) * _TEMPERATURES * self._passes)
        growth = (_LEGALIZING_GROWTH, 1) if is_cold else (_PENALTY_GROWTH, _PENALTY_DECAY)
        self._penalty *= np.where(is_late, *growth)
        np.maximum(self._penalty, 1, out=self._penalty)
        own, sizes = weights[:clusters] * self._penalty, problem.sizes[:clusters]
        # Each tile of a small cluster is pulled away by about as much, and has fewer to hold it.
        moments["weight"][:clusters] = own * between(*_CLUSTER_WEIGHT, elapsed) / np.cbrt(sizes / 8)
        moments["piece_weight"][:clusters] = own * between(*_CLUSTER_PIECE_WEIGHT, elapsed)
        moments["stiffness"][:clusters] = between(*_STIFFNESS, elapsed) / sizes**0.6

    def _strays(self) -> Mask:
        """Mark the tiles that are apart from their root, or those with it if they are fewer."""
        problem, nodes, owners = self._problem, self._nodes, self._problem.cluster_of
        cluster_at = np.full(len(problem.mesh.x), -1, np.int32)
        cluster_at[nodes] = owners
        roots = problem.groups.members[problem.groups.member_start[: problem.clusters]]
        flood(problem.mesh, cluster_at, nodes[roots])
        is_apart = cluster_at[nodes] >= 0
        is_most = 2 * np.bincount(owners, is_apart) > problem.sizes[: problem.clusters]
        return np.not_equal(is_apart, is_most[owners])

    def _sweep(self, pool: ThreadPoolExecutor, number: int) -> None:
        """Anneal each strip once. The cuts turn and shift, so that tiles can cross them."""
        axis, count = number % 2, len(self._rngs)
        along = (self._ys, self._xs)[axis][:-1]
        shares = (np.arange(1, count) + (number // 2 % 3 - 1) / 3) / count
        cuts = np.quantile(along, shares, method="lower")
        strip_of = np.searchsorted(cuts, np.arange(self._usable.shape[axis]))
        masks = [self._usable & np.expand_dims(strip_of == n, 1 - axis) for n in range(count)]
        owners = strip_of[along]
        picks = [self._picks[owners[self._picks] == strip] for strip in range(count)]
        results = list(pool.map(self._anneal, masks, picks, self._rngs))
        for strip, (xs, ys, _, _) in enumerate(results):
            own = np.flatnonzero(owners == strip)
            self._xs[own], self._ys[own] = xs[own], ys[own]
        taken, tried = sum(result[2] for result in results), sum(result[3] for result in results)
        change = (1 - _ACCEPTANCE + taken / max(tried, 1)) ** (1 / self._passes)
        self._limit = min(max(self._limit * change, 1), self._widest)

    def _anneal(self, is_open: Mask, picks: Ints, rng: Rng) -> tuple[Ints, Ints, int, int]:
        problem, xs, ys = self._problem, self._xs.copy(), self._ys.copy()
        netlist = self._moments.copy(), problem.groups, self._is_source, problem.clusters
        moves = int(self._moves_per_pick * len(picks))
        return xs, ys, *swap_round(*netlist, is_open, xs, ys, picks, moves, int(self._limit), rng)
