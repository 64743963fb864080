"""Parts that work equally long. An Analysis stores only the first of each kind."""

from collections import Counter
from collections.abc import Iterable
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
        return _count_others(self.first, map(kind_of_part, self.others))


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


def bottleneck_tie(mapping: Mapping) -> tuple[str, list[int]]:
    """Return `others_text` and `layers` of the bottleneck's Tie."""
    analysis, first = mapping.analysis, mapping.analysis.bottleneck
    tied = (part for part in analysis.busiest if is_tie(part.busy_seconds, first.busy_seconds))
    most = max(tile.busy_share for tile in analysis.tiles)
    if list(map(kind_of_part, tied)) != ["tile"] or not most:
        tie = find_ties(mapping).bottleneck
        return tie.others_text, tie.layers
    # Only tiles tie. The analysis has the share of each, so no route needs to be followed again.
    tiles = zip(mapping.ctg.tiles, analysis.tiles, strict=True)
    layers = [tile.id.layer for tile, figures in tiles if is_tie(figures.busy_share, most)]
    return _count_others(first, ["tile"] * (len(layers) - 1)), sorted(set(layers))


def _count_others(first: ResourceUse, kinds: Iterable[str]) -> str:
    """Such as "6 more tiles and 1 link", or "" if there are none."""
    own = _NOUNS.get(kind_of_part(first))
    counts = Counter(_NOUNS[kind] for kind in kinds)
    texts = [counted(n, f"more {noun}" if noun == own else noun) for noun, n in counts.items()]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def _place(part: ResourceUse) -> tuple[int, str, object]:
    kind = kind_of_part(part)
    return part.program, kind, kind and getattr(part, kind)
