"""The router's kernel: the cheapest multicast tree of one net, at the current costs."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maptools.noc.mesh import Floats, Ints, MeshGraph
from maptools.noc.rng import Rng, uniform
from maptools.support.kernels import helper, lean_kernel

# A search with noise sees each link up to this much dearer, except into the net's earlier tree.
# So it varies that tree here and there, and does not start afresh.
_NOISE = 0.35
_NOISE_ON_OLD_TREE = 0.25

# The sides of the box around the targets, and the least cost of a link.
_Goal = tuple[int, int, int, int, float]


class LinkCosts(NamedTuple):
    """By link. A net pays its load for each link, and these on top."""

    loads: Floats
    # Each unit of load over `capacity` costs this.
    overload: Floats
    capacity: float
    # A share of the net's load for each unit that the link carries already.
    crowding: float
    # Each net that is on the link's channel already adds the history cost.
    users: Ints
    history: Floats


class Search(NamedTuple):
    """Scratch, by node unless it says otherwise."""

    # A node's distance and entry count only while its mark equals the last one, which is no node's.
    marks: NDArray[np.int64]
    distances: Floats
    # By place in the heap: the distance, and the least cost from there to the targets' box.
    keys: Floats
    entries: Ints
    wanted: NDArray[np.bool_]
    on_old_tree: NDArray[np.bool_]
    # A binary heap of nodes by key, and each node's place in it or -1.
    heap: Ints
    places: Ints
    # The links of the tree being grown.
    links: Ints
    x: Ints
    y: Ints


def new_search(mesh: MeshGraph) -> Search:
    nodes = mesh.node_count
    entries, heap, places, links = np.zeros((4, nodes), np.int32)
    wanted, on_old_tree = np.zeros((2, nodes), np.bool_)
    marks = np.zeros(nodes + 1, np.int64)
    distances, keys = np.zeros((2, nodes))
    return Search(
        marks, distances, keys, entries, wanted, on_old_tree, heap, places, links, mesh.x, mesh.y
    )


@lean_kernel
def improve_tree(
    heads: Ints,
    costs: LinkCosts,
    source: int,
    targets: Ints,
    load: float,
    tree: Ints,
    length: int,
    tries: int,
    rng: Rng,
    search: Search,
) -> tuple[int, float]:
    """Replace the links `tree[:length]` if a search finds no dearer ones; return length and cost.

    The first search is exact and the others have noise. Every target must be reachable.
    """
    best = _tree_cost(costs, load, tree, length) if length else math.inf
    for attempt in range(tries):
        if best <= load * len(targets):
            break
        for index in range(length):
            search.on_old_tree[heads[tree[index]]] = True
        found = _grow(heads, costs, source, targets, load, min(attempt, 1), rng, search)
        for index in range(length):
            search.on_old_tree[heads[tree[index]]] = False
        cost = _tree_cost(costs, load, search.links, found)
        if cost <= best:
            best, length = cost, found
            for index in range(found):
                tree[index] = search.links[index]
    return length, best


@helper
def _link_cost(costs: LinkCosts, load: float, link: int) -> float:
    carried = costs.loads[link]
    cost = load * (1 + costs.crowding * carried)
    # Most links are free, and on a large mesh it is slow to fetch their prices.
    if carried + load > costs.capacity:
        cost += min(carried + load - costs.capacity, load) * costs.overload[link]
    if costs.users[link]:
        cost += costs.users[link] * costs.history[link]
    return float(cost)


@helper
def _tree_cost(costs: LinkCosts, load: float, tree: Ints, length: int) -> float:
    cost = 0.0
    for index in range(length):
        cost += _link_cost(costs, load, tree[index])
    return cost


@helper
def _grow(
    heads: Ints,
    costs: LinkCosts,
    source: int,
    targets: Ints,
    load: float,
    noise: int,
    rng: Rng,
    search: Search,
) -> int:
    """Join the nearest target to the tree until none is left, in one run of A*."""
    marks, distances, entries = search.marks, search.distances, search.entries
    marks[-1] += 1
    left = right = search.x[targets[0]]
    top = bottom = search.y[targets[0]]
    for index in range(len(targets)):
        search.wanted[targets[index]] = True
        x, y = search.x[targets[index]], search.y[targets[index]]
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
    missing, length, goal = len(targets), 0, (left, right, top, bottom, load)
    queued = _decrease_key(search, 0, source, 0.0, goal)
    while missing > 0 and queued > 0:
        node = _pop_nearest(search, queued)
        queued -= 1
        if search.wanted[node]:
            search.wanted[node] = False
            missing -= 1
            while distances[node] > 0:
                search.links[length] = entries[node]
                length += 1
                queued = _decrease_key(search, queued, node, 0.0, goal)
                node = entries[node] >> 2
            continue
        for link in range(4 * node, 4 * node + 4):
            there = heads[link]
            if there < 0:
                continue
            cost, known = 0.0, distances[there] if marks[there] == marks[-1] else math.inf
            if noise:
                spread = _NOISE_ON_OLD_TREE if search.on_old_tree[there] else _NOISE
                cost = load * spread * uniform(rng)
            if distances[node] + load < known:
                cost += _link_cost(costs, load, link)
                if distances[node] + cost < known:
                    entries[there] = link
                    queued = _decrease_key(search, queued, there, distances[node] + cost, goal)
    return length


@helper
def _decrease_key(search: Search, queued: int, node: int, distance: float, goal: _Goal) -> int:
    """Lower a node's distance, queueing it if need be. Return the length of the queue."""
    heap, places, keys = search.heap, search.places, search.keys
    place = places[node]
    if search.marks[node] != search.marks[-1] or place < 0:
        place = queued
        queued += 1
    search.marks[node], search.distances[node] = search.marks[-1], distance
    (left, right, top, bottom, load), x, y = goal, search.x[node], search.y[node]
    key = distance + load * (max(left - x, x - right, 0) + max(top - y, y - bottom, 0))
    while place > 0 and keys[(place - 1) >> 1] > key:
        parent = (place - 1) >> 1
        heap[place], keys[place], places[heap[parent]] = heap[parent], keys[parent], place
        place = parent
    heap[place], keys[place], places[node] = node, key, place
    return queued


@helper
def _pop_nearest(search: Search, queued: int) -> int:
    heap, places, keys = search.heap, search.places, search.keys
    nearest, last, key, place = heap[0], heap[queued - 1], keys[queued - 1], 0
    while 2 * place + 2 < queued:
        child = 2 * place + 1
        child += (child + 1 < queued - 1) & (keys[child + 1] < keys[child])
        if keys[child] >= key:
            break
        heap[place], keys[place], places[heap[child]] = heap[child], keys[child], place
        place = child
    heap[place], keys[place], places[last] = last, key, place
    places[nearest] = -1
    return int(nearest)
