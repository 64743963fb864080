"""The edges of all routes as arrays, for work that would be too slow edge by edge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maptools.core.geometry import PORT_STEP, NotNeighboursError
from maptools.v1.noc_pb2 import Route

Integers = NDArray[np.int64]


class RouteEdges(NamedTuple):
    """An entry for each edge. `route` is a place in the routes, and an end is a row (x, y)."""

    route: Integers
    source: Integers
    target: Integers
    exit_port: Integers


def route_edges(routes: Sequence[Route]) -> RouteEdges:
    numbers: list[int] = []
    for route in routes:
        for edge in route.edges:
            source, target = edge.source, edge.target
            numbers += source.x, source.y, target.x, target.y
    sources, targets = np.array(numbers, np.int64).reshape(-1, 2, 2).swapaxes(0, 1)
    across, down = (targets - sources).T
    ports = np.zeros(len(sources), np.int64)
    for port, (dx, dy) in PORT_STEP.items():
        ports[(across == dx) & (down == dy)] = port
    if not ports.all():
        a, b = (tuple(ends[ports.argmin()].tolist()) for ends in (sources, targets))
        raise NotNeighboursError(f"{a} and {b} are not mesh neighbours")
    owners = np.repeat(np.arange(len(routes)), [len(route.edges) for route in routes])
    return RouteEdges(owners, sources, targets, ports)


def group_starts(*keys: Integers) -> Integers:
    """Return where each run of equal keys starts."""
    is_new = np.ones(len(keys[0]), bool)
    is_new[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return np.flatnonzero(is_new)
