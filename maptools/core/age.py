"""The time since a chip's cells were programmed, as people give it."""

import re
from datetime import timedelta
from numbers import Real

from maptools.core.errors import OptionError
from maptools.support.units import SECONDS_IN

# Text such as "1h", a timedelta, or a number of seconds.
Age = str | float | timedelta

_OLDEST = 1000 * SECONDS_IN["y"]
_WORDS = {
    "s": "sec(ond)?s?",
    "min": "min(ute)?s?",
    "h": "h(ou)?rs?",
    "d": "days?",
    "y": "y(ea)?rs?",
}


def age_seconds(age: Age) -> float:
    """Text needs a unit, since `365` could as well mean days."""
    seconds: object = age
    if isinstance(age, timedelta):
        seconds = age.total_seconds()
    elif isinstance(age, str):
        seconds = _from_text(age.strip().lower())
    if isinstance(seconds, bool) or not isinstance(seconds, Real):
        raise OptionError(
            f"age: expected a number with the unit s, min, h, d or y, such as 1h or 365d, "
            f"not {age!r}",
            "age",
        )
    if not 0 <= float(seconds) <= _OLDEST:
        raise OptionError(f"age: expected from 0s to 1000y, not {age!r}", "age")
    return float(seconds)


def _from_text(text: str) -> float | None:
    found = re.fullmatch(r"(-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?) ?([a-z]*)", text)
    if not found:
        return None
    for unit, words in _WORDS.items():
        if re.fullmatch(f"{unit}|{words}", found[2]):
            return float(found[1]) * SECONDS_IN[unit]
    return None if found[2] or float(found[1]) else 0.0
