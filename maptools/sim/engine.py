"""Running a Deployment: its schedule of host and device segments, a batch of frames at a time."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from itertools import count
from typing import cast

import numpy as np

from maptools.core.artifact import Artifact
from maptools.core.stage_table import require_stage
from maptools.core.tensors import Array
from maptools.data.feeds import Frame
from maptools.sim.analog.crossbar import analog_crossbars
from maptools.sim.checks import require
from maptools.sim.crossbar import Crossbar
from maptools.sim.device import Device, Segment
from maptools.sim.host import Host
from maptools.sim.observer import Observer
from maptools.support.progress import Progress
from maptools.v1.options_pb2 import Stage

# Small frames run together, to share numpy's cost for each call; this bounds their memory.
_BATCH_VALUES = 2**19
_BATCH_FRAMES = 256

Table = MutableMapping[str, Array]


class Engine:
    """A checked deployment, which runs frames."""

    def __init__(self, artifact: Artifact, analog: bool = False, age: float = 0) -> None:
        require_stage(artifact.mapping, Stage.STAGE_DEPLOY, "to run it")
        self.deployment = artifact.mapping.deployment
        self._params = artifact.params
        crossbars = analog_crossbars(artifact.mapping, age) if analog else Crossbar
        self.device = Device(self.deployment, self._params, crossbars)
        self._host = Host(artifact.mapping.host_graph, self._params)
        self._check_schedule()
        names = [info.name for info in self.deployment.outputs if info.name in self._params]
        self._constant_outputs = {name: self._params[name] for name in names}

    def run(
        self, frames: Sequence[Frame], observer: Observer, progress: Progress, task: str
    ) -> Iterator[Frame]:
        """Yield each frame's outputs."""
        size = min(max(_BATCH_VALUES // max(self.device.frame_values(), 1), 1), _BATCH_FRAMES)
        starts = range(0, len(frames), size)
        total = len(starts) * (len(self.device.clusters()) + len(self.deployment.schedule))
        done = count(1)
        progress(task, 0, total)
        constants = cast(Table, self._params)
        for start in starts:
            batch = range(start, min(start + size, len(frames)))
            tables = [ChainMap(dict(frames[index]), constants) for index in batch]
            # Overflow gives infinities here as it does in any ONNX runtime.
            with np.errstate(all="ignore"):
                self._run_batch(tables, observer, lambda: progress(task, next(done), total))
            observer.on_tensors([{**self._constant_outputs, **table.maps[0]} for table in tables])
            for table in tables:
                yield {info.name: table[info.name] for info in self.deployment.outputs}

    def _run_batch(
        self, tables: Sequence[Table], observer: Observer, tick: Callable[[], None]
    ) -> None:
        received: dict[str, Array] = {}
        for entry in self.deployment.schedule:
            if entry.HasField("host"):
                for table in tables:
                    table.update(self._host.run(entry.host, table))
            else:
                segment = self.device.segments[entry.device]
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
        ready = {*self._params, *(info.name for info in self.deployment.inputs)}
        awaited = Counter(bridge.tensor for bridge in self.device.bridges if bridge.to_host)
        waiting = {"host": set(self._host.segments), "device": set(self.device.segments)}

        def need(reader: str, names: Sequence[str]) -> None:
            for name in names:
                there = name in ready and not awaited[name]
                require(there, reader, f"needs the tensor {name!r}, which is not there yet")

        for entry in self.deployment.schedule:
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
                segment = self.device.segments[number]
                need(label, [bridge.tensor for bridge in segment.inputs])
                made = [bridge.tensor for bridge in segment.outputs.values()]
                ready.update(made)
                awaited.subtract(made)
        need("the model", [info.name for info in self.deployment.outputs])


def _send(
    segment: Segment, tables: Sequence[Mapping[str, Array]], observer: Observer
) -> dict[int, Array]:
    streams = {}
    for bridge in segment.inputs:
        streams[bridge.id] = bridge.send([table[bridge.tensor] for table in tables])
        observer.on_bridge(bridge.id, streams[bridge.id])
    return streams
