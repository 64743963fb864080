"""The accuracy of a simulation, by labels or against the model: `maptools eval`."""

import math
import os
from collections import defaultdict

import numpy as np
import numpy.typing as npt

from maptools.core.age import Age, age_seconds
from maptools.core.artifact import Artifact, as_artifact
from maptools.core.errors import DataError, ModelError
from maptools.core.tensors import Array, static_shape
from maptools.data.classes import ClassNames
from maptools.data.feeds import Frame, check_feeds, count_samples
from maptools.data.labelled import Labelled, read_labelled
from maptools.data.ranges import measure, range_warnings
from maptools.data.samples import ImageOptions, Samples
from maptools.data.warnings import issue
from maptools.onnx_io.model_source import ModelSource
from maptools.sim.accuracy.agreement import Agreement
from maptools.sim.accuracy.chips import further_chips, over_chips
from maptools.sim.accuracy.labels import Ranks
from maptools.sim.accuracy.moments import channels_last, decibels
from maptools.sim.accuracy.probe import Probe
from maptools.sim.analog.ageing import age_warnings
from maptools.sim.engine import Engine
from maptools.sim.observer import Observer
from maptools.support.files import StrPath
from maptools.support.progress import Progress, silent
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.evaluation_pb2 import Evaluation, LayerNoise
from maptools.v1.tensor_pb2 import TensorInfo


