"""A dry run of one frame: every tensor exists before it is used, and every output at the end."""

from collections import defaultdict
from collections.abc import Sequence

from maptools.core.params import ModelParams
from maptools.core.tensors import tensor_info
from maptools.v1.ctg_pb2 import CTG
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.graph_pb2 import Bridge, DeviceGraph, HostGraph, OriginGraph
from maptools.v1.tensor_pb2 import TensorInfo
from maptools.verify.device import is_inbound, width_of
from maptools.verify.onnx_graphs import check_declared
from maptools.verify.problems import Problems, first_flaw, in_turn, problem, quoted, same


def check_schedule(
    model: OriginGraph | Deployment, host: HostGraph, device: DeviceGraph | CTG, params: ModelParams
) -> Problems:
    """`model` gives the inputs and outputs."""
    return in_turn(
        _check_entries(host, device),
        _check_fills(device.bridges, _field_of(device)),
        _dry_run(model, host, device, params),
    )


def device_segments(device: DeviceGraph | CTG) -> int:
    members = device.tiles if isinstance(device, CTG) else device.operators
    return members[-1].segment + 1 if members else 0


def _field_of(device: DeviceGraph | CTG) -> str:
    return "ctg" if isinstance(device, CTG) else "device_graph"


def _check_entries(host: HostGraph, device: DeviceGraph | CTG) -> Problems:
    owner = _field_of(device)
    counts = {"host": len(host.segments), "device": device_segments(device)}
    waiting = {(kind, number) for kind, count in counts.items() for number in range(count)}
    for index, entry in enumerate(device.schedule):
        kind = str(entry.WhichOneof("kind") or "empty")
        segment = kind, getattr(entry, kind, 0)
        if segment not in waiting:
            message = f"the schedule runs {kind} segment {segment[1]} twice, or there is none such"
            yield problem("wrong_schedule", f"{owner}.schedule[{index}]", message)
        waiting.discard(segment)
    for kind, number in sorted(waiting):
        message = f"the schedule never runs {kind} segment {number}"
        yield problem("wrong_schedule", f"{owner}.schedule", message)
    for bridge in device.bridges:
        if bridge.segment >= counts["device"]:
            message = f"bridge {bridge.id} is in device segment {bridge.segment}, which is empty"
            yield problem("wrong_schedule", f"{owner}.bridges[{bridge.id}].segment", message)


def _check_fills(bridges: Sequence[Bridge], owner: str) -> Problems:
    by_tensor: dict[str, list[Bridge]] = defaultdict(list)
    for bridge in bridges:
        if not is_inbound(bridge):
            by_tensor[bridge.view.tensor.name].append(bridge)
    for name, (first, *others) in by_tensor.items():
        for other in others:
            field, label = f"{owner}.bridges[{other.id}].view", f"bridge {other.id}'s view"
            yield from same(other.view, first.view, field, label, f"bridge {first.id}'s")
        spans = [((bridge.channels.first, bridge.channels.end),) for bridge in by_tensor[name]]
        if flaw := first_flaw(spans, ((0, first.view.shape.channels),)):
            count = "two bridges fill" if flaw.is_surplus else "no bridge fills"
            message = f"{count} channel {flaw.point[0]} of tensor {quoted(name)}"
            yield problem("wrong_bridge", f"{owner}.bridges[{first.id}].channels", message)


def _dry_run(
    model: OriginGraph | Deployment, host: HostGraph, device: DeviceGraph | CTG, params: ModelParams
) -> Problems:
    owner = "origin_graph" if isinstance(model, OriginGraph) else "deployment"
    table = {name: tensor_info(name, array) for name, array in params.items()}
    for index, info in enumerate(model.inputs):
        yield from _produce(info, table, f"{owner}.inputs[{index}]")
    by_segment: dict[int, list[Bridge]] = defaultdict(list)
    for bridge in sorted(device.bridges, key=is_inbound, reverse=True):
        by_segment[bridge.segment].append(bridge)
    filled: dict[str, int] = defaultdict(int)
    for entry in device.schedule:
        if entry.HasField("host"):
            segment, field = host.segments[entry.host], f"host_graph.segments[{entry.host}]"
            for index, info in enumerate(segment.inputs):
                yield from check_declared(info, table, f"{field}.inputs[{index}]")
            for index, info in enumerate(segment.outputs):
                yield from _produce(info, table, f"{field}.outputs[{index}]")
            continue
        for bridge in by_segment[entry.device]:
            info, field = (
                bridge.view.tensor,
                f"{_field_of(device)}.bridges[{bridge.id}].view.tensor",
            )
            if is_inbound(bridge):
                yield from check_declared(info, table, field)
                continue
            filled[info.name] += width_of(bridge.channels)
            if filled[info.name] == bridge.view.shape.channels:
                yield from _produce(info, table, field)
    if not model.outputs:
        yield problem("missing", f"{owner}.outputs", "the model has no outputs")
    for index, info in enumerate(model.outputs):
        yield from check_declared(info, table, f"{owner}.outputs[{index}]")


def _produce(info: TensorInfo, table: dict[str, TensorInfo], field: str) -> Problems:
    if info.name in table:
        yield problem("duplicate", field, f"tensor {quoted(info.name)} is produced twice")
    table[info.name] = info
