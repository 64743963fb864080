"""The figures of the whole device follow from the sound Analysis of each program."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from maptools.v1.analysis_pb2 import Analysis, Breakdown, BufferShortfall, ResourceUse
from maptools.v1.deployment_pb2 import Deployment
from maptools.verify.analysis import check_lists, check_totals
from maptools.verify.costs import check_area
from maptools.verify.problems import (
    Problems,
    in_turn,
    listed,
    problem,
    same,
    same_lists,
    true_figures,
)
from maptools.verify.programs import turns_of
from maptools.verify.workload import Workload


def pace_of(analysis: Analysis) -> float:
    """Return the rate, or its bound where there was no simulation."""
    return analysis.frames_per_second or analysis.bound_frames_per_second


def check_joined(analysis: Analysis, deployment: Deployment, works: Sequence[Workload]) -> Problems:
    chips = turns_of(deployment.programs).chips
    return in_turn(
        check_lists(analysis, deployment.tiles),
        _check_rates(analysis, chips),
        _check_costs(analysis),
        # A stripped artifact may lack its chip.
        check_area(analysis, works, chips) if works[0].chip.HasField("costs") else iter(()),
        _check_busiest(analysis),
        _check_segments_and_shortfalls(analysis),
        _check_tiles(analysis),
        check_totals(analysis, deployment.tiles, 0),
    )


def _in_turns(rates: Sequence[float], chips: int) -> float:
    if not all(rates):
        return 0.0
    return 1 / sum(1 / min(rates[first : first + chips]) for first in range(0, len(rates), chips))


def _check_rates(analysis: Analysis, chips: int) -> Problems:
    parts = analysis.programs
    if analysis.simulated != all(part.simulated for part in parts):
        message = "the analysis must say that it was simulated just if all its programs were"
        yield problem("wrong_figure", "analysis.simulated", message)
    for name in ("burst_pixels", "latency_extrapolated"):
        if getattr(analysis, name) != max(getattr(part, name) for part in parts):
            message = f"the analysis must have the largest {name} of its programs"
            yield problem("wrong_figure", f"analysis.{name}", message)
    for name in ("frames_per_second", "bound_frames_per_second"):
        rate = _in_turns([getattr(part, name) for part in parts], chips)
        yield from true_figures(analysis, "analysis", **{name: rate})
    if not all(map(pace_of, (analysis, *parts))):
        yield problem("wrong_figure", "analysis.programs", "a program has no bound on its rate")


def _added(breakdowns: Iterable[Breakdown]) -> dict[str, float]:
    totals = dict.fromkeys(Breakdown.DESCRIPTOR.fields_by_name, 0.0)
    for breakdown in breakdowns:
        for part, amount in breakdown.ListFields():
            totals[part.name] += amount
    return totals


def _check_costs(analysis: Analysis) -> Problems:
    parts = analysis.programs
    joules = _added(part.energy_joules for part in parts)
    yield from true_figures(analysis.energy_joules, "analysis.energy_joules", **joules)
    yield from true_figures(
        analysis,
        "analysis",
        weight_bits=parts[0].weight_bits,
        activation_bits=parts[0].activation_bits,
    )
    layers: dict[int, float] = defaultdict(float)
    for entry in (entry for part in parts for entry in part.layers):
        layers[entry.layer] += entry.area_mm2
    for layer, area in layers.items():
        yield from true_figures(analysis.layers[layer], f"analysis.layers[{layer}]", area_mm2=area)


def _check_busiest(analysis: Analysis) -> Problems:
    busiest: dict[str, ResourceUse] = {}
    for use in (use for part in analysis.programs for use in part.busiest):
        kind = str(use.WhichOneof("resource"))
        if kind not in busiest or use.busy_seconds > busiest[kind].busy_seconds:
            busiest[kind] = use
    kinds = [str(use.WhichOneof("resource")) for use in analysis.busiest]
    seconds = [use.busy_seconds for use in analysis.busiest]
    if not kinds or sorted(kinds) != sorted(busiest) or seconds != sorted(seconds, reverse=True):
        message = f"analysis.busiest must list one each of {listed([*busiest])}, the busiest first"
        yield problem("wrong_figure", "analysis.busiest", message)
        return
    for index, (kind, use) in enumerate(zip(kinds, analysis.busiest, strict=True)):
        field = f"analysis.busiest[{index}]"
        yield from same(use, busiest[kind], field, field, "the busiest of its kind in any program")
    field = "analysis.bottleneck"
    yield from same(analysis.bottleneck, analysis.busiest[0], field, field, "the busiest part")


def _check_segments_and_shortfalls(analysis: Analysis) -> Problems:
    latencies = [seconds for part in analysis.programs for seconds in part.segment_latency_seconds]
    stored, field = analysis.segment_latency_seconds, "analysis.segment_latency_seconds"
    if stored != latencies if analysis.simulated else any(stored):
        yield problem("wrong_figure", field, f"{field} is not that of the programs, joined")
    shortfalls, first = [], 0
    for part in analysis.programs:
        for own in part.shortfalls:
            shortfalls.append(moved := BufferShortfall())
            moved.CopyFrom(own)
            moved.tile += first
        first += len(part.tiles)
    yield from same_lists(analysis.shortfalls, shortfalls, "analysis.shortfalls", "the programs")


def _check_tiles(analysis: Analysis) -> Problems:
    index, began = 0, 0.0
    for part in analysis.programs:
        for own in part.tiles:
            yield from true_figures(
                analysis.tiles[index],
                f"analysis.tiles[{index}]",
                busy_share=min(own.busy_share * pace_of(analysis) / pace_of(part), 1),
                energy_joules_per_frame=own.energy_joules_per_frame,
                start_seconds=began + own.start_seconds if analysis.simulated else 0,
                end_seconds=began + own.end_seconds if analysis.simulated else 0,
            )
            index += 1
        began += part.latency_seconds
