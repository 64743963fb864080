"""Energy and area, from counts of operations and parts and the chip's constants."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence

from maptools.analysis.buffers import KINDS, total_values
from maptools.core.shapes import pixels
from maptools.core.workload import Tile, Workload
from maptools.support.units import divide_up
from maptools.v1.analysis_pb2 import Breakdown
from maptools.v1.chip_pb2 import AdcCost, TileBuffers
from maptools.v1.deployment_pb2 import Deployment

_COMPONENTS = [field.name for field in Breakdown.DESCRIPTOR.fields]
# Keeps an extrapolation from absurd constants finite.
_MAX_EXPONENT = 100.0


def total(parts: Breakdown) -> float:
    return math.fsum(getattr(parts, name) for name in _COMPONENTS)


def add_up(breakdowns: Iterable[Breakdown]) -> Breakdown:
    listed = list(breakdowns)
    return Breakdown(
        **{name: math.fsum(getattr(parts, name) for parts in listed) for name in _COMPONENTS}
    )


def adc_cost(listed: Iterable[AdcCost], bits: int) -> AdcCost:
    """Return the cost of an ADC, from the two listed widths around it or nearest to it."""
    adcs = sorted(listed, key=lambda adc: adc.bits)
    widths = [adc.bits for adc in adcs]
    if bits in widths or len(adcs) == 1:
        return min(adcs, key=lambda adc: abs(adc.bits - bits))
    above = min(max(bisect_left(widths, bits), 1), len(adcs) - 1)
    low, high = adcs[above - 1], adcs[above]
    way = (bits - low.bits) / (high.bits - low.bits)

    def between(first: float, second: float) -> float:
        if not (first and second):
            return max(first + way * (second - first), 0.0)
        return first * math.exp(min(way * (math.log(second) - math.log(first)), _MAX_EXPONENT))

    return AdcCost(
        bits=bits,
        joules_per_conversion=between(low.joules_per_conversion, high.joules_per_conversion),
        area_mm2=between(low.area_mm2, high.area_mm2),
    )


class CostModel:
    def __init__(self, work: Workload) -> None:
        self._work, self._costs = work, work.chip.costs
        self._adc = adc_cost(self._costs.adcs, work.precision.adc_bits)
        self._parts = work.timing.array.tile_parts(work.chip.timing.columns_per_adc)
        self._router_mm2 = self._costs.router_area_mm2 / (self._costs.tiles_per_router or 1)
        self.cell_factor = 1
        if not work.chip.HasField("array"):
            self.cell_factor = divide_up(work.timing.weight_bits, work.precision.cell_bits)

    def tile_energies(self) -> list[Breakdown]:
        """Return each tile's joules for one frame."""
        work, costs = self._work, self._costs
        energies = [self._energy(tile) for tile in work.tiles]
        for flow in work.flows:
            links = sum(wire.source != wire.target for wire, _ in flow.wires)
            bit_hops = flow.packets * flow.packet_bits * links
            energies[flow.sender].routers += bit_hops * costs.router_joules_per_bit
        for flow in work.merges.values():
            receiver = work.tile_at[flow.wires[0][0].target]
            written_and_read = 2 * flow.packets * flow.packet_bits
            energies[receiver].buffers += written_and_read * costs.buffer_joules_per_bit
        return energies

    def _energy(self, tile: Tile) -> Breakdown:
        costs, bits = self._costs, self._work.timing.activation_bits
        reads = tile.images * tile.footprint.reads
        cells, drives, conversions = (reads * count for count in tile.operations_per_read)
        buffer_bits = _buffer_accesses(tile) * bits
        if tile.is_root and tile.footprint.pack[0] > 1:
            # A pack's lower rows wait in the merge buffer for their turn in raster order.
            buffer_bits += 2 * tile.footprint.reads * tile.sums * self._work.timing.accumulator_bits
        return Breakdown(
            crossbars=cells * self.cell_factor * costs.cell_read_joules,
            dacs=drives * costs.dac_joules,
            adcs=conversions * self._adc.joules_per_conversion,
            buffers=tile.images * buffer_bits * costs.buffer_joules_per_bit,
            digital=conversions * costs.digital_joules,
        )

    def buffer_bits(self, buffers: TileBuffers) -> int:
        narrow_bits = (total_values(buffers) - buffers.merge) * self._work.timing.activation_bits
        return narrow_bits + buffers.merge * self._work.precision.accumulator_bits

    def tile_area(self, buffers: TileBuffers) -> Breakdown:
        """Return the mm2 of a tile with these buffers, and of its share of the routers."""
        costs, parts = self._costs, self._parts
        bits = max(self.buffer_bits(buffers), 8 * costs.tile_memory_bytes)
        return Breakdown(
            crossbars=parts.cells * self.cell_factor * costs.cell_area_mm2,
            dacs=parts.dacs * costs.dac_area_mm2,
            adcs=parts.adcs * self._adc.area_mm2,
            buffers=bits * costs.buffer_mm2_per_bit,
            routers=self._router_mm2,
            digital=costs.digital_area_mm2,
        )

    def chip_area(self, works: Sequence[Workload], sized: Deployment) -> Breakdown:
        """Return the mm2 of the tiles and routers that any of a chip's programs uses."""
        needs = defaultdict(list)
        for work in works:
            for tile, number in zip(work.tiles, work.numbers, strict=True):
                needs[tile.at].append(sized.tiles[number].buffers)
        routers = {wire.target for work in works for flow in work.flows for wire, _ in flow.wires}
        forwarding = Breakdown(routers=len(routers - needs.keys()) * self._router_mm2)
        return add_up([*(self.tile_area(self._holding(own)) for own in needs.values()), forwarding])

    def mesh_area(self, works: Sequence[Workload], sized: Deployment) -> float:
        """Return the mm2 of a whole mesh of equal tiles that can run any of these programs."""
        largest = self._holding([sized.tiles[n].buffers for work in works for n in work.numbers])
        largest.MergeFrom(self._work.chip.buffers)
        mesh = self._work.deployment.mesh
        return mesh.width * mesh.height * total(self.tile_area(largest))

    def _holding(self, needs: list[TileBuffers]) -> TileBuffers:
        if self._costs.tile_memory_bytes:
            needs = [max(needs, key=self.buffer_bits)]  # the kinds share one memory
        return TileBuffers(**{kind: max(getattr(one, kind) for one in needs) for kind in KINDS})


def _buffer_accesses(tile: Tile) -> int:
    """Return the values that one image writes to and reads from the buffers, but for merge."""
    op, (read, summed, _, sent, _) = tile.message.config.op, tile.footprint
    accesses = read.pixels * sum(tile.stored_channels) + tile.footprint.reads * tile.rows
    if op.HasField("pool") or op.HasField("resize_scales"):
        pooled = sent.pixels * (pixels(op.pool.kernel_size) or 1)
        accesses += (summed.pixels + pooled) * tile.channels
    if tile.gather:
        accesses += 2 * summed.pixels * tile.channels
    return accesses
