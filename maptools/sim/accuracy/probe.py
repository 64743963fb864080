"""Reading the model's tensors off the device's streams, as DeviceGraph.tensors describes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from maptools.core.regions import Footprint, Rect
from maptools.core.shapes import output_size
from maptools.core.tensors import Array
from maptools.sim.assembly import assemble
from maptools.sim.bridges import as_images
from maptools.sim.checks import damage
from maptools.sim.observer import Observer
from maptools.v1 import mapping_pb2
from maptools.v1.deployment_pb2 import DeployedTile
from maptools.v1.graph_pb2 import Box, DeviceTensor
from maptools.v1.quant_pb2 import OperatorQuantConfig


@contextmanager
def trusting_device_graph() -> Iterator[None]:
    """Running checks the Deployment only. This reports a DeviceGraph that does not match it."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (LookupError, ValueError, ArithmeticError) as error:
        raise damage("the DeviceGraph", "does not match the deployment") from error


class Probe(Observer):
    """After each batch, `frames` has each frame's tensors by name: the host's and the device's."""

    def __init__(self, mapping: mapping_pb2.Mapping) -> None:
        self.graph, self._deployed = mapping.device_graph, mapping.deployment.bridges
        self.frames: list[dict[str, Array]] = []
        # By the DeviceGraph's bridge, and the first channel of a part of it.
        self._bridges: dict[int, dict[int, Array]] = defaultdict(dict)
        # By layer, first channel and pixels.
        self._outputs: dict[int, dict[int, dict[Rect, Array]]] = defaultdict(dict)

    def on_bridge(self, bridge: int, stream: Array) -> None:
        if not (deployed := self._deployed[bridge]).cut:
            origin = deployed.origin if deployed.HasField("origin") else bridge
            self._bridges[origin][deployed.channels.first] = stream

    def on_output(self, root: DeployedTile, gather: Array | None, stream: Array) -> None:
        copies = self._outputs[root.id.layer].setdefault(root.config.xbar_ocfg.first, {})
        copies[Footprint.of_root(root.config).sent] = stream

    def on_tensors(self, tables: Sequence[Mapping[str, Array]]) -> None:
        self.frames = [dict(table) for table in tables]
        with trusting_device_graph():
            for tensor in self.graph.tensors:
                for frame, values in zip(
                    self.frames, self.tensor(tensor, len(tables)), strict=True
                ):
                    frame.setdefault(tensor.view.tensor.name, np.asarray(values))

    def tensor(self, tensor: DeviceTensor, frames: int) -> Array:
        """Return the batch's frames of a tensor, each in the model's own shape."""
        values = self.real(tensor.boxes)
        flat = np.empty((frames, values.size // frames), np.float32)
        np.copyto(as_images(tensor.view, flat), values)
        return flat.reshape(frames, *tensor.view.tensor.shape.sizes)

    def quant(self, box: Box) -> OperatorQuantConfig:
        if box.HasField("bridge"):
            return self.graph.bridges[box.bridge].quant
        return self.graph.operators[box.layer].config.act_quant_config

    def scales(self, box: Box) -> Array:
        """Return the real value of one step of the box: one in all, or one for each channel."""
        scales = np.array(self.quant(box).scales or [1], np.float32)
        return scales[box.channels.first : box.channels.end] if len(scales) > 1 else scales

    def values(self, box: Box) -> Array:
        if box.HasField("bridge"):
            whole = np.concatenate([v for _, v in sorted(self._bridges[box.bridge].items())], -1)
            return whole[..., box.channels.first : box.channels.end]
        first, end = box.channels.first, box.channels.end
        picture = Rect.whole(output_size(self.graph.operators[box.layer].config))
        parts = []
        for start, copies in sorted(self._outputs[box.layer].items()):
            channels = slice(max(first - start, 0), max(end - start, 0))
            parts.append(assemble([(at, v[..., channels]) for at, v in copies.items()], picture))
        return np.concatenate(parts, axis=-1)

    def real(self, boxes: Sequence[Box]) -> Array:
        """Return the boxes' real values, as [images, height, width, channels]."""
        return np.concatenate([self.values(box) * self.scales(box) for box in boxes], axis=-1)
