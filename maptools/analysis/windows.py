"""Which input tokens each output of a station waits for, and which it lets go."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maptools.core.regions import Axis, Footprint, Rect, conv_axes, pool_axes
from maptools.core.shapes import dilated, resize_scales
from maptools.v1.operator_pb2 import Convolution, OperatorConfig


class Slide(NamedTuple):
    """A window along one axis of the tokens that a station gets.

    `pack` neighbouring windows give one token, and each token is given `repeats` times. Only
    the first `most` are given.
    """

    axis: Axis
    pack: int = 1
    repeats: int = 1
    most: int | None = None


Window = tuple[Slide, Slide]
# The rows and the columns at which a picture is cut into bursts, with both of its ends.
Grid = tuple[NDArray[np.int64], NDArray[np.int64]]


def conv_window(conv: Convolution, footprint: Footprint) -> Window:
    axes = map(Axis.part, conv_axes(conv), footprint.summed)
    down, across = map(Slide, axes, footprint.pack)
    return down, across


def unpacking_window(footprint: Footprint) -> Window:
    """A root hands on each pixel of a pack when raster order comes to it."""
    down, across = (
        Slide(Axis(packs, packs), repeats=pack, most=pixels)
        for packs, pack, pixels in zip(
            footprint.packs, footprint.pack, footprint.summed.size, strict=True
        )
    )
    return down, across


def pixel_window(pixels: Rect) -> Window:
    """Each output reads just its own pixel."""
    down, across = (Slide(Axis(size, size)) for size in pixels.size)
    return down, across


def pool_window(op: OperatorConfig, footprint: Footprint) -> Window:
    """Return Pool and Rsz as one window, which stays until its last copy is sent."""
    axes = map(Axis.part, pool_axes(op), footprint.region)
    down, across = (Slide(a, repeats=by) for a, by in zip(axes, resize_scales(op), strict=True))
    return down, across


def window_table(
    window: Window, part: Rect | None = None, grid: Grid | None = None
) -> NDArray[np.uint32]:
    """Return a row for each output in raster order, and one for the next image's first.

    A row holds how many of the image's input tokens must have arrived before this output,
    and how many may have left: all before the oldest that it or a later output reads.
    With `part`, a rectangle of the input, only the tokens in it are counted.
    With `grid`, a row is for a burst of outputs.
    """
    down, across = window
    rows, columns = grid or (None, None)
    (top, bottom), (left, right) = _reach(down, rows), _reach(across, columns)
    width = across.axis.inputs
    count = down.axis.inputs * width
    reads = ((bottom >= 0)[:, None] & (right >= 0)).ravel()
    # A window that holds only zeros still waits for its image to begin.
    newest = np.where(reads, (bottom[:, None] * width + right).ravel(), 0)
    oldest = np.where(reads, (top[:, None] * width + left).ravel(), count)
    if not reads.any():
        oldest[0] = 0
    table = np.empty((len(reads) + 1, 2), np.int32)
    table[:-1, 0] = np.maximum.accumulate(newest) + 1
    table[:-1, 1] = np.minimum.accumulate(oldest[::-1])[::-1]
    if part is not None and part.pixels < count:
        row, column = np.divmod(table[:-1], width)
        row, column = row - part.rows.start, column - part.columns.start
        height, width = part.size
        in_row = np.where((row >= 0) & (row < height), column.clip(0, width), 0)
        table[:-1], count = row.clip(0, height) * width + in_row, part.pixels
    # The next image's row can pass the range of int32.
    wide = table.view(np.uint32)
    wide[-1] = wide[0] + count
    return wide


def _reach(
    slide: Slide, cuts: NDArray[np.int64] | None
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the first and the last input that each burst reads; the last is -1 if none."""
    axis = slide.axis
    if cuts is None:
        cuts = np.arange((slide.most or -(-axis.outputs // slide.pack) * slide.repeats) + 1)
    starts = cuts[:-1] // slide.repeats * slide.pack
    ends = np.minimum(-(-cuts[1:] // slide.repeats) * slide.pack, axis.outputs)
    outputs = _telling_outputs(axis, starts, ends)
    first, last = _inputs_read(axis, outputs)
    # Every other stretch between these bounds is a burst.
    bounds = outputs.searchsorted(np.stack([starts, ends], axis=1).ravel())
    first = np.minimum.reduceat(np.append(np.where(last < 0, axis.inputs, first), first[0]), bounds)
    return first[::2], np.maximum.reduceat(np.append(last, last[0]), bounds)[::2]


def _telling_outputs(
    axis: Axis, starts: NDArray[np.int64], ends: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return the outputs among which the first and the last input of each burst are read.

    Away from the padding, a window reads further on than the one `input_dilation` before it.
    """
    step = axis.input_dilation
    room = dilated(axis.inputs, step) + axis.pad - dilated(axis.kernel, axis.dilation)
    head = min(max(-(-axis.pad // axis.stride), 0) + step, axis.outputs)
    tail = max(room // axis.stride + 1 - step, 0)
    if 2 * step * len(starts) >= axis.outputs:
        return np.arange(axis.outputs)
    near = np.concatenate([starts, ends - step])[:, None] + np.arange(step)
    outputs = np.concatenate([np.arange(head), near.ravel(), np.arange(tail, axis.outputs)])
    return np.sort(outputs.clip(0, axis.outputs - 1), kind="stable")


def _inputs_read(
    axis: Axis, outputs: NDArray[np.int64]
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the first and the last input that each output reads; -1 where it reads none."""
    start = outputs * axis.stride - axis.pad
    end = dilated(axis.inputs, axis.input_dilation) - 1
    first_tap = np.maximum(-(start // axis.dilation), 0)
    last_tap = np.minimum((end - start) // axis.dilation, axis.kernel - 1)
    first, last = np.full((2, len(outputs)), -1, np.int32)
    # Taps between two inputs read inserted zeros, so look inward from each end.
    for step in reversed(range(min(axis.input_dilation, axis.kernel))):
        for found, tap in ((first, first_tap + step), (last, last_tap - step)):
            place, between = np.divmod(start + tap * axis.dilation, axis.input_dilation)
            np.copyto(found, place, where=(between == 0) & (first_tap + step <= last_tap))
    return first, last
