"""The best trade-offs among a sweep's rows."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import takewhile
from typing import Any

import numpy as np

Row = dict[str, Any]

AREA, ENERGY, RATE = "area_mm2", "system_energy_joules_per_frame", "system_frames_per_second"
_LUCK = "analog.seed"


def grouped(rows: list[Row], *columns: str) -> dict[tuple[Any, ...], list[Row]]:
    """Return the rows that compiled, by their values in these columns."""
    groups = defaultdict(list)
    for row in rows:
        if row["status"] == "ok":
            groups[tuple(_hashable(row.get(column)) for column in columns)].append(row)
    return groups


def _hashable(value: Any) -> Any:
    """A chip's key may have a list for its value."""
    return value if isinstance(value, Hashable) else repr(value)


def accuracy_column(rows: list[Row]) -> str | None:
    """Return the best measure that all rows have: by labels, or else against the model."""
    measured = (name for name in ("top1", "snr_db") if all(r.get(name) is not None for r in rows))
    return next(measured, None)


def mark_best(rows: list[Row]) -> None:
    """Set `best` on each row that no row of its model and age beats, and matches in the rest."""
    for members in grouped(rows, "model", "age").values():
        accuracy = accuracy_column(members)
        # Each goal's column, and whether more is better.
        goals = {AREA: False, ENERGY: False, RATE: True} | ({accuracy: True} if accuracy else {})
        costs = np.array([[row[name] for name in goals] for row in members], float)
        # Chips that differ only in the luck of their cells are one design, judged by its mean.
        axes = [name for name in takewhile(lambda n: n != "status", members[0]) if name != _LUCK]
        numbers = {id(row): number for number, row in enumerate(members)}
        for alike in grouped(members, *axes).values() if accuracy and _LUCK in members[0] else ():
            own = [numbers[id(row)] for row in alike]
            costs[own, -1] = costs[own, -1].mean()
        costs[:, list(goals.values())] *= -1
        front = costs[:0]
        # In this order, a row comes after every row that beats it.
        for index in np.lexsort(costs.T):
            beaten = ((front <= costs[index]).all(1) & (front < costs[index]).any(1)).any()
            members[index]["best"] = not beaten
            if not beaten:
                front = np.vstack([front, costs[index]])
