"""Reading the model's tensors off the device's streams, as DeviceGraph.tensors describes."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from maptools.core.regions import Footprint, Rect
from maptools.core.shapes import output_size
from maptools.core.tensors import Array
from maptools.sim.accuracy.shelf import OnDemand, Shelf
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


class Pictures:
    """The layers' pictures, in the parts that their clusters compute."""

    def __init__(self, spills: bool) -> None:
        # By layer and first channel: how many channels, and the pixels of each copy.
        self._parts: dict[int, dict[int, tuple[int, dict[Hashable, Rect]]]] = defaultdict(dict)
        self._shelf = Shelf[tuple[int, int, Hashable]](spills)

    def put(self, layer: int, first: int, copy: Hashable, pixels: Rect, values: Array) -> None:
        self._parts[layer].setdefault(first, (values.shape[-1], {}))[1][copy] = pixels
        self._shelf[layer, first, copy] = values

    def add(self, layer: int, first: int, copy: Footprint, sums: Array) -> None:
        """Add a tile's sums to those of its cluster."""
        total = sums.astype(np.float32)
        total += self._shelf.get((layer, first, copy), 0)
        self.put(layer, first, copy, copy.summed, total)

    def joined(self, layer: int, first: int, end: int, picture: Rect) -> Array:
        """Return the channels `first` to `end - 1`, in a new array."""
        parts = []
        for start, (count, copies) in sorted(self._parts[layer].items()):
            if start < end and first < start + count:
                channels = slice(max(first - start, 0), end - start)
                values = [
                    (pixels, self._shelf[layer, start, copy][..., channels])
                    for copy, pixels in copies.items()
                ]
                parts.append(assemble(values, picture))
        return np.concatenate(parts, axis=-1)


class Probe(Observer):
    """After each batch, `frames` has each frame's tensors by name: the host's and the device's."""

    def __init__(self, mapping: mapping_pb2.Mapping, spills: bool = False) -> None:
        self.graph, self._deployed = mapping.device_graph, mapping.deployment.bridges
        self.frames: list[dict[str, Array]] = []
        # By the DeviceGraph's bridge, and the first channel of a part of it.
        self._bridges: dict[int, set[int]] = defaultdict(set)
        self._crossed = Shelf[tuple[int, int]](spills)
        self._outputs = Pictures(spills)

    def on_bridge(self, bridge: int, stream: Array) -> None:
        if not (deployed := self._deployed[bridge]).cut:
            origin = deployed.origin if deployed.HasField("origin") else bridge
            self._bridges[origin].add(deployed.channels.first)
            self._crossed[origin, deployed.channels.first] = stream

    def on_output(self, root: DeployedTile, gather: Array | None, stream: Array) -> None:
        sent = Footprint.of_root(root.config).sent
        self._outputs.put(root.id.layer, root.config.xbar_ocfg.first, sent, sent, stream)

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
            parts = [self._crossed[box.bridge, at] for at in sorted(self._bridges[box.bridge])]
            return np.concatenate(parts, -1)[..., box.channels.first : box.channels.end]
        picture = Rect.whole(output_size(self.graph.operators[box.layer].config))
        return self._outputs.joined(box.layer, box.channels.first, box.channels.end, picture)

    def real(self, boxes: Sequence[Box]) -> Array:
        """Return the boxes' real values, as [images, height, width, channels]."""
        parts = [self.values(box) * self.scales(box) for box in boxes]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


class FrameProbe(Probe):
    """Watches one frame, which may be larger than the memory."""

    def __init__(self, mapping: mapping_pb2.Mapping) -> None:
        super().__init__(mapping, spills=True)
        self._on_host = Shelf[str]()

    def on_tensors(self, tables: Sequence[Mapping[str, Array]]) -> None:
        [table] = tables
        for name, values in table.items():
            self._on_host[name] = values

    @property
    def tensors(self) -> Mapping[str, Array]:
        """The host's and the device's, by name."""
        makers = {name: partial(self._on_host.__getitem__, name) for name in self._on_host}
        for tensor in self.graph.tensors:
            makers.setdefault(tensor.view.tensor.name, partial(self._on_device, tensor))
        return OnDemand(makers)

    def _on_device(self, tensor: DeviceTensor) -> Array:
        with trusting_device_graph():
            return self.tensor(tensor, 1)[0, ...]
