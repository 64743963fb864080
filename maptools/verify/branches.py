"""Where branches meet, the buffers of one hold all that it gets while the other is waited for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from maptools.core.tensors import Array
from maptools.verify.dataflow import Feed, Node
from maptools.verify.problems import Problems, problem
from maptools.verify.tiles import tile_label
from maptools.verify.windows import Demand, places_in
from maptools.verify.workload import Workload


class _Progress(NamedTuple):
    """For each pixel before which a root may wait: the outputs of a node that it takes to go on,
    and the most that the node can have sent until then."""

    least: Array
    most: Array


def check_branches(nodes: Sequence[Node], work: Workload) -> Problems:
    for node in nodes:
        layers = {nodes[feed.source].layer for feed in node.casts}
        if (node.gathers or len(layers) > 1) and (feed := _blocked_feed(node, nodes)):
            root, holder = (work.deployed[at] for at in (node.tiles[0], feed.queue.tile))
            message = (
                f"the chip deadlocks: {tile_label(root)} waits for pixels that cannot be sent, "
                f"since the {feed.queue.kind} buffer of {tile_label(holder)} is full"
            )
            field = f"deployment.tiles[{work.first + feed.queue.tile}].buffers"
            yield problem("deadlock", field, message)


def _blocked_feed(join: Node, nodes: Sequence[Node]) -> Feed | None:
    """Go upstream from a root until its branches have all come from one layer."""
    assert join.merge
    done = np.arange(len(join.merge.demand.needed) - 1)
    frontier: dict[int, _Progress] = {}
    limits: dict[int, list[tuple[Feed, Array]]] = {}
    layers = Counter[int]()
    node, summed = join, _Progress(done + 1, done)
    while True:
        for feed, (least, most) in _upstream(node, summed, nodes):
            limits.setdefault(feed.source, []).append((feed, most))
            if known := frontier.get(feed.source):
                least, most = np.maximum(least, known.least), np.minimum(most, known.most)
                if (stuck := least > most).any():
                    return min(limits[feed.source], key=lambda limit: limit[1][stuck.argmax()])[0]
            else:
                layers[nodes[feed.source].layer] += 1
            frontier[feed.source] = _Progress(least, most)
        node = nodes[latest := max(frontier)]
        if len(+layers) == 1 or not node.tiles:
            return None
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
    node: Node, summed: _Progress, nodes: Sequence[Node]
) -> Iterator[tuple[Feed, _Progress]]:
    assert node.merge
    reads = _through(node.merge.demand, summed, 0)
    for feeds, outputs in ((node.casts, reads), (node.gathers, summed)):
        for feed in feeds:
            least, most = _through(feed.queue.demand, outputs, feed.queue.room, feed.lead)
            if feed.area != (sent := nodes[feed.source].sent):
                # The source stops only before a pixel that goes this way.
                places = places_in(feed.area, sent)
                least = np.append(0, places + 1)[least]
                most = np.append(places, sent.size[0] * sent.size[1]).take(most, mode="clip")
            yield feed, _Progress(least, most)
