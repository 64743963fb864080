"""Holding a simulation against the ONNX file: `maptools verify --against`."""

import math
from collections import abc
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from maptools.core.artifact import Artifact, as_artifact
from maptools.core.errors import DataError, ModelError
from maptools.core.stage_table import require_stage
from maptools.core.tensors import Array
from maptools.data.calibration import calibration_frames
from maptools.data.feeds import Feeds, Frame, check_feeds
from maptools.onnx_io.model_source import ModelSource
from maptools.sim.accuracy.distance import alike, at_worst, finite, on_average
from maptools.sim.accuracy.float_error import precise_sigmoid
from maptools.sim.accuracy.probe import FrameProbe, trusting_device_graph
from maptools.sim.accuracy.rounding import Allowance, QuantizedProbe
from maptools.sim.accuracy.shelf import OnDemand
from maptools.sim.bridges import as_images
from maptools.sim.engine import Engine
from maptools.support.files import StrPath
from maptools.support.progress import Progress, silent
from maptools.support.text import some
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.evaluation_pb2 import Comparison, ComparisonMethod, TensorDifference
from maptools.v1.graph_pb2 import BridgeDirection, HostGraph, OriginGraph
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import Stage
from maptools.v1.tensor_pb2 import DataType

if TYPE_CHECKING:
    from maptools.sim.accuracy.reference import Reference

_FLOAT32_TOLERANCE = 1e-4
# A float16 model rounds each operator's result to 11 bits, and the device does not.
_FLOAT16_STEP = 2**-10
_FLOAT16_FEWEST_STEPS = 5
# A tensor inside the device fails by itself only this far out, since it may be a small
# difference of large numbers. The outputs can hide it, behind an ArgMax for one.
_INNER_MARGIN = 10
# A float output with a larger tolerance than this has hardly been compared.
_UNTESTED = 0.1
# So has a layer's tensor, which could then lose half of its size and pass.
_UNTESTED_LAYER = 0.5


