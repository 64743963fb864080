"""What limits the system's rate, in words. The mapping may be unsound."""

from typing import NamedTuple

from maptools.support.units import counted, with_prefix
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.system_pb2 import SystemAnalysis, SystemPart

_NAMES = {
    SystemPart.SYSTEM_PART_HOST: "the host",
    SystemPart.SYSTEM_PART_BUS: "the host bus",
    SystemPart.SYSTEM_PART_CHIP_LINK: "a link between chips",
    SystemPart.SYSTEM_PART_WRITING: "writing the cells",
    SystemPart.SYSTEM_PART_COMPUTE: "the device",
}
_MOST_OPERATORS = 2


class Limit(NamedTuple):
    """`rest` goes on from `name` to the end of a sentence."""

    name: str
    rest: str


def seconds_of(system: SystemAnalysis, part: SystemPart.ValueType) -> float:
    """Return a part's time in the timeline."""
    return sum(s.end_seconds - s.start_seconds for s in system.timeline if s.part == part)


def find_limit(mapping: Mapping) -> Limit | None:
    """Return None if the system has no rate."""
    system = mapping.analysis.system
    if system.limit not in _NAMES or not (system.frames_per_second and system.latency_seconds):
        return None
    if len(system.phases) > 1:
        spent, whole = (
            with_prefix(seconds, "s")
            for seconds in (seconds_of(system, system.limit), system.latency_seconds)
        )
        rest = f", which takes {spent} of a batch's {whole}"
    else:
        rest = f", which takes {with_prefix(1 / system.frames_per_second, 's')} for each frame"
    if system.limit == SystemPart.SYSTEM_PART_HOST:
        rest += f"; {_most_host_work(mapping)}"
    return Limit(_NAMES[system.limit], rest)


def _most_host_work(mapping: Mapping) -> str:
    system = mapping.analysis.system
    times = list(system.host_segment_seconds)
    converting = sum(phase.host_seconds for phase in system.phases) - sum(times)
    if not times or converting > sum(times):
        return f"converting the bridges' values takes {with_prefix(converting, 's')} a frame"
    slowest = max(range(len(times)), key=times.__getitem__)
    names = [entry.op.name for entry in mapping.host_graph.operators if entry.segment == slowest]
    held = ", ".join(names) if len(names) <= _MOST_OPERATORS else counted(len(names), "operator")
    time = with_prefix(times[slowest], "s")
    return f"its slowest segment is {slowest} ({held}), with {time} a frame"
