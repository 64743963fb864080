"""The switches for mistakes. A mistake's name says what the runtime then does."""

import ast
from contextlib import contextmanager
from pathlib import Path

import numpy as np


class Refused(Exception):
    """The loader does not accept the artifact."""


class Stuck(Exception):
    """Data does not arrive or does not fit, so that a chip would hang."""


def need(condition, what):
    if not condition:
        raise Stuck(what)


_planted, _asked, _variants = set(), set(), []


@contextmanager
def planted(*names):
    """Yield a set that gathers the mistakes which could have changed the work inside."""
    _planted.update(names)
    _asked.clear()
    try:
        yield _asked
    finally:
        _planted.clear()


def wrong(name):
    _asked.add(name)
    return name in _planted


def step(subject, wrongs, right=lambda values: values):
    """Return a function that does `right`, unless one of `wrongs` is planted in its place."""
    named = {f"{subject} {name}": function for name, function in wrongs.items()}
    _variants.extend(named)

    def chosen(*arguments):
        _asked.update(named)
        return next((named[name] for name in _planted if name in named), right)(*arguments)

    return chosen


def catalogue():
    """Switches come from the source, so that one which no vector reaches is listed too."""
    switches = {
        node.args[0].value
        for path in Path(__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "wrong"
    }
    return sorted([*switches, *_variants])


def wrap(values, bits):
    return (values + (1 << bits - 1) & (1 << bits) - 1) - (1 << bits - 1)


def saturate(values, bits):
    return np.clip(values, -(1 << bits - 1), (1 << bits - 1) - 1)


def signed_widths(*widths):
    return {
        f"{verb} at {bits} bits": lambda values, bits=bits, cut=cut: cut(values, bits)
        for bits in widths
        for verb, cut in (("wraps", wrap), ("saturates", saturate))
    }


def unsigned_widths(*widths):
    return {f"keeps {bits} bits": lambda values, bits=bits: values % 2**bits for bits in widths}


IN_FLOAT32 = {"passes through float32": lambda values: values.astype(np.float32).astype(np.int64)}
FIRST_ONLY = {"is the first for all": lambda values: np.broadcast_to(values[:1], values.shape)}
SWAPPED = {"has its axes swapped": lambda pair: pair[::-1]}

# Whether to add 1 to the floor q, given twice the remainder r and the divisor d.
_CARRIES = {
    "rounds ties up": lambda q, r, d: r >= d,
    "rounds ties down": lambda q, r, d: r > d,
    "rounds ties to even": lambda q, r, d: (r > d) | (r == d) & (q % 2 == 1),
    "rounds ties away from 0": lambda q, r, d: (r > d) | (r == d) & (q >= 0),
    "rounds ties toward 0": lambda q, r, d: (r > d) | (r == d) & (q < 0),
    "rounds down": lambda q, r, d: False,
    "rounds toward 0": lambda q, r, d: (r > 0) & (q < 0),
}


def _divider(carries):
    def divide(values, divisor):
        floor, rest = np.divmod(values, divisor)
        return (floor + carries(floor, 2 * rest, divisor)).astype(np.int64)

    return divide


def rounding(subject, right):
    """Return a division that rounds as `right` says, with every other way as a mistake."""
    ways = {name: _divider(carries) for name, carries in _CARRIES.items()}
    return step(subject, {name: ways[name] for name in ways if name != right}, ways[right])
