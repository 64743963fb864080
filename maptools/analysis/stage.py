"""Putting the bound, the simulation and the costs together."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from maptools.analysis import costs
from maptools.analysis.bound import busiest_parts
from maptools.analysis.buffers import find_shortfalls, kind_name, share_out, total_values
from maptools.analysis.network import Network
from maptools.analysis.workload import Workload
from maptools.core.chip import load_chip
from maptools.core.errors import ArtifactError, FitError, LimitError
from maptools.core.progress import Progress, silent
from maptools.core.stages import require_stage
from maptools.v1.analysis_pb2 import Analysis, BufferShortfall
from maptools.v1.chip_pb2 import TileBuffers
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.mapping_pb2 import Mapping, Warning
from maptools.v1.options_pb2 import Stage

if TYPE_CHECKING:
    from maptools.analysis.simulation import Simulation

# A rate further below the bound than this gets a warning.
_NEAR_BOUND = 0.98


class Analyzed(NamedTuple):
    """`deployment` is a copy of the mapping's, with each tile's `buffers` set."""

    deployment: Deployment
    analysis: Analysis
    warnings: list[Warning]


def analyze(mapping: Mapping, progress: Progress = silent) -> Analyzed:
    """Analyze a legal, deployed mapping. A FitError says that the chip's buffers deadlock."""
    result = Analyzed(Deployment(), Analysis(), [])
    work = _workload(mapping)
    result.deployment.CopyFrom(mapping.deployment)
    if not work.tiles:
        return result
    analysis = result.analysis
    analysis.weight_bits, analysis.activation_bits = work.weight_bits, work.activation_bits
    analysis.busiest.extend(busiest_parts(work))
    analysis.bottleneck.CopyFrom(analysis.busiest[0])
    analysis.bound_frames_per_second = 1 / analysis.bottleneck.busy_seconds
    for tile in result.deployment.tiles:
        tile.ClearField("buffers")
        analysis.tiles.add()
    try:
        _simulate(work, result, progress)
    except LimitError as error:
        message = (
            f"rate, latency and buffers were not simulated, and the area leaves buffers out: "
            f"{error}. The rate is at most {analysis.bound_frames_per_second:,.4g} frames/s; "
            "a smaller input or batch, or a larger crossbar, takes fewer events"
        )
        result.warnings.append(_warning("not_simulated", message))
    _add_costs(work, [tile.buffers for tile in result.deployment.tiles], analysis)
    widths = [adc.bits for adc in work.chip.costs.adcs]
    if not min(widths) <= work.precision.adc_bits <= max(widths):
        message = (
            f"energy and area of {work.precision.adc_bits}-bit ADCs are guessed from other "
            "widths; list that width in the chip's costs.adcs"
        )
        result.warnings.append(_warning("adc_cost_extrapolated", message))
    return result


def sustained_rate(mapping: Mapping, progress: Progress = silent) -> float:
    """Return the frames per second with exactly the buffers in the mapping's Deployment.

    A FitError reports a deadlock, and names the tiles and buffers that are full.
    """
    work = _workload(mapping)
    if not work.tiles:
        return 0.0
    sizes = [tile.buffers for tile in mapping.deployment.tiles]
    for tile, buffers in zip(work.tiles, sizes, strict=True):
        streams = len(tile.stored_channels)
        if len(buffers.window_parts) != (streams if streams > 1 else 0) or not all(
            buffers.HasField(kind) for kind in ("window", "pool", "merge", "gather")
        ):
            raise ArtifactError(f"{tile} lacks a buffer size; run the analyze stage first")
    seconds = busiest_parts(work)[0].busy_seconds
    network = Network(work, seconds)
    simulation = _simulation(network, progress)
    simulation.one_frame(sizes)
    return network.period / simulation.period(sizes) / seconds


def _workload(mapping: Mapping) -> Workload:
    for stage in (Stage.STAGE_TILE, Stage.STAGE_ROUTE, Stage.STAGE_DEPLOY):
        require_stage(mapping, stage, "to analyze it")
    return Workload(mapping, load_chip(mapping.chip))


def _simulation(network: Network, progress: Progress) -> "Simulation":
    from maptools.analysis.simulation import Simulation

    return Simulation(network, progress)


