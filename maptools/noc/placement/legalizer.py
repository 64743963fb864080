"""Legalization by ripple moves: detached tiles rejoin their cluster, and others step aside."""

import random
from collections import Counter

from maptools.noc.mesh import Mask, MeshGraph
from maptools.noc.netlist import Netlist
from maptools.support.progress import Progress

# How often a stuck cluster starts again somewhere else, and does not force its way out.
_RESTART_CHANCE = 0.3
# In one search: the times that a cluster gives way, times the square of its size.
_EFFORT_FOR_A_CLUSTER = 32**3


class Legalizer:
    """Rips up detached tiles and places them again. What is on the mesh is always legal."""

    def __init__(
        self, netlist: Netlist, mesh: MeshGraph, usable: Mask, nodes: list[int], seed: int
    ) -> None:
        self._mesh, self._usable, self._rng = mesh, usable, random.Random(seed)
        self._cluster_of = {
            tile: number for number, cluster in enumerate(netlist.clusters) for tile in cluster
        }
        self._tile_at = {node: tile for tile, node in enumerate(nodes)}
        self._footprints = [{nodes[tile] for tile in cluster} for cluster in netlist.clusters]
        self._unplaced: list[int] = []
        for footprint in self._footprints:
            self._keep_largest_component(footprint)

    def run(self, patience: int, progress: Progress) -> list[int] | None:
        """Return the node of each tile, or None once a cluster has been stuck `patience` times."""
        total = len(self._unplaced)
        while self._unplaced:
            progress("joining clusters", max(total - len(self._unplaced), 0), total)
            tile = self._unplaced.pop()
            if ripple := self._find_ripple(self._cluster_of[tile]):
                for node in ripple:
                    displaced = self._rip_up(node) if node in self._tile_at else -1
                    self._place(tile, node)
                    tile = displaced
            elif (patience := patience - 1) < 0:
                return None
            else:
                self._force(tile)
        return sorted(self._tile_at, key=self._tile_at.__getitem__)

    def _find_ripple(self, cluster: int) -> list[int] | None:
        """Find nodes such that `cluster` takes the first, whose owner takes the next, and so on.

        The last is free. No cluster takes part twice, and each stays connected.
        """
        ripples = [([node], {cluster}) for node in self._border(self._footprints[cluster])]
        seen = {ripple[0] for ripple, _ in ripples}
        effort: Counter[int] = Counter()
        for ripple, takers in ripples:
            node = ripple[-1]
            if node not in self._tile_at:
                return ripple
            owner = self._cluster_of[self._tile_at[node]]
            # Wherever a large cluster gives way, it can grow in about the same places.
            if owner in takers or effort[owner] > _EFFORT_FOR_A_CLUSTER:
                continue
            rest = self._footprints[owner] - {node}
            if rest and not self._mesh.is_connected(sorted(rest)):
                continue
            effort[owner] += len(rest) ** 2
            for there in self._border(rest or {node}):
                if there not in seen:
                    seen.add(there)
                    ripples.append(([*ripple, there], takers | {owner}))
        return None

    def _force(self, tile: int) -> None:
        """Give the tile a random node, at the cost of whichever cluster is there."""
        footprint = self._footprints[self._cluster_of[tile]]
        choices = self._border(footprint)
        if not choices or self._rng.random() < _RESTART_CHANCE:
            self._unplaced += [self._rip_up(node) for node in sorted(footprint)]
            choices = self._usable.nonzero()[0].tolist()
        node = self._rng.choice(choices)
        if node in self._tile_at:
            victim = self._rip_up(node)
            self._unplaced.insert(0, victim)
            self._keep_largest_component(self._footprints[self._cluster_of[victim]])
        self._place(tile, node)

    def _border(self, footprint: set[int]) -> list[int]:
        """Return the nodes by which a footprint can grow; for an empty one, all that are free."""
        if not footprint:
            return [
                node for node in self._usable.nonzero()[0].tolist() if node not in self._tile_at
            ]
        around = {
            there for node in footprint for there in self._mesh.heads[4 * node : 4 * node + 4]
        }
        return [node for node in sorted(around - footprint) if node >= 0 and self._usable[node]]

    def _keep_largest_component(self, footprint: set[int]) -> None:
        for component in self._mesh.components_of(sorted(footprint))[1:]:
            self._unplaced += [self._rip_up(node) for node in component]

    def _rip_up(self, node: int) -> int:
        tile = self._tile_at.pop(node)
        self._footprints[self._cluster_of[tile]].remove(node)
        return tile

    def _place(self, tile: int, node: int) -> None:
        self._tile_at[node] = tile
        self._footprints[self._cluster_of[tile]].add(node)
