"""Putting steps on the device: into the layers that produce their input, or on identity Convs."""

from collections import Counter
from dataclasses import replace
from itertools import groupby

import numpy as np

from maptools.dispatch.conv_pool import convolution
from maptools.dispatch.layers import Box, ChannelStep, Layer, Stream, pick, with_offsets
from maptools.dispatch.model_index import Model, reads
from maptools.dispatch.steps import (
    Act,
    Affine,
    Constant,
    Conv,
    Pad,
    Pool,
    Resize,
    Step,
    Sum,
    Value,
    View,
)
from maptools.dispatch.tensor_layout import TensorLayout


class Fusion:
    """The device's side of the model, built one step at a time in the model's order."""

    def __init__(self, model: Model, steps: list[Step], host_ids: list[int]) -> None:
        self._model = model
        self._uses = Counter(value.name for step in steps for value in step.inputs)
        self._uses.update(name for key in host_ids for name in reads(model.operators[key]))
        self._uses.update(model.outputs.keys())
        # Producers before consumers.
        self.layers: dict[Layer, None] = {}
        self.streams: dict[str, tuple[TensorLayout, Stream]] = {}
        self._revisions: dict[str, list[int]] = {}
        # The earliest device segment that can read each tensor from the host.
        self._host_levels: dict[str, int] = {}

    def read(self, value: Value) -> Stream:
        """Return a tensor's stream; over a bridge if it is on the host, or in another layout."""
        layout, stream = self.streams.get(value.name, (None, []))
        if layout != value.layout:
            return [Box(value, 0, value.layout.channels)]
        alone = self._uses[value.name] == 1
        return stream if alone else [box._replace(exclusive=False) for box in stream]

    def is_current(self, name: str) -> bool:
        """Whether the tensor still is what its layers emit, with no later step fused into them."""
        return self._revisions[name] == _revisions(self.streams[name][1])

    def level(self, box: Box) -> int:
        source = box.source
        return source.level if isinstance(source, Layer) else self._host_level(source.name)

    def _host_level(self, name: str) -> int:
        if name not in self.streams:
            return self._host_levels.get(name, 0)
        return max(self.level(box) + isinstance(box.source, Layer) for box in self.streams[name][1])

    def note_host_operator(self, key: int) -> None:
        op = self._model.operators[key]
        level = max((self._host_level(name) for name in reads(op)), default=0)
        self._host_levels.update(dict.fromkeys(op.outputs, level))

    def needs_identity(self, step: Step) -> bool:
        """Whether the step would take tiles of its own, though it has no weights."""
        streams = [self.read(value) for value in step.inputs]
        if isinstance(step, Sum):
            closed = [_closed_channels(stream) > 0 for stream in streams]
            negated = any(sign < 0 and shut for sign, shut in zip(step.signs, closed, strict=True))
            return negated or sum(closed) > 1
        if isinstance(step, Affine | Act | Pool | Resize):
            return not all(_accepts(box, step, at) for at, box in with_offsets(streams[0]))
        return isinstance(step, Pad)

    def add(self, step: Step) -> None:
        streams = [self.read(value) for value in step.inputs]
        layout = step.inputs[0].layout
        match step:
            case View(ranges=ranges):
                joined = [box for stream in streams for box in stream]
                results = [pick(joined, first, end) for first, end in ranges]
            case Conv(config=config, weights=weights, bias=bias):
                layer = Layer(self._name(step), layout.images, streams[0], config, weights, bias)
                layer.addends = [box for stream in streams[1:] for box in stream]
                layer.absorbed(step.origins)
                results = [[self._enter(layer)]]
            case Pad(pads=pads, channels=(before, after)):
                # A channel of zeros is any channel of the input, times 0.
                wide = [*pick(streams[0], 0, before), *streams[0], *pick(streams[0], 0, after)]
                layer = self.identity(wide, layout, self._name(step))
                layer.weights.array[:before] = layer.weights.array[before + layout.channels :] = 0
                layer.conv.pads.CopyFrom(pads)
                size = layer.conv.output_size
                size.height, size.width = step.outputs[0].layout[2:4]
                layer.absorbed(step.origins)
                results = [[_all_of(layer)]]
            case Sum():
                results = [self._sum(step, streams)]
            case Affine() | Act() | Pool() | Resize():
                results = [self._apply(step, streams[0])]
        for value, stream in zip(step.outputs, results, strict=True):
            self.write(value, stream)

    def write(self, value: Value, stream: Stream) -> None:
        self.streams[value.name] = (value.layout, stream)
        self._revisions[value.name] = _revisions(stream)

    def identity(self, stream: Stream, layout: TensorLayout, name: str) -> Layer:
        """Add a layer that passes `stream` on."""
        layout = layout._replace(channels=sum(box.size for box in stream))
        config = convolution(layout, layout, groups=layout.channels)
        config.identity = True
        ones = Constant(np.ones((layout.channels, 1, 1, 1), np.float32))
        layer = Layer(name, layout.images, stream, config, ones)
        self._enter(layer)
        return layer

    def _name(self, step: Step) -> str:
        return self._model.operators[step.origins[-1]].name

    def _enter(self, layer: Layer) -> Box:
        """Put the layer after all that it reads. Nothing reads it yet, so it may move."""
        boxes = [*layer.inputs, *layer.addends]
        layer.level = max(self.level(box) for box in boxes)
        layer.depth = 1 + max(_depth(box) for box in boxes)
        self.layers.pop(layer, None)
        self.layers[layer] = None
        return _all_of(layer)

    def _opened(self, step: Step, stream: Stream, takes: list[bool]) -> list[tuple[int, Layer]]:
        """Return layers that cover the stream: its own where they take the step, else new ones."""
        layers = []
        for fuses, run in groupby(zip(takes, stream, strict=True), key=lambda pair: pair[0]):
            boxes = [box for _, box in run]
            if fuses:
                layers += [box.source for box in boxes if isinstance(box.source, Layer)]
            else:
                layers.append(self.identity(boxes, step.inputs[0].layout, self._name(step)))
        offsets = (offset for offset, _ in with_offsets([_all_of(layer) for layer in layers]))
        return list(zip(offsets, layers, strict=True))

    def _apply(self, step: ChannelStep, stream: Stream) -> Stream:
        takes = [_accepts(box, step, offset) for offset, box in with_offsets(stream)]
        opened = self._opened(step, stream, takes)
        for offset, layer in opened:
            layer.take(step, offset)
        return [_all_of(layer) for _, layer in opened]

    def _sum(self, step: Sum, streams: list[Stream]) -> Stream:
        ones = np.ones_like(step.shift)
        negate = Affine(step.inputs, step.outputs, -ones, 0 * ones, origins=step.origins)
        streams = [
            stream if sign > 0 else self._apply(negate, stream)
            for sign, stream in zip(step.signs, streams, strict=True)
        ]
        # Start with the operand least able to add, and end with the one that arrives last,
        # so that the earlier ones wait in gather buffers and not behind a window.
        streams.sort(key=lambda stream: (-_closed_channels(stream), *self._arrival(stream)))
        total = streams[0]
        for stream in streams[1:]:
            opened = self._opened(step, stream, [_can_add(box) for box in stream])
            for offset, layer in opened:
                layer.addends = pick(total, offset, offset + layer.channels)
                layer.absorbed(step.origins)
            total = [self._enter(layer) for _, layer in opened]
        if step.shift.any():
            total = self._apply(replace(negate, scale=ones, shift=step.shift), total)
        return total

    def _arrival(self, stream: Stream) -> tuple[int, int]:
        return max(self.level(box) for box in stream), max(_depth(box) for box in stream)


def _all_of(layer: Layer) -> Box:
    return Box(layer, 0, layer.channels, exclusive=True)


def _depth(box: Box) -> int:
    return box.source.depth if isinstance(box.source, Layer) else 0


def _revisions(stream: Stream) -> list[int]:
    return [box.source.revision for box in stream if isinstance(box.source, Layer)]


def _accepts(box: Box, step: ChannelStep, offset: int) -> bool:
    return box.open_layer is not None and box.open_layer.accepts(step, offset)


def _can_add(box: Box) -> bool:
    return box.open_layer is not None and box.open_layer.can_add


def _closed_channels(stream: Stream) -> int:
    return sum(box.size for box in stream if not _can_add(box))
