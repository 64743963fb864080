"""Text for the terminal: tables, warnings and progress."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from maptools.support.progress import Progress
from maptools.support.text import printable
from maptools.v1.mapping_pb2 import Mapping

# Work that ends sooner needs no progress; in a log, longer work gets a line this often.
_QUIET_SECONDS = 0.3
_LOG_SECONDS = 5.0


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        click.echo(indent + line.rstrip())


def print_warnings(mapping: Mapping) -> None:
    for warning in mapping.warnings:
        click.echo(f"warning: {printable(warning.message)}", err=True)


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a Progress that draws a bar on a terminal, and writes occasional lines elsewhere."""
    display = _Bar() if sys.stderr and sys.stderr.isatty() else _Log()
    try:
        yield display.show
    finally:
        display.close()


class _Log:
    """Writes from a thread, because a task in one piece cannot tell that it has grown long."""

    def __init__(self) -> None:
        self._state = ("", 0, 0)
        self._closed = threading.Event()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def show(self, task: str, done: int, total: int) -> None:
        self._state = (task, done, total)

    def _write(self) -> None:
        seen, said, said_at = "", "", 0.0
        while not self._closed.wait(_QUIET_SECONDS):
            task, done, total = self._state
            due = task != said or (total > 1 and time.monotonic() > said_at + _LOG_SECONDS)
            if task == seen and done < total and due:
                said, said_at = task, time.monotonic()
                click.echo(
                    printable(f"{task}: {done / total:.0%}" if done else f"{task}..."), err=True
                )
            seen = task

    def close(self) -> None:
        self._closed.set()
        self._writer.join()


class _Bar:
    def __init__(self) -> None:
        self._bar: Any = None

    def show(self, task: str, done: int, total: int) -> None:
        from tqdm import tqdm

        task = printable(task)
        if self._bar is None or (self._bar.desc, self._bar.total) != (task, total):
            self.close()
            layout = (
                "{desc}..." if total == 1 else "{desc} {percentage:3.0f}%|{bar}| {remaining} left"
            )
            self._bar = tqdm(desc=task, total=total, leave=False, bar_format=layout)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
