"""The planned rate against tiles: what more tiles would give, and the chart of it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from maptools.core.geometry import square_side
from maptools.core.programs import is_partitioned
from maptools.v1.mapping_pb2 import Mapping

_FACTORS = (2, 4, 8)
# The chart ends at this many times the tiles of its last marked point.
_REACH = 2
_ROUNDING = 1e-9
# The chart's plotting area, in an SVG of _SIZE.
_SIZE = 720, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 704, 12, 286
_MOST_TICKS = 9


class Planning(Protocol):
    """What the report needs of the planner, which is a stage that it may not import."""

    def curve(self) -> Sequence[tuple[int, float]]: ...

    def ceiling(self) -> str: ...

    def programs(self, frames_per_second: float) -> int: ...


Planner = Callable[[Mapping], Planning]


class Step(NamedTuple):
    tiles: int
    rate: float


def rate_curve(mapping: Mapping, planning: Planning) -> dict[str, Any]:
    """Return what the page shows, for a mapping with tiles."""
    steps, analysis = [Step(*step) for step in planning.curve()], mapping.analysis
    # Before the analyze stage the rate is 0, and there is no point to mark or to double.
    here = Step(
        mapping.summary.tiles, analysis.frames_per_second or analysis.bound_frames_per_second
    )
    # The curve is that of tiles that all work at once, so a mapping in phases is no point near it.
    in_phases = mapping.summary.phases > 1
    if in_phases:
        here = here._replace(rate=0)
    multiples = {
        factor: step
        for factor in _FACTORS
        if here.rate and (step := _first_at(steps, factor * here.rate))
    }
    dead = len(mapping.chip.dead_tiles)
    most_tiles = _REACH * max(step.tiles for step in (here, steps[0], *multiples.values()))
    shown = [step for step in steps if step.tiles <= most_tiles]
    x = _LogAxis([shown[0].tiles, here.tiles, most_tiles], _LEFT, _RIGHT)
    y = _LogAxis([shown[0].rate, shown[-1].rate, here.rate or shown[0].rate], _BOTTOM, _TOP)
    stairs = "".join(f"H{x.at(step.tiles)}V{y.at(step.rate)}" for step in shown[1:])
    return {
        "here": here,
        "multiples": multiples,
        "sides": {factor: square_side(step.tiles + dead) for factor, step in multiples.items()},
        # A mapping for chips of a fixed size grows by more of them.
        "chips": {step: planning.programs(step.rate) for step in (steps[0], *multiples.values())}
        if is_partitioned(mapping.provenance.options)
        else None,
        "in_phases": in_phases,
        "first": steps[0],
        "last": steps[-1],
        "ceiling": planning.ceiling(),
        "size": _SIZE,
        "x": x,
        "y": y,
        "steps": shown,
        "stairs": f"M{x.at(shown[0].tiles)} {y.at(shown[0].rate)}{stairs}H{x.at(most_tiles)}",
    }


def _first_at(steps: list[Step], rate: float) -> Step | None:
    return next((step for step in steps if step.rate >= rate * (1 - _ROUNDING)), None)


class _LogAxis:
    """Spreads some values, with a margin, from the coordinate `start` to `end`."""

    def __init__(self, values: list[float], start: int, end: int) -> None:
        margin = max((max(values) / min(values)) ** 0.06, 1.1)
        self._low, self._high = min(values) / margin, max(values) * margin
        self.start, self.end = start, end

    def at(self, value: float) -> float:
        share = math.log(value / self._low) / math.log(self._high / self._low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[float]:
        """Return round values, as close together as there is room for."""
        powers = range(math.floor(math.log10(self._low)), math.ceil(math.log10(self._high)))
        for digits in (range(1, 10), (1, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            ticks = [digit * 10.0**power for power in powers for digit in digits]
            ticks = [tick for tick in ticks if self._low <= tick <= self._high]
            if len(ticks) <= _MOST_TICKS:
                break
        return ticks
