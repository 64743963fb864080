"""Putting the bound, the simulation and the costs together."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from maptools.analysis import costs
from maptools.analysis.buffers import KINDS, shares_of, total_values
from maptools.analysis.cost_doubts import cost_doubts
from maptools.analysis.network import Network
from maptools.analysis.programs import in_turns, join
from maptools.analysis.system import analyze_system
from maptools.analysis.system.host import untimed_operators
from maptools.core.artifact import Artifact
from maptools.core.bound import busiest_parts
from maptools.core.chip import load_chip
from maptools.core.errors import ArtifactError, LimitError
from maptools.core.stage_arguments import as_mapping
from maptools.core.stage_table import require_inputs
from maptools.core.workload import Workload, workloads
from maptools.support.progress import Progress, silent
from maptools.support.units import counted
from maptools.v1.analysis_pb2 import Analysis
from maptools.v1.chip_pb2 import TileBuffers
from maptools.v1.deployment_pb2 import DeployedTile, Deployment
from maptools.v1.mapping_pb2 import Mapping, Warning
from maptools.v1.options_pb2 import Stage
from maptools.v1.system_pb2 import SYSTEM_PART_WRITING

# A rate further below the bound than this gets a warning.
_NEAR_BOUND = 0.98
_TICK_ROUNDING = 1e-4


class Analyzed(NamedTuple):
    """`deployment` is a copy of the mapping's, with each tile's `buffers` set."""

    deployment: Deployment
    analysis: Analysis
    warnings: list[Warning]


def analyze(mapping: Mapping | Artifact, progress: Progress = silent) -> Analyzed:
    """Analyze a legal, deployed mapping. A FitError says that the chip's buffers deadlock."""
    mapping, deployment = as_mapping(mapping), Deployment()
    deployment.CopyFrom(mapping.deployment)
    return Analyzed(deployment, *analyze_into(mapping, deployment, progress))


def analyze_into(
    mapping: Mapping, deployment: Deployment, progress: Progress
) -> tuple[Analysis, list[Warning]]:
    """Like `analyze`, but set the buffers in `deployment`, which may be the mapping's own."""
    works = _workloads(mapping, progress)
    doubts: list[tuple[str, str]] = []
    parts = [_analyze_program(work, deployment, doubts, progress) for work in works]
    analysis = join(parts, works, deployment)
    analysis.system.CopyFrom(analyze_system(mapping, works, analysis))
    if untimed := list(untimed_operators(mapping)):
        others = f" and {counted(len(untimed) - 1, 'other operator')}" if untimed[1:] else ""
        message = (
            f"the system's rate is too high, since the host's work in {untimed[0].name!r}{others} "
            "depends on the data, and is not counted in full"
        )
        doubts.append(("host_time_unknown", message))
    if mapping.replication.clusters and analysis.system.limit == SYSTEM_PART_WRITING:
        message = (
            "writing limits the system's rate, and copies and packs add to what is written, so it "
            "may be higher without them; a larger --batch spreads the writing over more frames"
        )
        doubts.append(("copies_cost_writing", message))
    # Programs share the chip, so the first warning of each kind stands for all.
    firsts = dict(reversed(doubts))
    codes = dict.fromkeys(code for code, _ in doubts)
    warnings = [Warning(stage=Stage.STAGE_ANALYZE, code=c, message=firsts[c]) for c in codes]
    return analysis, warnings


def _analyze_program(
    work: Workload, deployment: Deployment, doubts: list[tuple[str, str]], progress: Progress
) -> Analysis:
    """Set its tiles' buffers in `deployment`, and add to the codes and messages of `doubts`."""
    if not work.tiles:
        return Analysis()
    analysis = Analysis(
        weight_bits=work.timing.weight_bits,
        activation_bits=work.timing.activation_bits,
        busiest=busiest_parts(work),
    )
    analysis.bottleneck.CopyFrom(analysis.busiest[0])
    analysis.bound_frames_per_second = 1 / analysis.bottleneck.busy_seconds
    tiles = deployment.tiles[work.numbers.start : work.numbers.stop]
    for tile in tiles:
        tile.ClearField("buffers")
        analysis.tiles.add()
    try:
        doubts += _simulate(work, analysis, tiles, progress)
    except LimitError as error:
        message = (
            f"rate, latency and buffers were not simulated, and the area leaves buffers out: "
            f"{error}. The rate is at most {analysis.bound_frames_per_second:,.4g} frames/s"
        )
        doubts.append(("not_simulated", message))
    model, sizes = costs.CostModel(work), [tile.buffers for tile in tiles]
    analysis.areas_mm2.CopyFrom(model.chip_area([work], deployment))
    analysis.mesh_area_mm2 = model.mesh_area([work], deployment)
    _add_costs(work, model, sizes, analysis)
    doubts += cost_doubts(work, model, sizes)
    return analysis


def sustained_rate(mapping: Mapping, progress: Progress = silent) -> float:
    """Return the frames per second with exactly the buffers in the mapping's Deployment.

    A FitError reports a deadlock, and names the tiles and buffers that are full. If pixels must
    be simulated in bursts, the rate is a lower bound, and a LimitError says that they get stuck.
    """
    works = _workloads(mapping, progress)
    if not works[0].tiles:
        return 0.0
    rates = [_sustained_rate(work, progress) for work in works]
    return in_turns(rates, mapping.deployment.programs)


