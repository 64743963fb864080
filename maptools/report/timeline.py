"""The system's timeline, as one lane for each of its parts."""

import math
from typing import Any

from maptools.report.limit import seconds_of
from maptools.support.units import counted, with_prefix
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.system_pb2 import Span, SystemPart

# Each lane's name and its class in the style sheet.
_LANES = {
    SystemPart.SYSTEM_PART_HOST: ("Host", "host"),
    SystemPart.SYSTEM_PART_BUS: ("Host bus", "bus"),
    SystemPart.SYSTEM_PART_CHIP_LINK: ("Links between chips", "chip-link"),
    SystemPart.SYSTEM_PART_WRITING: ("Writing", "writing"),
    SystemPart.SYSTEM_PART_COMPUTE: ("Compute", "compute"),
}
_MOST_TICKS = 6


def timeline(mapping: Mapping) -> dict[str, Any] | None:
    """Return what the page shows. Places along the axis are shares of the latency."""
    system = mapping.analysis.system
    if not system.timeline:
        return None
    whole = system.latency_seconds
    lanes = [
        {
            "name": name,
            "style": style,
            "seconds": seconds_of(system, part),
            "spans": spans,
        }
        for part, (name, style) in _LANES.items()
        if (spans := [_span(mapping, span) for span in system.timeline if span.part == part])
    ]
    power = 10.0 ** math.floor(math.log10(whole / _MOST_TICKS))
    step = next(power * n for n in (1, 2, 5, 10, 20) if whole / (power * n) <= _MOST_TICKS)
    ticks = [(n * step / whole, n * step) for n in range(math.ceil(whole / step))]
    return {"lanes": lanes, "ticks": ticks}


def _span(mapping: Mapping, span: Span) -> dict[str, Any]:
    whole, seconds = mapping.analysis.system.latency_seconds, span.end_seconds - span.start_seconds
    when = f"{with_prefix(seconds, 's')} from {with_prefix(span.start_seconds, 's')}"
    return {
        "start": span.start_seconds / whole,
        "length": seconds / whole,
        "is_rest": span.is_rest_of_batch,
        "program": span.program if span.HasField("program") else None,
        "label": f"{_work(mapping, span)}: {when}",
    }


def _work(mapping: Mapping, span: Span) -> str:
    if span.is_rest_of_batch:
        return f"{counted(mapping.deployment.batch - 1, 'more frame')} through phase {span.phase}"
    if span.HasField("host_segment"):
        return f"host segment {span.host_segment}"
    if span.part == SystemPart.SYSTEM_PART_WRITING:
        return f"writing phase {span.phase}"
    own = f"program {span.program}" if mapping.ctg.programs else "the device"
    if span.part == SystemPart.SYSTEM_PART_HOST:
        return f"converting values for {own}"
    return own if span.part == SystemPart.SYSTEM_PART_COMPUTE else f"a transfer for {own}"
