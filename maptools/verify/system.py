"""The SystemAnalysis, counted again from the schedule, the chip and the programs' figures."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from google.protobuf.message import Message

from maptools.core.chip import load_chip
from maptools.v1.graph_pb2 import Segment
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.system_pb2 import PhaseAnalysis, SystemAnalysis, SystemPart
from maptools.verify.host_work import held_bytes, host_segment_seconds
from maptools.verify.joined import pace_of
from maptools.verify.problems import FIGURE_TOLERANCE, Problems, in_turn, problem
from maptools.verify.programs import segment_programs, turns_of
from maptools.verify.transfers import most_writes, rewritten, transfers, weights_held, write_seconds
from maptools.verify.workload import Workload

_FIELD = "analysis.system"
_HOST, _BUS = SystemPart.SYSTEM_PART_HOST, SystemPart.SYSTEM_PART_BUS
_LINK, _WRITING = SystemPart.SYSTEM_PART_CHIP_LINK, SystemPart.SYSTEM_PART_WRITING
_COMPUTE = SystemPart.SYSTEM_PART_COMPUTE


class _Step(NamedTuple):
    """A span of the timeline. It lasts `seconds`, and occupies its part for `busy`."""

    part: int
    seconds: float
    busy: float = 0.0
    program: int | None = None
    host_segment: int | None = None
    is_rest_of_batch: bool = False


def check_system(mapping: Mapping, works: Sequence[Workload]) -> Problems:
    """Check the system of a sound Analysis. `works` has each program's."""
    system, deployment = mapping.analysis.system, mapping.deployment
    counts = {
        # An empty schedule has no phase.
        "phases": turns_of(deployment.programs).phases if deployment.schedule else 0,
        "host_segment_seconds": len(mapping.host_graph.segments),
    }
    wrong = [name for name, count in counts.items() if len(getattr(system, name)) != count]
    for name in wrong:
        message = f"{_FIELD}.{name} does not have one entry for each in the deployment"
        yield problem("mismatch", f"{_FIELD}.{name}", message)
    if not wrong:
        yield from in_turn(
            # A stripped artifact may lack its chip.
            _Count(mapping, works).check() if mapping.chip.HasField("timing") else (),
            _check_headline(mapping),
        )


def _true(message: Message, field: str, slack: float = 0.0, **figures: float) -> Problems:
    for name, true in figures.items():
        stored = getattr(message, name)
        if not math.isclose(stored, true, rel_tol=FIGURE_TOLERANCE, abs_tol=slack):
            text = f"{field}.{name} is {stored:,}, and the schedule and the chip give {true:,}"
            yield problem("wrong_figure", f"{field}.{name}", text)


def _loads(phase: PhaseAnalysis) -> dict[int, float]:
    return {
        _HOST: phase.host_seconds,
        _BUS: phase.bus_seconds,
        _LINK: phase.chip_link_seconds,
        _COMPUTE: phase.compute_seconds,
    }


def _busiest(seconds: dict[int, float]) -> int:
    return max(sorted(seconds, reverse=True), key=seconds.__getitem__, default=0)


def _check_headline(mapping: Mapping) -> Problems:
    """The rate, the latency and their limit follow from the stored phases and timeline."""
    analysis, batch = mapping.analysis, mapping.deployment.batch or 1
    system, phases = analysis.system, analysis.system.phases
    periods = [max(_loads(phase).values()) for phase in phases]
    latency = sum(one.writing_seconds + one.latency_seconds for one in phases)
    latency += (batch - 1) * sum(periods)
    spent: dict[int, float] = defaultdict(float)
    if not any(periods) or not latency or (mapping.deployment.tiles and not analysis.simulated):
        rate = latency = 0.0
    elif len(phases) == 1:
        rate, spent = 1 / periods[0], _loads(phases[0])
    else:
        rate = batch / latency
        for span in system.timeline:
            spent[span.part] += span.end_seconds - span.start_seconds
    yield from _true(system, _FIELD, frames_per_second=rate, latency_seconds=latency)
    end = system.timeline[-1].end_seconds if system.timeline else 0.0
    if not math.isclose(end, latency, rel_tol=FIGURE_TOLERANCE) or (system.timeline and not rate):
        message = f"the timeline ends after {end} seconds, and a batch takes {latency}"
        yield problem("wrong_figure", f"{_FIELD}.timeline", message)
    elif system.limit != (limit := _busiest(spent)):
        message = f"the system's limit is part {system.limit}, and its busiest part is {limit}"
        yield problem("wrong_figure", f"{_FIELD}.limit", message)


