"""The rows of each tile's crossbar, read once for all the tiles that have the same."""

from collections.abc import Iterable
from typing import NamedTuple

from maptools.v1.tile_pb2 import InputChannelConfig, TileConfig
from maptools.verify.problems import Span


class Run(NamedTuple):
    position: int
    first: int
    end: int
    stream: int
    offset: int


class Rows:
    """An InputChannelConfig, sound or not. Tiles with equal ones share the object."""

    def __init__(self, message: InputChannelConfig) -> None:
        self._message = message
        # Most window positions read the same: (first, end, stream, offset), and its first run.
        self.reads: dict[tuple[int, int, int, int], int] = {}
        self.count = self.last_position = 0
        for index, (position, first, end, stream, offset) in enumerate(self.runs()):
            self.reads.setdefault((first, end, stream, offset), index)
            self.count += end - first
            self.last_position = max(self.last_position, position)
        self.first = min((read[0] for read in self.reads), default=0)
        self.end = max((read[1] for read in self.reads), default=0)
        spans: dict[int, list[Span]] = {}
        for first, end, stream, _ in self.reads:
            spans.setdefault(stream, []).append((first, end))
        # How many different channels they read: of each stream, and in all.
        self.by_stream = {stream: _covered(own) for stream, own in spans.items()}
        self.channels = _covered(read[:2] for read in self.reads)

    def runs(self) -> list[Run]:
        return [
            Run(run.position, (own := run.channels).first, own.end, run.stream, run.offset)
            for run in self._message.runs
        ]


def _covered(spans: Iterable[Span]) -> int:
    count = reached = 0
    for first, end in sorted(spans):
        count += max(0, end - max(first, reached))
        reached = max(reached, end)
    return count


def rows_of(configs: Iterable[TileConfig]) -> list[Rows]:
    known: dict[bytes, Rows] = {}
    rows = []
    for config in configs:
        key = (message := config.xbar_icfg).SerializeToString()
        if key not in known:
            known[key] = Rows(message)
        rows.append(known[key])
    return rows