def compare(
    artifact: Artifact | StrPath,
    model: ModelSource,
    inputs: Feeds | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Run the ONNX `model` in onnxruntime and the artifact in the simulator, and compare.

    Without `inputs`, one frame of seeded noise is used.
    """
    from maptools.sim.accuracy.reference import Reference

    artifact = as_artifact(artifact)
    mapping = artifact.mapping
    if any(warning.code == "random_weights" for warning in mapping.warnings):
        raise ModelError(
            "the artifact's weights were drawn at random, so it matches no model; "
            "compile it again with the model's data file"
        )
    engine = Engine(_exposing_host_tensors(artifact))
    origin = mapping.origin_graph
    reference = Reference(model, engine.deployment).refined(origin)
    frames = (
        [_seeded_frame(engine.deployment, reference)]
        if inputs is None
        else check_feeds(engine.deployment.inputs, inputs)
    )
    quantized = engine.deployment.HasField("precision")
    if quantized:
        require_stage(mapping, Stage.STAGE_DISPATCH, "to compare its layers")
    in_parts = quantized or reference.is_quantized or _has_pairs(origin)
    worst: dict[str, TensorDifference] = {}
    on_device = {entry.view.tensor.name for entry in mapping.device_graph.tensors}
    outputs = [info.name for info in engine.deployment.outputs]

    def fails(differences: Iterable[TensorDifference], inner_margin: float) -> bool:
        margins = {**dict.fromkeys(on_device, inner_margin), **dict.fromkeys(outputs, 1)}
        return any(
            _excess(found) > (1 if in_parts else margins.get(found.tensor, math.inf))
            for found in differences
        )

    differs = False
    for frame in frames:
        probe = QuantizedProbe(artifact) if quantized else FrameProbe(mapping)
        list(engine.run([frame], probe, progress, "compare"))
        judge = _Judge(mapping, reference, frame, probe, in_parts)
        differences = judge.differences({})
        if fails(differences, _INNER_MARGIN):
            # The error of floats may explain it. The outputs then say less about the tensors
            # before them, whose own bounds make the margin needless.
            differences = judge.differences(judge.float_errors())
            differs |= fails(differences, 1)
        for found in differences:
            worst[found.tensor] = max(worst.get(found.tensor, found), found, key=_excess)
    result = Comparison(
        method=ComparisonMethod.COMPARISON_METHOD_LAYER_BY_LAYER
        if in_parts
        else ComparisonMethod.COMPARISON_METHOD_END_TO_END,
        same_file=reference.sha256 == mapping.provenance.model_sha256,
        outputs=[worst[name] for name in outputs],
    )
    in_order = [worst[name] for name in {**reference.producers, **worst} if name in worst]
    if differs:
        result.first_difference.CopyFrom(next(found for found in in_order if _excess(found) > 1))
    result.passed = not differs and (result.same_file or not in_parts)
    result.message = _verdict(result, reference.label, in_order if in_parts else result.outputs)
    return result


def _has_pairs(graph: OriginGraph) -> bool:
    computed = {info.name for info in graph.tensors}
    return any(entry.tensor in computed for entry in graph.declared_quantizations)


def _exposing_host_tensors(artifact: Artifact) -> Artifact:
    """Return a copy whose host segments give out every tensor that they compute."""
    exposing = artifact.copy()
    host = exposing.mapping.host_graph
    segments = {segment.id: segment for segment in host.segments}
    infos = {
        info.name: info for info in artifact.mapping.origin_graph.tensors if not info.containers
    }
    for segment in host.segments:
        for info in segment.outputs:
            infos.pop(info.name, None)
    for entry in host.operators:
        if entry.segment in segments:
            segments[entry.segment].outputs.extend(
                infos[name] for name in entry.op.outputs if name in infos
            )
    _refine_sigmoids(host)
    return exposing


def _refine_sigmoids(host: HostGraph) -> None:
    """Give the host the reference's Sigmoid, since onnxruntime's error would hide a fault."""
    refined = HostGraph()
    for entry in host.operators:
        op = entry.op
        if (op.domain, op.op_type, len(op.inputs), len(op.outputs)) != ("", "Sigmoid", 1, 1):
            refined.operators.append(entry)
            continue
        for op_type, inputs, output in precise_sigmoid(op.inputs[0], op.outputs[0]):
            part = refined.operators.add(segment=entry.segment).op
            part.name, part.op_type, part.opset = f"{output}~", op_type, op.opset
            part.inputs[:], part.outputs[:] = inputs, [output]
    del host.operators[:]
    host.operators.extend(refined.operators)


def _seeded_frame(deployment: Deployment, reference: "Reference") -> Frame:
    """Return noise on which the model is finite, if need be with no negative values."""
    noise = calibration_frames(deployment.inputs, None)[0]
    drawn = {name: values.copy() for name, values in noise.items() if values.dtype.kind == "f"}
    for bridge in deployment.bridges:
        name, quant = bridge.view.tensor.name, bridge.quant
        enters = bridge.direction == BridgeDirection.BRIDGE_DIRECTION_TO_DEVICE
        if enters and quant.scales and name in drawn:
            # An input that is quantized on entry should use its range, and stay inside it.
            channels = slice(bridge.channels.first, bridge.channels.end)
            with trusting_device_graph():
                values = as_images(bridge.view, drawn[name])[..., channels]
                ends = np.where(values < 0, -(quant.min or quant.max), quant.max) * quant.scales
                as_images(bridge.view, noise[name])[..., channels] = values * ends / 4
    positive = {**noise, **{name: np.abs(noise[name]) for name in drawn}}
    for feeds in (noise, positive):
        [frame] = check_feeds(deployment.inputs, feeds)
        if all(finite(values).all() for values in reference.run(frame).values()):
            break
    return frame


class _Judge:
    """Holds one frame's tensors against the model's."""

    def __init__(
        self,
        mapping: Mapping,
        reference: "Reference",
        frame: Frame,
        probe: FrameProbe,
        in_parts: bool,
    ) -> None:
        self._reference, self._frame = reference, frame
        self._tolerance = _float_tolerance(mapping)
        self._actual = actual = probe.tensors
        self._expected = expected = reference.run(frame, (n for n in actual if n not in frame))
        outputs = (expected[info.name] for info in mapping.deployment.outputs)
        if not any(isinstance(values, np.ndarray) and finite(values).any() for values in outputs):
            raise DataError(
                "the model's outputs hold no finite value to compare; give other inputs"
            )
        self._cuts: OnDemand | None = None
        self._allowed: dict[str, Allowance] = {}
        if in_parts:
            # The makers must not hold the judge, or its files would outlive the frame.
            makers = {
                name: partial(_as_type, actual, name, expected[name].dtype)
                for name in expected
                if name in reference.producers and alike(actual[name], expected[name])
            }
            self._cuts = OnDemand(makers)
            reference.run_in_parts(frame, self._cuts, expected)
            if isinstance(probe, QuantizedProbe):
                self._allowed = probe.allowances(self._cuts, expected)

    def float_errors(self) -> abc.Mapping[str, Array]:
        names = list(self._expected if self._cuts is None else self._cuts)
        # A disturbance can change a shape, so that the model fails. That excuses nothing.
        with suppress(ModelError), np.errstate(all="ignore"):
            return self._reference.float_errors(self._frame, names, self._cuts)
        return {}

    def differences(self, float_errors: abc.Mapping[str, Array]) -> list[TensorDifference]:
        found = (self._difference(name, float_errors.get(name)) for name in self._expected)
        return [difference for difference in found if difference is not None]

    def _difference(self, name: str, float_error: Array | None) -> TensorDifference | None:
        if not isinstance(actual := self._actual[name], np.ndarray):
            return None
        operator, op_type = self._reference.producers.get(name, ("", ""))
        found = TensorDifference(tensor=name, operator_name=operator, op_type=op_type)
        given = actual, self._expected[name], float_error, self._tolerance
        with np.errstate(all="ignore"):
            found.error, found.tolerance = (
                at_worst(*given)
                if self._cuts is None
                else on_average(*given, self._allowed.get(name))
            )
        return found


def _as_type(tensors: abc.Mapping[str, Array], name: str, dtype: np.dtype[Any]) -> Array:
    return tensors[name].astype(dtype, copy=False)


def _float_tolerance(mapping: Mapping) -> float:
    deployment = mapping.deployment
    infos = *deployment.inputs, *deployment.outputs, *mapping.origin_graph.tensors
    halves = sum(info.data_type == DataType.DATA_TYPE_FLOAT16 for info in infos)
    if not halves:
        return _FLOAT32_TOLERANCE
    return _FLOAT16_STEP * max(math.sqrt(halves), _FLOAT16_FEWEST_STEPS)


def _excess(found: TensorDifference) -> float:
    judged = math.isfinite(found.error) and math.isfinite(found.tolerance) and found.tolerance > 0
    return found.error / found.tolerance if judged else math.inf


def _verdict(result: Comparison, model: str, judged: Sequence[TensorDifference]) -> str:
    in_parts = result.method == ComparisonMethod.COMPARISON_METHOD_LAYER_BY_LAYER
    if result.HasField("first_difference"):
        first = result.first_difference
        place = f"operator {first.operator_name!r} ({first.op_type})" if first.op_type else "output"
        size = (
            "has another shape, or other infinite values"
            if math.isinf(first.error)
            else f"is off by {first.error:.1e}, where {first.tolerance:.1e} is allowed"
        )
        hint = "" if result.same_file else "; the artifact was compiled from another file"
        return f"differs from {model}, first at {place}: tensor {first.tensor!r} {size}{hint}"
    if not result.passed:
        return (
            f"was compiled from another file than {model}, and rounding could hide a small "
            "change; give the very file, or compile this one"
        )
    nearest = max(judged, key=_excess)
    figures = f"{nearest.error:.1e}, where {nearest.tolerance:.1e} is allowed"
    if in_parts:
        verdict = (
            f"matches {model} layer by layer, within rounding; "
            f"the closest call is tensor {nearest.tensor!r}, off by {figures}"
        )
        if lost := [found.tensor for found in judged if found.tolerance > _UNTESTED_LAYER]:
            verdict += f"; rounding is so coarse that it could hide a fault in {some(lost)}"
        return verdict
    verdict = f"matches {model}; the largest error is {figures}"
    if lost := [found.tensor for found in result.outputs if found.tolerance > _UNTESTED]:
        verdict += (
            f"; output {lost[0]!r} is so near 0, or so sensitive, "
            "that float arithmetic could hide a fault"
        )
    return verdict
