"""Simulating the frames of the SignalReference, to measure the signal that the mapping keeps."""

from collections.abc import Mapping, Sequence

import numpy as np

from maptools.calibrate.lineage import Lineage
from maptools.calibrate.losses import Measured
from maptools.calibrate.sketch import Sketch
from maptools.calibrate.warnings import Judged, Runs, lost_signal, not_measured
from maptools.core.artifact import Artifact
from maptools.core.errors import DataError
from maptools.core.tensors import Array
from maptools.data.feeds import Frame
from maptools.sim.accuracy.moments import as_rows
from maptools.sim.accuracy.probe import Probe, trusting_device_graph
from maptools.sim.engine import Engine
from maptools.support.progress import Progress
from maptools.v1 import mapping_pb2
from maptools.v1.options_pb2 import Stage
from maptools.v1.quant_pb2 import CALIBRATION_SOURCE_RANDOM
from maptools.v1.signal_pb2 import Signal, TensorSignal

# An output with fewer values cannot show a loss, so the layers before it are judged as well.
_FEWEST_OUTPUT_VALUES = 16


def measure_signal(artifact: Artifact, frames: Sequence[Frame], progress: Progress) -> None:
    """Store the Signal in a calibrated artifact that has a reference, and warn of what is lost."""
    mapping = artifact.mapping
    if not mapping.quantization.HasField("reference"):
        return
    reference = mapping.quantization.reference
    chosen, watched = [frames[at] for at in reference.frames], _watched(artifact)
    try:
        runs = Runs(*(_simulate(watched, chosen, analog, progress) for analog in (False, True)))
    except DataError as error:
        mapping.warnings.append(not_measured(Stage.STAGE_CALIBRATE, error.message))
        return

    def entry(name: str, output: str = "", layer: int | None = None) -> TensorSignal:
        integers, adcs = (run[name].level() for run in runs)
        return TensorSignal(tensor=name, output=output, layer=layer, integers=integers, adcs=adcs)

    lineage = Lineage(mapping)
    layers = {item.tensor: item.layer for item in reference.tensors if item.HasField("layer")}
    judged = [_judged(output, lineage, runs, layers, len(chosen)) for output in lineage.outputs]
    signal = Signal(
        frames=len(chosen),
        outputs=[entry(name, one.output) for one in judged for name in one.tensors],
        layers=[entry(name, layer=layers[name]) for name in sorted(layers, key=layers.__getitem__)],
    )
    mapping.adc_calibration.signal.CopyFrom(signal)
    if mapping.quantization.source != CALIBRATION_SOURCE_RANDOM:
        mapping.warnings.extend(lost_signal(mapping, lineage, runs, judged, frames))


def _judged(
    output: str, lineage: Lineage, runs: Runs, layers: Mapping[str, int], frames: int
) -> Judged:
    deciding = lineage.stand_ins(output) or [output]
    tensors = {name: True for name in deciding if name in runs.integers}
    if frames * sum(map(lineage.size, tensors)) < _FEWEST_OUTPUT_VALUES:
        for name in deciding:
            if name not in layers:
                # A host operator may well make up for one channel of these.
                tensors = dict.fromkeys(lineage.nearest(name, layers.__contains__), False) | tensors
    own = [output] if output in runs.integers else []
    heads = [head for name in deciding for head in lineage.heads(name) if head in runs.integers]
    return Judged(output, list(dict.fromkeys([*own, *tensors])), tensors, heads)


def _watched(artifact: Artifact) -> Artifact:
    """Return a copy with faultless cells, whose host gives out each tensor of the reference."""
    copy = artifact.copy()
    mapping = copy.mapping
    # No stage reads the cells' errors, so that they can change without calibration data.
    mapping.ClearField("chip")
    host = mapping.host_graph
    hidden = {entry.tensor for entry in mapping.quantization.reference.tensors}
    hidden -= {info.name for segment in host.segments for info in segment.outputs}
    infos = {info.name: info for info in mapping.origin_graph.tensors if info.name in hidden}
    for entry in host.operators:
        outputs = [infos[name] for name in entry.op.outputs if name in infos]
        host.segments[entry.segment].outputs.extend(outputs)
    return copy


def _simulate(
    artifact: Artifact, frames: Sequence[Frame], analog: bool, progress: Progress
) -> dict[str, Measured]:
    reference = artifact.mapping.quantization.reference
    sketcher = _Sketcher(artifact.mapping)
    task = f"measuring the signal {'through the ADCs' if analog else 'in integers'}"
    for _ in Engine(artifact, analog).run(frames, sketcher, progress, task):
        pass
    with np.errstate(all="ignore"):
        return {
            e.tensor: Measured(e, sketcher.sketches[e.tensor], len(frames))
            for e in reference.tensors
        }


class _Sketcher(Probe):
    """Sketches one tensor at a time, so that they are never all in memory as floats."""

    def __init__(self, mapping: mapping_pb2.Mapping) -> None:
        super().__init__(mapping)
        graph, reference = mapping.device_graph, mapping.quantization.reference
        self._on_device = {entry.view.tensor.name: entry for entry in graph.tensors}
        self._reference, self.sketches = reference, {}
        for entry in reference.tensors:
            rows = len(entry.channels) or 1
            self.sketches[entry.tensor] = Sketch(rows, len(entry.sums) // rows)

    def on_tensors(self, tables: Sequence[Mapping[str, Array]]) -> None:
        with trusting_device_graph():
            for entry in self._reference.tensors:
                name = entry.tensor
                frames = (
                    np.stack([table[name] for table in tables])
                    if name in tables[0]
                    else self.tensor(self._on_device[name], len(tables))
                )
                axis = entry.channel_axis if entry.channels else None
                self.sketches[name].add(as_rows(frames, axis))
