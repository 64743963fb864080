"""Energy and area, from counts of operations and parts and the chip's constants."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from maptools.analysis.buffers import KINDS, total_values
from maptools.core.shapes import pixels
from maptools.core.wires import LINK, MERGE_LINK
from maptools.core.workload import Tile, Workload
from maptools.support.units import divide_up
from maptools.v1.analysis_pb2 import Breakdown
from maptools.v1.chip_pb2 import AdcCost, TileBuffers
from maptools.v1.deployment_pb2 import Deployment

_COMPONENTS = [field.name for field in Breakdown.DESCRIPTOR.fields]
_BUFFERS, _ROUTERS = map(_COMPONENTS.index, ("buffers", "routers"))
# Keeps an extrapolation from absurd constants finite.
_MAX_EXPONENT = 100.0

# A row for each tile, and a column for each field of Breakdown.
Table = NDArray[np.float64]


def total(parts: Breakdown) -> float:
    return math.fsum(getattr(parts, name) for name in _COMPONENTS)


def add_up(breakdowns: Iterable[Breakdown]) -> Breakdown:
    listed = list(breakdowns)
    return Breakdown(
        **{name: math.fsum(getattr(parts, name) for parts in listed) for name in _COMPONENTS}
    )


def totals(table: Table) -> list[float]:
    return list(map(math.fsum, table.tolist()))


def column_sums(table: Table) -> Breakdown:
    return Breakdown(**dict(zip(_COMPONENTS, totals(table.T), strict=True)))


def _table(rows: int, **columns: NDArray[np.float64] | float) -> Table:
    return np.stack([np.broadcast_to(columns.get(name, 0.0), rows) for name in _COMPONENTS], 1)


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

    def tile_energies(self) -> Table:
        """Return each tile's joules for one frame."""
        work, costs = self._work, self._costs
        cells, drives, conversions, bits = np.array([*map(self._counts, work.tiles)], float).T
        energies = _table(
            len(work.tiles),
            crossbars=cells * self.cell_factor * costs.cell_read_joules,
            dacs=drives * costs.dac_joules,
            adcs=conversions * self._adc.joules_per_conversion,
            buffers=bits * costs.buffer_joules_per_bit,
            digital=conversions * costs.digital_joules,
        )
        is_link = np.isin(work.wires.kind, (LINK, MERGE_LINK))[work.crossings.wire]
        links = np.bincount(work.crossings.flow[is_link], minlength=len(work.flows))
        sent = np.array([flow.packets * flow.packet_bits for flow in work.flows], float)
        senders = np.array([flow.sender for flow in work.flows], np.int64)
        np.add.at(energies[:, _ROUTERS], senders, sent * links * costs.router_joules_per_bit)
        receivers = np.array([flow.receivers[0] for flow in work.merges.values()], np.int64)
        written_and_read = 2 * sent[len(work.casts) :]
        np.add.at(energies[:, _BUFFERS], receivers, written_and_read * costs.buffer_joules_per_bit)
        return energies

    def _counts(self, tile: Tile) -> list[int]:
        """Return the cells read, the rows driven, the conversions and the buffers' bits."""
        timing, reads = self._work.timing, tile.footprint.reads
        bits = _buffer_accesses(tile, reads) * timing.activation_bits
        if tile.is_root and tile.footprint.pack[0] > 1:
            # A pack's lower rows wait in the merge buffer for their turn in raster order.
            bits += 2 * reads * tile.sums * timing.accumulator_bits
        return [*(tile.images * reads * n for n in tile.operations_per_read), tile.images * bits]

    def buffer_bits(self, buffers: TileBuffers) -> int:
        narrow_bits = (total_values(buffers) - buffers.merge) * self._work.timing.activation_bits
        return narrow_bits + buffers.merge * self._work.precision.accumulator_bits

    def tile_areas(self, sizes: Sequence[TileBuffers]) -> Table:
        """Return the mm2 of tiles with these buffers, and of their shares of the routers."""
        costs, parts = self._costs, self._parts
        bits = np.array([*map(self.buffer_bits, sizes)], float).clip(8 * costs.tile_memory_bytes)
        return _table(
            len(sizes),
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
            for place, number in zip(work.places, work.numbers, strict=True):
                needs[place].append(sized.tiles[number].buffers)
        routers = np.concatenate([work.wires.target for work in works])
        forwarding = _table(1, routers=len(np.setdiff1d(routers, [*needs])) * self._router_mm2)
        sizes = [self._holding(own) if own[1:] else own[0] for own in needs.values()]
        return column_sums(np.concatenate([self.tile_areas(sizes), forwarding]))

    def mesh_area(self, works: Sequence[Workload], sized: Deployment) -> float:
        """Return the mm2 of a whole mesh of equal tiles that can run any of these programs."""
        largest = self._holding([sized.tiles[n].buffers for work in works for n in work.numbers])
        largest.MergeFrom(self._work.chip.buffers)
        mesh = self._work.deployment.mesh
        return mesh.width * mesh.height * totals(self.tile_areas([largest]))[0]

    def _holding(self, needs: list[TileBuffers]) -> TileBuffers:
        if self._costs.tile_memory_bytes:
            needs = [max(needs, key=self.buffer_bits)]  # the kinds share one memory
        return TileBuffers(**{kind: max(getattr(one, kind) for one in needs) for kind in KINDS})


def _buffer_accesses(tile: Tile, reads: int) -> int:
    """Return the values that one image writes to and reads from the buffers, but for merge."""
    read, summed, _, sent, _ = tile.footprint
    accesses = read.pixels * sum(tile.stored_channels) + reads * tile.rows
    if not tile.is_root:
        return accesses
    op = tile.message.config.op
    if op.HasField("pool") or op.HasField("resize_scales"):
        pooled = sent.pixels * (pixels(op.pool.kernel_size) or 1)
        accesses += (summed.pixels + pooled) * tile.channels
    if tile.gather:
        accesses += 2 * summed.pixels * tile.channels
    return accesses
