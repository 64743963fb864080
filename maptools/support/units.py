"""Numbers as people read them."""

import math

_PREFIXES = dict(zip(range(-5, 5), ["f", "p", "n", "µ", "m", "", "k", "M", "G", "T"], strict=True))
SECONDS_IN = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "y": 365 * 86_400}


def divide_up(amount: int, by: int) -> int:
    return -(-amount // by)


def duration(seconds: float) -> str:
    """Return it in the largest unit that gives a whole number, such as `90min` or `2d`."""
    whole = (unit for unit, size in reversed(SECONDS_IN.items()) if seconds and not seconds % size)
    unit = next(whole, "s")
    return f"{seconds / SECONDS_IN[unit]:.12g}{unit}"


def with_prefix(value: float, unit: str = "") -> str:
    """Return three significant digits and an SI prefix, such as `4.03 M` or `12.5 ms`."""
    rounded = float(f"{value:.3g}")
    thousands = (
        math.floor(math.log10(abs(rounded)) / 3) if rounded and math.isfinite(rounded) else 0
    )
    thousands = min(max(thousands, min(_PREFIXES)), max(_PREFIXES))
    return f"{rounded / 1000.0**thousands:.3g} {_PREFIXES[thousands]}{unit}".rstrip()


def plain(value: float) -> str:
    """Return at least three significant digits and no prefix, such as `4,882.8` or `0.00122`."""
    return f"{value:,.1f}" if value >= 10 else f"{value:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
