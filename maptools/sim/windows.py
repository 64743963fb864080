"""im2col: from a tile's input streams to the values on its crossbar's rows."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import numpy.typing as npt

from maptools.core.regions import Axis, Footprint, conv_axes
from maptools.core.tensors import Array
from maptools.sim.checks import Shape, require, require_size
from maptools.v1.deployment_pb2 import DeployedTile

# Some packs of output pixels, consecutive in raster order, as slices of [images, height, width].
Pixels = tuple[slice, slice, slice]

# A piece is small enough for the cache, but large enough to pay for BLAS's packing of the cells.
_PIECE_VALUES = 2**18
_FEWEST_LINES = 400
# Bit planes take a byte a value, where a float takes four.
_FEWEST_PLANE_LINES = 4 * _FEWEST_LINES


class Windows:
    """The rows of one tile. Row r reads input channel `channels[r]`. A window serves one pack.

    Rows are in the order of their values in memory, which is quickest. With `physical` they are
    in the config's order, on which subarrays and wires depend.
    """

    def __init__(
        self,
        tile: DeployedTile,
        footprint: Footprint,
        streams: Sequence[Shape],
        max_rows: int,
        physical: bool,
    ) -> None:
        require(streams, tile, "has no cast input")
        alike = all(stream.images == streams[0].images for stream in streams)
        require(alike, tile, "receives a stream of another size than it expects")
        self.output_size = footprint.packs
        axes = conv_axes(tile.config.op.conv)
        down, across = self._axes = list(map(_PaddedAxis, axes, footprint.pack, footprint.summed))
        self._padded = down.size, across.size
        runs = [
            (run.position, run.stream, run.offset, run.channels.first, run.channels.end)
            for run in tile.config.xbar_icfg.runs
        ]
        self._used = _used_channels(tile, runs, streams, len(down.taps) * len(across.taps))
        self.rows = sum(end - first for *_, first, end in runs)
        require(0 < self.rows <= max_rows, tile, "uses no rows, or more than its crossbar has")

        # The used channels of all streams lie side by side in one padded map.
        origins, self._depth = {}, 0
        for stream, used in self._used.items():
            origins[stream] = self._depth - used.start
            self._depth += used.stop - used.start
        require_size((streams[0].images, *self._padded, self._depth), tile, "its padded input")
        if not physical:
            runs.sort()
        self._spans: list[list[int]] = []
        for position, stream, offset, first, end in runs:
            y, x = divmod(position, len(across.taps))
            pixel = down.taps[y] * across.size + across.taps[x]
            start = pixel * self._depth + origins[stream] + offset
            if self._spans and self._spans[-1][1] == start:
                self._spans[-1][1] += end - first
            else:
                self._spans.append([start, start + end - first])
        self._runs = np.array(runs)
        channels = tile.config.xbar_ocfg.end - tile.config.xbar_ocfg.first
        self._widest = max(self.rows, footprint.pack_pixels * channels)

    @property
    def kernel_positions(self) -> Iterator[Array]:
        """For each pixel of a pack, the ky * kernel width + kx that each row holds, or -1."""
        down, across = self._axes
        positions = np.repeat(self._runs[:, 0], self._runs[:, 4] - self._runs[:, 3])
        y, x = np.divmod(positions, len(across.taps))
        for ky, kx in product(down.kernel_indices(y), across.kernel_indices(x)):
            yield np.where(np.minimum(ky, kx) < 0, -1, ky * across.axis.kernel + kx)

    @property
    def channels(self) -> Array:
        ends = self._runs[:, 4]
        lengths = ends - self._runs[:, 3]
        channels: Array = np.repeat(ends - lengths.cumsum(), lengths) + np.arange(self.rows)
        return channels

    def slide(self, streams: Sequence[Array], dtype: npt.DTypeLike) -> Array:
        """Return a view [images, height, width, ...] of each pack's window."""
        padded = self._pad(streams, dtype)
        # Not padded.strides, which can be anything on an axis of size 1.
        pixel = padded.itemsize * self._depth
        line = pixel * self._padded[1]
        down, across = self._axes
        strides = line * down.size, line * down.step, pixel * across.step, padded.itemsize
        shape = len(padded), *self.output_size, max(end for _, end in self._spans)
        # Unlike as_strided, this checks that the view stays inside the buffer.
        return np.ndarray(shape, padded.dtype, padded, strides=strides)

    def im2col(self, windows: Array, pixels: tuple[Any, ...]) -> Array:
        """Return [pixels, rows]: what the rows hold at some pixels of what `slide` gave."""
        parts = [windows[*pixels, start:end] for start, end in self._spans]
        if len(parts) == 1:
            return parts[0].reshape(-1, self.rows)
        rows = np.empty((*parts[0].shape[:-1], self.rows), windows.dtype)
        return np.concatenate(parts, axis=-1, out=rows).reshape(-1, self.rows)

    def pieces(self, images: int, planes: int = 1) -> Iterator[Pixels]:
        """Cut the output into pieces for im2col, each pixel as `planes` lines of rows."""
        fewest = _FEWEST_PLANE_LINES if planes > 1 else _FEWEST_LINES
        most = max(_PIECE_VALUES // self._widest, fewest) // planes
        height, width = self.output_size
        for n in _even_slices(images, most // (height * width)):
            for y in _even_slices(height, most // width):
                for x in _even_slices(width, most):
                    yield n, y, x

    def _pad(self, streams: Sequence[Array], dtype: npt.DTypeLike) -> Array:
        down, across = self._axes
        parts = [streams[at][:, down.taken, across.taken, used] for at, used in self._used.items()]
        if len(parts) == 1 and parts[0].shape[1:3] == self._padded:
            return np.ascontiguousarray(parts[0], dtype)
        padded = np.zeros((len(parts[0]), *self._padded, self._depth), dtype)
        np.concatenate(parts, axis=-1, out=padded[:, down.placed, across.placed], casting="unsafe")
        return padded


class _PaddedAxis:
    """One axis of the part of the padded map that a tile's windows span."""

    def __init__(self, axis: Axis, pack: int, summed: range) -> None:
        self.axis = axis = axis.part(summed)
        self._pack = pack
        self.taps, self.step = axis.taps(pack), pack * axis.stride
        self.size = (len(summed) - 1) // pack * self.step + self.taps[-1] + 1
        # The stream's pixels `taken` lie at `placed`. The others are in no window.
        start, gap = axis.pad, axis.input_dilation
        first = max(-(start // gap), 0)
        end = max(min(-((start - self.size) // gap), axis.inputs), first)
        self.taken = slice(first, end)
        self.placed = slice(start + first * gap, start + end * gap, gap)

    def kernel_indices(self, taps: Array) -> Iterator[Array]:
        """For each pixel of a pack, where these taps lie in its kernel, or -1."""
        offsets = np.array(self.taps)
        for pixel in range(self._pack):
            index, between = np.divmod(offsets - pixel * self.axis.stride, self.axis.dilation)
            inside = (between == 0) & (index >= 0) & (index < self.axis.kernel)
            yield np.where(inside, index, -1)[taps]


def _even_slices(size: int, most: int) -> list[slice]:
    count = -(-size // max(most, 1))
    return [slice(size * part // count, size * (part + 1) // count) for part in range(count)]


def _used_channels(
    tile: DeployedTile,
    runs: list[tuple[int, int, int, int, int]],
    streams: Sequence[Shape],
    positions: int,
) -> dict[int, slice]:
    """Check the runs, and return the channels that they read of each stream."""
    channels = tile.config.op.conv.input_channels
    used: dict[int, slice] = {}
    for position, stream, offset, first, end in runs:
        require(position < positions and first < end <= channels, tile, "has rows without weights")
        stop = offset + end - first
        arrives = stream < len(streams) and stop <= streams[stream].channels
        require(arrives, tile, "has rows that read channels which it does not receive")
        so_far = used.get(stream, slice(offset, stop))
        used[stream] = slice(min(so_far.start, offset), max(so_far.stop, stop))
    return dict(sorted(used.items()))
