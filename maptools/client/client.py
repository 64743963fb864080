"""`compile` and `run`, on a server."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Unpack

import grpc
import numpy as np

from maptools.client.calls import Calls
from maptools.client.errors import ServiceError
from maptools.core import Artifact
from maptools.core.age import Age, age_seconds
from maptools.core.tensors import Array
from maptools.data.calibration import store_warnings
from maptools.data.feeds import Feeds
from maptools.data.samples import ImageOptions, Samples, read_samples
from maptools.data.warnings import issue
from maptools.onnx_io.model_source import ModelSource
from maptools.pipeline.options import CompileKeywords, compile_settings
from maptools.pipeline.runner import open_source
from maptools.support.progress import Progress, silent
from maptools.v1.blob_pb2 import ArtifactRef
from maptools.v1.job_pb2 import CompileSpec, Job, JobSpec, RunSpec
from maptools.v1.mapping_pb2 import Warning
from maptools.v1.options_pb2 import STAGE_IMPORT
from maptools.v1.service_pb2 import CancelJobRequest, CreateJobRequest
from maptools.v1.tensor_pb2 import TensorInfo

_CANCEL_SECONDS = 5


class Client(Calls):
    """A connection to a maptools-server.

    `compile` and `run` give the results, progress and errors of `maptools.compile` and
    `maptools.run`. Interrupting one, or raising from its `progress`, cancels the job that it made.
    """

    def compile(
        self,
        source: ModelSource | Artifact,
        calibration: Samples | None = None,
        *,
        images: ImageOptions | None = None,
        progress: Progress = silent,
        **keywords: Unpack[CompileKeywords],
    ) -> Artifact:
        """Compile an ONNX model, or resume from an artifact or its file, and verify the result."""
        settings = compile_settings(**keywords)
        source = open_source(source)
        warnings: list[Warning] = []

        def upload() -> JobSpec:
            spec = CompileSpec(settings=settings)
            if isinstance(source, Artifact):
                spec.artifact.CopyFrom(self.upload_artifact(source, progress))
            else:
                spec.model.CopyFrom(self.upload_model(source, progress))
            samples = calibration
            if isinstance(samples, str | os.PathLike):
                if Path(samples).is_dir():
                    inputs = self._inputs_of(spec, progress)
                    samples, warnings[:] = read_samples(samples, inputs, images or ImageOptions())
                elif images:
                    read_samples(samples, None, images)  # It refuses options for images.
            if samples is not None:
                spec.calibration.CopyFrom(self.upload_arrays(samples, progress))
            return JobSpec(compile=spec)

        artifact = self.download_artifact(
            self._perform(upload, progress).compile.artifact, progress
        )
        store_warnings(artifact.mapping, warnings)
        return artifact

    def run(
        self,
        artifact: Artifact | ArtifactRef,
        inputs: Feeds,
        analog: bool = False,
        *,
        age: Age | None = None,
        progress: Progress = silent,
    ) -> dict[str, Array]:
        """Simulate the artifact. Return its outputs by name, for inputs by name or a lone array."""
        seconds = None if age is None else age_seconds(age)

        def upload() -> JobSpec:
            stored = artifact
            if isinstance(stored, Artifact):
                stored = self.upload_artifact(stored, progress)
            # Text is an input here, as in `maptools.run`, and not the name of a file.
            given = np.asarray(inputs) if isinstance(inputs, str) else inputs
            arrays = self.upload_arrays(given, progress)
            spec = RunSpec(artifact=stored, inputs=arrays, analog=analog, age_seconds=seconds)
            return JobSpec(run=spec)

        result = self._perform(upload, progress).run
        issue(result.warnings)
        outputs = self.download_arrays(result.outputs, progress)
        # An .npz file holds text at a fixed width; the simulator gives it as objects.
        return {
            name: array.astype(object) if array.dtype.kind == "U" else array
            for name, array in outputs.items()
        }

    def _inputs_of(self, spec: CompileSpec, progress: Progress) -> list[TensorInfo]:
        """Images are decoded here, and need the shapes that importing finds."""
        artifact = spec.artifact
        if spec.HasField("model"):
            importing = CompileSpec(model=spec.model, settings=spec.settings)
            importing.settings.stop_after = STAGE_IMPORT
            artifact = self._perform(lambda: JobSpec(compile=importing), progress).compile.artifact
        return list(self.get_mapping(artifact, "origin_graph").origin_graph.inputs)

    def _perform(self, upload: Callable[[], JobSpec], progress: Progress) -> Job:
        try:
            answer = self._call(self._stub.CreateJob, CreateJobRequest(spec=upload()))
        except ServiceError as error:
            if error.reason != "BLOB_NOT_FOUND":
                raise
            # An early blob was collected while a later one went up.
            answer = self._call(self._stub.CreateJob, CreateJobRequest(spec=upload()))
        try:
            return self.wait(answer.job.id, progress)
        except BaseException:
            # A job that was there before is someone else's to cancel.
            if answer.created:
                with suppress(grpc.RpcError):
                    request = CancelJobRequest(id=answer.job.id)
                    self._stub.CancelJob(request, _CANCEL_SECONDS, self._connection.metadata)
            raise
