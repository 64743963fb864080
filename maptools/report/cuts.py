"""What crosses from one program to another."""

from collections.abc import Iterator
from typing import NamedTuple

from maptools.core.shapes import pixels
from maptools.report.index import Index
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_HOST, CUT_KIND_PARTIAL_SUMS, Bridge
from maptools.v1.tile_pb2 import TileConfig

# How Graphviz draws one.
CUT_EDGE: dict[str, object] = {"color": "#be185d", "penwidth": 1.5, "arrowhead": "empty"}


class Crossing(NamedTuple):
    """A cut on its way into one of the segments that read it."""

    sent: Bridge
    received: Bridge
    # Programs.
    source: int
    target: int
    way: str
    layer: int
    # That of a root that makes it.
    config: TileConfig

    @property
    def kind(self) -> str:
        return "partial sums" if self.sent.cut == CUT_KIND_PARTIAL_SUMS else "output"

    @property
    def channels(self) -> str:
        """Counted in the layer, while the bridges count from 0."""
        return f"{self.config.xbar_ocfg.first} to {self.config.xbar_ocfg.end - 1}"

    @property
    def load(self) -> int:
        return bridge_load(self.sent)


def bridge_load(bridge: Bridge) -> int:
    """Return its values for one image."""
    return (bridge.channels.end - bridge.channels.first) * pixels(bridge.view.shape)


def maker_loads(index: Index, cut: Crossing) -> dict[int, int]:
    """Return what each root adds to the cut. A copy sends only its own pixels."""
    channels = cut.sent.channels.end - cut.sent.channels.first
    return {n: channels * index.footprints[n].sent.pixels for n in index.tiles_at[cut.sent.id]}


def crossings(index: Index) -> Iterator[Crossing]:
    cuts = [bridge for bridge in index.bridges if bridge.cut]
    made = {b.view.tensor.name: b for b in cuts if b.direction == BRIDGE_DIRECTION_TO_HOST}
    for received in cuts:
        if (sent := made[received.view.tensor.name]) is not received:
            maker, reader = (index.tiles[index.tiles_at[end.id][0]] for end in (sent, received))
            source, target = maker.program, reader.program
            is_direct = index.programs[source].phase == index.programs[target].phase
            way = "a link between chips" if is_direct else "the host bus"
            yield Crossing(sent, received, source, target, way, maker.id.layer, maker.config)
