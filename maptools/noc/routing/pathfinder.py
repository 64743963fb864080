"""The routing methods that search: OCR, and PathFinder (negotiated congestion routing).

PathFinder lets nets share links at first. It then raises the cost of what is congested, and rips
up and reroutes the nets there, until no congestion is left.
"""

import math
from typing import NamedTuple

from maptools.noc.mesh import Ints, MeshGraph
from maptools.noc.netlist import Net
from maptools.noc.routing.congestion import Congestion
from maptools.noc.routing.virtual_channels import assign_channels
from maptools.support.progress import Progress

# The share of traffic that it is worth adding to save a channel, and to lower the peak by 1%.
_CHANNEL_WEIGHT = 0.01
_PEAK_WEIGHT = 0.0005
# At normal effort: a goal is given up after this many rounds without progress, or reroutes.
_ROUNDS = 30
_REROUTES, _REROUTES_PER_NET = 2_000, 4
_PATIENCE_OVER_LIMIT = 4
# No further channel is tried after this many reroutes in all, so that time grows like the mesh.
_ALL_REROUTES, _ALL_REROUTES_PER_NODE = 40_000, 0.5
# Costs grow with every round, and must stay finite.
_MOST_ROUNDS = 1_000
# Searches for each tree.
_TRIES = 24
_TRIES_IN_CONFLICT = 3
_PEAK_ATTEMPTS = 4
_STEPS = 3
_FEW_CHANNELS = 6
# A failure takes a negotiation's whole budget, so only a limit on channels is worth more of them.
_FAILED_STRIDES = 2


class Solution(NamedTuple):
    trees: list[Ints]
    channels: list[int]
    hop_load: float
    peak_load: float

    @property
    def channel_count(self) -> int:
        return max(self.channels) + 1

    @property
    def traffic_score(self) -> float:
        return math.log(self.hop_load) + 100 * _PEAK_WEIGHT * math.log(self.peak_load)

    def load_rank(self, mesh: MeshGraph) -> tuple[float, float]:
        """Lower is better. The rate comes before the traffic."""
        return max(self.peak_load - mesh.capacity, 0), self.traffic_score

    def rank(self, mesh: MeshGraph) -> tuple[float, float, float]:
        """Lower is better. The chip's limit on channels comes first."""
        over = max(self.channel_count - mesh.channel_limit, 0)
        overload, traffic = self.load_rank(mesh)
        return over, overload, traffic + _CHANNEL_WEIGHT * self.channel_count


def route_ocr(nets: list[Net], mesh: MeshGraph, progress: Progress) -> list[list[int]]:
    congestion = Congestion(nets, mesh, 0)
    congestion.route_heaviest_first(progress)
    return [tree.tolist() for tree in congestion.trees]


class PathFinder:
    """Shortens the trees, then lowers the peak load, then takes away virtual channels."""

    def __init__(
        self, nets: list[Net], mesh: MeshGraph, work: float, seed: int, progress: Progress
    ) -> None:
        self._congestion = Congestion(nets, mesh, seed)
        self._mesh, self._limit, self._progress = mesh, mesh.channel_limit, progress
        self._rounds = math.ceil(_ROUNDS * math.sqrt(work))
        self._tries = math.ceil(_TRIES * math.sqrt(work))
        self._patience = math.sqrt(work)
        self._step, self._reroutes = 0, 0.0

    def run(self) -> Solution:
        """Return the best routes found. They may exceed the limit on channels."""
        congestion = self._congestion
        congestion.route_heaviest_first(self._progress)
        first = self._solution()
        self._shorten(self._tries)
        shortest = self._solution()
        level = self._lower_peak(shortest)
        solutions = [first, shortest, self._drop_channels(level, level.peak_load)]
        if solutions[-1].channel_count > self._limit:
            # The chip's limit comes before the peak.
            solutions.append(self._drop_channels(solutions[-1], math.inf))
        self._progress("routing", _STEPS, _STEPS)
        return min(solutions, key=self._rank)

    def _rank(self, solution: Solution) -> tuple[float, float, float]:
        return solution.rank(self._mesh)

    def _solution(self) -> Solution:
        congestion = self._congestion
        trees = list(congestion.trees)
        if congestion.has_channels:
            channels = list(congestion.channels)
        else:
            channels = assign_channels(congestion.nets, [tree.tolist() for tree in trees])
        return Solution(trees, channels, congestion.hop_load(), congestion.peak_load())

    def _lower_peak(self, best: Solution) -> Solution:
        """Aim for the bound; where that fails or costs too much, search between it and the peak."""
        self._step = 1
        mesh, too_low = self._mesh, max(self._congestion.loads)
        capacity = max(too_low, mesh.capacity) if best.peak_load > mesh.capacity else too_low
        for _ in range(_PEAK_ATTEMPTS):
            if best.peak_load <= too_low:
                break
            self._congestion.restart(best.trees, capacity)
            solution = self._solution() if self._negotiate() else best
            if solution.load_rank(mesh) < best.load_rank(mesh):
                best = solution
            else:
                too_low = capacity
            capacity = (too_low + best.peak_load) / 2
        return best

    def _drop_channels(self, best: Solution, capacity: float) -> Solution:
        self._step = 2
        fewest, stride = self._congestion.fewest_channels(), best.channel_count
        budget = self._patience * (_ALL_REROUTES + _ALL_REROUTES_PER_NODE * self._mesh.node_count)
        failures, at_start = 0, self._reroutes
        while best.channel_count > fewest and stride and failures < _FAILED_STRIDES:
            # Far above the fewest, channels are easy to save, and each step costs a negotiation.
            stride = min(stride, max((best.channel_count - max(fewest, _FEW_CHANNELS)) * 2 // 3, 1))
            count, is_over = best.channel_count - stride, best.channel_count > self._limit
            if self._reroutes - at_start >= budget and not is_over:
                break
            channels = [
                channel if channel < count else index % count
                for index, channel in enumerate(best.channels)
            ]
            self._congestion.restart(best.trees, capacity, channels)
            found = self._negotiate(_PATIENCE_OVER_LIMIT if is_over else 1)
            if found and self._rank(solution := self._solution()) < self._rank(best):
                best = solution
            else:
                stride //= 2
                failures += not is_over
        return best

    def _negotiate(self, patience: int = 1) -> bool:
        """Raise costs and reroute until nothing is overloaded or shared. Tell if that came."""
        congestion = self._congestion
        fewest, stalled, at_start = math.inf, 0, self._reroutes
        all_once = congestion.work_of_a_round()
        budget = self._patience * patience * (_REROUTES + _REROUTES_PER_NET * all_once)
        for _ in range(_MOST_ROUNDS):
            congested = congestion.raise_costs()
            if not congested:
                congestion.forbid_congestion()
                self._shorten(self._tries // 4)
                return True
            stalled = 0 if len(congested) < fewest else stalled + 1
            fewest = min(fewest, len(congested))
            if stalled > self._rounds * patience or self._reroutes - at_start > budget:
                return False
            self._progress("routing", self._step, _STEPS)
            self._reroutes += sum(map(congestion.search_work, congested))
            congestion.reroute_congested(congested, _TRIES_IN_CONFLICT)
        return False

    def _shorten(self, tries: int) -> None:
        self._progress("routing", self._step, _STEPS)
        congestion = self._congestion
        for index in congestion.heaviest_first:
            if len(congestion.trees[index]) > len(congestion.nets[index].targets):
                congestion.reroute(index, tries)
