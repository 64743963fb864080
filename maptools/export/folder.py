"""The folder of an export, which gets all of its files or none."""

import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from maptools.core.errors import FileError, MaptoolsError
from maptools.support.files import StrPath, path_kind, read_bytes
from maptools.support.text import some

MANIFEST, FORMAT = "manifest.json", "maptools-export"
_DRAFT_PREFIX = ".maptools-export-"
_MAX_MANIFEST_BYTES = 2**30


class Draft:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.sizes: dict[str, int] = {}

    def append(self, name: str, pieces: Iterable[bytes]) -> None:
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.writelines(pieces)
            self.sizes[name] = file.tell()

    def append_text(self, name: str, lines: Iterable[str]) -> None:
        self.append(name, (f"{line}\n".encode("ascii") for line in lines))


def check_folder(folder: StrPath, replace: bool) -> None:
    """Refuse all but a new or an empty folder and, with `replace`, one with just an export."""
    with _reported(folder):
        if path_kind(folder) not in ("", "folder"):
            raise FileError(f"cannot export to {folder}: it exists and is not a folder")
        if not path_kind(folder) or not (entries := _entries(Path(folder))):
            return
        listed = _listed(Path(folder, MANIFEST))
        if listed is None:
            raise FileError(f"cannot export to {folder}: it is not empty; choose a new folder")
        if foreign := sorted(_foreign(Path(folder), entries, listed)):
            raise FileError(
                f"cannot export to {folder}: it holds {some(foreign)}, which no export wrote; "
                "choose a new folder"
            )
        if not replace:
            raise FileError(f"{folder} holds an earlier export; use --replace, or a new folder")


@contextmanager
def drafted(folder: StrPath, replace: bool) -> Iterator[Draft]:
    """Yield a draft whose files take the place of the folder's once they are all written."""
    with _reported(folder):
        target = Path(os.path.realpath(folder))
        missing = [path for path in (target, *target.parents) if not path.exists()]
        # Inside the folder, which may be a mount point or a shell's working directory.
        work = target / f"{_DRAFT_PREFIX}{secrets.token_hex(8)}"
        new, old = work / "new", work / "old"
        try:
            new.mkdir(parents=True)
            yield Draft(new)
            check_folder(folder, replace)
            old.mkdir()
            # The manifest leaves first and comes last, so it never stands beside other files.
            leaving = [(path, old / path.name) for path in _entries(target)[::-1]]
            _move_all(leaving + [(path, target / path.name) for path in _entries(new)])
        finally:
            shutil.rmtree(work, ignore_errors=True)
            for path in missing:
                with suppress(OSError):
                    path.rmdir()


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                target.rename(source)
        raise


def _entries(folder: Path) -> list[Path]:
    """Return what it holds, with the manifest last. A killed export may have left its draft."""
    entries = (path for path in folder.iterdir() if not path.name.startswith(_DRAFT_PREFIX))
    return sorted(entries, key=lambda path: (path.name == MANIFEST, path.name))


def _listed(manifest: Path) -> set[str] | None:
    with suppress(MaptoolsError, ValueError, KeyError, TypeError, RecursionError):
        if path_kind(manifest) == "file":
            content = json.loads(read_bytes(manifest, _MAX_MANIFEST_BYTES))
            if content["format"] == FORMAT:
                return {MANIFEST, *content["files"]}
    return None


def _foreign(folder: Path, entries: Iterable[Path], listed: set[str]) -> Iterator[str]:
    for path in entries:
        name = path.relative_to(folder).as_posix()
        if path.is_dir() and not path.is_symlink() and any(path.iterdir()):
            yield from _foreign(folder, path.iterdir(), listed)
        elif path.is_symlink() or name not in listed:
            yield name


@contextmanager
def _reported(folder: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot export to {folder}: {error.strerror or error}") from error
