"""The annealer's schedule: how many moves each round has, and what each group weighs in it."""

import math
from abc import ABC, abstractmethod

import numpy as np

from maptools.noc.mesh import Floats, Ints
from maptools.noc.placement.markov_chain import MarkovChain, Problem

# Moves for each tile at normal effort: fewer for small netlists, which need no more, and for
# large ones and large groups, so that time grows more slowly than the netlist.
_MOVES_PER_TILE = 40_000
_SMALL_NETLIST_FACTOR = 12
_LARGE_NETLIST = 300
_MANY_PEERS = 30
# With fewer moves for each tile than this, one longer run beats one more chain.
_MOVES_PER_TILE_AND_CHAIN = 5_000
_MAX_CHAINS = 8
_FEWEST_ROUNDS, _MOST_ROUNDS = 12, 96
_REFINING_SHARE = 0.05

# Loads span orders of magnitude. With true weights, heavy nets would freeze long before the rest.
_LOAD_EXPONENT = 0.55
# The first temperature is relative to the heavy tiles, and the last to the light ones.
_HOT, _COLD = 0.85, 0.33
# Up to this many tiles there are moves enough to melt the start and find a better overall shape.
_MELT_UP_TO, _MELTING_HOT = 120, 1.4
# A cluster's weight relative to its heaviest net, first and last. Low, so tiles can pass through.
_LOOSE, _TIGHT = 0.6, 1.0
# Larger clusters weigh more: once scattered, they take too long to gather.
_SMALL_CLUSTER = 8.0
# Weights over temperature at which a cluster is still molten, begins to set, and is frozen.
_MOLTEN, _SETTING, _FROZEN = 1.3, 2.4, 9.0
# How often the tiles of such clusters are picked.
_MOLTEN_PICKS, _LIVELY_PICKS, _FROZEN_PICKS = 2, 8, 3
_PENALTY_GROWTH, _PENALTY_DECAY, _LEGALIZING_GROWTH = 1.15, 0.98, 1.3
_LEGALIZING_MOVES_PER_TILE = 100
_COST_SMOOTHING = 0.7
_FORBIDDEN = 1e30
# While cooling, groups up to this size are priced by spanning trees.
SPANNING_UP_TO = 96

# Tempering's work, in the peers of the tiles that it moves.
_PEERS_PER_UNIT, _PEERS_OF_NO_MOVE, _QUICK_GROUP = 70_000, 10, 48
_TEMPERING_EXPONENT, _WARM, _COOL = 0.1, 0.42, 0.19
_TEMPERING_TIGHTNESS, _TEMPERING_GROWTH = (1.55, 2.0), 1.08
_TEMPERING_REFINING_SHARE = 0.17
_PICK_EXPONENT, _SPLIT_PICKS, _PICKS_PER_TILE = 0.65, 2.5, 4


