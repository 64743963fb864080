"""The work itself: jobs, and reads of artifacts. Only workers import this."""

import warnings
from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from maptools import Artifact, run
from maptools.core import LogicalTile
from maptools.core.errors import DataWarning, OptionError
from maptools.core.stage_table import STAGES, clear_from, require_inputs
from maptools.core.tile_lookup import find_tile
from maptools.data.npz import read_arrays, write_arrays
from maptools.data.samples import Samples
from maptools.pipeline import run_stages
from maptools.support.errors import check_limit, suggest
from maptools.v1 import service_pb2 as pb
from maptools.v1.blob_pb2 import ArraysRef, ArtifactRef
from maptools.v1.deployment_pb2 import DeployedTile
from maptools.v1.job_pb2 import CompileResult, CompileSpec, Job, JobSpec, RunResult, RunSpec
from maptools.v1.mapping_pb2 import Mapping
from maptools.verify import find_problems
from maptools_server.refusals import invalid
from maptools_server.staging import Workspace

_ANSWER_BYTES = 16 * 2**20
# The fields of CompileSpec that a client may supply, and the stage that each stands in for.
_SUPPLIED = {field: row for row in STAGES if row.supplied_digest for field in row.writes}


def perform(method: str, request: bytes, workspace: Workspace) -> bytes:
    request_type, function = _METHODS[method]
    answer = function(request_type.FromString(request), workspace).SerializeToString()
    if len(answer) > _ANSWER_BYTES:
        what = "ask for fewer parts, or download the artifact: the size of the answer in bytes"
        check_limit(what, len(answer), _ANSWER_BYTES)
    return answer


def _job(spec: JobSpec, workspace: Workspace) -> Job:
    if spec.HasField("run"):
        return Job(run=_run(spec.run, workspace))
    return Job(compile=_compile(spec.compile, workspace))


def _compile(spec: CompileSpec, workspace: Workspace) -> CompileResult:
    source = workspace.model(spec.model) if spec.HasField("model") else _edited(spec, workspace)
    calibration: Samples | None = None
    if spec.HasField("calibration"):
        file = workspace.arrays(spec.calibration)
        # Messages name the file if it has a name, and otherwise speak of arrays, as at home.
        calibration = file if spec.calibration.name else read_arrays(file)
    artifact = run_stages(
        source, spec.settings, calibration, workspace.progress, workspace.max_tiles
    )
    for part in _SUPPLIED:
        if spec.HasField(part) and getattr(artifact.mapping, part) != getattr(spec, part):
            raise OptionError(
                f"these settings discard the {part} that was supplied; change the settings in one "
                f"job, and supply the {part} in the next",
                part,
            )
    path = workspace.folder / "result.pb"
    artifact.save(path)
    stored = ArtifactRef(sha256=workspace.publish(path))
    for weights in workspace.folder.glob("*.weights"):
        stored.weights_sha256 = workspace.publish(weights, weights.stem)
    return CompileResult(artifact=stored, summary=artifact.summary)


def _edited(spec: CompileSpec, workspace: Workspace) -> Artifact:
    artifact = workspace.artifact(spec.artifact)
    for part, row in _SUPPLIED.items():
        if spec.HasField(part):
            require_inputs(artifact.mapping, row.stage, f"to take a {part}")
            clear_from(artifact.mapping, row.position)
            getattr(artifact.mapping, part).SetInParent()
            getattr(artifact.mapping, part).MergeFrom(getattr(spec, part))
    return artifact


def _run(spec: RunSpec, workspace: Workspace) -> RunResult:
    artifact = workspace.artifact(spec.artifact)
    inputs = read_arrays(workspace.arrays(spec.inputs))
    path = workspace.folder / "outputs.npz"
    age = spec.age_seconds if spec.HasField("age_seconds") else None
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
        outputs = run(artifact, inputs, analog=spec.analog, age=age, progress=workspace.progress)
    write_arrays(path, outputs)
    result = RunResult(outputs=ArraysRef(sha256=workspace.publish(path)))
    for warning in (entry.message for entry in caught):
        if isinstance(warning, DataWarning):
            result.warnings.add(code=warning.code, message=warning.message)
    return result


def _verify(request: pb.VerifyArtifactRequest, workspace: Workspace) -> Message:
    return pb.VerifyArtifactResponse(problems=find_problems(workspace.artifact(request.artifact)))


def _summary(request: pb.GetSummaryRequest, workspace: Workspace) -> Message:
    artifact = workspace.artifact(request.artifact, check_digest=False)
    return pb.GetSummaryResponse(summary=artifact.summary)


def _mapping(request: pb.GetMappingRequest, workspace: Workspace) -> Message:
    names: list[Any] = list(Mapping.DESCRIPTOR.fields_by_name)
    for part in request.parts:
        if part not in names:
            raise invalid("parts", f"has the unknown part {part!r}; {suggest(part, names)}")
    artifact = workspace.artifact(request.artifact, check_digest=False)
    artifact.mapping.params.CopyFrom(artifact.params.table())
    for name in names:
        if request.parts and name not in request.parts:
            artifact.mapping.ClearField(name)
    return pb.GetMappingResponse(mapping=artifact.mapping)


def _tile(request: pb.GetTileRequest, workspace: Workspace) -> Message:
    if not request.HasField("tile"):
        raise invalid("tile", "is required")
    artifact = workspace.artifact(request.artifact, check_digest=False)
    tile, router = find_tile(artifact.mapping, LogicalTile.from_message(request.tile))
    if isinstance(tile, DeployedTile):
        return pb.GetTileResponse(deployed=tile, router=router)
    return pb.GetTileResponse(logical=tile)


_METHODS: dict[str, tuple[type[Message], Callable[[Any, Workspace], Message]]] = {
    request_type.DESCRIPTOR.name: (request_type, function)
    for request_type, function in (
        (JobSpec, _job),
        (pb.VerifyArtifactRequest, _verify),
        (pb.GetSummaryRequest, _summary),
        (pb.GetMappingRequest, _mapping),
        (pb.GetTileRequest, _tile),
    )
}
