"""Population annealing: a few Markov chains cool together, and the best replace the worst.

Each chain has its own generator, so the result is the same on any number of threads.
"""

import bisect
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from maptools.noc.mesh import Mask, MeshGraph
from maptools.noc.netlist import Netlist
from maptools.noc.placement.global_placement import GlobalPlacer
from maptools.noc.placement.initial import start_layout
from maptools.noc.placement.legalizer import Legalizer
from maptools.noc.placement.markov_chain import MarkovChain, Problem, build_kernels
from maptools.noc.placement.schedule import SPANNING_UP_TO, Melting, Tempering
from maptools.noc.rng import new_rng
from maptools.support.cores import available_cores
from maptools.support.progress import Progress

_ELITES = 4
_SELECT_EVERY = 4
_LEGALIZING_ROUNDS = 10
_LEGALIZER_PATIENCE = 1_000
# A round of fewer moves is not worth a thread.
_MOVES_FOR_A_THREAD = 2_000


class Annealer:
    """Keeps the elites: the few legal layouts with the least traffic that it has seen."""

    def __init__(
        self,
        netlist: Netlist,
        mesh: MeshGraph,
        usable: Mask,
        work: float,
        seed: int,
        progress: Progress,
    ) -> None:
        self._legalizer = partial(Legalizer, netlist, mesh, usable, seed=seed)
        self._patience = math.ceil(_LEGALIZER_PATIENCE * max(work, 1))
        problem, start = Problem(netlist, mesh, usable), start_layout(netlist, mesh, usable)
        build_kernels(problem, start, progress)
        if not problem.melts:
            start = GlobalPlacer(problem, start, work, seed).run(progress)
        self._schedule = schedule = (Melting if problem.melts else Tempering)(problem, work)
        self._chains = [
            MarkovChain(problem, start, new_rng(seed, stream)) for stream in range(schedule.chains)
        ]
        self._threads = min(available_cores(), schedule.chains)
        self._progress = progress
        self._done, self._total = 0, schedule.cooling_rounds + schedule.refining_rounds
        # The excess traffic and the nodes of each, best first.
        self._elites: list[tuple[float, list[int]]] = []

    def run(self, baseline: list[int]) -> list[tuple[float, list[int]]]:
        """Return the best legal layouts, `baseline` included, as in `_elites`."""
        self._record(MarkovChain(self._chains[0].problem, baseline, new_rng(0)))
        self._record(self._chains[0])
        with ThreadPoolExecutor(self._threads) as pool:
            self._cool(pool)
            if not self._at_bound() and self._legalize(pool):
                rounds = self._schedule.refining_rounds
                for number in range(rounds):
                    self._advance(pool, partial(self._schedule.refine, (number + 1) / rounds))
                    self._done += 1
        self._progress("placing", self._total, self._total)
        return self._elites

    def _cool(self, pool: ThreadPoolExecutor) -> None:
        for chain in self._chains:
            chain.set_spanning_limit(SPANNING_UP_TO)
        rounds = self._schedule.cooling_rounds
        while self._done < rounds and not self._at_bound():
            self._advance(pool, partial(self._schedule.cool, self._done / (rounds - 1)))
            self._done += 1
            if self._done % _SELECT_EVERY == 0:
                ranked = sorted(self._chains, key=lambda chain: chain.smoothed_cost)
                for rank in range((len(ranked) + 2) // 4):
                    ranked[-1 - rank].copy_from(ranked[rank])

    def _legalize(self, pool: ThreadPoolExecutor) -> bool:
        for _ in range(_LEGALIZING_ROUNDS):
            if any(chain.cluster_excess.any() for chain in self._chains):
                self._advance(pool, self._schedule.legalize)
        for chain in self._chains:
            if chain.cluster_excess.any():
                nodes = self._legalizer(chain.nodes.tolist()).run(self._patience, self._progress)
                if nodes or self._elites:
                    chain.load(nodes or self._elites[0][1])
            chain.set_spanning_limit(0)
            self._record(chain)
        self._chains = [chain for chain in self._chains if chain.excess_traffic() < math.inf]
        return bool(self._chains)

    def _advance(self, pool: ThreadPoolExecutor, step: Callable[[MarkovChain], None]) -> None:
        self._progress("placing", self._done, self._total)
        parallel = self._threads > 1 and self._schedule.moves >= _MOVES_FOR_A_THREAD
        list(pool.map(step, self._chains) if parallel else map(step, self._chains))
        for chain in self._chains:
            self._record(chain)

    def _record(self, chain: MarkovChain) -> None:
        excess_traffic, elites = chain.excess_traffic(), self._elites
        if excess_traffic < (elites[-1][0] if len(elites) == _ELITES else math.inf):
            nodes = chain.nodes.tolist()
            if all(nodes != other for _, other in elites):
                bisect.insort(elites, (excess_traffic, nodes), key=lambda elite: elite[0])
                del elites[_ELITES:]

    def _at_bound(self) -> bool:
        return bool(self._elites) and self._elites[0][0] == 0
