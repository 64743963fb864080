"""What many checks read off the same messages, derived once."""

from collections.abc import Sequence
from functools import cached_property

from maptools.v1.ctg_pb2 import CTG
from maptools.v1.noc_pb2 import Layout, Routing
from maptools.verify.clusters import footprints_of
from maptools.verify.mesh import Link, Place, links_of, places_of
from maptools.verify.pixels import Footprint
from maptools.verify.rows import Rows, rows_of
from maptools.verify.streams import Reads, reads_of


class Survey:
    """Each list is derived when it is first read, which must be after its messages are checked."""

    def __init__(self, ctg: CTG, layout: Layout, routing: Routing) -> None:
        self.ctg, self.layout, self.routing = ctg, layout, routing

    @cached_property
    def rows(self) -> Sequence[Rows]:
        """By tile. These need no check before them."""
        return rows_of(tile.config for tile in self.ctg.tiles)

    @cached_property
    def reads(self) -> Sequence[Reads]:
        return reads_of(self.ctg, self.rows)

    @cached_property
    def footprints(self) -> Sequence[Footprint]:
        return footprints_of(self.ctg.tiles)

    @cached_property
    def places(self) -> Sequence[Place]:
        return places_of(self.ctg, self.layout)

    @cached_property
    def links(self) -> Sequence[list[Link]]:
        """By the index of the route. These need no check before them."""
        return links_of(self.routing)
