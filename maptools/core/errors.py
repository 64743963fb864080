"""The errors that Maptools raises. Each message names the cause and, if it can, the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class MaptoolsError(Exception):
    """A refusal or a failed check. `reason` is stable; `field` names what is at fault, if known."""

    reason = "FAILED"

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class ModelError(MaptoolsError):
    """The ONNX model cannot be read or compiled."""

    reason = "INVALID_MODEL"


class ChipError(MaptoolsError):
    """The chip description is wrong."""

    reason = "INVALID_CHIP"


class OptionError(MaptoolsError):
    """An option or argument is wrong."""

    reason = "INVALID_OPTION"


class ArtifactError(MaptoolsError):
    """The artifact is damaged, from an unknown format, or lacks a stage."""

    reason = "INVALID_ARTIFACT"


class VerificationError(ArtifactError):
    """The artifact breaks a rule of the chip or contradicts itself."""

    reason = "VERIFICATION_FAILED"


class DataError(MaptoolsError):
    """Input, calibration or test data is wrong."""

    reason = "INVALID_DATA"


class FitError(MaptoolsError):
    """The model does not fit the chip."""

    reason = "DOES_NOT_FIT"


class LimitError(MaptoolsError):
    """Something is larger than a stated limit."""

    reason = "LIMIT_EXCEEDED"


class FileError(MaptoolsError):
    """A file cannot be read or written."""

    reason = "FILE_ERROR"


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a hint for a misspelt `word`: the closest known one, or all of them."""
    choices = list(known)
    by_lower = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word.lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]!r}?"
    return f"choose from {', '.join(choices)}"
