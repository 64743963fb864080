"""Keeping all tensors of a large frame, with only those in use in memory."""

import math
import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from maptools.core.errors import DataError
from maptools.core.tensors import Array

Key = TypeVar("Key", bound=Hashable)

_MEMORY_BYTES = 2**25
# Temporaries of this many values stay in the processor's cache.
_PIECE_VALUES = 2**16


class _Slot(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Shelf(Mapping[Key, Array]):
    """Arrays by key. Once its memory is full, it `spills` them into a file without a name."""

    def __init__(self, spills: bool = True) -> None:
        self._room = _MEMORY_BYTES if spills else math.inf
        self._entries: dict[Key, Array | _Slot] = {}
        self._file: IO[bytes] | None = None
        self._end = 0

    def __setitem__(self, key: Key, values: Array) -> None:
        earlier = self._entries.get(key)
        self._room += _bytes_of(earlier)
        if (size := _bytes_of(values)) <= self._room:
            self._room -= size
            self._entries[key] = values
            return
        slot = _Slot(self._end, values.shape, values.dtype)
        if isinstance(earlier, _Slot) and earlier[1:] == slot[1:]:
            slot = earlier
        self._end = max(self._end, slot.offset + size)
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this
                weakref.finalize(self, _close, self._file)
            self._file.seek(slot.offset)
            self._file.write(values.ravel().view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise DataError(
                f"the tensors of a frame do not fit a temporary file: {error.strerror}; "
                "set TMPDIR to a folder with more room"
            ) from error
        self._entries[key] = slot

    def __getitem__(self, key: Key) -> Array:
        if not isinstance(entry := self._entries[key], _Slot):
            return entry
        assert self._file
        self._file.seek(entry.offset)
        size = math.prod(entry.shape) * entry.dtype.itemsize
        return np.frombuffer(self._file.read(size), entry.dtype).reshape(entry.shape)

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Key]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing tries again to write what a full disk has refused.
        file.close()


def _bytes_of(values: object) -> int:
    """Sequences and text have no bytes that a file could take."""
    return values.nbytes if isinstance(values, np.ndarray) and values.dtype.kind in "biuf" else 0


class OnDemand(Mapping[str, Array]):
    """Tensors that are made each time that they are asked for."""

    def __init__(self, makers: Mapping[str, Callable[[], Array]]) -> None:
        self._makers = makers

    def __getitem__(self, name: str) -> Array:
        return self._makers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


def pieces(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Cut an array into small pieces, in order. The last axis stays whole."""
    if len(shape) < 2 or math.prod(shape) <= _PIECE_VALUES:
        yield ()
        return
    step = max(_PIECE_VALUES // math.prod(shape[1:]), 1)
    for start in range(0, shape[0], step):
        for inner in pieces(shape[1:]):
            yield slice(start, start + step), *inner
