"""What each tile and each wire of a sound deployment does for one frame."""

import math
from collections import Counter
from typing import NamedTuple

from maptools.v1.ctg_pb2 import CTG, Connection, CTGTile
from maptools.v1.graph_pb2 import Bridge
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.noc_pb2 import Route, Routing
from maptools.verify.array import ArrayShape, divide_up
from maptools.verify.clusters import footprints_of
from maptools.verify.connections import MERGE, carried_area
from maptools.verify.device import brings_pixels
from maptools.verify.mesh import Link, Place, link_of, place_of
from maptools.verify.pixels import Area, Footprint, pack_of
from maptools.verify.programs import segment_programs, tiles_by_program
from maptools.verify.sources import parts_of

_FLOAT_BITS = 8


class TileWork(NamedTuple):
    """`rows` and `columns` are those in use, and `stored` the channels kept of each cast input."""

    tile: CTGTile
    place: Place
    images: int
    footprint: Footprint
    rows: int
    columns: int
    stored: list[int]

    @property
    def reads(self) -> int:
        return self.images * self.footprint.crossbar_reads


class Flow(NamedTuple):
    """The packets of one frame that a tile sends to some others."""

    sender: int
    receivers: list[int]
    links: list[Link]
    packets: int
    packet_bits: int


class Members(NamedTuple):
    """What belongs to one program. `tiles` are indices of the Deployment's."""

    tiles: range
    routes: list[Route]
    # Those that bring streams.
    bridges: list[Bridge]
    routers: set[Place]


def workloads(mapping: Mapping, ctg: CTG, routing: Routing) -> list["Workload"]:
    """Return that of each program."""
    programs = [Members(tiles, [], [], set()) for tiles in tiles_by_program(ctg.tiles)]
    for route in routing.routes:
        sender = ctg.tiles[ctg.connections[route.connection].sources[0]]
        programs[sender.program].routes.append(route)
    of_segment = segment_programs(ctg.tiles)
    for bridge in filter(brings_pixels, mapping.deployment.bridges):
        programs[of_segment[bridge.segment]].bridges.append(bridge)
    for router in mapping.deployment.routers:
        programs[router.program].routers.add(place_of(router.position))
    return [Workload(mapping, ctg, members) for members in programs]


class Workload:
    """One program, whose tiles count from 0. The methods that give times need the chip's Timing."""

    def __init__(self, mapping: Mapping, ctg: CTG, members: Members) -> None:
        self.chip, self.deployment = chip, deployment = mapping.chip, mapping.deployment
        self.first, self.bridges, self.routers = (
            members.tiles.start,
            members.bridges,
            members.routers,
        )
        self.deployed = deployment.tiles[self.first : members.tiles.stop]
        # Not the analysis' own widths, with which it could move its limits.
        self.precision = (
            deployment.precision if deployment.HasField("precision") else chip.precision
        )
        self.weight_bits = self.precision.weight_bits or _FLOAT_BITS
        self.activation_bits = self.precision.activation_bits or _FLOAT_BITS
        self.array = ArrayShape(chip.array, chip.crossbar, self.weight_bits, self.activation_bits)
        self.tiles: list[TileWork] = []
        tiles = ctg.tiles[self.first : members.tiles.stop]
        for tile, deployed, footprint in zip(
            tiles, self.deployed, footprints_of(tiles), strict=True
        ):
            _, part = parts_of(tile.cast_inputs[0])[0]
            if part.HasField("bridge"):
                images = deployment.bridges[part.bridge].view.images
            else:
                images = self.tiles[ctg.connections[part.connection].sources[0] - self.first].images
            self.tiles.append(_tile_work(tile, place_of(deployed.position), images, footprint))
        at = {work.place: index for index, work in enumerate(self.tiles)}
        # By connection, with the pixels that it carries; and by sender.
        self.casts: dict[int, tuple[Flow, Area]] = {}
        self.merges: dict[int, Flow] = {}
        for route in members.routes:
            connection, links = ctg.connections[route.connection], list(map(link_of, route.edges))
            if connection.kind != MERGE:
                self._add_cast(connection, carried_area(connection, ctg), links)
                continue
            for link in links:
                work = self.tiles[sender := at[link[0]]]
                bits = work.columns * self.precision.accumulator_bits
                self.merges[sender] = Flow(sender, [at[link[1]]], [link], work.reads, bits)

    def _add_cast(self, connection: Connection, area: Area, links: list[Link]) -> None:
        root = self.tiles[sender := connection.sources[0] - self.first]
        packets = root.images * math.prod(area.size)
        bits = root.tile.config.xbar_num_ochan * self.activation_bits
        receivers = [target - self.first for target in connection.targets]
        self.casts[connection.id] = Flow(sender, receivers, links, packets, bits), area

    @property
    def cells_a_slice(self) -> int:
        if self.chip.HasField("array"):
            return self.array.cells_a_slice
        return divide_up(self.weight_bits, self.precision.cell_bits)

    @property
    def adcs_a_subarray(self) -> int:
        return divide_up(self.array.width, self.chip.timing.columns_per_adc)

    @property
    def cycle_seconds(self) -> float:
        return 0.0 if self.chip.timing.ideal_links else 1 / self.chip.timing.link_hertz

    @property
    def bridge_pixel_seconds(self) -> float:
        rate = self.chip.timing.bridge_pixels_per_second
        return 1 / rate if rate else 0.0

    def read_seconds(self, work: TileWork) -> float:
        timing, array = self.chip.timing, self.array
        fullest = min(work.columns * array.slices, array.width)
        converting = divide_up(fullest, self.adcs_a_subarray) / timing.adc_samples_per_second
        return array.rounds * max(array.reads_a_round * timing.array_read_seconds, converting)

    def packet_seconds(self, flow: Flow) -> float:
        return divide_up(flow.packet_bits, self.chip.timing.link_bits) * self.cycle_seconds


def _tile_work(tile: CTGTile, place: Place, images: int, footprint: Footprint) -> TileWork:
    config = tile.config
    runs = Counter(
        (run.stream, (channels := run.channels).first, channels.end)
        for run in config.xbar_icfg.runs
    )
    stored, reached = [0] * len(tile.cast_inputs), [0] * len(tile.cast_inputs)
    for stream, first, end in sorted(runs):
        if end > reached[stream]:
            stored[stream] += end - max(first, reached[stream])
            reached[stream] = end
    rows = sum(count * (end - first) for (_, first, end), count in runs.items())
    columns = math.prod(pack_of(config)) * config.xbar_num_ochan
    return TileWork(tile, place, images, footprint, rows, columns, stored)
