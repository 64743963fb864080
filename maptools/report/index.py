"""A verified mapping, joined up for the drawings and tables."""

import colorsys
from collections import defaultdict
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from maptools.core.config_dicts import to_dict
from maptools.core.enums import enum_word
from maptools.core.geometry import LogicalTile, MeshEdge, PhysicalTile
from maptools.core.regions import Footprint, Rect
from maptools.core.route_edges import group_starts, route_edges
from maptools.core.shapes import Size, output_size
from maptools.core.tile_inputs import bridge_of
from maptools.report.programs import list_programs
from maptools.report.sheet import Sheet
from maptools.report.ties import Ties, find_ties
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, Connection, ConnectionKind, CTGTile
from maptools.v1.graph_pb2 import DeviceOperator
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.partition_pb2 import Program
from maptools.v1.tile_pb2 import InputChannelConfig


class Link(NamedTuple):
    """A directed link in use. A merge link is one of the reduction mesh."""

    edge: MeshEdge
    merges: bool
    # Their numbers.
    connections: list[int]
    program: int
    load: int

    @property
    def kind(self) -> str:
        return "merge link" if self.merges else "link"


class Index:
    """Lists by tile are in the order of CTG.tiles, and empty until their stage has run."""

    def __init__(self, mapping: Mapping) -> None:
        self.mapping = mapping
        self.layers = list(mapping.device_graph.operators)
        self.tiles = list(mapping.ctg.tiles)
        self.connections = list(mapping.ctg.connections)
        self.programs = list_programs(mapping)
        self.bridges = list(mapping.ctg.bridges or mapping.device_graph.bridges)
        self.names = [LogicalTile.from_message(tile.id) for tile in self.tiles]
        placed = {
            LogicalTile.from_message(entry.logical): PhysicalTile.from_message(entry.physical)
            for entry in mapping.layout.placements
        }
        self.positions = [placed[name] for name in self.names] if placed else []
        self.tiles_of: dict[int, list[int]] = defaultdict(list)
        # By layer and first output channel, the roots of a cluster's copies.
        self.copies_of: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        # By bridge, the tiles that read or write it.
        self.tiles_at: dict[int, list[int]] = defaultdict(list)
        self.footprints: list[Footprint] = []
        for number, (name, tile) in enumerate(zip(self.names, self.tiles, strict=True)):
            self.tiles_of[name.layer].append(number)
            for bridge in {*bridges_read(tile), *bridges_written(tile)}:
                self.tiles_at[bridge].append(number)
            # A root comes before the other tiles of its cluster.
            if not any(name[2:]):
                footprint = Footprint.of_root(tile.config)
                # The pieces of a cut cluster are one copy, whose output the last one makes.
                if not tile.HasField("sums_output"):
                    self.copies_of[name.layer][tile.config.xbar_ocfg.first].append(number)
            self.footprints.append(footprint)
        self.routes = {route.connection: route for route in mapping.routing.routes}
        self.roots = list(map(root_of, self.connections))
        self.links = self._links()
        self.link_numbers = {
            (link.program, link.merges, link.edge): n for n, link in enumerate(self.links)
        }
        self.tile_numbers = {(self.tiles[n].program, at): n for n, at in enumerate(self.positions)}

    def _links(self) -> list[Link]:
        """The links of the packet mesh come first."""
        routes = self.mapping.routing.routes
        edges, loads = route_edges(routes), [connection.load for connection in self.connections]
        users = np.array([route.connection for route in routes], np.int64)[edges.route]
        merges = np.array([c.kind == CONNECTION_KIND_MERGE for c in self.connections], np.int64)
        programs = np.array(list(map(self.program_of, self.connections)), np.int64)
        rows = np.array([merges[users], programs[users], *edges.source.T, *edges.target.T, users])
        rows = rows[:, np.lexsort(rows[::-1])]
        starts, numbers = group_starts(*rows[:-1]), rows[-1].tolist()
        spans = pairwise([*starts.tolist(), len(numbers)])
        links = []
        for key, (start, end) in zip(rows[:-1, starts].T.tolist(), spans, strict=True):
            on, edge = numbers[start:end], MeshEdge(key[2:4], key[4:])
            links.append(Link(edge, bool(key[0]), on, key[1], sum(loads[n] for n in on)))
        return links

    @cached_property
    def rows_used(self) -> list[int]:
        @cache
        def rows(encoded: bytes) -> int:
            runs = InputChannelConfig.FromString(encoded).runs
            return sum(run.channels.end - run.channels.first for run in runs)

        return [rows(tile.config.xbar_icfg.SerializeToString()) for tile in self.tiles]

    @cached_property
    def sheet(self) -> Sheet:
        programs = [Program(chip=own.chip, phase=own.phase) for own in self.programs]
        return Sheet(self.mapping.layout.mesh, programs)

    @cached_property
    def spots(self) -> list[PhysicalTile]:
        """Where each tile is drawn."""
        return [self.sheet.spot(program, at) for program, at in self.tile_numbers]

    def program_of(self, connection: Connection) -> int:
        return self.tiles[connection.sources[0]].program

    def where(self, program: int) -> str:
        """What follows a position, if that alone does not name a place."""
        return f" in program {program}" if len(self.programs) > 1 else ""

    @cached_property
    def ties(self) -> Ties | None:
        return find_ties(self.mapping) if self.mapping.analysis.tiles else None

    def colour(self, layer: int) -> str:
        return _colour(layer, len(self.layers))

    def carried(self, connection: Connection) -> Rect:
        """The pixels of its layer's output that a cast or gather connection carries."""
        if connection.HasField("pixels"):
            return Rect.from_message(connection.pixels)
        layer = self.layers[self.names[connection.sources[0]].layer]
        return Rect.whole(output_size(layer.config))

    def columns_used(self, number: int) -> int:
        return self.tiles[number].config.xbar_num_ochan * self.footprints[number].pack_pixels

    def used_share(self, number: int) -> float:
        """The share of the crossbar that its rows and columns span."""
        crossbar = self.mapping.chip.crossbar
        cells = self.rows_used[number] * self.columns_used(number)
        return cells / (crossbar.rows * crossbar.cols)


