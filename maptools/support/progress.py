"""How long work reports its progress."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
_FEW_ITEMS, _REPORTS = 100, 500

# Called as progress(task, done, total) between rounds of work. Raising from it cancels the work.
Progress = Callable[[str, int, int], None]


def silent(task: str, done: int, total: int) -> None:
    """Report nothing."""


def counting(items: Sequence[_Item], task: str, progress: Progress) -> Iterator[_Item]:
    """Yield the items, and report how many are done if they are many."""
    is_long, between = len(items) > _FEW_ITEMS, len(items) // _REPORTS + 1
    for done, item in enumerate(items):
        if is_long and not done % between:
            progress(task, done, len(items))
        yield item
    if is_long:
        progress(task, len(items), len(items))
