"""Where the parts that an analysis names are on the floor plan."""

from typing import NamedTuple

from maptools.core.geometry import MeshEdge, PhysicalTile
from maptools.report.index import Index
from maptools.report.ties import kind_of_part
from maptools.v1.analysis_pb2 import ResourceUse


class Place(NamedTuple):
    """What the page's script selects for an element with the attribute `data-KIND="NUMBER"`."""

    kind: str
    number: int


def place_of(index: Index, part: ResourceUse) -> Place | None:
    """A local port is shown as its tile. Another tool's analysis may name a part that is idle."""
    kind = kind_of_part(part)
    if kind == "bridge":
        return Place("bridge", part.bridge)
    if kind in ("link", "merge_link"):
        edge = MeshEdge.from_message(getattr(part, kind))
        kind, number = "link", index.link_numbers.get((part.program, kind == "merge_link", edge))
    else:
        at = PhysicalTile.from_message(getattr(part, kind))
        kind, number = "tile", index.tile_numbers.get((part.program, at))
    return None if number is None else Place(kind, number)
