"""Compiling one point. Tasks and outcomes are plain JSON, so any worker can take them."""

import hashlib
import json
import signal
import sys
from pathlib import Path
from typing import Any, TypedDict

from google.protobuf import json_format

from maptools.core.errors import FileError, MaptoolsError
from maptools.data.samples import ImageOptions
from maptools.data.warnings import DATA_CODES
from maptools.pipeline import run_stages
from maptools.sim.accuracy.chips import accuracy_figures
from maptools.sim.accuracy.evaluation import evaluate_quietly
from maptools.v1.options_pb2 import CompileSettings
from maptools.v1.summary_pb2 import Summary


class Task(TypedDict):
    settings: dict[str, Any]
    # Paths; all but the first may be empty.
    model: str
    calibration: str
    data: str
    classes: str
    # The fields of ImageOptions, for those of the paths that are folders.
    images: list[Any]
    analog: bool
    age: str | None
    against: bool
    model_sha256: str


class Outcome(TypedDict):
    figures: dict[str, Any]
    # Empty on success.
    reason: str
    # False for a failure that may not happen again, which a later run tries anew.
    final: bool


def failure(reason: str, final: bool) -> Outcome:
    return Outcome(figures={}, reason=reason, final=final)


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file or of a folder's files; empty if it cannot be read."""
    digest = hashlib.sha256()
    try:
        for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            with file.open("rb") as opened:
                digest.update(bytes(file.relative_to(path)))
                digest.update(hashlib.file_digest(opened, "sha256").digest())
    except (OSError, ValueError):
        return ""
    return digest.hexdigest()


def run_task(task: Task) -> Outcome:
    try:
        return Outcome(figures=_figures(task), reason="", final=True)
    except MaptoolsError as error:
        return failure(error.message, final=not isinstance(error, FileError))
    except Exception as error:  # one point's fault must not end the sweep
        return failure(f"{type(error).__name__}: {error}", final=False)


def _figures(task: Task) -> dict[str, Any]:
    if file_digest(Path(task["model"])) not in ("", task["model_sha256"]):
        raise FileError(f"{task['model']} is another file on the worker, or it has changed")
    settings = json_format.ParseDict(task["settings"], CompileSettings())
    artifact = run_stages(
        task["model"],
        settings,
        task["calibration"] or None,
        images=_images(task, task["calibration"]),
    )
    # A figure that was not measured stays empty, since 0 dB would be a result.
    figures = {
        field.name: getattr(artifact.summary, field.name)
        for field in Summary.DESCRIPTOR.fields
        if not field.has_presence or field in dict(artifact.summary.ListFields())
    }
    figures["adc_bits"] = artifact.mapping.chip.precision.adc_bits
    warnings = list(artifact.mapping.warnings)
    if task["data"]:
        evaluation = evaluate_quietly(
            artifact,
            task["data"],
            analog=task["analog"],
            age=task["age"],
            against=task["model"] if task["against"] else None,
            images=_images(task, task["data"]),
            classes=task["classes"] or None,
        )
        figures |= accuracy_figures(evaluation)
        warnings += [warning for warning in evaluation.warnings if warning not in warnings]
    figures["warnings"] = " ".join(warning.code for warning in warnings)
    figures["data_warnings"] = {w.code: w.message for w in warnings if w.code in DATA_CODES}
    return figures


def _images(task: Task, path: str) -> ImageOptions | None:
    return ImageOptions(*task["images"]) if path and Path(path).is_dir() else None


def serve() -> None:
    """Answer each line of standard input, a task, with a line that holds its outcome."""
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly if the sweep was killed
    for line in sys.stdin:
        print(json.dumps(run_task(json.loads(line))), flush=True)
