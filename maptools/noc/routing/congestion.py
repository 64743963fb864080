"""PathFinder's state: the routed nets, each link's load and users, and the congestion costs."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from maptools.noc.mesh import Ints, Mask, MeshGraph
from maptools.noc.netlist import Net
from maptools.noc.rng import new_rng
from maptools.noc.routing.tree_search import LinkCosts, Search, improve_tree, new_search
from maptools.support.cores import available_cores
from maptools.support.kernels import announce_builds
from maptools.support.progress import Progress

# Each round, costs grow where there is congestion, and a little everywhere. Without the latter, a
# conflict wanders among cheap links and channels and never becomes worth a detour.
_CONGESTED_GROWTH, _GENERAL_GROWTH = 1.5, 1.15
# How many channels a net in conflict searches on, besides its own.
_OTHER_CHANNELS = 2
_SHORT_TREE, _LONG_TREE = 24, 150
_MOST_AT_ONCE = 8

# The channels to search on, by net.
_Batch = dict[int, list[int]]


class Congestion:
    """A resource is a link or, numbered after the links, a node's local port in or out."""

    def __init__(self, nets: list[Net], mesh: MeshGraph, seed: int) -> None:
        self.nets = nets
        self.loads = [float(max(net.load, 1)) for net in nets]
        self.heaviest_first = sorted(range(len(nets)), key=lambda index: -nets[index].load)
        self._heads = mesh.neighbours.ravel()
        self._targets = [np.array(net.targets, np.int32) for net in nets]
        self._ports = [
            np.append(targets + 4 * mesh.node_count, np.int32(net.source + 5 * mesh.node_count))
            for net, targets in zip(nets, self._targets, strict=True)
        ]
        self._resources = 6 * mesh.node_count
        self._rng = new_rng(seed)
        self._searches = [new_search(mesh) for _ in range(_MOST_AT_ONCE)]
        # Its threads start when they are first needed, and end with this object.
        self._pool = ThreadPoolExecutor(available_cores())
        self.restart([np.zeros(0, np.int32)] * len(nets), math.inf)

    def restart(
        self, trees: list[Ints], capacity: float, channels: list[int] | None = None
    ) -> None:
        """Take these routes, at the starting costs. Without channels, sharing is free."""
        self.trees, self.capacity = list(trees), capacity
        self.has_channels = channels is not None
        self.channels = list(channels or [0] * len(trees))
        self.link_loads = np.zeros(len(self._heads))
        # Long trees leave time for few rounds, so congestion must be dear from the first.
        price = 0.5 * self.work_of_a_round() / len(trees)
        self._overload = np.full(len(self._heads), price)
        self._users = np.zeros((max(self.channels) + 1, self._resources), np.int32)
        self._history = np.zeros(self._users.shape)
        if self.has_channels:
            self._history += price * min(self.loads)
        for index in range(len(trees)):
            self._occupy(index, 1)

    def hop_load(self) -> float:
        return math.fsum(
            load * len(tree) for load, tree in zip(self.loads, self.trees, strict=True)
        )

    def peak_load(self) -> float:
        return float(self.link_loads.max())

    def fewest_channels(self) -> int:
        """Return the most nets on one local port, which no routing can lower."""
        return int(np.bincount(np.concatenate(self._ports)).max())

    def route_heaviest_first(self, progress: Progress) -> None:
        """Route each net once. A link that carries as much as the heaviest net counts as two."""
        crowding = 1 / max(self.loads)
        with announce_builds(progress):
            for index in self.heaviest_first:
                self.reroute(index, 1, crowding)

    def reroute(self, index: int, tries: int, crowding: float = 0.0) -> None:
        """Give a net the cheapest tree and channel that `tries` searches find."""
        self._reroute_batch({index: self._promising_channels(index)}, tries, crowding)

    def reroute_congested(self, indices: list[int], tries: int) -> None:
        """Reroute these nets in turn, but long trees on different channels at once."""
        batch: _Batch = {}
        for index in indices:
            if not (channels := self._channels_beside(batch, index)):
                self._reroute_batch(batch, tries)
                batch, channels = {}, self._promising_channels(index)
            batch[index] = channels
        self._reroute_batch(batch, tries)

    def _channels_beside(self, batch: _Batch, index: int) -> list[int]:
        """Return the channels that a net would search, or none if it cannot join the batch."""
        if not 0 < len(batch) < _MOST_AT_ONCE or not all(map(self._is_long, (*batch, index))):
            return []
        taken = {channel for other in batch for channel in (self.channels[other], *batch[other])}
        if self.channels[index] in taken:
            return []
        channels = self._promising_channels(index)
        return channels if taken.isdisjoint(channels) else []

    def _reroute_batch(self, batch: _Batch, tries: int, crowding: float = 0.0) -> None:
        for index in batch:
            self._occupy(index, -1)
        jobs = [(index, channel) for index in batch for channel in batch[index]]
        search = partial(self._search_channel, tries, crowding)
        found = (self._pool.map if len(batch) > 1 else map)(search, jobs, self._searches)
        best = dict.fromkeys(batch, math.inf)
        for (index, channel), (cost, tree) in zip(jobs, list(found), strict=True):
            if cost <= best[index]:
                best[index], self.channels[index], self.trees[index] = cost, channel, tree
        for index in batch:
            self._occupy(index, 1)
        # Each was blind to the others' loads.
        for index in batch if len(batch) > 1 else ():
            if (self.link_loads[self.trees[index]] > self.capacity).any():
                self.reroute(index, tries)

    def _search_channel(
        self, tries: int, crowding: float, job: tuple[int, int], search: Search
    ) -> tuple[float, Ints]:
        """Return the cost and the tree of a net on a channel."""
        index, channel = job
        # Noise varies a long tree little. Without it, threads need no order of random numbers.
        tries = 1 if self._is_long(index) else math.ceil(tries / self.search_work(index) ** 2)
        users, history, old = self._users[channel], self._history[channel], self.trees[index]
        tree = np.empty(len(search.links), np.int32)
        tree[: len(old)] = old
        length, cost = improve_tree(
            self._heads,
            LinkCosts(self.link_loads, self._overload, self.capacity, crowding, users, history),
            self.nets[index].source,
            self._targets[index],
            self.loads[index],
            tree,
            len(old),
            tries,
            self._rng,
            search,
        )
        ports = self._ports[index]
        return cost + (users[ports] * history[ports]).sum(), tree[:length].copy()

    def search_work(self, index: int) -> float:
        """Return how many short trees' searches one for this net takes."""
        return max(len(self.trees[index]) / _SHORT_TREE, 1)

    def work_of_a_round(self) -> float:
        return math.fsum(map(self.search_work, range(len(self.nets))))

    def _is_long(self, index: int) -> bool:
        return len(self.trees[index]) >= _LONG_TREE

    def _promising_channels(self, index: int) -> list[int]:
        own = self.channels[index]
        if not self.has_channels:
            return [own]
        used = self._used(index)
        users = self._users.take(used, axis=1)
        users[own] -= 1
        history = (users * self._history.take(used, axis=1)).sum(1)
        if self._is_long(index):
            # Most of it will stay, so its cost as it is tells the best channel.
            return [int(history.argmin())]
        others = [int(channel) for channel in np.argsort(history, kind="stable") if channel != own]
        # The last of equals wins, so that a net which cannot gain moves on and makes room.
        return [own, *others[:_OTHER_CHANNELS][::-1]]

    def raise_costs(self) -> list[int]:
        """Make what is overloaded or shared dearer. Return the nets on it, lightest first."""
        congested: Mask = np.zeros(self._resources, np.bool_)
        self._overload *= _GENERAL_GROWTH
        self._history *= _GENERAL_GROWTH
        overloaded = np.flatnonzero(self.link_loads > self.capacity)
        self._overload[overloaded] *= _CONGESTED_GROWTH
        congested[overloaded] = True
        if self.has_channels:
            shared = np.nonzero(self._users > 1)
            self._history[shared] *= _CONGESTED_GROWTH
            congested[shared[1]] = True
        return [index for index in self.heaviest_first[::-1] if congested[self._used(index)].any()]

    def forbid_congestion(self) -> None:
        """Price overloading and sharing above any tree that does without."""
        prohibitive = max(self.loads) * len(self._heads)
        # Loads are whole, so no overload is then a mere fraction, at a fraction of that price.
        self.capacity = float(np.floor(self.capacity))
        self._overload[:] = prohibitive
        self._history[:] = prohibitive if self.has_channels else 0

    def _used(self, index: int) -> Ints:
        return np.concatenate([self.trees[index], self._ports[index]])

    def _occupy(self, index: int, sign: int) -> None:
        self.link_loads[self.trees[index]] += sign * self.loads[index]
        self._users[self.channels[index], self._used(index)] += sign
