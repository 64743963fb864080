"""What each tile and each wire of a sound deployment does for one frame."""

import math
from typing import NamedTuple

from maptools.v1.ctg_pb2 import Connection, CTGTile
from maptools.v1.graph_pb2 import Bridge
from maptools.v1.mapping_pb2 import Mapping
from maptools.verify.array import ArrayShape, divide_up
from maptools.verify.connections import MERGE, carried_area
from maptools.verify.device import PARTIAL_SUMS, brings_pixels, values_of
from maptools.verify.mesh import Link, Place, place_of
from maptools.verify.pixels import Area, Footprint, pack_of
from maptools.verify.programs import segment_programs, tiles_by_program
from maptools.verify.sources import parts_of
from maptools.verify.survey import Survey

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
    routes: list[tuple[Connection, list[Link]]]
    # Those that bring streams.
    bridges: list[Bridge]
    routers: set[Place]


def workloads(mapping: Mapping, survey: Survey) -> list["Workload"]:
    """Return that of each program."""
    ctg = survey.ctg
    programs = [Members(tiles, [], [], set()) for tiles in tiles_by_program(ctg.tiles)]
    for route, links in zip(survey.routing.routes, survey.links, strict=True):
        connection = ctg.connections[route.connection]
        programs[ctg.tiles[connection.sources[0]].program].routes.append((connection, links))
    of_segment = segment_programs(ctg.tiles)
    for bridge in filter(brings_pixels, mapping.deployment.bridges):
        programs[of_segment[bridge.segment]].bridges.append(bridge)
    for router in mapping.deployment.routers:
        programs[router.program].routers.add(place_of(router.position))
    return [Workload(mapping, survey, members) for members in programs]


class Workload:
    """One program, whose tiles count from 0. The methods that give times need the chip's Timing."""

    def __init__(self, mapping: Mapping, survey: Survey, members: Members) -> None:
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
        ctg = survey.ctg
        for index in members.tiles:
            tile = ctg.tiles[index]
            _, part = parts_of(tile.cast_inputs[0])[0]
            if part.HasField("bridge"):
                images = deployment.bridges[part.bridge].view.images
            else:
                images = self.tiles[ctg.connections[part.connection].sources[0] - self.first].images
            self.tiles.append(_tile_work(survey, index, images))
        at = {work.place: index for index, work in enumerate(self.tiles)}
        # By connection, with the pixels that it carries; and by sender.
        self.casts: dict[int, tuple[Flow, Area]] = {}
        self.merges: dict[int, Flow] = {}
        for connection, links in members.routes:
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

    def bits_of(self, bridge: Bridge) -> int:
        is_wide = bridge.cut == PARTIAL_SUMS
        width = self.precision.accumulator_bits if is_wide else self.activation_bits
        return values_of(bridge) * width

    def read_seconds(self, work: TileWork) -> float:
        timing, array = self.chip.timing, self.array
        fullest = min(work.columns * array.slices, array.width)
        converting = divide_up(fullest, self.adcs_a_subarray) / timing.adc_samples_per_second
        return array.rounds * max(array.reads_a_round * timing.array_read_seconds, converting)

    def packet_seconds(self, flow: Flow) -> float:
        return divide_up(flow.packet_bits, self.chip.timing.link_bits) * self.cycle_seconds


def _tile_work(survey: Survey, index: int, images: int) -> TileWork:
    tile, rows = survey.ctg.tiles[index], survey.rows[index]
    stored = [count for _, count in sorted(rows.by_stream.items())]
    columns = math.prod(pack_of(config := tile.config)) * config.xbar_num_ochan
    place, footprint = survey.places[index], survey.footprints[index]
    return TileWork(tile, place, images, footprint, rows.count, columns, stored)
