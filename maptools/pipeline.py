"""Composing the stages. Those that need onnx, onnxruntime or numba import them when they run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Unpack

from maptools import analysis, deploy, noc, sim, tiling
from maptools.core import Artifact, DLEMethod, DREMethod, ModelParams
from maptools.core.artifact import as_artifact
from maptools.core.data import (
    ImageOptions,
    Samples,
    calibration_frames,
    frames_digest,
    read_samples,
)
from maptools.core.errors import DataError, OptionError
from maptools.core.feeds import Frame
from maptools.core.files import StrPath
from maptools.core.format import FORMAT_VERSION, features_used
from maptools.core.limits import MAX_TILES
from maptools.core.options import CompileKeywords, compile_settings, resolve_chip, resolve_options
from maptools.core.progress import Progress, silent
from maptools.core.resume import record_digests, restart
from maptools.core.stages import STAGE_FIELDS, clear_from, has_stage, require_stage, stage_name
from maptools.core.storage import is_artifact_file
from maptools.core.summary import summarize
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import FC_TARGET_DEVICE, CompileOptions, CompileSettings, Stage
from maptools.verify import check
from maptools.version import __version__

_QUANTIZED_ONLY = (Stage.STAGE_QUANTIZE, Stage.STAGE_CALIBRATE)


def compile(
    source: StrPath | Artifact,
    *,
    calibration: Samples | None = None,
    images: ImageOptions | None = None,
    progress: Progress = silent,
    **keywords: Unpack[CompileKeywords],
) -> Artifact:
    """Compile an ONNX file, or go on from an artifact or its file, and verify the result.

    The keywords are the flags of `maptools compile`. `calibration` is arrays, their file, or a
    folder of images, which `images` says how to read.
    """
    if calibration is not None and keywords.get("random_calibration") is None:
        keywords["random_calibration"] = False  # replaces what a partial artifact stored
    return run_stages(source, compile_settings(**keywords), calibration, progress, images=images)


def run_stages(
    source: StrPath | Artifact,
    settings: CompileSettings,
    calibration: Samples | None = None,
    progress: Progress = silent,
    max_tiles: int = MAX_TILES,
    images: ImageOptions | None = None,
) -> Artifact:
    """`compile`, with its keywords as a message."""
    if not isinstance(source, Artifact | str | PathLike):
        raise OptionError(
            f"expected an ONNX file's path or an Artifact, not {type(source).__name__}; "
            "save a model with onnx.save first",
            "source",
        )
    if isinstance(source, Artifact) or is_artifact_file(source):
        artifact = _resumed(source, settings)
    else:
        artifact = Artifact(Mapping(format_version=FORMAT_VERSION), ModelParams())
        artifact.mapping.chip.CopyFrom(resolve_chip(settings))
        artifact.mapping.provenance.options.CopyFrom(resolve_options(settings))
    mapping = artifact.mapping
    stages = _stages_to_run(mapping, settings.stop_after, calibration is not None)
    runner = _Runner(artifact, source, calibration, images, progress, max_tiles)
    if calibration is not None and mapping.HasField("quantization"):
        runner.frames  # noqa: B018 - other data is refused, also if no stage is left to read it
    for stage in stages:
        progress(stage_name(stage), 0, 1)
        _STAGES[stage](runner)
        progress(stage_name(stage), 1, 1)
    record_digests(mapping)
    mapping.provenance.tool_version = __version__
    mapping.required_features[:] = features_used(mapping)
    mapping.summary.CopyFrom(summarize(mapping))
    progress("verify", 0, 1)
    check(artifact)
    progress("verify", 1, 1)
    return artifact


def _resumed(source: StrPath | Artifact, settings: CompileSettings) -> Artifact:
    artifact = as_artifact(source).copy()
    mapping = artifact.mapping
    require_stage(mapping, Stage.STAGE_IMPORT, "to go on from it")
    chip = resolve_chip(settings, mapping.chip)
    restart(mapping, chip, resolve_options(settings, mapping.provenance.options), settings.start_at)
    if settings.stop_after:
        if settings.stop_after < Stage.STAGE_QUANTIZE and mapping.HasField("quantization"):
            raise OptionError("a quantized artifact cannot go back to before its quantize stage")
        clear_from(mapping, Stage.ValueType(settings.stop_after + 1))
    if not has_stage(mapping, Stage.STAGE_DISPATCH):
        names = [constant.name for constant in mapping.origin_graph.constants]
        artifact.params = artifact.params.keeping(names)
    # Another tool may have written it, and the stages trust what they read.
    check(artifact, figures=False, source=source)
    return artifact


def _stages_to_run(mapping: Mapping, stop_after: int, has_data: bool) -> list[Stage.ValueType]:
    options = mapping.provenance.options
    stages = [
        stage
        for stage in _STAGES
        if stage <= (stop_after or max(STAGE_FIELDS))
        and not has_stage(mapping, stage)
        and (options.quantize_bits or stage not in _QUANTIZED_ONLY)
    ]
    if has_data and not options.quantize_bits:
        raise OptionError("--calibration has no use without --quantize BITS", "quantize_bits")
    if has_data and options.random_calibration:
        raise OptionError("give calibration data or ask for random data, not both", "calibration")
    if not has_data and not options.random_calibration and set(stages) & set(_QUANTIZED_ONLY):
        raise OptionError(
            "quantizing needs sample inputs: give --calibration X.npz (the same data when going "
            "on), or --calibration random if accuracy does not matter",
            "calibration",
        )
    return stages


@dataclass
class _Runner:
    """Each method runs one stage, and stores its result in the artifact."""

    artifact: Artifact
    source: StrPath | Artifact
    calibration: Samples | None
    images: ImageOptions | None
    progress: Progress
    max_tiles: int

    @property
    def mapping(self) -> Mapping:
        return self.artifact.mapping

    @property
    def options(self) -> CompileOptions:
        return self.mapping.provenance.options

    @cached_property
    def frames(self) -> list[Frame]:
        inputs, samples = self.mapping.origin_graph.inputs, self.calibration
        if self.images and isinstance(samples, str | PathLike):
            samples = read_samples(samples, inputs, self.images)
        frames = calibration_frames(inputs, samples)
        earlier = self.mapping.quantization.data_sha256
        if earlier and earlier != frames_digest(frames):
            raise DataError(
                "this is not the data that the artifact was quantized with; give that data, "
                "or compile from the ONNX file",
                "calibration",
            )
        return frames

    def import_model(self) -> None:
        from maptools.frontend import import_model

        assert not isinstance(self.source, Artifact)
        shapes = {shape.name: list(shape.sizes) for shape in self.options.input_shapes}
        imported = import_model(Path(self.source), shapes, self.progress)
        self.mapping.origin_graph.CopyFrom(imported.graph)
        self.mapping.warnings.extend(imported.warnings)
        self.mapping.provenance.model_sha256 = imported.model_sha256
        self.artifact.params = imported.params

    def dispatch(self) -> None:
        fc_on_device = self.options.fc == FC_TARGET_DEVICE
        host, device = self.artifact.origin_graph.dispatch(self.mapping.chip, fc_on_device)
        self.mapping.host_graph.CopyFrom(host.message)
        self.mapping.device_graph.CopyFrom(device.message)
        self.artifact.params = device.params

    def quantize(self) -> None:
        from maptools.quant import quantize

        quantized = quantize(self.mapping, self.artifact.params, self.frames, self.progress)
        self.mapping.device_graph.CopyFrom(quantized.device_graph)
        self.mapping.quantization.CopyFrom(quantized.quantization)
        del self.mapping.warnings[:]
        self.mapping.warnings.extend(quantized.warnings)
        self.artifact.params = quantized.params

    def tile(self) -> None:
        mapping = self.mapping
        mapping.ctg.CopyFrom(
            tiling.tile(mapping.device_graph, mapping.chip, self.max_tiles, self.progress)
        )

    def place(self) -> None:
        mapping, options = self.mapping, self.options
        method = DLEMethod(options.place)
        mapping.layout.CopyFrom(
            noc.place(
                mapping.ctg, mapping.chip, method, options.effort, options.seed, self.progress
            )
        )

    def route(self) -> None:
        mapping, options = self.mapping, self.options
        method, effort, seed = DREMethod(options.route), options.effort, options.seed
        mapping.routing.CopyFrom(
            noc.route(
                mapping.ctg, mapping.layout, mapping.chip, method, effort, seed, self.progress
            )
        )

    def deploy(self) -> None:
        self.mapping.deployment.CopyFrom(deploy.deploy(self.mapping))

    def calibrate(self) -> None:
        deployment, record = sim.calibrate(self.artifact, self.frames, self.progress)
        self.mapping.deployment.CopyFrom(deployment)
        self.mapping.adc_calibration.CopyFrom(record)

    def analyze(self) -> None:
        analyzed = analysis.analyze(self.mapping, self.progress)
        self.mapping.deployment.CopyFrom(analyzed.deployment)
        self.mapping.analysis.CopyFrom(analyzed.analysis)
        self.mapping.warnings.extend(analyzed.warnings)


_STAGES: dict[Stage.ValueType, Callable[[_Runner], None]] = {
    Stage.STAGE_IMPORT: _Runner.import_model,
    Stage.STAGE_DISPATCH: _Runner.dispatch,
    Stage.STAGE_QUANTIZE: _Runner.quantize,
    Stage.STAGE_TILE: _Runner.tile,
    Stage.STAGE_PLACE: _Runner.place,
    Stage.STAGE_ROUTE: _Runner.route,
    Stage.STAGE_DEPLOY: _Runner.deploy,
    Stage.STAGE_CALIBRATE: _Runner.calibrate,
    Stage.STAGE_ANALYZE: _Runner.analyze,
}
