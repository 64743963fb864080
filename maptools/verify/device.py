"""How the device's layers are wired: bridges, boxes and segments."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from maptools.core import limits
from maptools.core.tensors import static_shape
from maptools.v1.geometry_pb2 import ChannelRange
from maptools.v1.graph_pb2 import (
    Box,
    Bridge,
    BridgeDirection,
    CutKind,
    DeviceGraph,
    DeviceOperator,
    ElementOrder,
    ImageView,
)
from maptools.verify.onnx_graphs import FLOAT_TYPES, check_segment_order, check_tensor
from maptools.verify.operators import Size, adds, output_size, size_of, spelled
from maptools.verify.problems import (
    Problems,
    in_turn,
    known,
    numbered,
    problem,
    quoted,
    spanned,
    within,
)

STREAM = CutKind.CUT_KIND_STREAM
PARTIAL_SUMS = CutKind.CUT_KIND_PARTIAL_SUMS


class Source(NamedTuple):
    """A layer, or a bridge to the device."""

    kind: str
    id: int

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"


class _Signal(NamedTuple):
    channels: int
    size: Size
    segment: int
    images: int


def source_of(box: Box) -> Source:
    kind = box.WhichOneof("source")
    return Source(kind, getattr(box, kind)) if kind else Source("no layer or bridge", 0)


def width_of(channels: ChannelRange) -> int:
    return channels.end - channels.first


def is_inbound(bridge: Bridge) -> bool:
    return bridge.direction == BridgeDirection.BRIDGE_DIRECTION_TO_DEVICE


def brings_pixels(bridge: Bridge) -> bool:
    """Say if tiles can read the bridge as a stream."""
    return is_inbound(bridge) and bridge.cut != PARTIAL_SUMS


def values_of(bridge: Bridge) -> int:
    """Count what a bridge carries in one frame."""
    view = bridge.view
    return view.images * view.shape.height * view.shape.width * width_of(bridge.channels)


def layer_images(device: DeviceGraph) -> list[int]:
    images: list[int] = []
    for box in (op.inputs[0] for op in device.operators):
        is_bridge = box.HasField("bridge")
        images.append(device.bridges[box.bridge].view.images if is_bridge else images[box.layer])
    return images


def check_range(first: int, end: int, count: int, field: str, label: str) -> Problems:
    if not first < end <= count:
        message = f"{label}: the channel range [{first}, {end}) is empty or not within {count:,}"
        yield problem("wrong_channels", field, message)


def check_bridges(bridges: Sequence[Bridge], field: str) -> Problems:
    yield from numbered((bridge.id for bridge in bridges), field, "bridge")
    for index, bridge in enumerate(bridges):
        path, label, channels = f"{field}[{index}]", f"bridge {index}", bridge.channels
        directions, count = BridgeDirection.DESCRIPTOR, bridge.view.shape.channels
        yield from in_turn(
            known(directions, bridge.direction, f"{path}.direction", f"the direction of {label}"),
            _check_view(bridge.view, f"{path}.view", label),
            # The type of a cut follows from what it carries.
            () if bridge.cut else _check_floats(bridge.view, f"{path}.view", label),
            check_range(channels.first, channels.end, count, f"{path}.channels", label),
        )


def _check_view(view: ImageView, field: str, label: str) -> Problems:
    channels = view.shape.channels
    return in_turn(
        check_tensor(view.tensor, f"{field}.tensor"),
        known(ElementOrder.DESCRIPTOR, view.order, f"{field}.order", f"the order of {label}"),
        within(channels, 1, limits.MAX_CHANNELS, f"{field}.shape", f"the channel count of {label}"),
        _check_elements(view, field, label),
    )


def _check_elements(view: ImageView, field: str, label: str) -> Problems:
    images = [view.images, view.shape.channels, view.shape.height, view.shape.width]
    shape, name = static_shape(view.tensor), quoted(view.tensor.name)
    if shape is None or 0 in images or math.prod(shape) != math.prod(images):
        message = f"{label} sees tensor {name} of shape {list(view.tensor.shape.sizes)} as {images}"
        yield problem("wrong_shape", f"{field}.shape", message)


def _check_floats(view: ImageView, field: str, label: str) -> Problems:
    if view.tensor.data_type not in FLOAT_TYPES:
        name = quoted(view.tensor.name)
        message = f"{label} carries tensor {name}, which does not hold floats"
        yield problem("wrong_shape", f"{field}.tensor.data_type", message)


def check_wiring(device: DeviceGraph) -> Problems:
    """Check the boxes of a graph whose operators and bridges are each sound."""
    signals = {
        Source("bridge", bridge.id): _signal_of(bridge)
        for bridge in device.bridges
        if is_inbound(bridge)
    }
    return in_turn(
        check_segment_order([op.segment for op in device.operators], "device_graph.operators"),
        _check_layers(device.operators, signals),
        _check_outputs(device, signals),
        _check_tensors(device, signals),
    )


def _signal_of(bridge: Bridge) -> _Signal:
    shape = bridge.view.shape
    size = shape.height, shape.width
    return _Signal(width_of(bridge.channels), size, bridge.segment, bridge.view.images)


def _check_layers(operators: Iterable[DeviceOperator], signals: dict[Source, _Signal]) -> Problems:
    for op in operators:
        field, conv = f"device_graph.operators[{op.id}]", op.config.conv
        first = signals.get(source_of(op.inputs[0])) if op.inputs else None
        images = first.images if first else 1
        inputs = _Signal(conv.input_channels, size_of(conv.input_size), op.segment, images)
        addends = inputs._replace(
            channels=conv.output_channels if adds(op.config) else 0, size=size_of(conv.output_size)
        )
        label = f"layer {op.id}"
        yield from _check_boxes(op.inputs, inputs, signals, f"{field}.inputs", f"Conv of {label}")
        yield from _check_boxes(op.addends, addends, signals, f"{field}.addends", f"Add of {label}")
        signals[Source("layer", op.id)] = inputs._replace(
            channels=conv.output_channels, size=output_size(op.config)
        )


def _check_boxes(
    boxes: Sequence[Box], wanted: _Signal, signals: dict[Source, _Signal], field: str, label: str
) -> Problems:
    """Check that the boxes make up `wanted`. Its segment is negative if any will do."""
    for index, box in enumerate(boxes):
        path, source = f"{field}[{index}]", source_of(box)
        if (signal := signals.get(source)) is None:
            message = f"{label} reads {source}, which is no earlier layer or bridge to the device"
            yield problem("unavailable", path, message)
            continue
        first, end = box.channels.first, box.channels.end
        yield from check_range(first, end, signal.channels, path, f"{label} reads {source}")
        if (signal.size, signal.images) != (wanted.size, wanted.images):
            message = (
                f"{label} takes {wanted.images} images of size {spelled(wanted.size)}, "
                f"and {source} gives {signal.images} of {spelled(signal.size)}"
            )
            yield problem("wrong_shape", path, message)
        if 0 <= wanted.segment != signal.segment:
            message = (
                f"{label} is in device segment {wanted.segment}, "
                f"and reads {spanned(first, end)} of {source} in segment {signal.segment}"
            )
            yield problem("wrong_schedule", path, message)
    if (count := sum(width_of(box.channels) for box in boxes)) != wanted.channels:
        message = f"{label} takes {wanted.channels} channels, and its boxes give {count}"
        yield problem("wrong_channels", field, message)


def _check_outputs(device: DeviceGraph, signals: dict[Source, _Signal]) -> Problems:
    counts = Counter(output.bridge for output in device.outputs)
    for bridge in device.bridges:
        if not is_inbound(bridge) and bridge.cut != PARTIAL_SUMS and counts[bridge.id] != 1:
            message = f"bridge {bridge.id} to the host has {counts[bridge.id]} sources, not 1"
            yield problem("wrong_bridge", "device_graph.outputs", message)
    for index, output in enumerate(device.outputs):
        field, label = f"device_graph.outputs[{index}]", f"bridge {output.bridge}"
        if (
            output.bridge >= len(device.bridges)
            or is_inbound(device.bridges[output.bridge])
            or not output.box.HasField("layer")
        ):
            yield problem("wrong_bridge", field, f"{label} must lead from a layer to the host")
        else:
            wanted = _signal_of(device.bridges[output.bridge])
            yield from _check_boxes([output.box], wanted, signals, field, label)


def _check_tensors(device: DeviceGraph, signals: dict[Source, _Signal]) -> Problems:
    for index, tensor in enumerate(device.tensors):
        field, view = f"device_graph.tensors[{index}]", tensor.view
        label = f"device tensor {quoted(view.tensor.name)}"
        wanted = _Signal(
            view.shape.channels, (view.shape.height, view.shape.width), -1, view.images
        )
        yield from in_turn(
            _check_view(view, f"{field}.view", label),
            _check_floats(view, f"{field}.view", label),
            _check_boxes(tensor.boxes, wanted, signals, f"{field}.boxes", label),
        )
