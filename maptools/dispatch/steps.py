"""Steps: what an operator means to a tile, however ONNX writes it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from maptools.core.tensors import Array
from maptools.dispatch.tensor_layout import TensorLayout
from maptools.v1.geometry_pb2 import Padding
from maptools.v1.operator_pb2 import Activation, Convolution, Pooling


class Value(NamedTuple):
    """A tensor, and the layout in which a step reads or writes it."""

    name: str
    layout: TensorLayout


class Constant(NamedTuple):
    """Weights or a bias, with their key while they are still the model's own."""

    array: Array
    key: str = ""


@dataclass(eq=False)
class Step:
    inputs: list[Value]
    outputs: list[Value]
    # Ids of the operators that it stands for, rising.
    origins: list[int] = field(default_factory=list, kw_only=True)


@dataclass(eq=False)
class Conv(Step):
    """A second input, which only a Gemm has, is added to the result."""

    config: Convolution
    weights: Constant
    bias: Constant | None


@dataclass(eq=False)
class Affine(Step):
    """x * scale + shift, by channel."""

    scale: Array
    shift: Array


@dataclass(eq=False)
class Sum(Step):
    """The inputs, each times its sign, plus `shift` by channel."""

    signs: list[int]
    shift: Array


@dataclass(eq=False)
class Act(Step):
    config: Activation


@dataclass(eq=False)
class Pool(Step):
    config: Pooling


@dataclass(eq=False)
class Resize(Step):
    scales: tuple[int, int]


@dataclass(eq=False)
class Pad(Step):
    pads: Padding
    value: float
    # Channels of zeros before and after the input's; neither is more than the input has.
    channels: tuple[int, int] = (0, 0)


@dataclass(eq=False)
class Crop(Step):
    """Tiles have no such step, but a Conv crops its output by padding less."""

    margins: Padding


@dataclass(eq=False)
class View(Step):
    """Each output is a range of the channels of the inputs' Concat. It costs nothing."""

    ranges: list[tuple[int, int]]


class Declined(Exception):
    """Raised by a rule whose operator must run on the host, with the reason."""
