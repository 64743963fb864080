"""Where branches meet, the buffers of one hold all that it gets while the other is waited for."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from maptools.core.tensors import Array
from maptools.verify.dataflow import Feed, Node
from maptools.verify.pixels import Area
from maptools.verify.problems import Problems, problem
from maptools.verify.tiles import tile_label
from maptools.verify.windows import Demand, places_in
from maptools.verify.workload import Workload

_Choice = Callable[[Sequence[Feed]], Iterator[Feed]]


class _Progress(NamedTuple):
    """For each pixel before which a root may wait: the outputs of a node that it takes to go on,
    and the most that the node can have sent until then."""

    least: Array
    most: Array


def check_branches(nodes: Sequence[Node], work: Workload) -> Problems:
    for node in _suspects(nodes):
        if feed := _blocked_feed(node, nodes):
            root, holder = (work.deployed[at] for at in (node.tiles[0], feed.queue.tile))
            message = (
                f"the chip deadlocks: {tile_label(root)} waits for pixels that cannot be sent, "
                f"since the {feed.queue.kind} buffer of {tile_label(holder)} is full"
            )
            field = f"deployment.tiles[{work.first + feed.queue.tile}].buffers"
            yield problem("deadlock", field, message)


def _suspects(nodes: Sequence[Node]) -> list[Node]:
    """Return the roots at which branches meet, but for those that are cleared together.

    Clusters of a layer that sum the same pixels mostly have the same branches. One root with the
    feeds of them all needs no less and has no more room, so if it never blocks, none of them does.
    """
    alike: dict[tuple[int, Area, int], list[Node]] = defaultdict(list)
    for node in nodes:
        layers = {nodes[feed.source].layer for feed in node.casts}
        if node.merge and (node.gathers or len(layers) > 1):
            alike[node.layer, node.sent, id(node.merge.demand)].append(node)
    suspects = [node for group in alike.values() if _may_block(group, nodes) for node in group]
    return sorted(suspects, key=lambda node: node.tiles[0])


def _may_block(joins: Sequence[Node], nodes: Sequence[Node]) -> bool:
    casts = tuple(feed for node in joins for feed in node.casts)
    gathers = tuple(feed for node in joins for feed in node.gathers)
    joined = joins[0]._replace(casts=casts, gathers=gathers)
    return any((least > most).any() for _, _, (least, most) in _walk(joined, nodes, _tightest))


def _tightest(feeds: Sequence[Feed]) -> Iterator[Feed]:
    """Leave out each feed that has as much room and lead as another of the same pixels."""
    rooms: dict[tuple[int, Area, int], int] = {}
    for feed in sorted(feeds, key=lambda feed: (feed.lead, feed.queue.room)):
        key = feed.source, feed.area, id(feed.queue.demand)
        if feed.queue.room < rooms.get(key, math.inf):
            rooms[key] = feed.queue.room
            yield feed


def _blocked_feed(join: Node, nodes: Sequence[Node]) -> Feed | None:
    limits: dict[int, list[tuple[Feed, Array]]] = defaultdict(list)
    for feed, own, (least, most) in _walk(join, nodes, iter):
        (known := limits[feed.source]).append((feed, own.most))
        if len(known) > 1 and (stuck := least > most).any():
            return min(known, key=lambda limit: limit[1][stuck.argmax()])[0]
    return None


def _walk(
    join: Node, nodes: Sequence[Node], chosen: _Choice
) -> Iterator[tuple[Feed, _Progress, _Progress]]:
    """Go upstream from a root until its branches have all come from one layer.

    Give each chosen feed, and the progress of its source by that feed and by all so far.
    """
    assert join.merge
    done = np.arange(len(join.merge.demand.needed) - 1)
    frontier: dict[int, _Progress] = {}
    layers = Counter[int]()
    node, summed = join, _Progress(done + 1, done)
    while True:
        for feed, own in _upstream(node, summed, nodes, chosen):
            if known := frontier.get(feed.source):
                known = _Progress(
                    np.maximum(own.least, known.least), np.minimum(own.most, known.most)
                )
            else:
                layers[nodes[feed.source].layer] += 1
            frontier[feed.source] = known or own
            yield feed, own, known or own
        node = nodes[latest := max(frontier)]
        if len(+layers) == 1 or not node.tiles:
            return
        layers[node.layer] -= 1
        summed = frontier.pop(latest)
        if node.pool:
            summed = _through(node.pool.demand, summed, node.pool.room)


def _through(demand: Demand, outputs: _Progress, room: int, lead: int = 0) -> _Progress:
    """Return the progress of a queue's inputs."""
    if demand.is_pixelwise:
        return _Progress(outputs.least, outputs.most + (lead + room))
    most = demand.freed[min(lead, len(demand.freed) - 1) :].take(outputs.most, mode="clip")
    return _Progress(demand.needed[outputs.least], most + room)


def _upstream(
    node: Node, summed: _Progress, nodes: Sequence[Node], chosen: _Choice
) -> Iterator[tuple[Feed, _Progress]]:
    assert node.merge
    reads = _through(node.merge.demand, summed, 0)
    for feeds, outputs in ((node.casts, reads), (node.gathers, summed)):
        for feed in chosen(feeds):
            least, most = _through(feed.queue.demand, outputs, feed.queue.room, feed.lead)
            if feed.area != (sent := nodes[feed.source].sent):
                # The source stops only before a pixel that goes this way.
                places = places_in(feed.area, sent)
                least = np.append(0, places + 1)[least]
                most = np.append(places, sent.size[0] * sent.size[1]).take(most, mode="clip")
            yield feed, _Progress(least, most)
