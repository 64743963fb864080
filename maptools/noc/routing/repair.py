"""Routing again only the connections that a moved tile or a dead link has broken."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Container

from maptools.core.geometry import LogicalTile, MeshEdge, PhysicalTile
from maptools.noc.mesh import STEPS, MeshGraph
from maptools.noc.netlist import Net
from maptools.noc.routing.router import merge_tree, route
from maptools.noc.routing.virtual_channels import Resource, find_users
from maptools.support.progress import Progress
from maptools.v1.chip_pb2 import Chip
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, CTG
from maptools.v1.noc_pb2 import Layout, Route, Routing

# A link of the old tree needs no router written, so it wins where all else is equal.
_OLD_LINK = 0.9
# In links: what it is worth to keep a connection's channel, and to open no further one.
_OTHER_CHANNEL, _NEW_CHANNEL = 0.5, 2.5


def repair_routes(
    ctg: CTG, before: Layout, routing: Routing, layout: Layout, chip: Chip, progress: Progress
) -> Routing:
    """Return routes for `layout`. Those that still hold after `before` stay as they are."""
    mesh = MeshGraph(layout.mesh.width, layout.mesh.height, chip)
    old_places, places = (_places(ctg, one) for one in (before, layout))
    nodes = [mesh.node(*place) for place in places]
    programs: dict[int, _Traffic] = defaultdict(lambda: _Traffic(mesh))
    repaired, broken = Routing(), []
    repaired.CopyFrom(routing)
    for each in repaired.routes:
        connection, links = ctg.connections[each.connection], _live_links(each, mesh)
        ends = (*connection.sources, *connection.targets)
        holds = len(links) == len(each.edges) and all(old_places[t] == places[t] for t in ends)
        if connection.kind != CONNECTION_KIND_MERGE:
            net = Net(connection.id, ends[0], list(ends[1:]), connection.load).renumber(nodes)
            traffic = programs[ctg.tiles[ends[0]].program]
            if holds and each.virtual_channel < mesh.channel_limit:
                traffic.occupy(net, links, each.virtual_channel)
            else:
                broken.append((net, traffic, each, set(links)))
        elif not holds:
            members = {nodes[tile] for tile in connection.sources}
            _set_tree(each, merge_tree(nodes[ends[-1]], members, mesh), mesh)
    for net, traffic, each, old in sorted(broken, key=lambda entry: -entry[0].load):
        if not (found := traffic.route(net, old, each.virtual_channel)):
            # The others leave it no channel, so they have to give way.
            return route(ctg, layout, chip, progress=progress)
        _set_tree(each, found[0], mesh)
        each.virtual_channel = found[1]
    return repaired


def _places(ctg: CTG, layout: Layout) -> list[PhysicalTile]:
    placed = {LogicalTile.from_message(one.logical): one.physical for one in layout.placements}
    return [PhysicalTile.from_message(placed[LogicalTile.from_message(t.id)]) for t in ctg.tiles]


def _live_links(each: Route, mesh: MeshGraph) -> list[int]:
    links = [
        4 * mesh.node(*source) + STEPS.index((target.x - source.x, target.y - source.y))
        for source, target in map(MeshEdge.from_message, each.edges)
        if source.x < mesh.width and source.y < mesh.height
    ]
    return [link for link in links if mesh.heads[link] >= 0]


def _set_tree(each: Route, links: list[int], mesh: MeshGraph) -> None:
    del each.edges[:]
    each.edges.extend(mesh.edge(link).to_message() for link in links)


class _Traffic:
    """What the routes of one program have taken so far."""

    def __init__(self, mesh: MeshGraph) -> None:
        self._mesh = mesh
        self._loads: Counter[int] = Counter()
        self._taken: dict[int, set[Resource]] = defaultdict(set)

    def occupy(self, net: Net, links: list[int], channel: int) -> None:
        self._loads.update(dict.fromkeys(links, net.load))
        self._taken[channel].update(find_users([net], [links]))

    def route(self, net: Net, old: set[int], own: int) -> tuple[list[int], int] | None:
        """Return the cheapest tree and its channel, and occupy them."""
        used, choices = max(self._taken, default=-1) + 1, []
        for channel in range(int(min(max(used, own) + 1, self._mesh.channel_limit))):
            taken = self._taken.get(channel, set())
            if taken.isdisjoint(find_users([net], [[]])) and (tree := self._tree(net, old, taken)):
                extra = 0 if channel == own else _OTHER_CHANNEL if channel < used else _NEW_CHANNEL
                choices.append((tree[0] + extra, channel, tree[1]))
        if not choices:
            return None
        _, channel, links = min(choices)
        self.occupy(net, links, channel)
        return links, channel

    def _tree(
        self, net: Net, old: set[int], taken: Container[Resource]
    ) -> tuple[float, list[int]] | None:
        """Join the nearest reader to the tree, over and over. Loads above the peak cost dearly."""
        heads, peak = self._mesh.heads, max([net.load, *self._loads.values()])
        total, links, reached, waiting = 0.0, [], {net.source}, set(net.targets)
        while waiting:
            costs, entries = dict.fromkeys(reached, 0.0), {}
            queue = [(0.0, node) for node in sorted(reached)]
            while queue and queue[0][1] not in waiting:
                cost, node = heapq.heappop(queue)
                for link in range(4 * node, 4 * node + 4) if cost == costs[node] else ():
                    if (there := heads[link]) < 0 or ("link", link) in taken:
                        continue
                    over = max(self._loads[link] + net.load - peak, 0) / net.load
                    step = (_OLD_LINK if link in old else 1) + 2 * over
                    if cost + step < costs.get(there, math.inf):
                        costs[there], entries[there] = cost + step, link
                        heapq.heappush(queue, (cost + step, there))
            if not queue:
                return None
            total, node = total + queue[0][0], queue[0][1]
            waiting.remove(node)
            while node not in reached:
                reached.add(node)
                links.append(entries[node])
                node = entries[node] // 4
        return total, links
