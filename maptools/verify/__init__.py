"""The verifier. It shares no code with the stages, and derives everything again."""

from itertools import islice
from os import PathLike

from maptools.core.artifact import Artifact, as_artifact
from maptools.core.errors import VerificationError
from maptools.support.files import StrPath
from maptools.support.progress import Progress, silent
from maptools.v1.verification_pb2 import Problem
from maptools.verify.order import check_mapping

__all__ = ["Problem", "check", "find_problems"]

_MOST_PROBLEMS = 100
_MOST_IN_AN_ERROR = 5


def find_problems(
    artifact: Artifact | StrPath, *, figures: bool = True, progress: Progress = silent
) -> list[Problem]:
    """Return what is wrong with an artifact, whole, partial or stripped; nothing if it is sound.

    The problems, at most 100, are those of the earliest check that fails. Without `figures`, the
    stored Summary and required features are not checked: another tool's edit leaves them stale.
    """
    artifact = as_artifact(artifact)
    problems = check_mapping(artifact.mapping, artifact.params, figures, progress)
    return list(islice(problems, _MOST_PROBLEMS))


def check(
    artifact: Artifact, *, figures: bool = True, source: object = None, progress: Progress = silent
) -> None:
    """Raise a VerificationError if `find_problems` finds any. It names `source`, if a path."""
    problems = find_problems(artifact, figures=figures, progress=progress)
    if not problems:
        return
    lines = [f"{found.message} [{found.field}]" for found in problems[:_MOST_IN_AN_ERROR]]
    if more := len(problems) - len(lines):
        lines.append(f"and {'at least ' if len(problems) == _MOST_PROBLEMS else ''}{more} more")
    separator = "\n  " if len(lines) > 1 else " "
    label = f"{source}: " if isinstance(source, str | PathLike) else ""
    raise VerificationError(
        separator.join([f"{label}verification failed:", *lines]), problems[0].field
    )
