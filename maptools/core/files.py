"""Reading and atomic writing of files, with errors that name the file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from maptools.core.errors import FileError
from maptools.core.limits import check_limit

StrPath = str | os.PathLike[str]


def read_bytes(path: StrPath, limit: int) -> bytes:
    """Read a whole file of at most `limit` bytes."""
    try:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            check_limit(f"the size of {path} in bytes", size, limit)
            # Pipes and devices report no size, and may never end.
            data = file.read(size or limit + 1)
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {path}: {_cause(error)}") from error
    check_limit(f"the size of {path} in bytes", len(data), limit)
    return data


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once it is whole and on disk."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".maptools-{secrets.token_hex(8)}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise FileError(f"cannot write {path}: it exists and is not a regular file")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        _sync_folder(target.parent)
    except OSError as error:
        raise FileError(f"cannot write {path}: {_cause(error)}") from error


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
