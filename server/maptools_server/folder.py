"""The data folder: jobs.sqlite, blobs/ and scratch/, which is emptied at each start."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from maptools.core.errors import FileError
from maptools_server.blobs import BlobStore
from maptools_server.database import Database

_DATABASE = "jobs.sqlite"


@contextmanager
def open_data_folder(path: Path) -> Iterator[tuple[Database, BlobStore]]:
    """Take the folder for this process alone, and make it if it is new."""
    with ExitStack() as stack:
        try:
            root = Path(os.path.realpath(path))
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle = os.open(root, os.O_RDONLY)
            stack.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Emptying scratch/ must never touch a folder that is someone's own.
            names = {entry.name for entry in root.iterdir()} - {"lost+found"}
            if names and _DATABASE not in names:
                raise FileError(
                    f"{path} holds other files; give --data an empty or a new folder", "data"
                )
            database = stack.enter_context(closing(Database(root / _DATABASE)))
            shutil.rmtree(root / "scratch", ignore_errors=True)
            for name in ("blobs", "scratch"):
                (root / name).mkdir(exist_ok=True)
            os.fsync(handle)
        except BlockingIOError as error:
            raise FileError(
                f"another server is using {path}; stop it, or give --data another folder", "data"
            ) from error
        except OSError as error:
            raise FileError(f"cannot use {path} for data: {error.strerror}", "data") from error
        yield database, BlobStore(root / "blobs", root / "scratch")