@lru_cache(maxsize=1024)
def _colour(layer: int, layers: int) -> str:
    """Hue follows the layers' order, and neighbours differ in lightness."""
    hue = 0.66 - 0.62 * layer / max(layers - 1, 1)
    shades = colorsys.hls_to_rgb(hue, (0.80, 0.68)[layer % 2], 0.58)
    return "#" + "".join(f"{round(shade * 255):02x}" for shade in shades)


def bridges_read(tile: CTGTile) -> list[int]:
    bridges = map(bridge_of, (*tile.cast_inputs, tile.gather_input))
    sums = [tile.sums_input] if tile.HasField("sums_input") else []
    return [bridge for bridge in bridges if bridge is not None] + sums


def bridges_written(tile: CTGTile) -> list[int]:
    sums = [tile.sums_output] if tile.HasField("sums_output") else []
    return [tap.bridge for tap in tile.bridge_taps] + sums


def size_text(size: Size) -> str:
    return f"{size[0]}×{size[1]}"


def kind_of(connection: Connection) -> str:
    return enum_word(ConnectionKind.DESCRIPTOR, connection.kind)


def root_of(connection: Connection) -> int:
    """The root of the cluster that a connection belongs to."""
    merges = connection.kind == CONNECTION_KIND_MERGE
    return (connection.targets if merges else connection.sources)[0]


def steps_of(layer: DeviceOperator) -> str:
    """Such as "Conv 3×3, Bias, Relu, MaxPool"."""
    table, kernel = to_dict(layer.config), layer.config.conv.kernel_size
    conv = "Identity" if layer.config.conv.identity else f"Conv {kernel.height}×{kernel.width}"
    named = {"Conv": conv, "Act": table.get("act_mode"), "Pool": table.get("pool_mode")}
    return ", ".join(named.get(step) or step for step in table["op_type"].split("-"))
