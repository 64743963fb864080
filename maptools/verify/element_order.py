"""Each bridge finds its tensor's channels where the model's operators have them.

The channels are followed through views, and through the operators that the host does not run. A
bridge is wrong if the other order fits the model and its own does not.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from maptools.core.params import ModelParams
from maptools.core.tensors import static_shape
from maptools.v1.graph_pb2 import Bridge, DeviceGraph, ElementOrder, HostGraph, OriginGraph
from maptools.v1.onnx_operator_pb2 import Operator
from maptools.verify.coverage import is_view
from maptools.verify.device import is_inbound
from maptools.verify.onnx_graphs import tensors_by_name
from maptools.verify.problems import Problems, problem, quoted

_CONVS = ("Conv", "ConvTranspose")
_PRODUCTS = ("Gemm", "MatMul")
_CHANNELS_FIRST = (
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"),
    "BatchNormalization",
)


class _Channels(NamedTuple):
    """A tensor's `number` of channels lie `stride` elements apart, which a reshape keeps."""

    tensor: str
    number: int
    stride: int


def check_element_orders(
    origin: OriginGraph, host: HostGraph, device: DeviceGraph, params: ModelParams
) -> Problems:
    ordered = [bridge for bridge in device.bridges if _stored(bridge) != _other(bridge)]
    model = _Model(origin, host, params)
    exported = {_stored(bridge) for bridge in device.bridges if not is_inbound(bridge)}
    computed: set[_Channels] = set()
    if not all(map(is_inbound, ordered)):
        computed = model.computed(map(_stored, filter(is_inbound, device.bridges)))

    def fits(bridge: Bridge, channels: _Channels) -> bool:
        if not is_inbound(bridge):
            return channels in computed
        return any(one in exported or model.is_weighted(one) for one in model.reached([channels]))

    for bridge in ordered:
        if not fits(bridge, _stored(bridge)) and fits(bridge, _other(bridge)):
            own, other = ("last", "first") if _is_last(bridge) else ("first", "last")
            message = (
                f"bridge {bridge.id} has tensor {quoted(bridge.view.tensor.name)} with its "
                f"channels {own}, and the operators that {'read' if is_inbound(bridge) else 'give'}"
                f" it have them {other}"
            )
            yield problem("wrong_bridge", f"device_graph.bridges[{bridge.id}].view.order", message)


def _is_last(bridge: Bridge) -> bool:
    return bridge.view.order == ElementOrder.ELEMENT_ORDER_CHANNELS_LAST


def _seen(bridge: Bridge, is_last: bool) -> _Channels:
    shape = bridge.view.shape
    stride = 1 if is_last or shape.channels == 1 else shape.height * shape.width
    return _Channels(bridge.view.tensor.name, shape.channels, stride)


def _stored(bridge: Bridge) -> _Channels:
    return _seen(bridge, _is_last(bridge))


def _other(bridge: Bridge) -> _Channels:
    return _seen(bridge, not _is_last(bridge))


