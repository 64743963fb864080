"""Running the stages that an artifact lacks, and verifying the result."""

from os import PathLike
from pathlib import Path
from typing import Unpack

from maptools.core import Artifact, ModelParams, load
from maptools.core.errors import OptionError
from maptools.core.format import FORMAT_VERSION, features_used
from maptools.core.limits import MAX_TILES
from maptools.core.programs import is_partitioned
from maptools.core.stage_table import STAGES, StageRow, clear_from, has_stage, row_of
from maptools.core.storage import is_artifact_file
from maptools.data.calibration import store_warnings
from maptools.data.samples import ImageOptions, Samples
from maptools.onnx_io.model_source import ModelSource, is_model
from maptools.pipeline.compilation import Compilation
from maptools.pipeline.options import (
    CompileKeywords,
    compile_settings,
    resolve_chip,
    resolve_options,
)
from maptools.pipeline.resume import record_digests, resume
from maptools.pipeline.stage_functions import run_rows
from maptools.pipeline.summary import summarize
from maptools.support.progress import Progress, silent
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import CompileOptions, CompileSettings, Stage
from maptools.verify import check
from maptools.version import __version__


def compile(
    source: ModelSource | Artifact,
    *,
    calibration: Samples | None = None,
    images: ImageOptions | None = None,
    progress: Progress = silent,
    **keywords: Unpack[CompileKeywords],
) -> Artifact:
    """Compile an ONNX model, or resume from an artifact or its file, and verify the result.

    The keywords are the flags of `maptools compile`. `calibration` is arrays, their file, or a
    folder of images, which `images` says how to read.
    """
    return run_stages(source, compile_settings(**keywords), calibration, progress, images=images)


def run_stages(
    source: ModelSource | Artifact,
    settings: CompileSettings,
    calibration: Samples | None = None,
    progress: Progress = silent,
    max_tiles: int = MAX_TILES,
    images: ImageOptions | None = None,
) -> Artifact:
    """`compile`, with its keywords as a message."""
    opened = open_source(source)
    if calibration is not None:
        # Data replaces a stored wish for random data, unless the settings repeat that wish.
        given, settings = (
            settings,
            CompileSettings(options=CompileOptions(random_calibration=False)),
        )
        settings.MergeFrom(given)
    if isinstance(opened, Artifact):
        artifact = resume(opened, settings, calibration is not None)
    else:
        artifact = Artifact(Mapping(format_version=FORMAT_VERSION), ModelParams())
        artifact.mapping.chip.CopyFrom(resolve_chip(settings))
        artifact.mapping.provenance.options.CopyFrom(resolve_options(settings))
    mapping = artifact.mapping
    if is_partitioned(mapping.provenance.options) and not mapping.chip.HasField("mesh"):
        raise OptionError(
            "--chips and --reprogram need the size of a chip; give --mesh, or a chip with a mesh",
            "mesh",
        )
    if isinstance(opened, Artifact):
        # Another tool may have written it, and the stages trust what they read.
        check(artifact, figures=False, source=source, progress=progress)
    stages = _stages_to_run(mapping, settings.stop_after, calibration is not None)
    job = Compilation(artifact, opened, calibration, images, progress, max_tiles)
    if calibration is not None and mapping.HasField("quantization"):
        job.frames  # noqa: B018 - other data is refused, also if no stage is left to read it
    run_rows(job, stages)
    if settings.stop_after:
        clear_from(mapping, row_of(settings.stop_after).position + 1)
    store_warnings(mapping, job.data_warnings)
    record_digests(mapping)
    mapping.provenance.tool_version = __version__
    mapping.required_features[:] = features_used(mapping)
    mapping.summary.CopyFrom(summarize(mapping))
    progress("verify", 0, 1)
    check(artifact, progress=progress)
    progress("verify", 1, 1)
    return artifact


def open_source(source: ModelSource | Artifact) -> ModelSource | Artifact:
    """Return the artifact to resume from, or else the model to compile."""
    if isinstance(source, str | PathLike):
        return load(source) if is_artifact_file(source) else Path(source)
    if not isinstance(source, Artifact) and not is_model(source):
        kind = type(source).__name__
        raise OptionError(
            f"expected a path, an onnx.ModelProto or an Artifact, not {kind}", "source"
        )
    return source


def _stages_to_run(mapping: Mapping, stop_after: Stage.ValueType, has_data: bool) -> list[StageRow]:
    options = mapping.provenance.options
    wanted = STAGES[: row_of(stop_after).position + 1] if stop_after else STAGES
    stages = [row for row in wanted if row.applies(options) and not has_stage(mapping, row.stage)]
    if has_data and not options.quantize_bits:
        raise OptionError("--calibration has no use without --quantize BITS", "quantize_bits")
    if has_data and options.random_calibration:
        raise OptionError("give calibration data or ask for random data, not both", "calibration")
    if not has_data and not options.random_calibration and any(row.needs_samples for row in stages):
        raise OptionError(
            "quantizing needs sample inputs: give --calibration X.npz (the same data when "
            "resuming), or --calibration random if accuracy does not matter",
            "calibration",
        )
    return stages
