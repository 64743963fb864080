"""The best trade-offs among a sweep's rows."""

from collections import defaultdict
from typing import Any

import numpy as np

Row = dict[str, Any]

# Each goal's column, and whether more is better.
_GOALS = {"area_mm2": False, "energy_joules_per_frame": False, "frames_per_second": True}


def grouped(rows: list[Row], *columns: str) -> dict[tuple[Any, ...], list[Row]]:
    """Return the rows that compiled, by their values in these columns."""
    groups = defaultdict(list)
    for row in rows:
        if row["status"] == "ok":
            groups[tuple(map(row.get, columns))].append(row)
    return groups


def accuracy_column(rows: list[Row]) -> str | None:
    """Return the best measure that all rows have: by labels, or else against the model."""
    measured = (name for name in ("top1", "snr_db") if all(r.get(name) is not None for r in rows))
    return next(measured, None)


def mark_best(rows: list[Row]) -> None:
    """Set `best` on each row that no row of its model and age beats, and matches in the rest."""
    for members in grouped(rows, "model", "age").values():
        accuracy = accuracy_column(members)
        goals = _GOALS | ({accuracy: True} if accuracy else {})
        costs = np.array([[row[name] for name in goals] for row in members], float)
        costs[:, list(goals.values())] *= -1
        front = costs[:0]
        # In this order, a row comes after every row that beats it.
        for index in np.lexsort(costs.T):
            beaten = ((front <= costs[index]).all(1) & (front < costs[index]).any(1)).any()
            members[index]["best"] = not beaten
            if not beaten:
                front = np.vstack([front, costs[index]])
