"""Which of its inputs a sliding window waits for, and which it still needs.

Inputs and outputs are the pixels, or the packs, of one image, and are counted in raster order.
"""

import math
from typing import NamedTuple

import numpy as np

from maptools.core.tensors import Array
from maptools.v1.operator_pb2 import Convolution, Pooling
from maptools.verify.operators import Size, size_of
from maptools.verify.pixels import Area
from maptools.verify.problems import Span

_SAMPLED_ROWS = 16


class Slide(NamedTuple):
    """A window along one axis, which gets the inputs `given` and computes `outputs`.

    Each `pack` of them is one result, which is sent `repeats` times, up to `most` in all.
    """

    given: Span
    outputs: Span
    kernel: int = 1
    stride: int = 1
    pad: int = 0
    dilation: int = 1
    spacing: int = 1
    pack: int = 1
    repeats: int = 1
    most: int | None = None


Window = tuple[Slide, Slide]


class Demand(NamedTuple):
    """For each number of outputs, from 0: the inputs that they take, and those then let go."""

    needed: Array
    freed: Array
    # The most inputs that must be there at once.
    span: int
    # Whether each output takes just the input with its own index.
    is_pixelwise: bool


def window_of(step: Convolution | Pooling, given: Area, outputs: Area) -> Window:
    settings = [size_of(step.kernel_size), size_of(step.strides)]
    settings.append((step.pads.top, step.pads.left))
    if isinstance(step, Convolution):
        settings += size_of(step.dilation), size_of(step.input_dilation)
    down, across = map(Slide, given, outputs, *settings)
    return down, across


def pixelwise(area: Area) -> Window:
    return Slide(area.rows, area.rows), Slide(area.columns, area.columns)


def packed(window: Window, pack: Size) -> Window:
    return window[0]._replace(pack=pack[0]), window[1]._replace(pack=pack[1])


def repeated(window: Window, times: Size) -> Window:
    return window[0]._replace(repeats=times[0]), window[1]._replace(repeats=times[1])


def unpacking(pixels: Size, pack: Size) -> Window:
    """Return the window that takes packs, and gives their pixels."""
    if pack == (1, 1):
        return pixelwise(Area.whole(pixels))
    down, across = (
        Slide(packs := (0, -(-count // side)), packs, repeats=side, most=count)
        for count, side in zip(pixels, pack, strict=True)
    )
    return down, across


def _taps(slide: Slide, nothing: int) -> tuple[Array, Array]:
    """Return each output's first and last input, or `nothing` and its negative if it has none."""
    low, end = slide.given
    starts = np.arange(*slide.outputs) * slide.stride - slide.pad
    lows = np.maximum(starts, low * slide.spacing)
    highs = np.minimum(starts + (slide.kernel - 1) * slide.dilation, (end - 1) * slide.spacing)
    # The places that are both a tap and an input lie a period apart, if there are any.
    common, period = (
        math.gcd(slide.dilation, slide.spacing),
        math.lcm(slide.dilation, slide.spacing),
    )
    inverse = pow(slide.spacing // common, -1, slide.dilation // common)
    one = starts // common % period * inverse % period * slide.spacing
    firsts, lasts = lows + (one - lows) % period, highs - (highs - one) % period
    reads = (starts % common == 0) & (firsts <= lasts)
    packs = np.arange(0, len(starts), slide.pack)
    firsts = np.minimum.reduceat(np.where(reads, firsts // slide.spacing - low, nothing), packs)
    lasts = np.maximum.reduceat(np.where(reads, lasts // slide.spacing - low, -nothing), packs)
    return firsts.repeat(slide.repeats)[: slide.most], lasts.repeat(slide.repeats)[: slide.most]


def demand_of(window: Window, part: Area, is_sampled: bool = False) -> Demand:
    """Count only the inputs in `part`. They still wait their turn among all that is given.

    If it `is_sampled`, only `span` means anything, and the true one may be larger.
    """
    given = Area(window[0].given, window[1].given)
    width, count = given.size[1], math.prod(given.size)
    if window == pixelwise(part):
        counts = np.arange(0 if is_sampled else count + 1)
        return Demand(counts, counts, 1, True)
    (top, bottom), (left, right) = (_taps(slide, count) for slide in window)
    if is_sampled:
        rows = np.linspace(0, len(top) - 1, min(len(top), _SAMPLED_ROWS)).astype(np.int64)
        top, bottom = top[rows], bottom[rows]
    # An output that reads only zeros falls outside the picture, and so changes no extreme.
    needed = np.maximum.accumulate(np.append(0, bottom[:, None] * width + right + 1))
    oldest = np.append(top[:, None] * width + left, count)
    freed = np.minimum.accumulate(oldest[::-1])[::-1]
    if part != given:
        needed, freed = (_count_in(part, given, counts) for counts in (needed, freed))
    return Demand(needed, freed, int((needed[1:] - freed[:-1]).max()), False)


def _count_in(part: Area, whole: Area, counts: Array) -> Array:
    """Return how many of the first pixels of `whole` lie in `part`."""
    (height, width), (rows, columns) = part.size, np.divmod(counts, whole.size[1])
    rows, columns = (
        rows + whole.rows[0] - part.rows[0],
        columns + whole.columns[0] - part.columns[0],
    )
    inside: Array = np.where(rows < 0, 0, rows * width + columns.clip(0, width))
    return np.minimum(inside, height * width)


def places_in(part: Area, whole: Area) -> Array:
    """Return the index of each pixel of `part` among those of `whole`."""
    rows = np.arange(*part.rows) - whole.rows[0]
    return (rows[:, None] * whole.size[1] + np.arange(*part.columns) - whole.columns[0]).ravel()
