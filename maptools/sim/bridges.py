"""The host's side of the bridges: between the model's tensors and the device's streams."""

import math
from collections.abc import Sequence

import numpy as np

from maptools.core.errors import DataError
from maptools.core.limits import MAX_TENSOR_RANK
from maptools.core.tensors import Array, numpy_dtype, static_shape
from maptools.sim.assembly import fills_once
from maptools.sim.checks import Shape, require, require_size
from maptools.sim.readings import is_readable, stream_type
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.graph_pb2 import Bridge, BridgeDirection, CutKind, ElementOrder, ImageView

_ORDERS = ElementOrder.ELEMENT_ORDER_CHANNELS_FIRST, ElementOrder.ELEMENT_ORDER_CHANNELS_LAST


def as_images(view: ImageView, tensors: Array) -> Array:
    """Return whole frames of the view's tensor as [images, height, width, channels]."""
    shape = view.shape
    if view.order == ElementOrder.ELEMENT_ORDER_CHANNELS_LAST:
        return tensors.reshape(-1, shape.height, shape.width, shape.channels)
    return tensors.reshape(-1, shape.channels, shape.height, shape.width).transpose(0, 2, 3, 1)


class HostBridge:
    """A checked Bridge. `shape`, `dtype` and, if quantized, `span` are those of its stream."""

    def __init__(self, bridge: Bridge, deployment: Deployment) -> None:
        self.id, self.segment, self.view = bridge.id, bridge.segment, bridge.view
        self.label = label = f"bridge {bridge.id}"
        self.to_host = bridge.direction == BridgeDirection.BRIDGE_DIRECTION_TO_HOST
        to_device = bridge.direction == BridgeDirection.BRIDGE_DIRECTION_TO_DEVICE
        require(self.to_host or to_device, label, "has no direction")
        require(self.view.order in _ORDERS, label, "has no element order")
        image, channels = self.view.shape, bridge.channels
        require(channels.first < channels.end <= image.channels, label, "has impossible channels")
        self.channels = slice(channels.first, channels.end)
        self.shape = Shape(
            self.view.images, image.height, image.width, channels.end - channels.first
        )
        self.tensor = self.view.tensor.name
        self._dtype = numpy_dtype(self.view.tensor.data_type)
        require(not self._dtype.hasobject, label, "carries strings")
        whole = self.shape._replace(channels=image.channels)
        require_size(whole, label, "its tensor")
        self._sizes = static_shape(self.view.tensor) or ()
        agree = len(self._sizes) <= MAX_TENSOR_RANK and math.prod(self._sizes) == math.prod(whole)
        require(agree, label, "has a view of another size than its tensor")

        self.has_sums = bridge.cut == CutKind.CUT_KIND_PARTIAL_SUMS
        quantized = deployment.HasField("precision") and not self.has_sums
        require(bridge.HasField("quant") == quantized, label, "mixes floats and integers")
        self._quant = bridge.quant if quantized else None
        self._scales = np.array(bridge.quant.scales, np.float32)
        self.span = bridge.quant.min, bridge.quant.max
        self.dtype = np.dtype(stream_type(self.span) if quantized else np.float32)
        if self.has_sums:
            self.dtype = np.dtype(np.int32 if deployment.HasField("precision") else np.float32)
            require(self._dtype == self.dtype, label, "carries partial sums in another type")
        if quantized:
            positive = (np.isfinite(self._scales) & (self._scales > 0)).all()
            counts = 1, self.shape.channels
            require(positive and len(self._scales) in counts, label, "has impossible scales")
            require(is_readable(self.span, deployment.precision), label, "has an impossible range")

    def send(self, frames: Sequence[Array]) -> Array:
        """Return the stream for some frames of the tensor."""
        for tensor in frames:
            fits = tensor.size == math.prod(self._sizes) and tensor.dtype.kind in "biuf"
            require(fits, self.label, f"finds {self.tensor!r} in another shape or type")
        images = as_images(self.view, np.stack([tensor.reshape(-1) for tensor in frames]))
        if self._quant is None:
            return np.ascontiguousarray(images[..., self.channels], self.dtype)
        values = np.ascontiguousarray(images[..., self.channels], np.float32)
        if np.isnan(values).any():
            raise DataError(f"these inputs make {self.tensor!r} NaN, which no integer stands for")
        levels: Array = np.clip(np.rint(values / self._scales), *self.span)
        return levels.astype(self.dtype)

    def blank(self, frames: int) -> Array:
        """Return room for some frames of the tensor, for `receive` to fill."""
        return np.empty((frames, *self._sizes), self._dtype)

    def receive(self, stream: Array, tensors: Array) -> None:
        values = stream if self._quant is None else stream * self._scales
        as_images(self.view, tensors)[..., self.channels] = values


def check_bridges(deployment: Deployment) -> list[HostBridge]:
    """Return the bridges, sure that those to the host fill each tensor once."""
    bridges = [HostBridge(bridge, deployment) for bridge in deployment.bridges]
    fillers: dict[str, list[HostBridge]] = {}
    for index, bridge in enumerate(bridges):
        require(bridge.id == index, bridge.label, "is out of order")
        if bridge.to_host:
            fillers.setdefault(bridge.tensor, []).append(bridge)
    for name, group in fillers.items():
        view, label = group[0].view, f"the tensor {name!r}"
        require(all(bridge.view == view for bridge in group), label, "has bridges that disagree")
        ranges = [[range(bridge.channels.start, bridge.channels.stop)] for bridge in group]
        filled = fills_once(ranges, [range(view.shape.channels)])
        require(filled, label, "is not filled once by its bridges")
    return bridges