def _warning(code: str, message: str) -> Warning:
    return Warning(stage=Stage.STAGE_ANALYZE, code=code, message=message)


def _simulate(work: Workload, result: Analyzed, progress: Progress) -> None:
    analysis = result.analysis
    network = Network(work, analysis.bottleneck.busy_seconds)
    simulation = _simulation(network, progress)
    sizes = simulation.occupancy(network.period)
    shortfalls = list(find_shortfalls(sizes, work.chip.buffers))
    if shortfalls:
        pairs = zip(work.tiles, sizes, strict=True)
        limits = [share_out(work.chip.buffers, tile, needed) for tile, needed in pairs]
        try:
            simulation.one_frame(limits)
        except FitError as error:
            raise FitError(f"{error}. {_describe(shortfalls, work)}", error.field) from None
        sizes = simulation.occupancy(math.ceil(simulation.period(limits, network.period)), limits)
    timeline = simulation.one_frame(sizes)
    share = network.period / simulation.period(sizes)

    analysis.simulated = True
    analysis.frames_per_second = share * analysis.bound_frames_per_second
    analysis.segment_latency_seconds.extend(timeline.latencies)
    analysis.latency_seconds = sum(timeline.latencies)
    analysis.shortfalls.extend(shortfalls)
    for number, figures in enumerate(analysis.tiles):
        figures.start_seconds, figures.end_seconds = timeline.starts[number], timeline.ends[number]
        result.deployment.tiles[number].buffers.CopyFrom(sizes[number])
    reached = f"the chip reaches {share:.1%} of the rate that its slowest part allows"
    if shortfalls:
        message = f"with its buffers, {reached}. {_describe(shortfalls, work)}"
        result.warnings.append(_warning("buffers_too_small", message))
    elif share < _NEAR_BOUND:
        message = f"{reached}, as streams hold each other up on busy links; try wider links"
        result.warnings.append(_warning("below_bound", message))


def _describe(shortfalls: Sequence[BufferShortfall], work: Workload) -> str:
    """Return a sentence on the worst shortfall of each kind."""
    parts = []
    by_kind = sorted(shortfalls, key=lambda short: (short.buffer, -short.needed))
    for kind, group in groupby(by_kind, lambda short: short.buffer):
        worst, *others = group
        parts.append(
            f"buffers.{kind_name(kind)} from {worst.available:,} to {worst.needed:,} values "
            f"({worst.needed - worst.available:,} more, for {work.tiles[worst.tile]}"
            + (f"; {len(others) + 1:,} tiles fall short)" if others else ")")
        )
    return f"To run at full rate without stalls, raise the chip's {', and '.join(parts)}"


def _add_costs(work: Workload, sizes: list[TileBuffers], analysis: Analysis) -> None:
    model = costs.CostModel(work)
    energies, areas = model.tile_energies(), [model.tile_area(buffers) for buffers in sizes]
    analysis.energy_joules.CopyFrom(costs.add_up(energies))
    analysis.areas_mm2.CopyFrom(costs.add_up([*areas, model.forwarding_area()]))
    analysis.energy_joules_per_frame = costs.total(analysis.energy_joules)
    analysis.area_mm2 = costs.total(analysis.areas_mm2)
    analysis.mesh_area_mm2 = model.mesh_area(sizes)
    analysis.buffer_values = sum(map(total_values, sizes))
    rate = analysis.frames_per_second or analysis.bound_frames_per_second
    for tile, energy, figures in zip(work.tiles, energies, analysis.tiles, strict=True):
        figures.busy_share = min(tile.busy_seconds * rate, 1.0)
        figures.energy_joules_per_frame = costs.total(energy)
    for layer, group in groupby(range(len(sizes)), lambda n: work.tiles[n].message.id.layer):
        numbers = list(group)
        tiles = [analysis.tiles[number] for number in numbers]
        analysis.layers.add(
            layer=layer,
            busy_share=max(tile.busy_share for tile in tiles),
            energy_joules_per_frame=math.fsum(tile.energy_joules_per_frame for tile in tiles),
            area_mm2=math.fsum(costs.total(areas[number]) for number in numbers),
            buffer_values=sum(total_values(sizes[number]) for number in numbers),
            start_seconds=min(tile.start_seconds for tile in tiles),
            end_seconds=max(tile.end_seconds for tile in tiles),
        )
