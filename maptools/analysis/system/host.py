"""The time of the host's operators, and the memory that it needs between phases."""

import math
from collections.abc import Iterator, Sequence

from maptools.core.operator_work import multiply_adds
from maptools.core.tensors import numpy_dtype, static_shape
from maptools.core.timing import ChipTiming
from maptools.support.units import divide_up
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_HOST, CUT_KIND_PARTIAL_SUMS, Bridge
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.onnx_operator_pb2 import Operator
from maptools.v1.system_pb2 import Host
from maptools.v1.tensor_pb2 import TensorInfo

_FREE = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape", "Size"})


def _elements(info: TensorInfo) -> int:
    """Return 0 for a size that is not known before the model runs."""
    shape = static_shape(info)
    return 0 if shape is None else math.prod(shape)


def _is_free(op: Operator) -> bool:
    return not op.domain and op.op_type in _FREE


def segment_seconds(mapping: Mapping, host: Host) -> list[float]:
    origin, seconds = mapping.origin_graph, [0.0] * len(mapping.host_graph.segments)
    sizes = {info.name: _elements(info) for info in (*origin.inputs, *origin.tensors)}
    work = multiply_adds(origin)
    for entry in mapping.host_graph.operators:
        if not _is_free(op := entry.op):
            values = sum(sizes.get(name, 0) for name in (*op.inputs, *op.outputs))
            seconds[entry.segment] += work.get(op.id, 0) / host.macs_per_second
            seconds[entry.segment] += values / host.values_per_second
    return seconds


def untimed_operators(mapping: Mapping) -> Iterator[Operator]:
    """Yield those whose work depends on the data, so that their time is only a lower bound."""
    unknown = {info.name for info in mapping.origin_graph.tensors if static_shape(info) is None}
    for op in (entry.op for entry in mapping.host_graph.operators):
        has_body = not op.domain and op.op_type in ("If", "Loop", "Scan")
        if has_body or (not _is_free(op) and unknown.intersection((*op.inputs, *op.outputs))):
            yield op


def bridge_values(bridge: Bridge) -> int:
    view, channels = bridge.view, bridge.channels
    return view.images * view.shape.height * view.shape.width * (channels.end - channels.first)


def bridge_bits(bridge: Bridge, timing: ChipTiming) -> int:
    is_wide = bridge.cut == CUT_KIND_PARTIAL_SUMS
    return bridge_values(bridge) * (timing.accumulator_bits if is_wide else timing.activation_bits)


def held_bytes(mapping: Mapping, timing: ChipTiming, phases: Sequence[int]) -> int:
    """Return the most that one frame leaves between phases. Each entry of the schedule has one."""
    deployment, last = mapping.deployment, max(phases, default=0)
    made = {info.name: (0, _bytes(info)) for info in deployment.inputs}
    read = {info.name: last for info in deployment.outputs}
    of_segment = {}
    for entry, phase in zip(deployment.schedule, phases, strict=True):
        if entry.HasField("device"):
            of_segment[entry.device] = phase
            continue
        segment = mapping.host_graph.segments[entry.host]
        made |= {info.name: (phase, _bytes(info)) for info in segment.outputs}
        read |= {info.name: max(read.get(info.name, 0), phase) for info in segment.inputs}
    for bridge in sorted(deployment.bridges, key=lambda bridge: bridge.segment):
        tensor, phase = bridge.view.tensor, of_segment[bridge.segment]
        if bridge.direction != BRIDGE_DIRECTION_TO_HOST:
            read[tensor.name] = max(read.get(tensor.name, 0), phase)
        else:
            size = divide_up(bridge_bits(bridge, timing), 8) if bridge.cut else _bytes(tensor)
            made.setdefault(tensor.name, (phase, size))
    held = [0] * last
    for name, (first, size) in made.items():
        for boundary in range(first, read.get(name, 0)):
            held[boundary] += size
    return max(held, default=0)


def _bytes(info: TensorInfo) -> int:
    return _elements(info) and _elements(info) * numpy_dtype(info.data_type).itemsize