def evaluate(
    artifact: Artifact | StrPath,
    x: Samples,
    y: npt.ArrayLike | None = None,
    *,
    analog: bool = False,
    age: Age | None = None,
    seeds: int | None = None,
    against: ModelSource | None = None,
    images: ImageOptions | None = None,
    classes: ClassNames | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Return the accuracy on samples `x` of classes `y`. The model's first output has the scores.

    `x` may also be a file or a folder of images with its own labels. `images` says how to read a
    folder, and `classes` names the model's classes in their order.

    With `against`, an ONNX model, also return its accuracy, the agreement with it and each layer's
    SNR. Then `y` may be left out, and the model need not be a classifier.

    `age` is the time since programming, as for a Simulator. `seeds` programs that many chips, and
    gives the mean and the spread over them. Both imply `analog`.
    """
    result = evaluate_quietly(
        as_artifact(artifact), x, y, analog, age, seeds, against, images, classes, progress
    )
    issue(result.warnings)
    return result


def evaluate_quietly(
    artifact: Artifact,
    x: Samples,
    y: npt.ArrayLike | None = None,
    analog: bool = False,
    age: Age | None = None,
    seeds: int | None = None,
    against: ModelSource | None = None,
    images: ImageOptions | None = None,
    classes: ClassNames | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """`evaluate`, with its warnings only in the result. Filtering them is not safe in threads."""
    analog = analog or age is not None or seeds is not None
    seconds, chips = 0 if age is None else age_seconds(age), further_chips(artifact, seeds)
    engine = Engine(artifact, analog, seconds)
    deployment, is_path = engine.deployment, isinstance(x, str | os.PathLike)
    if against is None and (is_path or y is not None):
        _require_classes(deployment)
    data = read_labelled(
        x, y, deployment.inputs, _classes(deployment), images or ImageOptions(), classes
    )
    if data.y is None and against is None:
        if not is_path:
            raise DataError(
                "there are no labels y, and no model to compare against; give either", "y"
            )
        causes = "".join(f" ({w.message})" for w in data.warnings if w.code == "loose_images")
        raise DataError(
            f"{x!s} has no labels{causes}; give an .npz file with the keys `x` and `y`, "
            "or a folder with a folder of images for each class. "
            "Without labels, eval with --against MODEL.onnx gives the agreement with the model",
            "y",
        )
    try:
        results = [_evaluate(artifact, engine, data, against, progress)]
        for chip in chips:
            engine = Engine(chip, analog, seconds)
            results.append(_evaluate(chip, engine, data, against, progress))
    except DataError as error:
        if not is_path:
            raise
        raise DataError(f"{x!s}: {error.message}", error.field) from error
    result = results[0] if seeds is None else over_chips(results, artifact.mapping.chip)
    result.warnings.extend(age_warnings(artifact.mapping, seconds))
    return result


def _evaluate(
    artifact: Artifact,
    engine: Engine,
    data: Labelled,
    against: ModelSource | None,
    progress: Progress,
) -> Evaluation:
    deployment, x, y = engine.deployment, data.x, data.y
    frames = check_feeds(deployment.inputs, x, samples=True)
    batch, scores = _batch(deployment, y is not None), _first_output(deployment)[0]
    given = count_samples(deployment.inputs, x, batch) if batch > 1 else len(frames)
    ours, theirs = (None if y is None else Ranks(y, _require_classes(deployment)) for _ in range(2))
    if ours and (ours.samples != given or -(-given // batch) != len(frames)):
        raise DataError(f"y has {ours.samples} labels for {given} samples", "y")
    inputs = measure(frames)
    result = Evaluation(
        samples=given,
        top1=math.nan,
        top5=math.nan,
        input_ranges=[read.to_message() for read in inputs],
        classes=data.folders,
        warnings=[*data.warnings, *range_warnings(artifact, inputs)],
    )
    likeness = None if against is None else _Likeness(artifact, against, batch, given)
    observer = likeness.probe if likeness else Observer()
    for index, outputs in enumerate(engine.run(frames, observer, progress, "evaluate")):
        expected = likeness.add(frames[index], outputs) if likeness else None
        if ours:
            ours.add(outputs[scores])
        if theirs and expected:
            theirs.add(expected[scores])
    if ours:
        result.top1, result.top5 = ours.top(1), ours.top(5)
        result.warnings.extend(ours.warnings(result))
    if likeness:
        likeness.fill(result)
        if theirs:
            result.model_top1, result.model_top5 = theirs.top(1), theirs.top(5)
    return result


def _first_output(deployment: Deployment) -> tuple[str, tuple[int, ...], int]:
    """Return its name, its shape and its samples: one, unless the model fixes a larger batch."""
    info = deployment.outputs[0] if deployment.outputs else TensorInfo()
    shape = static_shape(info) or ()
    return info.name, shape, 1 if len(shape) < 2 or info.HasField("batch_axis") else shape[0]


def _classes(deployment: Deployment) -> int:
    """Return how many scores the first output has for a sample; 0 if it is no classifier's."""
    _, shape, batch = _first_output(deployment)
    classes = math.prod(shape) // max(batch, 1)
    return classes if classes > 1 and classes in shape else 0


def _require_classes(deployment: Deployment) -> int:
    if not (classes := _classes(deployment)):
        name, shape, _ = _first_output(deployment)
        raise ModelError(
            f"output {name!r} has shape {list(shape)}, not [batch, classes]; only a classifier "
            "with its scores as the first output can be evaluated by labels. For any model, "
            "eval with --against MODEL.onnx gives the agreement with it"
        )
    return classes


def _batch(deployment: Deployment, has_labels: bool) -> int:
    """Return the samples in a frame. Only a classifier's output is sure to tell."""
    if has_labels:
        return _first_output(deployment)[2]
    inputs = deployment.inputs
    is_fixed = inputs and not any(info.HasField("batch_axis") for info in inputs)
    return inputs[0].shape.sizes[0] if is_fixed and len(inputs[0].shape.sizes) > 1 else 1


class _Likeness:
    """Runs the ONNX model beside the simulation that `probe` watches."""

    def __init__(self, artifact: Artifact, model: ModelSource, batch: int, samples: int) -> None:
        from maptools.sim.accuracy.reference import Reference

        mapping, deployment = artifact.mapping, artifact.mapping.deployment
        self._reference = Reference(model, deployment)
        self.probe = Probe(mapping)
        self._batch, self._left = batch, samples
        self._powers: dict[str, Array] = defaultdict(lambda: np.zeros(2))
        last = channels_last(mapping.origin_graph)
        self._outputs = {o.name: Agreement(o.name, o.name in last) for o in deployment.outputs}
        # Such an output, as that of NonMaxSuppression, may differ in shape through rounding alone.
        self._varying = {o.name for o in deployment.outputs if static_shape(o) is None}
        name, _, scored = _first_output(deployment)
        self._scores = name if _classes(deployment) and scored == batch else None
        self._same: list[bool] = []

    def add(self, frame: Frame, outputs: Frame) -> Frame:
        """Note the simulation's next frame, and return the model's tensors for it."""
        reference, names = self._reference, [e.view.tensor.name for e in self.probe.graph.tensors]
        actual, expected = self.probe.frames.pop(0), dict(reference.run(frame, names))
        for name, values in expected.items():
            if not isinstance(values, np.ndarray):
                continue
            if values.shape != np.shape(actual[name]):
                if name in self._varying:
                    continue
                raise ModelError(
                    f"{reference.label}: its tensor {name!r} has another shape than the "
                    "artifact's; give the model that the artifact was compiled from"
                )
            if name in reference.producers and values.dtype.kind == "f":
                signal = values.astype(np.float64)
                with np.errstate(all="ignore"):
                    noise = np.square(actual[name] - signal).sum()
                    self._powers[name] += np.square(signal).sum(), noise
        for name, agreement in self._outputs.items():
            agreement.add(self._given(outputs[name]), self._given(expected[name]))
        if self._scores and expected[self._scores].dtype.kind == "f":
            ours, theirs = (f[self._scores].reshape(self._batch, -1) for f in (outputs, expected))
            same = (ours.argmax(1) == theirs.argmax(1)) & ~np.isnan(ours).any(1)
            self._same += same[: self._left].tolist()
        self._left -= self._batch
        return expected

    def _given(self, values: Array) -> Array:
        """Leave out the samples that fill up the last frame."""
        has_samples = isinstance(values, np.ndarray) and values.shape[:1] == (self._batch,)
        return values[: self._left] if has_samples else values

    def fill(self, result: Evaluation) -> None:
        producers = self._reference.producers
        layers = [
            LayerNoise(layer=producers[name][0], tensor=name, snr_db=decibels(*power))
            for name, power in self._powers.items()
        ]
        result.layers.extend(sorted(layers, key=lambda layer: layer.snr_db))
        result.outputs.extend(agreement.result() for agreement in self._outputs.values())
        if self._same:
            result.agreement = float(np.mean(self._same))
