"""Joining the analyses of several programs into that of the device."""

import math
from collections import defaultdict
from collections.abc import Sequence

from maptools.analysis import costs
from maptools.core.programs import chips_and_phases
from maptools.core.workload import Workload
from maptools.v1.analysis_pb2 import Analysis, LayerAnalysis, ResourceUse
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.partition_pb2 import Program


def in_turns(rates: Sequence[float], programs: Sequence[Program]) -> float:
    """Return the rate of programs that have these when they are alone."""
    slowest: dict[int, float] = defaultdict(lambda: math.inf)
    for rate, program in zip(rates, programs or [Program()], strict=True):
        slowest[program.phase] = min(slowest[program.phase], rate)
    # Dividing twice would change the last bit of a single phase's rate.
    return slowest[0] if len(slowest) == 1 else 1 / math.fsum(1 / r for r in slowest.values())


def join(parts: Sequence[Analysis], works: Sequence[Workload], deployment: Deployment) -> Analysis:
    """Follow the rules of Analysis.programs."""
    if len(parts) == 1:
        return parts[0]

    programs, model = deployment.programs, costs.CostModel(works[0])
    chips = chips_and_phases(programs)[0]
    whole = Analysis(
        programs=parts,
        simulated=all(part.simulated for part in parts),
        burst_pixels=max(part.burst_pixels for part in parts),
        latency_extrapolated=any(part.latency_extrapolated for part in parts),
        bound_frames_per_second=in_turns(
            [part.bound_frames_per_second for part in parts], programs
        ),
        busiest=_busiest(parts),
        energy_joules=costs.add_up(part.energy_joules for part in parts),
        areas_mm2=costs.add_up(model.chip_area(works[n::chips], deployment) for n in range(chips)),
        mesh_area_mm2=chips * model.mesh_area(works, deployment),
        buffer_values=sum(part.buffer_values for part in parts),
        weight_bits=parts[0].weight_bits,
        activation_bits=parts[0].activation_bits,
    )
    whole.bottleneck.CopyFrom(whole.busiest[0])
    whole.energy_joules_per_frame = costs.total(whole.energy_joules)
    whole.area_mm2 = costs.total(whole.areas_mm2)
    if whole.simulated:
        whole.frames_per_second = in_turns([part.frames_per_second for part in parts], programs)
    for part in parts:
        _append(whole, part)
    whole.latency_seconds = sum(whole.segment_latency_seconds)
    return whole


def _busiest(parts: Sequence[Analysis]) -> list[ResourceUse]:
    uses = sorted((use for part in parts for use in part.busiest), key=lambda u: -u.busy_seconds)
    kinds: dict[str | None, ResourceUse] = {}
    for use in uses:
        kinds.setdefault(use.WhichOneof("resource"), use)
    return sorted(kinds.values(), key=lambda use: (-use.busy_seconds, not use.HasField("tile")))


def _append(whole: Analysis, part: Analysis) -> None:
    """Add a program's tiles, layers and segments, which come after those that are there."""
    rate, own = (one.frames_per_second or one.bound_frames_per_second for one in (whole, part))
    began = sum(whole.segment_latency_seconds)
    for shortfall in part.shortfalls:
        whole.shortfalls.append(shortfall)
        whole.shortfalls[-1].tile += len(whole.tiles)
    for listed, added in ((whole.tiles, part.tiles), (whole.layers, part.layers)):
        first = len(listed)
        listed.MergeFrom(added)  # type: ignore[arg-type]
        for entry in listed[first:]:
            entry.busy_share = min(entry.busy_share * rate / own, 1.0)
            entry.start_seconds = (began + entry.start_seconds) * whole.simulated
            entry.end_seconds = (began + entry.end_seconds) * whole.simulated
    # A layer may go on from the program before.
    first = len(whole.layers) - len(part.layers)
    if first and whole.layers[first - 1].layer == whole.layers[first].layer:
        _absorb(whole.layers[first - 1], whole.layers.pop(first))
    if whole.simulated:
        whole.segment_latency_seconds.extend(part.segment_latency_seconds)


def _absorb(layer: LayerAnalysis, rest: LayerAnalysis) -> None:
    layer.busy_share = max(layer.busy_share, rest.busy_share)
    layer.energy_joules_per_frame += rest.energy_joules_per_frame
    layer.area_mm2 += rest.area_mm2
    layer.buffer_values += rest.buffer_values
    layer.start_seconds = min(layer.start_seconds, rest.start_seconds)
    layer.end_seconds = max(layer.end_seconds, rest.end_seconds)
