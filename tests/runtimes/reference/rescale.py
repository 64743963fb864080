"""Rescale, which both the sums and an average go through."""

import numpy as np

from tests.runtimes.reference.mistakes import rounding, signed_widths, step, unsigned_widths, wrap


def rescaler(subject, product_widths, shift_widths):
    """Return rescale(values, multipliers, shifts, addends), with mistakes of its own."""
    divide = rounding(subject, "rounds ties up")
    product = step(f"{subject}'s product", signed_widths(*product_widths))
    shift = step(f"{subject}'s shift", unsigned_widths(*shift_widths))
    multiplier = step(
        f"{subject}'s multiplier",
        unsigned_widths(16, 30)
        | {f"keeps its top {n} bits": lambda m, n=n: _top_bits(m, n) for n in (16, 24)},
    )

    def exact(values, multipliers, shifts, addends):
        return divide(product(values * multiplier(multipliers) + addends), 1 << shift(shifts))

    chosen = step(
        subject,
        {
            "is in float32": lambda *numbers: _in_floats(np.float32, *numbers),
            "is in float64": lambda *numbers: _in_floats(np.float64, *numbers),
            "rounds twice": _twice,
            "makes its half in 32 bits": lambda x, m, s, a: x * m + a + wrap(1 << s >> 1, 32) >> s,
            "adds 1 when the shift is 0": lambda x, m, s, a: x * m + a + ((1 << s) + 1 >> 1) >> s,
            "shifts without the sign": lambda x, m, s, a: (
                (x * m + a + (1 << s >> 1)).astype(np.uint64) >> s.astype(np.uint64)
            ).astype(np.int64),
        },
        exact,
    )
    return lambda values, multipliers, shifts, addends=0: chosen(
        values, multipliers, shifts, addends
    )


def _top_bits(multipliers, bits):
    dropped = np.maximum(np.frexp(multipliers)[1] - bits, 0)
    return multipliers >> dropped << dropped


def _in_floats(kind, values, multipliers, shifts, addends):
    total = kind(values) * kind(multipliers) + kind(addends)
    return np.floor(np.float64(total) / 2.0**shifts + 0.5).astype(np.int64)


def _twice(values, multipliers, shifts, addends):
    """A rounding multiplication that keeps the high word, and then a rounding shift."""
    first = np.minimum(shifts, 31)
    high = values * multipliers + addends + (1 << first >> 1) >> first
    return high + (1 << shifts - first >> 1) >> shifts - first
