"""Moving a layout off a chip's faults, with as few moves as a shortest-ripple search finds.

A cluster that has lost a site takes one at its border. Its owner does the same, and so on, until
a site is free. A cluster of one tile can jump to any free site, which keeps most ripples short.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from maptools.core.errors import FitError
from maptools.core.geometry import LogicalTile
from maptools.noc.mesh import MeshGraph
from maptools.noc.netlist import Net, Netlist
from maptools.noc.placement.legalizer import Legalizer
from maptools.support.progress import silent
from maptools.v1.chip_pb2 import Chip
from maptools.v1.ctg_pb2 import CTG
from maptools.v1.noc_pb2 import Layout

# A cluster, and the node that it takes.
Ripple = list[tuple[int, int]]
_PATIENCE = 2_000


def relocate_tiles(ctg: CTG, layout: Layout, chip: Chip) -> Layout:
    """Return a legal layout on the chip's mesh."""
    mesh = MeshGraph(chip.mesh.width, chip.mesh.height, chip)
    places = {
        LogicalTile.from_message(entry.logical): (entry.physical.x, entry.physical.y)
        for entry in layout.placements
    }
    moved = Layout(mesh=chip.mesh)
    for netlist in Netlist.of_programs(ctg):
        nodes = _Relocation(netlist, mesh, [places[tile] for tile in netlist.tiles]).run()
        for tile, node in zip(netlist.tiles, nodes, strict=True):
            physical = mesh.position(node).to_message()
            moved.placements.add(logical=tile.to_message(), physical=physical)
    return moved


class _Relocation:
    """It works on the clusters' footprints, and gives the tiles their nodes at the end."""

    def __init__(self, netlist: Netlist, mesh: MeshGraph, places: list[tuple[int, int]]) -> None:
        self._netlist, self._mesh, self._places = netlist, mesh, places
        self._homes = [
            mesh.node(x, y) if x < mesh.width and y < mesh.height else -1 for x, y in places
        ]
        self._usable = self._sites()
        self._footprints = [
            {self._homes[tile] for tile in cluster} & self._usable for cluster in netlist.clusters
        ]
        for footprint in self._footprints:
            for loose in mesh.components_of(sorted(footprint))[1:]:
                footprint.difference_update(loose)
        self._owners = {node: at for at, own in enumerate(self._footprints) for node in own}
        self._nets: dict[int, list[Net]] = defaultdict(list)
        for net in netlist.nets:
            for tile in {net.source, *net.targets}:
                self._nets[tile].append(net)

    def _sites(self) -> set[int]:
        """Return the live nodes of the piece of the mesh that has room, and most of the tiles."""
        mesh, needed, homes = self._mesh, len(self._homes), set(self._homes)
        pieces = [{node for node in piece if mesh.live[node]} for piece in mesh.components()]
        sites = max(pieces, key=lambda piece: (len(piece) >= needed, len(piece & homes)))
        if len(sites) < needed:
            raise FitError(
                f"the mapping has {needed:,} tiles on a chip, and only {max(map(len, pieces)):,} "
                f"of the die's {mesh} mesh are live and can reach each other; compile the model "
                "for this die, with --chips or --reprogram",
                "mesh",
            )
        return sites

    def run(self) -> list[int]:
        clusters = self._netlist.clusters
        # The largest first, since they have the fewest ways out.
        for number in sorted(range(len(clusters)), key=lambda at: -len(clusters[at])):
            while len(self._footprints[number]) < len(clusters[number]):
                if not (ripple := self._shortest_ripple(number)):
                    return self._by_force()
                for taker, node in ripple:
                    if node in self._owners:
                        self._footprints[self._owners[node]].remove(node)
                    self._footprints[taker].add(node)
                    self._owners[node] = taker
        return self._nodes(self._footprints)

    def _shortest_ripple(self, cluster: int) -> Ripple:
        """Among the shortest, return the one that adds the least traffic."""
        ripples = [[(cluster, node)] for node in self._reach(self._footprints[cluster])]
        seen = {ripple[0][1] for ripple in ripples}
        while ripples:
            if ended := [ripple for ripple in ripples if ripple[-1][1] not in self._owners]:
                return min(ended, key=self._cost)
            longer: list[Ripple] = []
            for ripple in ripples:
                owner = self._owners[node := ripple[-1][1]]
                rest = self._footprints[owner] - {node}
                is_new = all(taker != owner for taker, _ in ripple)
                if is_new and (not rest or self._mesh.is_connected(sorted(rest))):
                    taken = {taken for _, taken in ripple}
                    reach = [n for n in self._reach(rest) if n not in seen and n not in taken]
                    # Any number of ripples may end on a free node.
                    seen.update(n for n in reach if n in self._owners)
                    longer += ([*ripple, (owner, there)] for there in reach)
            ripples = longer
        return []

    def _reach(self, footprint: set[int]) -> list[int]:
        """Return the nodes by which a footprint can grow. An empty one may go to any free node."""
        if not footprint:
            return sorted(self._usable - self._owners.keys())
        heads = self._mesh.heads
        around = {there for node in footprint for there in heads[4 * node : 4 * node + 4]}
        return sorted(around & self._usable - footprint)

    def _cost(self, ripple: Ripple) -> tuple[int, int]:
        clusters, moves, traffic = self._netlist.clusters, 0, 0
        for step, (taker, node) in enumerate(ripple):
            kept = self._footprints[taker] - ({ripple[step - 1][1]} if step else set())
            loose = [tile for tile in clusters[taker] if self._homes[tile] not in kept]
            moves += all(self._homes[tile] != node for tile in loose)
            traffic += min(self._traffic(tile, node) for tile in loose or clusters[taker])
        return moves, traffic

    def _traffic(self, tile: int, node: int) -> int:
        """Estimate that of a tile's nets: it joins each at the nearest of the other pins."""
        x, y = self._mesh.position(node)
        return sum(
            net.load * min(abs(x - px) + abs(y - py) for px, py in pins)
            for net in self._nets[tile]
            if (pins := [self._places[pin] for pin in (net.source, *net.targets) if pin != tile])
        )

    def _nodes(self, footprints: Iterable[set[int]]) -> list[int]:
        nodes = list(self._homes)
        for cluster, footprint in zip(self._netlist.clusters, footprints, strict=True):
            free = sorted(footprint.difference(self._homes[tile] for tile in cluster))
            for tile in cluster:
                if self._homes[tile] not in footprint:
                    nodes[tile] = min(free, key=lambda node: self._traffic(tile, node))
                    free.remove(nodes[tile])
        return nodes

    def _by_force(self) -> list[int]:
        """Where no ripple is left, let the legalizer tear clusters apart."""
        clusters, free = self._netlist.clusters, sorted(self._usable - self._owners.keys())
        filled = [
            own | {free.pop() for _ in range(len(cluster) - len(own))}
            for cluster, own in zip(clusters, self._footprints, strict=True)
        ]
        usable = np.isin(np.arange(self._mesh.node_count), list(self._usable))
        legalizer = Legalizer(self._netlist, self._mesh, usable, self._nodes(filled), 0)
        if (nodes := legalizer.run(_PATIENCE, silent)) is None:
            largest = max(map(len, clusters))
            raise FitError(
                f"found no way to keep every cluster, of up to {largest} tiles, connected between "
                "the die's faults; compile the model for this die",
                "mesh",
            )
        return self._nodes({nodes[tile] for tile in cluster} for cluster in clusters)
