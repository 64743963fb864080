"""The origin graph, indexed for the rules."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from maptools.core.limits import MAX_CHANNELS
from maptools.core.params import ModelParams
from maptools.core.tensors import Array, static_shape
from maptools.dispatch.steps import Constant, Declined, Value
from maptools.dispatch.tensor_layout import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Shape,
    TensorLayout,
    layout_of,
)
from maptools.v1.chip_pb2 import Chip
from maptools.v1.graph_pb2 import OriginGraph
from maptools.v1.onnx_operator_pb2 import Operator
from maptools.v1.tensor_pb2 import DATA_TYPE_FLOAT16, DATA_TYPE_FLOAT32

DEVICE_TYPES = (DATA_TYPE_FLOAT32, DATA_TYPE_FLOAT16)


def reads(op: Operator) -> list[str]:
    return [name for name in (*op.inputs, *op.captures) if name]


class Model:
    def __init__(self, origin: OriginGraph, params: ModelParams, chip: Chip, fc: bool) -> None:
        self.operators = list(origin.operators)
        self.params = params
        self.chip = chip
        self.fc_on_device = fc
        self.infos = {
            info.name: info for info in (*origin.constants, *origin.inputs, *origin.tensors)
        }
        self.inputs = {info.name for info in origin.inputs}
        self.outputs = dict.fromkeys(info.name for info in origin.outputs)
        self.producers = {name: op for op in self.operators for name in op.outputs if name}
        self.readers: dict[str, list[Operator]] = defaultdict(list)
        for op in self.operators:
            for name in reads(op):
                self.readers[name].append(op)
        # The layouts of the tensors that steps produce, filled in as operators are lowered.
        self.layouts: dict[str, TensorLayout] = {}
        # Tensors that a later Transpose shows to be channels-last.
        self.channels_last: set[str] = set()
        # Tensors whose layout comes from a Conv, and not from a guess.
        self.computed: set[str] = set()
        self.batch = self._batch(origin)

    def _batch(self, origin: OriginGraph) -> int:
        """Return the images of a frame, as the first Conv or else the first input shows them."""
        names = [op.inputs[0] for op in self.operators if op.op_type in ("Conv", "ConvTranspose")]
        infos = (*(self.infos[name] for name in names), *origin.inputs)
        shapes = (static_shape(info) or () for info in infos)
        return next((shape[0] for shape in shapes if len(shape) > 1 and shape[0]), 1)

    def is_used(self, name: str) -> bool:
        return bool(name) and (name in self.outputs or bool(self.readers[name]))

    def only_reader(self, name: str) -> Operator | None:
        readers = self.readers[name]
        return readers[0] if len(readers) == 1 and name not in self.outputs else None

    def shape(self, name: str) -> Shape:
        """Return the shape of a tensor that a tile could carry."""
        info = self.infos.get(name)
        shape = None if info is None else static_shape(info)
        if info is None or shape is None:
            raise Declined("its shapes are known only when it runs")
        if info.data_type not in DEVICE_TYPES:
            raise Declined("its tensors are not float32 or float16")
        if not math.prod(shape):
            raise Declined("one of its tensors is empty")
        return shape

    def value(self, name: str, layout: TensorLayout | None = None) -> Value:
        """See a tensor in `layout`; by default its producer's, or what its shape suggests."""
        shape = self.shape(name)
        if name in self.params:
            raise Declined("it works on a constant")
        layout = layout or self.layouts.get(name)
        if layout is None:
            axes = CHANNELS_LAST if name in self.channels_last else CHANNELS_FIRST
            if len(shape) not in axes:
                raise Declined(f"a tensor of rank {len(shape)} is not an image")
            layout = layout_of(shape, axes[len(shape)])
        if layout.channels > MAX_CHANNELS:
            raise Declined(f"it has more than {MAX_CHANNELS:,} channels")
        return Value(name, layout)

    def axes(self, value: Value) -> str:
        axes = value.layout.axes(self.shape(value.name))
        if axes is None:
            raise Declined("its input's axes are no longer channels and pixels")
        return axes

    def channel_axis(self, value: Value) -> int:
        """Return the axis of the channels. Around products, pixels may be grouped in any way."""
        shape, layout = self.shape(value.name), value.layout
        if self.fc_on_device and layout.channels > 1:
            stride = 1 if layout.channels_last else layout.height * layout.width
            for axis, size in enumerate(shape):
                if (size, math.prod(shape[axis + 1 :])) == (layout.channels, stride):
                    return axis
        return self.axes(value).index("c")


class Node:
    """One operator. It notes which attributes a rule has read, so that none is ignored."""

    def __init__(self, model: Model, op: Operator) -> None:
        self.model = model
        self.op = op
        self._attributes = {attribute.name: attribute for attribute in op.attributes}
        self.unread = set(self._attributes)

    def attribute(self, name: str, default: Any = None) -> Any:
        self.unread.discard(name)
        attribute = self._attributes.get(name)
        kind = attribute.WhichOneof("value") if attribute else None
        if kind is None:
            return default
        value = getattr(attribute, kind)
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return list(value.values) if hasattr(value, "values") else value

    def irrelevant(self, *names: str) -> None:
        """Accept attributes that cannot change the result here."""
        self.unread.difference_update(names)

    def has_input(self, index: int) -> bool:
        return index < len(self.op.inputs) and bool(self.op.inputs[index])

    def constant(self, index: int, role: str) -> Constant:
        name = self.op.inputs[index]
        if name not in self.model.params:
            raise Declined(f"its {role} must be constant")
        return Constant(self.model.params[name], name)

    def array(self, index: int, role: str) -> Array | None:
        return self.constant(index, role).array if self.has_input(index) else None

    def setting(self, name: str, index: int, default: Any = None) -> Any:
        """Read a list that early opsets give as an attribute, and later ones as an input."""
        array = self.array(index, name)
        if array is None or not array.size:
            return self.attribute(name, default)
        return np.ravel(array).tolist()

    def input(self, layout: TensorLayout | None = None) -> Value:
        return self.model.value(self.op.inputs[0], layout)

    def output(self, layout: TensorLayout) -> Value:
        return self.model.value(self.op.outputs[0], layout)

    def output_with(self, axes: str) -> Value:
        """Return the output of an operator that keeps its input's axes."""
        layout = layout_of(self.output_shape, axes)
        if "wh" in axes and not layout.is_1d:
            raise Declined("it widens a single row of pixels that was reshaped to a column")
        return self.output(layout)

    @property
    def input_shape(self) -> Shape:
        return self.model.shape(self.op.inputs[0])

    @property
    def output_shape(self) -> Shape:
        return self.model.shape(self.op.outputs[0])

    def by_channel(self, value: Value, constant: Array) -> Array:
        """Return a constant that broadcasts against `value`, as one number a channel."""
        shape = self.model.shape(value.name)
        if self.output_shape != shape:
            raise Declined("it broadcasts its input to another shape")
        if constant.size > 1:
            sizes = (1,) * (len(shape) - constant.ndim) + constant.shape
            if sizes[self.model.channel_axis(value)] != constant.size:
                raise Declined("its constant differs from pixel to pixel")
        return np.broadcast_to(constant.astype(np.float64).ravel(), value.layout.channels)
