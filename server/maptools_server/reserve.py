"""Room on the disk that is kept back, so that jobs can be ended and deleted when it is full."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from maptools_server.refusals import disk_full

_RESERVE_BYTES = 2**20
# With less than this free beside the reserve, the disk counts as full.
_LEAST_FREE_BYTES = 2**18
_PATIENCE_SECONDS = 0.25


class Reserve:
    """The room is held by a file, so that no worker and no other program can take it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()

    def has_room(self, size: int = 0) -> bool:
        """Tell whether the reserve is whole, and the disk can take `size` bytes more."""
        # Another caller is soon done, but a loan can last for many writes to the disk.
        if not self._lock.acquire(timeout=_PATIENCE_SECONDS):
            return False
        try:
            free = shutil.disk_usage(self._path.parent).free if self._refill() else 0
        finally:
            self._lock.release()
        return free >= max(size, _LEAST_FREE_BYTES)

    def require_room(self, size: int = 0) -> None:
        if not self.has_room(size):
            raise disk_full()

    @contextmanager
    def lend(self, share: float) -> Iterator[None]:
        """Free the last `share` of the reserve until the block ends."""
        with self._lock:
            with suppress(FileNotFoundError):
                kept = int(_RESERVE_BYTES * (1 - share))
                os.truncate(self._path, min(kept, self._path.stat().st_size))
            try:
                yield
            finally:
                self._refill()

    def _refill(self) -> bool:
        """Take as much as there is, and tell whether that was enough."""
        try:
            with self._path.open("ab") as file:
                # A file system that compresses would keep no room for zeros.
                file.write(os.urandom(max(_RESERVE_BYTES - file.tell(), 0)))
        except OSError:
            return False
        return True