class Schedule(ABC):
    """`elapsed` runs from 0 to 1 in each phase: cooling, and then refining."""

    def __init__(
        self, problem: Problem, moves: float, exponent: float, refining: float, chains: int = 1
    ) -> None:
        self._problem, self.chains = problem, chains
        self.cooling_rounds = int(min(max(moves // 1000, _FEWEST_ROUNDS), _MOST_ROUNDS))
        self.refining_rounds = math.ceil(self.cooling_rounds * refining)
        self.moves = math.ceil(moves / (self.cooling_rounds + self.refining_rounds))
        self._tiles: Ints = np.arange(problem.tiles, dtype=np.int32)
        self._picks = self._tiles
        light, heavy = problem.light_and_heavy
        self._loads: Floats = problem.loads / light
        self._weights: Floats = self._loads**exponent
        self._heavy = (heavy / light) ** exponent
        self._stiffness = np.maximum(problem.sizes[: problem.clusters] / _SMALL_CLUSTER, 1) ** 1.5

    @abstractmethod
    def cool(self, elapsed: float, chain: MarkovChain) -> None:
        """Anneal with clusters that may split, at a penalty that rises while they stay so."""

    def legalize(self, chain: MarkovChain) -> None:
        """Move only the tiles of split clusters, at an ever higher penalty."""
        split = chain.cluster_excess > 0
        chain.penalty[split] *= _LEGALIZING_GROWTH
        weights = self._weights / _COLD
        weights[: self._problem.clusters] *= self._stiffness * chain.penalty * _TIGHT
        picks = self._tiles[split[self._problem.cluster_of] & ~self._problem.is_pinned]
        chain.run(weights, picks, min(_LEGALIZING_MOVES_PER_TILE * len(picks), self.moves))

    def refine(self, elapsed: float, chain: MarkovChain) -> None:
        """Anneal a legal layout on the true loads, by moves that keep it legal."""
        weights = self._loads / between(_COLD, _COLD / 5, elapsed)
        weights[: self._problem.clusters] = _FORBIDDEN
        chain.run(weights, self._picks, self.moves)


class Melting(Schedule):
    """For a netlist that is small enough to find its overall shape at exact prices."""

    def __init__(self, problem: Problem, work: float) -> None:
        tiles = problem.tiles
        peers = float((problem.sizes.astype(np.float64) ** 2).sum()) / tiles
        per_tile = work * min(
            _SMALL_NETLIST_FACTOR * tiles**2,
            _MOVES_PER_TILE * min(1, (_LARGE_NETLIST / tiles) ** 0.5),
        )
        per_tile *= min(1, _MANY_PEERS / peers)
        chains = int(min(max(per_tile // _MOVES_PER_TILE_AND_CHAIN, 1), _MAX_CHAINS))
        super().__init__(
            problem, tiles * per_tile / chains, _LOAD_EXPONENT, _REFINING_SHARE, chains
        )
        melt = tiles <= _MELT_UP_TO
        self._molten_picks = _LIVELY_PICKS if melt else _MOLTEN_PICKS
        self._hottest = (_MELTING_HOT if melt else _HOT) * self._heavy

    def cool(self, elapsed: float, chain: MarkovChain) -> None:
        weights = self._weights / between(self._hottest, _COLD, elapsed)
        clusters, split = weights[: self._problem.clusters], chain.cluster_excess > 0
        chain.penalty *= np.where(split & (clusters > _SETTING), _PENALTY_GROWTH, _PENALTY_DECAY)
        np.maximum(chain.penalty, 1, out=chain.penalty)
        picks = np.where(clusters < _MOLTEN, self._molten_picks, _LIVELY_PICKS)
        picks[(clusters > _FROZEN) & ~split] = _FROZEN_PICKS
        clusters *= self._stiffness * chain.penalty * between(_LOOSE, _TIGHT, elapsed)
        chain.run(weights, self._tiles.repeat(picks[self._problem.cluster_of]), self.moves)
        cost = float((self._weights * chain.placement.excess).sum())
        chain.smoothed_cost = _COST_SMOOTHING * chain.smoothed_cost + cost


class Tempering(Schedule):
    """For a layout that has its overall shape. It is warmed only so far that this stays."""

    def __init__(self, problem: Problem, work: float) -> None:
        # A move takes about as long as the groups of its tiles are large.
        sizes = problem.sizes.astype(np.float64)
        times = (sizes * np.maximum(sizes / _QUICK_GROUP, 1)).repeat(problem.sizes)
        costs = _PEERS_OF_NO_MOVE + np.bincount(problem.groups.members, times, problem.tiles)
        self._worth = problem.tile_loads**_PICK_EXPONENT / np.sqrt(costs)
        self._worth[problem.is_pinned] = 0
        cost = np.average(costs, weights=self._worth) if self._worth.any() else math.inf
        moves = work * _PEERS_PER_UNIT * problem.difficulty / cost
        super().__init__(problem, moves, _TEMPERING_EXPONENT, _TEMPERING_REFINING_SHARE)
        self._picks = weighted_picks(self._worth)

    def cool(self, elapsed: float, chain: MarkovChain) -> None:
        weights = self._weights / between(_WARM * self._heavy, _COOL, elapsed)
        split = chain.cluster_excess > 0
        chain.penalty[split] *= _TEMPERING_GROWTH
        weights[: len(split)] *= chain.penalty * between(*_TEMPERING_TIGHTNESS, elapsed)
        urgency = np.where(split[self._problem.cluster_of], _SPLIT_PICKS, 1)
        chain.run(weights, weighted_picks(self._worth * urgency), self.moves)


def weighted_picks(weights: Floats) -> Ints:
    """Return a list of tiles in which each comes up about in proportion to its weight."""
    ends = np.rint(np.cumsum(weights) * (_PICKS_PER_TILE / (weights.mean() or 1))).astype(np.int64)
    return np.arange(len(weights), dtype=np.int32).repeat(np.diff(ends, prepend=0))


def between(first: float, last: float, elapsed: float) -> float:
    return float(first * (last / first) ** elapsed)
