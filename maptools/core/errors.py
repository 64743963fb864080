"""The errors that Maptools raises. Each message names the cause and, if it can, the remedy."""

from maptools.support.errors import FileError, LimitError, MaptoolsError, OptionError
from maptools.support.flags import flags_as_arguments

__all__ = [
    "ArtifactError",
    "ChipError",
    "DataError",
    "DataWarning",
    "FileError",
    "FitError",
    "LimitError",
    "MaptoolsError",
    "ModelError",
    "OptionError",
    "ToolError",
    "VerificationError",
]


class ModelError(MaptoolsError):
    """The ONNX model cannot be read or compiled."""

    reason = "INVALID_MODEL"


class ChipError(MaptoolsError):
    """The chip description is wrong."""

    reason = "INVALID_CHIP"


class ArtifactError(MaptoolsError):
    """The artifact is damaged, from an unknown format, or lacks a stage."""

    reason = "INVALID_ARTIFACT"


class VerificationError(ArtifactError):
    """The artifact breaks a rule of the chip or contradicts itself."""

    reason = "VERIFICATION_FAILED"


class DataError(MaptoolsError):
    """Input, calibration or test data is wrong."""

    reason = "INVALID_DATA"


class DataWarning(UserWarning):
    """Data may have been misread. `code` is stable, and only `message` names flags."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.message, self.code = message, code

    def __str__(self) -> str:
        return flags_as_arguments(self.message)


class FitError(MaptoolsError):
    """The model does not fit the chip."""

    reason = "DOES_NOT_FIT"


class ToolError(MaptoolsError):
    """Another program that Maptools calls is missing, or has failed."""

    reason = "TOOL_FAILED"