def _sustained_rate(work: Workload, progress: Progress) -> float:
    from maptools.analysis.simulation import simulate
    from maptools.analysis.sizing import rate_with

    sizes = [work.deployment.tiles[number].buffers for number in work.numbers]
    for tile, buffers in zip(work.tiles, sizes, strict=True):
        if not KINDS.keys() <= {field.name for field, _ in buffers.ListFields()}:
            raise ArtifactError(f"{tile} lacks a buffer size; run the analyze stage first")
        for kind, parts in (("window", sum(map(len, tile.casts))), ("gather", len(tile.gather))):
            shares = shares_of(buffers, kind) or [getattr(buffers, kind)]
            if len(shares) != max(parts, 1) or sum(shares) != getattr(buffers, kind):
                raise ArtifactError(
                    f"{tile} must have one of buffers.{kind}_parts for each part of its inputs, "
                    f"and they must add up to buffers.{kind}"
                )
    network = Network(work, busiest_parts(work)[0].busy_seconds, progress)
    return simulate(network, progress, partial(rate_with, sizes))


def _workloads(mapping: Mapping, progress: Progress) -> list[Workload]:
    require_inputs(mapping, Stage.STAGE_ANALYZE, "to analyze it")
    return workloads(mapping, load_chip(mapping.chip), progress)


def _simulate(
    work: Workload, analysis: Analysis, tiles: Sequence[DeployedTile], progress: Progress
) -> Iterator[tuple[str, str]]:
    from maptools.analysis.simulation import simulate
    from maptools.analysis.sizing import describe_shortfalls, size_buffers

    bound = analysis.bound_frames_per_second
    network = Network(work, analysis.bottleneck.busy_seconds, progress)
    sizes, shortfalls, rate, timeline, burst = simulate(network, progress, size_buffers)
    # Ticks are rounded, and over a few frames queued work can end faster than it could for ever.
    rate = bound if rate > bound * (1 - _TICK_ROUNDING) else rate
    analysis.simulated, analysis.frames_per_second = True, rate
    analysis.burst_pixels, analysis.latency_extrapolated = burst, timeline.is_extrapolated
    analysis.segment_latency_seconds.extend(timeline.latencies)
    analysis.latency_seconds = sum(timeline.latencies)
    analysis.shortfalls.extend(shortfalls)
    for number, figures in enumerate(analysis.tiles):
        figures.start_seconds, figures.end_seconds = timeline.starts[number], timeline.ends[number]
        tiles[number].buffers.CopyFrom(sizes[number])
    if burst:
        yield (
            "simulated_in_bursts",
            f"an image has too many pixels to simulate one by one, so up to {burst:,} moved as "
            "one; the rate may be higher, and the latency, the buffers and their area smaller",
        )
    if timeline.is_extrapolated:
        yield (
            "latency_extrapolated",
            "a frame has too many images to simulate them all, so its latency is extrapolated "
            "from the first ones, and is only an estimate",
        )
    slowed = f"the rate{work.where} is {rate / bound:.1%} of what the slowest part allows"
    if shortfalls:
        effect = slowed if rate < bound else "the rate holds as pixels wait further upstream"
        message = (
            f"full buffers stall some tiles, and {effect}; to avoid all stalls, raise the "
            f"chip's {describe_shortfalls(shortfalls, work)}"
        )
        yield "buffers_too_small", message
    elif rate < _NEAR_BOUND * bound:
        yield (
            "below_bound",
            f"streams hold each other up on busy links, and {slowed}; try wider links",
        )


def _add_costs(
    work: Workload, model: costs.CostModel, sizes: list[TileBuffers], analysis: Analysis
) -> None:
    energies, areas = model.tile_energies(), costs.totals(model.tile_areas(sizes))
    joules, values = costs.totals(energies), [total_values(buffers) for buffers in sizes]
    analysis.energy_joules.CopyFrom(costs.column_sums(energies))
    analysis.energy_joules_per_frame = costs.total(analysis.energy_joules)
    analysis.area_mm2 = costs.total(analysis.areas_mm2)
    analysis.buffer_values = sum(values)
    rate = analysis.frames_per_second or analysis.bound_frames_per_second
    shares = [min(tile.busy_seconds * rate, 1.0) for tile in work.tiles]
    for figures, share, energy in zip(analysis.tiles, shares, joules, strict=True):
        figures.busy_share, figures.energy_joules_per_frame = share, energy
    for layer, group in groupby(range(len(sizes)), lambda n: work.tiles[n].message.id.layer):
        numbers = list(group)
        own = slice(numbers[0], numbers[-1] + 1)
        tiles = analysis.tiles[own]
        analysis.layers.add(
            layer=layer,
            busy_share=max(shares[own]),
            energy_joules_per_frame=math.fsum(joules[own]),
            area_mm2=math.fsum(areas[own]),
            buffer_values=sum(values[own]),
            start_seconds=min(tile.start_seconds for tile in tiles),
            end_seconds=max(tile.end_seconds for tile in tiles),
        )
