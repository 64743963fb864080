"""The function behind each row of the stage table. Only a stage that runs imports onnx or numba."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from maptools import deploy, noc, tiling
from maptools.analysis.stage import analyze_into
from maptools.calibrate import calibrate, capture_reference, measure_signal
from maptools.core import Artifact, DLEMethod, DREMethod
from maptools.core.errors import FitError
from maptools.core.stage_table import STAGES, StageRow, has_stage, row_of
from maptools.core.timing import ChipTiming
from maptools.noc.capacity import link_capacity
from maptools.pipeline.compilation import Compilation
from maptools.pipeline.partition import partitioned, with_remedies
from maptools.pipeline.replicate import Build, replicate, warn_if_below_target
from maptools.support.progress import Progress
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import Effort, Stage

StageFunction = Callable[[Compilation], None]
STAGE_FUNCTIONS: dict[Stage.ValueType, StageFunction] = {}


def _runs(stage: Stage.ValueType) -> Callable[[StageFunction], StageFunction]:
    return lambda function: STAGE_FUNCTIONS.setdefault(stage, function)


def run_rows(job: Compilation, rows: Iterable[StageRow]) -> None:
    """Run these stages, but for those that an earlier one has left behind."""
    for row in rows:
        if not has_stage(job.mapping, row.stage):
            job.progress(row.name, 0, 1)
            STAGE_FUNCTIONS[row.stage](job)
            job.progress(row.name, 1, 1)


@_runs(Stage.STAGE_IMPORT)
def _import(job: Compilation) -> None:
    from maptools.dispatch.host_patterns import matches
    from maptools.frontend import import_model

    def on_host(name: str) -> bool:
        return any(matches(name, pattern) for pattern in job.options.host_patterns)

    assert not isinstance(job.source, Artifact)
    shapes = {shape.name: list(shape.sizes) for shape in job.options.input_shapes}
    imported = import_model(job.source, shapes, job.progress, job.options.random_weights, on_host)
    job.mapping.origin_graph.CopyFrom(imported.graph)
    job.mapping.warnings.extend(imported.warnings)
    job.mapping.provenance.model_sha256 = imported.model_sha256
    job.artifact.params = imported.params


@_runs(Stage.STAGE_DISPATCH)
def _dispatch(job: Compilation) -> None:
    job.dispatch({})


@_runs(Stage.STAGE_QUANTIZE)
def _quantize(job: Compilation) -> None:
    from maptools.quant import costly_edges, quantize

    if kept := costly_edges(job.mapping, job.artifact.params, job.frames):
        job.dispatch(kept)
    quantized = quantize(job.mapping, job.artifact.params, job.frames, job.progress)
    job.mapping.device_graph.CopyFrom(quantized.device_graph)
    job.mapping.quantization.CopyFrom(quantized.quantization)
    del job.mapping.warnings[:]
    job.mapping.warnings.extend(quantized.warnings)
    # The last use of the float weights.
    capture_reference(job.mapping, job.artifact.params, job.frames, job.progress)
    job.artifact.params = quantized.params


def _builder(job: Compilation, after: Stage.ValueType) -> Build:
    """Return what runs the stages after this one on a trial mapping."""

    def build(mapping: Mapping, last: Stage.ValueType) -> None:
        trial = replace(job, artifact=Artifact(mapping, job.artifact.params))
        rows = STAGES[row_of(after).position + 1 : row_of(last).position + 1]
        # Calibrating changes no rate, so it waits for the plan that wins.
        run_rows(trial, [r for r in rows if r.applies(job.options) and not r.needs_samples])

    return build


@_runs(Stage.STAGE_REPLICATE)
def _replicate(job: Compilation) -> None:
    build = _builder(job, Stage.STAGE_REPLICATE)
    job.mapping.CopyFrom(replicate(job.mapping, build, job.max_tiles))


@_runs(Stage.STAGE_PARTITION)
def _partition(job: Compilation) -> None:
    build = _builder(job, Stage.STAGE_PARTITION)
    job.mapping.CopyFrom(partitioned(job.mapping, build, job.max_tiles))


@_runs(Stage.STAGE_TILE)
def _tile(job: Compilation) -> None:
    mapping = job.mapping
    plans = mapping.replication, mapping.partition
    mapping.ctg.CopyFrom(
        tiling.tile(mapping.device_graph, mapping.chip, job.max_tiles, job.progress, *plans)
    )


def _search_arguments(job: Compilation) -> tuple[Effort.ValueType, int, Progress, float]:
    """One copy asks for no rate, so its layout and routes hold whatever the chip's timing is."""
    mapping, capacity = job.mapping, math.inf
    if mapping.HasField("replication"):
        capacity = link_capacity(mapping.ctg, ChipTiming(mapping.chip, mapping.quantization))
    return job.options.effort, job.options.seed, job.progress, capacity


@_runs(Stage.STAGE_PLACE)
def _place(job: Compilation) -> None:
    mapping, method = job.mapping, DLEMethod(job.options.place)
    try:
        layout = noc.place(mapping.ctg, mapping.chip, method, *_search_arguments(job))
    except FitError as error:
        raise with_remedies(error, mapping) from None
    mapping.layout.CopyFrom(layout)


@_runs(Stage.STAGE_ROUTE)
def _route(job: Compilation) -> None:
    mapping, method = job.mapping, DREMethod(job.options.route)
    mapping.routing.CopyFrom(
        noc.route(mapping.ctg, mapping.layout, mapping.chip, method, *_search_arguments(job))
    )


@_runs(Stage.STAGE_DEPLOY)
def _deploy(job: Compilation) -> None:
    job.mapping.deployment.CopyFrom(deploy.deploy(job.mapping, job.progress))


@_runs(Stage.STAGE_CALIBRATE)
def _calibrate(job: Compilation) -> None:
    deployment, record = calibrate(job.artifact, job.frames, job.progress)
    job.mapping.deployment.CopyFrom(deployment)
    job.mapping.adc_calibration.CopyFrom(record)
    measure_signal(job.artifact, job.frames, job.progress)


@_runs(Stage.STAGE_ANALYZE)
def _analyze(job: Compilation) -> None:
    figures, warnings = analyze_into(job.mapping, job.mapping.deployment, job.progress)
    job.mapping.analysis.CopyFrom(figures)
    job.mapping.warnings.extend(warnings)
    warn_if_below_target(job.mapping)
