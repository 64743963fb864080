"""One compilation under way: its artifact, its source and its calibration data."""

from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike

from maptools.core import Artifact
from maptools.core.errors import DataError
from maptools.data.calibration import calibration_frames, frames_digest, read_frames
from maptools.data.feeds import Frame
from maptools.data.samples import ImageOptions, Samples
from maptools.onnx_io.model_source import ModelSource
from maptools.support.progress import Progress
from maptools.v1.mapping_pb2 import Mapping, Warning
from maptools.v1.options_pb2 import FC_TARGET_DEVICE, STAGE_DISPATCH, CompileOptions


@dataclass
class Compilation:
    """What the stages work on. Each stores its result in `artifact`."""

    artifact: Artifact
    source: ModelSource | Artifact
    calibration: Samples | None
    images: ImageOptions | None
    progress: Progress
    max_tiles: int
    # What reading `frames` has found.
    data_warnings: list[Warning] = field(default_factory=list)

    @property
    def mapping(self) -> Mapping:
        return self.artifact.mapping

    @property
    def options(self) -> CompileOptions:
        return self.mapping.provenance.options

    def dispatch(self, kept: dict[int, str]) -> None:
        """Split the model as the options say. `kept` adds reasons for the host, by operator id."""
        from maptools.dispatch import dispatch, dispatch_warnings, kept_on_host

        mapping, origin = self.mapping, self.mapping.origin_graph
        params = self.artifact.params.keeping(constant.name for constant in origin.constants)
        kept = kept | kept_on_host(origin, self.options.host_patterns)
        fc_on_device = self.options.fc == FC_TARGET_DEVICE
        host, device, self.artifact.params = dispatch(
            origin, params, mapping.chip, fc_on_device, kept
        )
        # Quantizing may dispatch again, and the shares in the first warnings then no longer hold.
        others = [each for each in mapping.warnings if each.stage != STAGE_DISPATCH]
        del mapping.warnings[:]
        mapping.warnings.extend([*others, *dispatch_warnings(origin, host, device)])
        mapping.host_graph.CopyFrom(host)
        mapping.device_graph.CopyFrom(device)

    @cached_property
    def frames(self) -> list[Frame]:
        inputs, samples = self.mapping.origin_graph.inputs, self.calibration
        if isinstance(samples, str | PathLike):
            frames, self.data_warnings[:] = read_frames(
                inputs, samples, self.images or ImageOptions()
            )
        else:
            frames = calibration_frames(inputs, samples)
        earlier = self.mapping.quantization.data_sha256
        if earlier and earlier != frames_digest(frames):
            raise DataError(
                "this is not the data that the artifact was quantized with; give that data, "
                "or compile from the ONNX file",
                "calibration",
            )
        return frames