class _Model:
    def __init__(self, origin: OriginGraph, host: HostGraph, params: ModelParams) -> None:
        on_host = {entry.op.id for entry in host.operators}
        constants = {info.name for info in origin.constants}
        self._tensors, self._constants = tensors_by_name(origin), constants
        # The device reads through a view also where the host computes it for its own use.
        self._operators = [
            op
            for op in origin.operators
            if op.id not in on_host or is_view(op, self._tensors, constants, params)
        ]
        self._readers: dict[str, list[Operator]] = defaultdict(list)
        # By tensor: the operators that multiply it by weights, and the Gemms that add it.
        self._weighers: dict[str, list[Operator]] = defaultdict(list)
        self._adders: dict[str, list[Operator]] = defaultdict(list)
        for op in self._operators:
            if op.op_type not in (*_CONVS, *_PRODUCTS):
                for name in op.inputs:
                    self._readers[name].append(op)
            elif len(op.inputs) > 1:
                self._weighers[op.inputs[self._has_weights_first(op)]].append(op)
                for name in op.inputs[2:] if op.op_type == "Gemm" else ():
                    self._adders[name].append(op)

    def _has_weights_first(self, op: Operator) -> bool:
        return op.op_type in _PRODUCTS and op.inputs[1] not in self._constants

    def _summed(self, op: Operator) -> tuple[int, int, int]:
        """Return the size and the stride of the axis that a product sums, and the other's size."""
        is_right = self._has_weights_first(op)
        flag = "transB" if is_right else "transA"
        is_turned = any(entry.name == flag and entry.int_value for entry in op.attributes)
        shape = self._shape(op.inputs[is_right])
        rows, columns = (1, 1, *shape)[-2:]
        if is_right != is_turned and len(shape) > 1:
            return rows, columns, columns
        return columns, 1, rows

    def _shape(self, name: str) -> tuple[int, ...]:
        return (static_shape(self._tensors[name]) or ()) if name in self._tensors else ()

    def _along(self, name: str, axis: int) -> Iterator[_Channels]:
        if rest := self._shape(name)[axis:]:
            yield _Channels(name, rest[0], math.prod(rest[1:]) if rest[0] > 1 else 1)

    def is_weighted(self, channels: _Channels) -> bool:
        """Say if an operator with weights can read the tensor with these channels."""
        return any(self._reads(op, channels) for op in self._weighers[channels.tensor])

    def _reads(self, op: Operator, channels: _Channels) -> bool:
        if op.op_type in _CONVS:
            return channels in self._along(channels.tensor, 1)
        size, stride, _ = self._summed(op)
        if stride == 1:
            # The weights of a product over a whole image were sorted to suit its order.
            return channels.number != size or channels.stride == 1
        # A stack of weights takes the summed axes of several matrices as its channels.
        return channels.number == size == 1 or channels.stride == stride

    def _written(self, op: Operator) -> Iterator[_Channels]:
        """Yield the channels that an operator with weights gives."""
        if op.op_type in _CONVS:
            yield from self._along(op.outputs[0], 1)
            return
        is_first, (size, _, vectors) = self._has_weights_first(op), self._summed(op)
        number = math.prod(self._shape(op.inputs[not is_first])) // max(size, 1)
        yield _Channels(op.outputs[0], number, vectors if is_first and number > 1 else 1)

    def computed(self, imported: Iterable[_Channels]) -> set[_Channels]:
        """Return the ways in which the device can come to have tensors that it computes."""
        starts = [later for channels in imported for later in self._next(channels)]
        for operators in self._weighers.values():
            starts += (channels for op in operators for channels in self._written(op))
        return set(self.reached(starts))

    def reached(self, starts: Iterable[_Channels]) -> Iterator[_Channels]:
        waiting = list(starts)
        seen = set(waiting)
        while waiting:
            yield (channels := waiting.pop())
            waiting += (later := set(self._next(channels)) - seen)
            seen |= later

    def _next(self, channels: _Channels) -> Iterator[_Channels]:
        name = channels.tensor
        shape = self._shape(name)
        axes = [axis for axis in range(len(shape)) if channels in self._along(name, axis)]
        for op in self._adders[name]:
            yield channels._replace(tensor=op.outputs[0])
        for op in self._readers[name]:
            for output in op.outputs:
                result = self._shape(output)
                if op.op_type == "Transpose":
                    given = [entry.ints.values for entry in op.attributes if entry.name == "perm"]
                    order = given[0] if given and given[0] else range(len(shape))[::-1]
                    moved = [at for at, axis in enumerate(order) if axis in axes]
                elif op.op_type in _CHANNELS_FIRST:
                    moved = [axis for axis in axes if axis == 1]
                elif math.prod(result) == math.prod(shape):
                    yield channels._replace(tensor=output)
                    continue
                else:
                    # A reduction that drops its axes leaves the channels second, or last.
                    moved = [min(axis, len(result) - 1) for axis in axes]
                for axis in moved:
                    yield from self._along(output, axis)
