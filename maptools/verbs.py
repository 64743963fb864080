"""The commands that are a few calls into the library, as Python functions."""

from pathlib import Path
from typing import NamedTuple

from maptools import sim
from maptools.core import Artifact
from maptools.core.artifact import as_artifact
from maptools.core.errors import ArtifactError, OptionError, VerificationError
from maptools.core.storage import TEXT_SUFFIXES
from maptools.data.npz import read_arrays
from maptools.onnx_io.model_source import ModelSource
from maptools.pipeline import compile
from maptools.pipeline.summary import derived_summary
from maptools.report import write_report
from maptools.support.files import StrPath, check_output
from maptools.support.progress import Progress, silent
from maptools.tiling.replication_planner import Planner
from maptools.v1.evaluation_pb2 import Comparison, Evaluation
from maptools.v1.summary_pb2 import Summary
from maptools.verify import check, find_problems

_DEMO_DATA = Path(__file__).parent / "demo_data"
# Small crossbars cut the small model into enough tiles to show merging and multicast.
_DEMO_CROSSBAR = (64, 16)


def verify(
    artifact: Artifact | StrPath, against: ModelSource | None = None, progress: Progress = silent
) -> Comparison | None:
    """Raise a VerificationError unless the artifact is sound.

    With `against`, an ONNX model, it must also give onnxruntime's results; these are returned.
    """
    opened = as_artifact(artifact)
    check(opened, source=artifact, progress=progress)
    if against is None:
        return None
    comparison = sim.compare(opened, against, progress=progress)
    if not comparison.passed:
        raise VerificationError(f"the artifact {comparison.message}")
    return comparison


def inspect(artifact: Artifact | StrPath) -> Summary:
    """Return an artifact's stored figures, without reading a weights file beside it."""
    mapping = as_artifact(artifact, check_digest=False).mapping
    summary = mapping.summary if mapping.HasField("summary") else derived_summary(mapping)
    if summary is None:
        raise ArtifactError("the artifact holds no summary; it was stripped for a runtime")
    return summary


def convert(source: Artifact | StrPath, target: StrPath) -> None:
    """Write an artifact again as .pb, .json or .txtpb."""
    if Path(target).suffix.lower() not in (".pb", *TEXT_SUFFIXES):
        raise OptionError(f"cannot convert to {target}: its name must end in .pb, .json or .txtpb")
    as_artifact(source).save(target)


def report(
    artifact: Artifact | StrPath,
    output: StrPath,
    part: str | None = None,
    title: str | None = None,
    progress: Progress = silent,
) -> None:
    """Write a page (.html), a drawing (.svg, .dot) or a table (.csv) of a sound artifact."""
    opened = as_artifact(artifact)
    if not isinstance(artifact, Artifact):
        check_output(output, artifact)
        title = title or Path(artifact).stem
    progress("verify", 0, 1)
    check(opened, source=artifact)
    write_report(opened.mapping, output, part, title or "Mapping", Planner, progress)


def notebook_html(artifact: Artifact) -> str | None:
    """Return what a notebook shows. For an unsound artifact it is None, and the repr stands in."""
    from maptools.report import notebook

    if find_problems(artifact, figures=False):
        return None
    mapping = artifact.copy().mapping
    # The stored summary does not follow an edit.
    mapping.summary.CopyFrom(derived_summary(mapping) or artifact.summary)
    return notebook.render(mapping, [warning.message for warning in mapping.warnings])


class Demo(NamedTuple):
    artifact: Artifact
    comparison: Comparison | None
    evaluation: Evaluation
    artifact_path: Path
    report_path: Path


def demo(folder: StrPath, progress: Progress = silent) -> Demo:
    """Compile the digits model that ships with Maptools, check it, and save the results."""
    artifact_path, report_path = Path(folder, "digits.pb"), Path(folder, "digits.html")
    check_output(artifact_path)
    model, test = _DEMO_DATA / "digits.onnx", read_arrays(_DEMO_DATA / "test.npz")
    artifact = compile(model, xbar=_DEMO_CROSSBAR, progress=progress)
    comparison = verify(artifact, model, progress)
    evaluation = sim.evaluate(artifact, test["x"], test["y"], progress=progress)
    artifact.save(artifact_path)
    report(artifact, report_path, title="digits")
    return Demo(artifact, comparison, evaluation, artifact_path, report_path)
