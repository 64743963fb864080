"""Putting generated files into a folder: all of them or none, and never over a user's work."""

import hashlib
import json
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from maptools.support.errors import FileError
from maptools.support.files import read_bytes

# The digest of each file that the last run wrote, by which an untouched file is known.
RECORD = ".maptools-codegen.json"
_RECORD_BYTES = 2**24


def write_folder(folder: Path, files: Mapping[str, bytes], force: bool) -> None:
    """Write `files`, and remove those of the last run that are untouched and no longer wanted."""
    try:
        digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        recorded = _recorded(folder, force)
        found = {name: _digest(folder, name) for name in {*files, *recorded}}
        ours = {name for name, digest in recorded.items() if found[name] == digest}
        changed = [name for name in files if found[name] != digests[name]]
        # An edit stays as long as this run has nothing new to say in that file.
        if not force:
            changed = [n for n in changed if not found[n] or recorded.get(n) != digests[n]]
            _refuse(folder, [name for name in changed if found[name] and name not in ours])
        record = json.dumps(digests, indent=1, sort_keys=True).encode() + b"\n"
        new = {name: files[name] for name in changed} | {RECORD: record}
        _swap(folder, new, sorted(ours - set(files)))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FileError(f"cannot write {folder}: {cause}") from error


def _recorded(folder: Path, force: bool) -> dict[str, object]:
    if not (folder / RECORD).exists():
        return {}
    try:
        record = json.loads(read_bytes(folder / RECORD, _RECORD_BYTES))
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        _refuse(folder, [] if force else [RECORD])
        return {}
    # A record may come with someone else's repository, and must not reach outside the folder.
    root = folder.resolve()
    return {
        name: digest
        for name, digest in record.items()
        if isinstance(digest, str) and (root / name).resolve().is_relative_to(root)
    }


def _digest(folder: Path, name: str) -> str | None:
    """None if nothing is there, and a word that equals no digest if it is not a plain file."""
    path = folder / name
    if path.is_symlink() or (path.exists() and not path.is_file()):
        return "other"
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None


def _refuse(folder: Path, theirs: list[str]) -> None:
    if theirs:
        more = f" and {len(theirs) - 1} more" if len(theirs) > 1 else ""
        raise FileError(
            f"will not replace {folder / theirs[0]}{more}, which codegen did not write or which "
            "changed since; choose another folder, or use --force"
        )


def _swap(folder: Path, new: Mapping[str, bytes], stale: list[str]) -> None:
    for name in (*new, *stale):
        if (folder / name).is_dir() and not (folder / name).is_symlink():
            raise FileError(f"cannot write {folder / name}: it is a folder")
    with ExitStack() as made:
        _make_folders(folder, made)
        # In the folder itself, so that each move is a rename.
        with (
            tempfile.TemporaryDirectory(prefix=".maptools-", dir=folder) as scratch,
            ExitStack() as undo,
        ):
            for index, name in enumerate((*stale, *new)):
                path, old, draft = folder / name, Path(scratch, f"{index}"), Path(scratch, "draft")
                _make_folders(path.parent, undo)
                if path.is_symlink() or path.exists():
                    undo.callback(_put_back, old, path)
                    path.replace(old)
                else:
                    undo.callback(path.unlink, missing_ok=True)
                if name in new:
                    draft.write_bytes(new[name])
                    draft.replace(path)
            undo.pop_all()
        made.pop_all()


def _put_back(old: Path, path: Path) -> None:
    if old.is_symlink() or old.exists():
        old.replace(path)


def _make_folders(folder: Path, undo: ExitStack) -> None:
    for path in (*reversed(folder.parents), folder):
        if not path.is_dir():
            path.mkdir()
            undo.callback(path.rmdir)
