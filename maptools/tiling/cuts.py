"""Where a layer is cut: columns into clusters, input slices into blocks, rows into tiles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from maptools.v1.geometry_pb2 import ChannelRange
from maptools.v1.operator_pb2 import Convolution
from maptools.v1.tile_pb2 import InputRun


class Source(NamedTuple):
    """What emits a stream: a bridge by its id, or a cluster with all its copies by its number."""

    is_bridge: bool
    number: int


class Slice(NamedTuple):
    """A layer's channels `first` to `end - 1`, which are a stream's channels from `offset`."""

    first: int
    end: int
    source: Source
    offset: int
    box: int

    def within(self, first: int, end: int) -> "Slice":
        start = max(first, self.first)
        offset = self.offset + start - self.first
        return Slice(start, min(end, self.end), self.source, offset, self.box)


def cut_columns(conv: Convolution, borders: Sequence[int], cols: int) -> Iterator[tuple[int, int]]:
    """Yield each cluster's output channels. No cluster spans one of `borders`."""
    group = conv.output_channels // conv.groups
    first = 0
    for border in borders:
        while first < border:
            end = min(first + cols, border)
            # A group cut in two would need its rows in both clusters.
            if end < border and end // group * group > first:
                end = end // group * group
            yield first, end
            first = end


def channels_read(conv: Convolution, first: int, end: int) -> tuple[int, int]:
    """Return the input channels of the groups that these output channels belong to."""
    outputs, inputs = conv.output_channels // conv.groups, conv.input_channels // conv.groups
    return first // outputs * inputs, ((end - 1) // outputs + 1) * inputs


def tiles_needed(block: Sequence[Slice], positions: int, rows: int) -> int:
    return -(-(block[-1].end - block[0].first) * positions // rows)


def cut_blocks(
    slices: Sequence[Slice], positions: int, rows: int, streams: int
) -> list[Sequence[Slice]]:
    """Group neighbouring slices of at most `streams` sources, for the fewest tiles.

    Among those groupings, take one in which the fewest tiles have to read a second stream.
    """
    # For the first n slices: (tiles, streams read), and where their last block starts.
    best = [((0, 0), 0)]
    for end in range(1, len(slices) + 1):
        options = []
        sources = set()
        # A source can come back in many slices; looking further back would take quadratic time.
        for start in reversed(range(max(end - 4 * streams, 0), end)):
            sources.add(slices[start].source)
            if len(sources) > streams:
                break
            block = slices[start:end]
            tiles = tiles_needed(block, positions, rows)
            shared = sum((part.first - block[0].first) * positions % rows > 0 for part in block)
            (earlier_tiles, earlier_reads), _ = best[start]
            options.append(((earlier_tiles + tiles, earlier_reads + tiles + shared), start))
        best.append(min(options))
    blocks = []
    end = len(slices)
    while end:
        blocks.append(slices[best[end][1] : end])
        end = best[end][1]
    return blocks[::-1]


def tiles_of_one_copy(inputs: Sequence[Slice], positions: int, rows: int, streams: int) -> int:
    blocks = cut_blocks(inputs, positions, rows, streams)
    return sum(tiles_needed(block, positions, rows) for block in blocks)


def cut_rows(
    block: Sequence[Slice], positions: int, rows: int
) -> Iterator[tuple[list[InputRun], list[Source]]]:
    """Yield each tile's rows, and the sources that its runs' `stream` indexes.

    Tiles share a block out by channel, not by window position. Each then buffers only its
    own channels, and reads only the streams that carry them.
    """
    end_row = block[-1].end * positions
    for top in range(block[0].first * positions, end_row, rows):
        bottom = min(top + rows, end_row)
        runs: list[InputRun] = []
        streams: dict[Source, int] = {}
        used = sorted(row % positions for row in range(top, min(bottom, top + positions)))
        for part in block:
            for position in used:
                # Row = channel * positions + position.
                run = part.within(
                    -((position - top) // positions), -((position - bottom) // positions)
                )
                if run.first < run.end:
                    stream = streams.setdefault(run.source, len(streams))
                    channels = ChannelRange(first=run.first, end=run.end)
                    runs.append(
                        InputRun(
                            position=position, channels=channels, stream=stream, offset=run.offset
                        )
                    )
        yield runs, list(streams)
