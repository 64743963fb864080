"""How far a simulated tensor is from the model's, and how far it may be."""

import math
from collections.abc import Iterator

import numpy as np

from maptools.core.tensors import Array
from maptools.sim.accuracy.rounding import Allowance, rms
from maptools.sim.accuracy.shelf import pieces
from maptools.sim.bridges import as_images

# The error of floats is estimated from typical sizes, so it gets this many times as much.
_FLOAT_ERROR_MARGIN = 4

# An error and its tolerance.
Figures = tuple[float, float]
# Differences, the values that they are measured against, and for each value the error that floats
# explain however small the tensor is. The last axis has the channels.
_Piece = tuple[Array, Array, Array]


def alike(actual: Array, expected: Array) -> bool:
    arrays = isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)
    return arrays and actual.shape == expected.shape


def finite(values: Array) -> Array:
    values = np.asarray(values)
    return np.isfinite(values) if values.dtype.kind == "f" else np.ones(values.shape, bool)


def at_worst(
    actual: Array, expected: Array, float_error: Array | None, tolerance: float
) -> Figures:
    """Return the figures of the value that is furthest out."""
    if (error := _plain_error(actual, expected)) is not None:
        return error, tolerance
    largest = 1e-12
    for _, values, _ in _pieces(actual, expected, None, None):
        largest = max(largest, float(np.abs(values).max()))
    worst = []
    for errors, _, floor in _pieces(actual, expected, float_error, None):
        errors, limits = np.abs(errors) / largest, np.maximum(floor / largest, tolerance)
        at = np.argmax(errors / limits)
        worst.append((errors.flat[at], limits.flat[at]))
    return worst[int(np.argmax([error / limit for error, limit in worst]))]


def on_average(
    actual: Array,
    expected: Array,
    float_error: Array | None,
    tolerance: float,
    allowance: Allowance | None,
) -> Figures:
    """Return the figures in real units or in steps, whichever are further out.

    A channel that is too far out by itself is reported instead.
    """
    if (plain := _plain_error(actual, expected)) is not None:
        return plain, tolerance
    channels = len(allowance.steps) if allowance else 1
    squares, peaks = np.zeros((3, channels)), np.zeros(channels)
    for piece in _pieces(actual, expected, float_error, allowance):
        squares += [np.einsum("pc,pc->c", part, part) for part in piece]
        peaks = np.maximum(peaks, np.abs(piece[1]).max(axis=0))
    errors, sizes, floors = np.sqrt(squares / (expected.size // channels))
    views = [(np.ones(1), allowance.real if allowance else 0.0)]
    figures: list[Figures] = []
    if allowance:
        # Here a channel with a small scale counts as much as the others.
        views.append((allowance.steps, allowance.in_steps))
        limits = np.maximum(tolerance * sizes, floors) + allowance.by_channel
        out, units = errors > limits, np.maximum(sizes, 1e-12)
        figures += zip((errors / units)[out], (limits / units)[out], strict=True)
    for unit, rounding in views:
        size, largest = max(rms(sizes / unit), 1e-12), max(float((peaks / unit).max()), 1e-12)
        limit = max(tolerance * largest, rms(floors / unit)) + rounding
        figures.append((rms(errors / unit) / size, limit / size))
    return max(figures, key=lambda pair: pair[0] / pair[1])


def _plain_error(actual: Array, expected: Array) -> float | None:
    """Return 0 or infinity for tensors that can only be the same or not."""
    if not alike(actual, expected):
        return math.inf
    if actual.dtype.kind in "OU" or expected.dtype.kind in "OU" or not expected.size:
        return 0 if np.array_equal(actual, expected) else math.inf
    ours, theirs = actual.reshape(-1, 1), expected.reshape(-1, 1)
    for at in pieces(ours.shape):
        odd = ~(finite(ours[at]) & finite(theirs[at]))
        if not np.array_equal(ours[at][odd], theirs[at][odd], equal_nan=True):
            return math.inf
    return None


def _pieces(
    actual: Array, expected: Array, float_error: Array | None, allowance: Allowance | None
) -> Iterator[_Piece]:
    """Without an allowance, all values are one channel."""
    tensors = [actual, expected]
    if float_error is not None and float_error.shape == expected.shape:
        tensors.append(float_error)
    tensors = [as_images(allowance.view, t) if allowance else t.reshape(-1, 1) for t in tensors]
    for at in pieces(shape := tensors[0].shape):
        ours, theirs, *moves = (tensor[at].reshape(-1, shape[-1]) for tensor in tensors)
        # Where one is not finite, the other is the same.
        counts = finite(theirs)
        values, floor = np.where(counts, theirs, 0).astype(np.float64), np.zeros(theirs.shape)
        for move in moves:
            floor += _FLOAT_ERROR_MARGIN * move.astype(np.float64)
            floor += np.finfo(expected.dtype).smallest_subnormal
        yield np.where(counts, ours, 0) - values, values, floor
