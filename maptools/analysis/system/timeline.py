"""Following a batch through the schedule, as SystemAnalysis specifies."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from maptools.analysis.system.host import bridge_bits, bridge_values, held_bytes, segment_seconds
from maptools.analysis.system.writing import rewrites
from maptools.core.workload import Workload
from maptools.v1.analysis_pb2 import Analysis
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_HOST, Segment
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.partition_pb2 import Program
from maptools.v1.system_pb2 import PhaseAnalysis, SystemAnalysis, SystemPart

_HOST, _BUS, _LINK, _WRITING, _COMPUTE = (
    SystemPart.SYSTEM_PART_HOST,
    SystemPart.SYSTEM_PART_BUS,
    SystemPart.SYSTEM_PART_CHIP_LINK,
    SystemPart.SYSTEM_PART_WRITING,
    SystemPart.SYSTEM_PART_COMPUTE,
)


@dataclass
class _Crossing:
    """What one device segment takes in, or gives out, for a frame."""

    converted_values: int = 0
    bus_bits: int = 0
    link_bits: int = 0


@dataclass
class _Traffic:
    inward: _Crossing = field(default_factory=_Crossing)
    outward: _Crossing = field(default_factory=_Crossing)


def analyze_system(mapping: Mapping, works: Sequence[Workload], device: Analysis) -> SystemAnalysis:
    """`works` has each program's, and `device` is the Analysis of them all."""
    return _System(mapping, works, device).analyze()


