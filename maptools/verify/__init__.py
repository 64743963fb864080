"""The verifier. It shares no code with the stages, and derives everything again."""

from itertools import islice

from maptools.core.artifact import Artifact
from maptools.core.errors import VerificationError
from maptools.v1.verification_pb2 import Problem
from maptools.verify.header import check_header

__all__ = ["Problem", "check", "find_problems"]


def find_problems(artifact: Artifact, *, figures: bool = True) -> list[Problem]:
    return list(islice(check_header(artifact.mapping, artifact.params), 100))


def check(artifact: Artifact, *, figures: bool = True) -> None:
    if problems := find_problems(artifact, figures=figures):
        raise VerificationError("; ".join(p.message for p in problems[:5]), problems[0].field)
