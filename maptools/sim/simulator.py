"""Running a Deployment: its schedule of host and device segments, a batch of frames at a time."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from itertools import count
from typing import cast

import numpy as np

from maptools.core.artifact import Artifact
from maptools.core.errors import DataError
from maptools.core.feeds import Feeds, Frame, check_feeds
from maptools.core.progress import Progress, silent
from maptools.core.stages import require_stage
from maptools.core.tensors import Array
from maptools.sim.checks import require
from maptools.sim.crossbar import Crossbar
from maptools.sim.device import Device, Segment
from maptools.sim.host import Host
from maptools.sim.observer import Observer
from maptools.sim.trace import Trace
from maptools.v1.options_pb2 import Stage

# Small frames run together, to share numpy's cost for each call; this bounds their memory.
_BATCH_VALUES = 2**19
_BATCH_FRAMES = 256

Table = MutableMapping[str, Array]


class Simulator:
    """Runs an artifact again and again, without programming the crossbars each time.

    With `analog`, inputs enter a bit at a time, through the chip's noisy cells and its ADCs.
    """

    def __init__(self, artifact: Artifact, analog: bool = False) -> None:
        require_stage(artifact.mapping, Stage.STAGE_DEPLOY, "to run it")
        self._deployment = artifact.mapping.deployment
        self._params = artifact.params
        self._device = Device(self._deployment, self._params, Crossbar)
        self._host = Host(artifact.mapping.host_graph, self._params)
        self._check_schedule()

    def run(self, inputs: Feeds, progress: Progress = silent) -> dict[str, Array]:
        """Return the model's outputs by name, for inputs by name or a lone array."""
        return self._joined(check_feeds(self._deployment.inputs, inputs), Observer(), progress)

    def trace(
        self, inputs: Feeds, tiles: bool = True, progress: Progress = silent
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the outputs, and the values on every bridge and, with `tiles`, at every tile."""
        frames = check_feeds(self._deployment.inputs, inputs)
        trace = Trace(self._device, len(frames), tiles)
        return self._joined(frames, trace, progress), trace.arrays()

    def _joined(
        self, frames: Sequence[Frame], observer: Observer, progress: Progress
    ) -> dict[str, Array]:
        for info in self._deployment.outputs:
            if (
                len(frames) > 1
                and not info.HasField("batch_axis")
                and info.name not in self._params
            ):
                raise DataError(f"output {info.name!r} has no batch axis; run a batch of one")
        results = list(self._run_frames(frames, observer, progress, "simulate"))
        outputs = {}
        for info in self._deployment.outputs:
            parts = [result[info.name] for result in results]
            if len(parts) == 1 or not info.HasField("batch_axis"):
                outputs[info.name] = np.array(parts[0])
                continue
            has_axis = info.batch_axis < parts[0].ndim
            require(has_axis, f"output {info.name!r}", "has an impossible batch axis")
            try:
                outputs[info.name] = np.concatenate(parts, info.batch_axis)
            except ValueError as error:
                raise DataError(
                    f"output {info.name!r} has another shape for each frame; run a batch of one"
                ) from error
        return outputs

    def _run_frames(
        self, frames: Sequence[Frame], observer: Observer, progress: Progress, task: str
    ) -> Iterator[Frame]:
        """Yield each frame's outputs."""
        size = min(max(_BATCH_VALUES // max(self._device.frame_values(), 1), 1), _BATCH_FRAMES)
        starts = range(0, len(frames), size)
        total = len(starts) * (len(self._device.clusters()) + len(self._deployment.schedule))
        done = count(1)
        progress(task, 0, total)
        constants = cast(Table, self._params)
        for start in starts:
            batch = range(start, min(start + size, len(frames)))
            tables = [ChainMap(dict(frames[index]), constants) for index in batch]
            # Overflow gives infinities here as it does in any ONNX runtime.
            with np.errstate(all="ignore"):
                self._run_batch(tables, observer, lambda: progress(task, next(done), total))
            observer.on_tensors(tables)
            for table in tables:
                yield {info.name: table[info.name] for info in self._deployment.outputs}

    def _run_batch(
        self, tables: Sequence[Table], observer: Observer, tick: Callable[[], None]
    ) -> None:
        received: dict[str, Array] = {}
        for entry in self._deployment.schedule:
            if entry.HasField("host"):
                for table in tables:
                    table.update(self._host.run(entry.host, table))
            else:
                segment = self._device.segments[entry.device]
                outputs = segment.run(_send(segment, tables, observer), observer, tick)
                for bridge in segment.outputs.values():
                    if bridge.tensor not in received:
                        received[bridge.tensor] = bridge.blank(len(tables))
                        for index, table in enumerate(tables):
                            table[bridge.tensor] = received[bridge.tensor][index, ...]
                    observer.on_bridge(bridge.id, outputs[bridge.id])
                    bridge.receive(outputs.pop(bridge.id), received[bridge.tensor])
            tick()

    def _check_schedule(self) -> None:
        """Refuse a schedule that reads a tensor before all of it is there."""
        ready = {*self._params, *(info.name for info in self._deployment.inputs)}
        awaited = Counter(bridge.tensor for bridge in self._device.bridges if bridge.to_host)
        waiting = {"host": set(self._host.segments), "device": set(self._device.segments)}

        def need(reader: str, names: Sequence[str]) -> None:
            for name in names:
                there = name in ready and not awaited[name]
                require(there, reader, f"needs the tensor {name!r}, which is not there yet")

        for entry in self._deployment.schedule:
            kind, number = (
                ("host", entry.host) if entry.HasField("host") else ("device", entry.device)
            )
            label = f"{kind} segment {number}"
            known = entry.WhichOneof("kind") and number in waiting[kind]
            require(known, label, "is unknown, or scheduled twice")
            waiting[kind].remove(number)
            if kind == "host":
                need(label, [info.name for info in self._host.segments[number].inputs])
                ready.update(info.name for info in self._host.segments[number].outputs)
            else:
                segment = self._device.segments[number]
                need(label, [bridge.tensor for bridge in segment.inputs])
                made = [bridge.tensor for bridge in segment.outputs.values()]
                ready.update(made)
                awaited.subtract(made)
        need("the model", [info.name for info in self._deployment.outputs])


def _send(
    segment: Segment, tables: Sequence[Mapping[str, Array]], observer: Observer
) -> dict[int, Array]:
    streams = {}
    for bridge in segment.inputs:
        streams[bridge.id] = bridge.send([table[bridge.tensor] for table in tables])
        observer.on_bridge(bridge.id, streams[bridge.id])
    return streams


def run(
    artifact: Artifact, inputs: Feeds, *, analog: bool = False, progress: Progress = silent
) -> dict[str, Array]:
    """Simulate the artifact. Return its outputs by name, for inputs by name or a lone array."""
    return Simulator(artifact, analog).run(inputs, progress)