class _System:
    def __init__(self, mapping: Mapping, works: Sequence[Workload], device: Analysis) -> None:
        self._mapping, self._device = mapping, device
        self._chip, self._timing = works[0].chip, works[0].timing
        self._programs = list(mapping.deployment.programs) or [Program()]
        self._program_of = {tile.segment: tile.program for tile in mapping.deployment.tiles}
        self._batch = mapping.deployment.batch or 1
        self._rewrites = rewrites(works, self._programs)
        self._traffic = self._count_traffic()
        self._result = SystemAnalysis(
            host_segment_seconds=segment_seconds(mapping, self._chip.host)
        )
        self._now = 0.0

    def analyze(self) -> SystemAnalysis:
        result, schedule, phases = self._result, self._mapping.deployment.schedule, [0]
        for entry in schedule:
            phases.append(self._phase(entry.device) if entry.HasField("device") else phases[-1])
        pairs = zip(phases[1:], schedule, strict=True)
        for phase, own in groupby(pairs, lambda pair: pair[0]):
            self._add_phase(phase, [entry for _, entry in own])
        link_bits = sum(traffic.inward.link_bits for traffic in self._traffic.values())
        result.chip_link_joules = link_bits * self._chip.chip_links.joules_per_bit
        result.writing_joules = self._rewrites.joules / self._batch
        result.writes_per_cell_and_frame = self._rewrites.most_writes_of_a_cell / self._batch
        held = held_bytes(self._mapping, self._timing, phases[1:])
        result.batch_memory_bytes = min(self._batch * held, 2**64 - 1)
        if self._now and (self._device.simulated or not self._program_of):
            self._conclude()
        else:
            result.ClearField("timeline")
        return result

    def _conclude(self) -> None:
        result = self._result
        result.latency_seconds = self._now
        if len(result.phases) == 1:
            result.limit, period = _longest(_loads(result.phases[0]))
            result.frames_per_second = 1 / period
            return
        spent: dict[SystemPart.ValueType, float] = defaultdict(float)
        for span in result.timeline:
            spent[span.part] += span.end_seconds - span.start_seconds
        result.limit, result.frames_per_second = _longest(spent)[0], self._batch / self._now

    def _phase(self, segment: int) -> int:
        return self._programs[self._program_of[segment]].phase

    def _count_traffic(self) -> dict[int, _Traffic]:
        traffic = {segment: _Traffic() for segment in self._program_of}
        bridges = self._mapping.deployment.bridges
        makers = {
            bridge.view.tensor.name: bridge.segment
            for bridge in bridges
            if bridge.cut and bridge.direction == BRIDGE_DIRECTION_TO_HOST
        }
        stored = set()
        for bridge in bridges:
            own, bits = traffic[bridge.segment], bridge_bits(bridge, self._timing)
            is_outward, name = bridge.direction == BRIDGE_DIRECTION_TO_HOST, bridge.view.tensor.name
            if not bridge.cut:
                crossing = own.outward if is_outward else own.inward
                crossing.converted_values += bridge_values(bridge)
                crossing.bus_bits += bits
            elif is_outward:
                continue  # its readers decide which way it goes
            elif self._phase(makers[name]) == self._phase(bridge.segment):
                own.inward.link_bits += bits
                traffic[makers[name]].outward.link_bits += bits
            else:
                own.inward.bus_bits += bits
                traffic[makers[name]].outward.bus_bits += bits * (name not in stored)
                stored.add(name)
        return traffic

    def _add_phase(self, phase: int, entries: list[Segment]) -> None:
        figures = self._result.phases.add()
        segments = [entry.device for entry in entries if entry.HasField("device")]
        programs = sorted({self._program_of[segment] for segment in segments})
        self._write(phase, programs, figures)
        began = self._now
        for entry in entries:
            if entry.HasField("host"):
                seconds = self._result.host_segment_seconds[entry.host]
                figures.host_seconds += self._span(_HOST, phase, seconds, host_segment=entry.host)
            else:
                self._run_segment(entry.device, phase, figures)
        figures.latency_seconds = self._now - began

        ports: Counter[tuple[int, bool]] = Counter()
        for segment in segments:
            ports[self._program_of[segment], True] += self._traffic[segment].inward.link_bits
            ports[self._program_of[segment], False] += self._traffic[segment].outward.link_bits
        busiest = max(ports.values(), default=0)
        figures.chip_link_seconds = busiest / 8 / self._chip.chip_links.bytes_per_second
        parts = [(self._device.programs or [self._device])[program] for program in programs]
        rates = (part.frames_per_second or part.bound_frames_per_second for part in parts)
        figures.compute_seconds = 1 / min(rates, default=math.inf)
        part, period = _longest(_loads(figures))
        self._span(part, phase, (self._batch - 1) * period, is_rest_of_batch=True)

    def _write(self, phase: int, programs: list[int], figures: PhaseAnalysis) -> None:
        written = [program for program in programs if self._rewrites.bus_bits[program]]
        bits = sum(self._rewrites.bus_bits[program] for program in written)
        loading = bits / 8 / self._chip.host.bus_bytes_per_second
        figures.writing_seconds = max([loading, *(self._rewrites.seconds[p] for p in written)])
        self._span(_WRITING, phase, figures.writing_seconds)

    def _run_segment(self, segment: int, phase: int, figures: PhaseAnalysis) -> None:
        host, links, program = self._chip.host, self._chip.chip_links, self._program_of[segment]
        inward, outward = self._traffic[segment].inward, self._traffic[segment].outward

        def convert(crossing: _Crossing) -> None:
            seconds = crossing.converted_values / host.values_per_second
            figures.host_seconds += self._span(_HOST, phase, seconds, program=program)

        def cross_bus(crossing: _Crossing) -> None:
            if seconds := crossing.bus_bits / 8 / host.bus_bytes_per_second:
                figures.bus_seconds += seconds
                self._span(_BUS, phase, seconds + host.bus_latency_seconds, program=program)

        convert(inward)
        cross_bus(inward)
        if seconds := inward.link_bits / 8 / links.bytes_per_second:
            self._span(_LINK, phase, seconds + links.latency_seconds, program=program)
        if self._device.simulated:
            seconds = self._device.segment_latency_seconds[segment]
            self._span(_COMPUTE, phase, seconds, program=program)
        cross_bus(outward)
        convert(outward)

    def _span(self, part: SystemPart.ValueType, phase: int, seconds: float, **more: int) -> float:
        if seconds:
            start, self._now = self._now, self._now + seconds
            self._result.timeline.add(
                part=part, phase=phase, start_seconds=start, end_seconds=self._now, **more
            )
        return seconds


def _loads(phase: PhaseAnalysis) -> dict[SystemPart.ValueType, float]:
    return {
        _HOST: phase.host_seconds,
        _BUS: phase.bus_seconds,
        _LINK: phase.chip_link_seconds,
        _COMPUTE: phase.compute_seconds,
    }


def _longest(seconds: dict[SystemPart.ValueType, float]) -> tuple[SystemPart.ValueType, float]:
    return max(seconds.items(), key=lambda item: item[::-1])
