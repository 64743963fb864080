"""The time of the host's operators, and what the host holds between phases."""

import math
from collections.abc import Sequence
from itertools import accumulate

from maptools.core.tensors import numpy_dtype, static_shape
from maptools.v1.graph_pb2 import HostGraph, OriginGraph
from maptools.v1.system_pb2 import Host
from maptools.v1.tensor_pb2 import TensorInfo
from maptools.verify.array import divide_up
from maptools.verify.device import is_inbound
from maptools.verify.operator_work import multiply_adds
from maptools.verify.workload import Workload

_TAKE_NO_TIME = "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape", "Size"


def _size(info: TensorInfo) -> int:
    return 0 if (shape := static_shape(info)) is None else math.prod(shape)


def host_segment_seconds(origin: OriginGraph, graph: HostGraph, host: Host) -> list[float]:
    sizes = {info.name: _size(info) for info in (*origin.inputs, *origin.tensors)}
    products = multiply_adds(origin) if graph.operators else {}
    macs, values = [0] * len(graph.segments), [0] * len(graph.segments)
    for entry in graph.operators:
        if (op := entry.op).domain or op.op_type not in _TAKE_NO_TIME:
            macs[entry.segment] += products.get(op.id, 0)
            values[entry.segment] += sum(sizes.get(name, 0) for name in (*op.inputs, *op.outputs))
    return [
        one / host.macs_per_second + other / host.values_per_second
        for one, other in zip(macs, values, strict=True)
    ]


def held_bytes(graph: HostGraph, work: Workload, phases: Sequence[int]) -> int:
    """Return the most that a frame leaves between two phases. `phases` follow the schedule."""
    deployment = work.deployment
    last = phases[-1] if phases else 0
    made = [(info, 0) for info in deployment.inputs]
    read = [(info, last) for info in deployment.outputs]
    of_segment, cuts = {}, {}
    for entry, phase in zip(deployment.schedule, phases, strict=True):
        if entry.HasField("device"):
            of_segment[entry.device] = phase
        else:
            made += ((info, phase) for info in graph.segments[entry.host].outputs)
            read += ((info, phase) for info in graph.segments[entry.host].inputs)
    for bridge in deployment.bridges:
        info = bridge.view.tensor
        (read if is_inbound(bridge) else made).append((info, of_segment[bridge.segment]))
        if bridge.cut:
            cuts[info.name] = divide_up(work.bits_of(bridge), 8)
    # A tensor is there from the first bridge that fills some of it.
    firsts = {info.name: (info, phase) for info, phase in sorted(made, key=lambda one: -one[1])}
    lasts = {info.name: phase for info, phase in sorted(read, key=lambda one: one[1])}
    changes = [0] * (last + 1)
    for name, (info, first) in firsts.items():
        if lasts.get(name, 0) > first and _size(info):
            size = cuts.get(name) or _size(info) * numpy_dtype(info.data_type).itemsize
            changes[first] += size
            changes[lasts[name]] -= size
    return max(accumulate(changes))
