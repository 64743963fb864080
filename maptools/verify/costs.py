"""Energy and area, counted again from the tiles, the routes and the chip's Costs."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from maptools.v1.analysis_pb2 import Analysis
from maptools.v1.chip_pb2 import AdcCost, TileBuffers
from maptools.verify.buffers import BUFFER_KINDS
from maptools.verify.mesh import Place
from maptools.verify.operators import size_of
from maptools.verify.pixels import pack_of
from maptools.verify.problems import Problems, in_turn, true_figures
from maptools.verify.tiles import is_root
from maptools.verify.workload import TileWork, Workload

# By the fields of Breakdown.
_Amounts = dict[str, float]
# An ADC that is guessed from absurd constants costs at most e to this power times a listed one.
_MAX_EXPONENT = 100


def check_costs(analysis: Analysis, work: Workload) -> Problems:
    return in_turn(
        true_figures(
            analysis, "analysis", weight_bits=work.weight_bits, activation_bits=work.activation_bits
        ),
        _check_energy(analysis, work),
        check_area(analysis, [work], 1),
    )


def _adc_cost(adcs: Sequence[AdcCost], bits: int, name: str) -> float:
    """Follow the line through the listed widths around `bits`, or the two nearest to it."""
    costs: dict[int, float] = {adc.bits: getattr(adc, name) for adc in adcs}
    if bits in costs or len(costs) == 1:
        return costs.get(bits, max(costs.values()))
    widths = sorted(costs)
    below = min(max(sum(width < bits for width in widths), 1), len(widths) - 1)
    narrow, wide = widths[below - 1 : below + 1]
    way, low, high = (bits - narrow) / (wide - narrow), costs[narrow], costs[wide]
    if low and high:
        return low * math.exp(min(way * (math.log(high) - math.log(low)), _MAX_EXPONENT))
    # No constant factor leads from 0, or to it.
    return max(low + way * (high - low), 0)


def _buffer_bits(one: TileWork, work: Workload) -> int:
    """Count the bits of one image that go in and out of a tile's buffers, but for merged sums."""
    config, footprint = one.tile.config, one.footprint
    areas = footprint.sent, footprint.summed, footprint.read
    sent, summed, read = (math.prod(area.size) for area in areas)
    pixels = 2 * summed if one.tile.HasField("gather_input") else 0
    if config.op.HasField("pool"):
        pixels += summed + sent * math.prod(size_of(config.op.pool.kernel_size))
    elif config.op.HasField("resize_scales"):
        pixels += summed + sent
    values = read * sum(one.stored) + footprint.crossbar_reads * one.rows
    bits = (values + pixels * config.xbar_num_ochan) * work.activation_bits
    if pack_of(config)[0] > 1 and is_root(one.tile):
        bits += 2 * footprint.crossbar_reads * one.columns * work.precision.accumulator_bits
    return bits


def _check_energy(analysis: Analysis, work: Workload) -> Problems:
    costs, array, cells = work.chip.costs, work.array, work.cells_a_slice
    conversion = _adc_cost(costs.adcs, work.precision.adc_bits, "joules_per_conversion")
    merged, moved = Counter[int](), Counter[int]()
    for flow in work.merges.values():
        merged[flow.receivers[0]] += 2 * flow.packets * flow.packet_bits
    for flow in (*work.merges.values(), *(flow for flow, _ in work.casts.values())):
        moved[flow.sender] += flow.packets * flow.packet_bits * len(flow.links)
    totals: _Amounts = defaultdict(float)
    for index, (one, figures) in enumerate(zip(work.tiles, analysis.tiles, strict=True)):
        drives, columns = one.reads * array.reads * one.rows, one.columns * array.slices
        sums = one.reads * array.rounds * array.down(one.rows) * columns * array.sums_a_column
        buffered = one.images * _buffer_bits(one, work) + merged[index]
        joules = {
            "crossbars": drives * columns * cells * costs.cell_read_joules,
            "dacs": drives * array.across(one.columns) * costs.dac_joules,
            "adcs": sums * conversion,
            "buffers": buffered * costs.buffer_joules_per_bit,
            "routers": moved[index] * costs.router_joules_per_bit,
            "digital": sums * costs.digital_joules,
        }
        field = f"analysis.tiles[{index}]"
        yield from true_figures(figures, field, energy_joules_per_frame=sum(joules.values()))
        for name, amount in joules.items():
            totals[name] += amount
    yield from true_figures(analysis.energy_joules, "analysis.energy_joules", **totals)


def check_area(analysis: Analysis, works: Sequence[Workload], chips: int) -> Problems:
    """`works` are the programs that the analysis covers, which go round these many chips."""
    work = works[0]
    chip, costs = work.chip, work.chip.costs
    array = work.array
    subarrays = array.down(chip.crossbar.rows) * array.across(chip.crossbar.cols)
    cells = subarrays * array.height * array.width * work.cells_a_slice
    adcs = subarrays * work.adcs_a_subarray * array.sums_a_column
    fixed = {
        "crossbars": cells * costs.cell_area_mm2,
        "dacs": subarrays * array.height * costs.dac_area_mm2,
        "adcs": adcs * _adc_cost(costs.adcs, work.precision.adc_bits, "area_mm2"),
        "routers": costs.router_area_mm2 / max(costs.tiles_per_router, 1),
        "digital": costs.digital_area_mm2,
    }
    bare = sum(fixed.values())

    def bits_of(buffers: TileBuffers) -> int:
        bits = (buffers.window + buffers.pool + buffers.gather) * work.activation_bits
        return bits + buffers.merge * work.precision.accumulator_bits

    def area_of(buffers: TileBuffers) -> float:
        return max(bits_of(buffers), 8 * costs.tile_memory_bytes) * costs.buffer_mm2_per_bit

    def room_for(sizes: list[TileBuffers]) -> TileBuffers:
        if costs.tile_memory_bytes or len(sizes) == 1:
            return max(sizes, key=bits_of)
        return TileBuffers(**{kind: max(getattr(s, kind) for s in sizes) for kind in BUFFER_KINDS})

    sites, layers = defaultdict(list), defaultdict[int, float](float)
    routers: set[tuple[int, Place]] = set()
    for number, program in enumerate(works):
        routers.update((number % chips, place) for place in program.routers)
        for one, tile in zip(program.tiles, program.deployed, strict=True):
            sites[number % chips, one.place].append(tile.buffers)
            layers[tile.id.layer] += bare + area_of(tile.buffers)
    totals = {name: len(sites) * area for name, area in fixed.items()}
    totals["buffers"] = sum(area_of(room_for(sizes)) for sizes in sites.values())
    totals["routers"] += len(routers - sites.keys()) * fixed["routers"]
    yield from true_figures(analysis.areas_mm2, "analysis.areas_mm2", **totals)
    for index, area in enumerate(layers.values()):
        yield from true_figures(analysis.layers[index], f"analysis.layers[{index}]", area_mm2=area)
    room = room_for([buffers for sizes in sites.values() for buffers in sizes])
    largest = TileBuffers(**{kind: getattr(room, kind) for kind in BUFFER_KINDS})
    largest.MergeFrom(chip.buffers)
    tiles = chips * work.deployment.mesh.width * work.deployment.mesh.height
    yield from true_figures(analysis, "analysis", mesh_area_mm2=tiles * (bare + area_of(largest)))
