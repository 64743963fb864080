"""Images as text for Verilog's $readmemh."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from maptools.core.errors import LimitError
from maptools.core.tensors import Array
from maptools.export.folder import Draft

_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_PIECE_WORDS = 2**20


class HexFiles:
    """Writes images into a draft. `listed` describes each, for the manifest."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.listed: dict[str, dict[str, Any]] = {}

    def add(self, name: str, words: Array, bits: int, signed: bool | None = None) -> None:
        """Append lines to an image; the last axis is a line. `signed` is None in records."""
        words, path = words.reshape(-1, words.shape[-1]), f"{name}.hex"
        if not words.size:
            return
        least = 0 if signed is False else -(1 << bits - 1)
        end = 1 << bits - bool(signed)
        if not least <= int(words.min()) <= int(words.max()) < end:
            raise LimitError(f"cannot export {path}: its values need more than {bits} bits")
        entry = {"lines": 0, "words": words.shape[1], "bits": bits, "signed": signed}
        self.listed.setdefault(path, entry)["lines"] += len(words)
        self._draft.append(path, _text(words, bits))


def _text(words: Array, bits: int) -> Iterator[bytes]:
    digits, step = bits // 4, max(_PIECE_WORDS // words.shape[1], 1)
    for first in range(0, len(words), step):
        piece = words[first : first + step].astype(f"u{bits // 8}")
        text = np.full((*piece.shape, digits + 1), ord(" "), np.uint8)
        for digit in range(digits):
            text[..., digit] = _DIGITS.take(piece >> 4 * (digits - 1 - digit) & 15)
        text[:, -1, -1] = ord("\n")
        yield text.tobytes()