class _Count:
    def __init__(self, mapping: Mapping, works: Sequence[Workload]) -> None:
        self._mapping, self._works, deployment = mapping, works, mapping.deployment
        self._stored: SystemAnalysis = mapping.analysis.system
        # A chip of format 1.0 takes the default's tables.
        self._chip = load_chip(mapping.chip)
        self._chips, self._batch = turns_of(deployment.programs).chips, deployment.batch or 1
        self._programs = segment_programs(deployment.tiles)
        self._inward, self._outward = transfers(works[0], self._chips)
        self._rewritten = rewritten(works, self._chips)
        # For each entry of the schedule. The host's keep the phase before them.
        phases = (
            self._programs[entry.device] // self._chips if entry.HasField("device") else 0
            for entry in deployment.schedule
        )
        self._phases = list(accumulate(phases, max))

    def check(self) -> Problems:
        return in_turn(self._check_host(), self._check_costs(), self._check_times())

    def _check_host(self) -> Problems:
        if not self._mapping.HasField("origin_graph"):
            return
        origin, graph = self._mapping.origin_graph, self._mapping.host_graph
        for index, true in enumerate(host_segment_seconds(origin, graph, self._chip.host)):
            stored = self._stored.host_segment_seconds[index]
            if not math.isclose(stored, true, rel_tol=FIGURE_TOLERANCE):
                message = f"host segment {index} takes {true} seconds, and not {stored}"
                yield problem("wrong_figure", f"{_FIELD}.host_segment_seconds[{index}]", message)

    def _check_costs(self) -> Problems:
        work, chip = self._works[0], self._chip
        weights = sum(map(weights_held, self._rewritten.values()))
        cells = weights * work.array.slices * work.cells_a_slice
        yield from _true(
            self._stored,
            _FIELD,
            chip_link_joules=self._inward.link_bits.total() * chip.chip_links.joules_per_bit,
            writing_joules=cells * chip.writing.cell_joules / self._batch,
            writes_per_cell_and_frame=most_writes(self._rewritten, self._chips) / self._batch,
        )
        held = self._batch * held_bytes(self._mapping.host_graph, work, self._phases)
        if (stored := self._stored.batch_memory_bytes) != min(held, 2**64 - 1):
            message = f"a batch leaves {held:,} bytes between two phases, and not {stored:,}"
            yield problem("wrong_figure", f"{_FIELD}.batch_memory_bytes", message)

    def _check_times(self) -> Problems:
        timeline: list[tuple[int, _Step]] = []
        now, entries = 0.0, zip(self._phases, self._mapping.deployment.schedule, strict=True)
        for phase, group in groupby(entries, lambda pair: pair[0]):
            own, stored = [entry for _, entry in group], self._stored.phases[phase]
            steps = [step for entry in own for step in self._steps(entry)]
            true = self._phase(own, steps)
            figures = {name: getattr(true, name) for name in true.DESCRIPTOR.fields_by_name}
            field, now = f"{_FIELD}.phases[{phase}]", now + true.writing_seconds
            # It may be the difference of two late moments, and each step rounds those.
            slack = len(steps) * math.ulp(now + true.latency_seconds)
            yield from _true(stored, field, slack, latency_seconds=figures.pop("latency_seconds"))
            yield from _true(stored, field, **figures)
            # Rounding must not decide a tie, so the stored times name the part.
            period = max(_loads(true).values())
            rest = _Step(
                _busiest(_loads(stored)), (self._batch - 1) * period, is_rest_of_batch=True
            )
            now += true.latency_seconds + rest.seconds
            steps = [_Step(_WRITING, true.writing_seconds), *steps, rest]
            timeline += [(phase, step) for step in steps if step.seconds]
        if self._stored.timeline:
            yield from self._check_timeline(timeline)

    def _steps(self, entry: Segment) -> Iterator[_Step]:
        if entry.HasField("host"):
            seconds = self._stored.host_segment_seconds[entry.host]
            yield _Step(_HOST, seconds, seconds, host_segment=entry.host)
            return
        host, links, analysis = self._chip.host, self._chip.chip_links, self._mapping.analysis
        segment, program = entry.device, self._programs[entry.device]

        def convert(values: Counter[int]) -> _Step:
            seconds = values[segment] / host.values_per_second
            return _Step(_HOST, seconds, seconds, program)

        def cross(part: int, bits: Counter[int], rate: float, latency: float) -> _Step:
            busy = bits[segment] / 8 / rate
            return _Step(part, busy and busy + latency, busy, program)

        bus = host.bus_bytes_per_second, host.bus_latency_seconds
        yield convert(self._inward.converted)
        yield cross(_BUS, self._inward.bus_bits, *bus)
        yield cross(_LINK, self._inward.link_bits, links.bytes_per_second, links.latency_seconds)
        if analysis.simulated:
            yield _Step(_COMPUTE, analysis.segment_latency_seconds[segment], program=program)
        yield cross(_BUS, self._outward.bus_bits, *bus)
        yield convert(self._outward.converted)

    def _phase(self, entries: Sequence[Segment], steps: list[_Step]) -> PhaseAnalysis:
        analysis, chip = self._mapping.analysis, self._chip
        segments = [entry.device for entry in entries if entry.HasField("device")]
        programs = {self._programs[segment] for segment in segments}
        links = Counter[tuple[int, str]]()
        for segment in segments:
            links[self._programs[segment], "in"] += self._inward.link_bits[segment]
            links[self._programs[segment], "out"] += self._outward.link_bits[segment]
        written = [self._rewritten[number] for number in programs if number in self._rewritten]
        bits = sum(weights_held(work) * work.weight_bits for work in written)
        writing = [write_seconds(work, chip.writing) for work in written]
        paces = [pace_of((analysis.programs or [analysis])[number]) for number in programs]
        return PhaseAnalysis(
            writing_seconds=max([bits / 8 / chip.host.bus_bytes_per_second, *writing]),
            latency_seconds=sum(step.seconds for step in steps),
            host_seconds=sum(step.busy for step in steps if step.part == _HOST),
            bus_seconds=sum(step.busy for step in steps if step.part == _BUS),
            chip_link_seconds=max(links.values(), default=0) / 8 / chip.chip_links.bytes_per_second,
            compute_seconds=1 / min(paces) if paces else 0,
        )

    def _check_timeline(self, timeline: list[tuple[int, _Step]]) -> Problems:
        spans, now = self._stored.timeline, 0.0
        for index, (span, (phase, step)) in enumerate(zip(spans, timeline, strict=False)):
            field = f"{_FIELD}.timeline[{index}]"
            stated = {part.name: value for part, value in span.ListFields()}
            wanted = step._asdict() | {"phase": phase}
            for name in ("part", "phase", "is_rest_of_batch", "program", "host_segment"):
                own = (
                    stated.get(name) if name in ("program", "host_segment") else getattr(span, name)
                )
                if own != wanted[name]:
                    message = f"{field}.{name} is {own}, and the schedule gives {wanted[name]}"
                    yield problem("wrong_figure", f"{field}.{name}", message)
                    return
            yield from _true(span, field, start_seconds=now, end_seconds=now + step.seconds)
            now += step.seconds
        if len(spans) != len(timeline):
            message = f"the timeline has {len(spans):,} spans, and the schedule {len(timeline):,}"
            yield problem("wrong_figure", f"{_FIELD}.timeline", message)
