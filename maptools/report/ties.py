"""Parts that work equally long. An Analysis stores only the first of each kind."""

from collections import Counter
from typing import NamedTuple

from maptools.core.bound import busiest_ties, is_tie
from maptools.core.workload import workloads
from maptools.support.units import counted
from maptools.v1.analysis_pb2 import ResourceUse
from maptools.v1.mapping_pb2 import Mapping

_NOUNS = {
    "tile": "tile",
    "link": "link",
    "merge_link": "merge link",
    "send_port": "local port",
    "receive_port": "local port",
    "bridge": "bridge",
}


class Tie(NamedTuple):
    """The part that the analysis names, and the others that work as long."""

    first: ResourceUse
    others: list[ResourceUse]

    @property
    def parts(self) -> list[ResourceUse]:
        return [self.first, *self.others]

    @property
    def layers(self) -> list[int]:
        return sorted({layer for part in self.parts for layer in part.layers})

    @property
    def others_text(self) -> str:
        """Such as "6 more tiles and 1 link"."""
        own = _NOUNS.get(kind_of_part(self.first))
        counts = Counter(_NOUNS[kind_of_part(part)] for part in self.others)
        *most, last = (counted(n, f"more {k}" if k == own else k) for k, n in counts.items())
        return f"{', '.join(most)} and {last}" if most else last


class Ties(NamedTuple):
    bottleneck: Tie
    busiest: list[Tie]


def kind_of_part(part: ResourceUse) -> str:
    return part.WhichOneof("resource") or ""


def find_ties(mapping: Mapping) -> Ties:
    """Complete the analysis of a mapping that has tiles."""
    works = workloads(mapping, mapping.chip)
    parts = [part for work in works for tied in busiest_ties(work) for part in tied]
    parts.sort(key=lambda part: -part.busy_seconds)

    def tie(first: ResourceUse, rivals: list[ResourceUse]) -> Tie:
        tied = (part for part in rivals if is_tie(part.busy_seconds, first.busy_seconds))
        return Tie(first, [part for part in tied if _place(part) != _place(first)])

    return Ties(
        tie(mapping.analysis.bottleneck, parts),
        [
            tie(first, [part for part in parts if kind_of_part(part) == kind_of_part(first)])
            for first in mapping.analysis.busiest
        ],
    )


def _place(part: ResourceUse) -> tuple[int, str, object]:
    kind = kind_of_part(part)
    return part.program, kind, kind and getattr(part, kind)
