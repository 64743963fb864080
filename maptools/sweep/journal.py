"""The outcomes of earlier runs of a sweep, one JSON line each."""

import contextlib
import json
import math
from pathlib import Path

from maptools.core.errors import FileError
from maptools.sweep.point import Outcome
from maptools.v1.summary_pb2 import Summary

# A point may lack the optional figures, as a float one lacks the signal.
_REQUIRED = [field.name for field in Summary.DESCRIPTOR.fields if not field.has_presence]
_OPTIONAL = [field.name for field in Summary.DESCRIPTOR.fields if field.has_presence]


def read_journal(path: Path) -> dict[str, Outcome]:
    """Return the outcomes by key. A line that is cut short or damaged runs again."""
    outcomes = {}
    with contextlib.suppress(OSError):
        for line in path.read_bytes().splitlines():
            with contextlib.suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                figures, reason = dict(entry["figures"]), str(entry["reason"])
                names = (*_REQUIRED, *figures.keys() & _OPTIONAL)
                if reason or all(math.isfinite(figures[name]) for name in names):
                    outcomes[entry["key"]] = Outcome(figures=figures, reason=reason, final=True)
    return outcomes


def append_to_journal(path: Path, key: str, outcome: Outcome) -> None:
    entry = {"key": key, "figures": outcome["figures"], "reason": outcome["reason"]}
    try:
        with path.open("a") as file:
            # The line break comes first, to end any line that was cut short.
            file.write(f"\n{json.dumps(entry)}")
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from error
