"""The links and local ports that flows of packets cross, as arrays."""

from array import array
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maptools.core.geometry import PhysicalTile
from maptools.v1.noc_pb2 import Route

# The fields of ResourceUse that name a wire.
WIRE_KINDS = "link", "merge_link", "send_port", "receive_port"
LINK, MERGE_LINK, SEND_PORT, RECEIVE_PORT = range(len(WIRE_KINDS))

# A place is x and y in one number, which sorts as they do. A wire is its kind and two places.
_SIDE_BITS = 15
_PLACE_BITS = 2 * _SIDE_BITS

Numbers = NDArray[np.int64]


def place_of(at: PhysicalTile) -> int:
    return at.x << _SIDE_BITS | at.y


def tile_of(place: int) -> PhysicalTile:
    return PhysicalTile(*divmod(place, 1 << _SIDE_BITS))


def edges_of(route: Route) -> list[tuple[int, int]]:
    """Return the places at the ends of each edge, sorted."""
    return sorted(
        (
            (source := edge.source).x << _SIDE_BITS | source.y,
            (target := edge.target).x << _SIDE_BITS | target.y,
        )
        for edge in route.edges
    )


class Wires(NamedTuple):
    """The wires in use, in the order of their first use. A port's two ends are equal."""

    kind: Numbers
    source: Numbers
    target: Numbers


class Crossings(NamedTuple):
    """Each use of a wire by a flow, in the order of the flows.

    `before` is the earlier crossing that feeds this one, or -1 for a flow's first.
    """

    flow: Numbers
    wire: Numbers
    before: Numbers


class Tracer:
    """Follows one flow after another over the mesh."""

    def __init__(self) -> None:
        self._wires, self._before = array("q"), array("q")

    def add_merge(self, source: int, target: int) -> None:
        self._start(_wire(MERGE_LINK, source, target))

    def add_cast(self, route: Route, root: int, readers: Collection[int]) -> None:
        onward = defaultdict(list)
        for source, target in edges_of(route):
            onward[source].append(target)
        wires, before = self._wires, self._before
        reached = [(root, len(wires))]
        self._start(_wire(SEND_PORT, root, root))
        for here, crossing in reached:
            for there in onward.pop(here, ()):
                reached.append((there, len(wires)))
                wires.append(_wire(LINK, here, there))
                before.append(crossing)
            if here in readers:
                wires.append(_wire(RECEIVE_PORT, here, here))
                before.append(crossing)

    def _start(self, wire: int) -> None:
        self._wires.append(wire)
        self._before.append(-1)

    def finish(self) -> tuple[Wires, Crossings]:
        codes, firsts, numbers = np.unique(
            np.array(self._wires, np.int64), return_index=True, return_inverse=True
        )
        order = firsts.argsort()
        rest, targets = np.divmod(codes[order], 1 << _PLACE_BITS)
        kinds, sources = np.divmod(rest, 1 << _PLACE_BITS)
        before = np.array(self._before, np.int64)
        crossings = Crossings((before < 0).cumsum() - 1, order.argsort()[numbers], before)
        return Wires(kinds, sources, targets), crossings


def _wire(kind: int, source: int, target: int) -> int:
    return (kind << _PLACE_BITS | source) << _PLACE_BITS | target
