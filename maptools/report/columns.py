"""Tables for the page's script, stored by column in few bytes. scripts/columns.js reads them."""

import base64
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

Column = dict[str, Any]

# A number that can be written again as it stood, and that fits 32 bits.
_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")


def table(**columns: Column) -> dict[str, Any]:
    """The script makes an object of each row."""
    return {"columns": columns}


def numbers(values: Iterable[int]) -> Column:
    """Store whole numbers below 2³² in as few bytes each as the largest needs."""
    array = np.fromiter(values, np.uint32)
    kind = np.min_scalar_type(array.max(initial=0)).newbyteorder("<")
    return {"width": kind.itemsize, "bytes": base64.b64encode(array.astype(kind).data).decode()}


def repeated(values: Iterable[Hashable]) -> Column:
    """Store each different value once."""
    known: dict[Hashable, int] = {}
    picks = numbers(known.setdefault(value, len(known)) for value in values)
    return {"values": list(known), "picks": picks}


def lists(rows: Sequence[Sequence[Any]], store: Any = numbers) -> Column:
    """Store a list for each row, with all their items in one column."""
    return {"sizes": numbers(map(len, rows)), "items": store(item for row in rows for item in row)}


def texts(values: Sequence[str]) -> Column:
    """Store texts that differ mostly in their numbers."""
    return {
        "words": repeated(tuple(_NUMBER.split(text)) for text in values),
        "between": lists([list(map(int, _NUMBER.findall(text))) for text in values]),
    }
