"""What the user should be told of a split between host and device."""

from maptools.core.operator_work import multiply_adds, uncounted
from maptools.dispatch.products import NOT_ASKED_FOR
from maptools.support.text import some
from maptools.v1.graph_pb2 import DeviceGraph, HostGraph, OriginGraph
from maptools.v1.mapping_pb2 import Warning
from maptools.v1.options_pb2 import STAGE_DISPATCH

_MOST_NAMED = 3
# The share of the model's work that --fc device must move to be worth offering.
_WORTH_MOVING = 0.01


def dispatch_warnings(origin: OriginGraph, host: HostGraph, device: DeviceGraph) -> list[Warning]:
    no_conv, on_host = _no_conv(origin, host, device), _work_on_host(origin, host)
    told = {}
    if no_conv:
        told["no_conv_on_tiles"] = "; ".join(filter(None, (no_conv, on_host)))
    elif on_host:
        told["most_work_on_host"] = on_host
    # Otherwise the user knows already that the device's figures are not the model's.
    elif names := [origin.operators[key].name for key in uncounted(origin)]:
        told["work_not_counted"] = (
            "the device's share of the multiply-adds leaves out host operators whose work is "
            f"known only when they run: {some(names)}"
        )
    return [Warning(stage=STAGE_DISPATCH, code=code, message=text) for code, text in told.items()]


def _no_conv(origin: OriginGraph, host: HostGraph, device: DeviceGraph) -> str | None:
    convs = [entry for entry in host.operators if "Conv" in entry.op.op_type]
    has_weights = not all(layer.config.conv.identity for layer in device.operators)
    all_on_host = convs and len(convs) == sum("Conv" in op.op_type for op in origin.operators)
    if has_weights and not all_on_host:
        return None
    cause = "the model has none"
    if convs:
        cause = f"{convs[0].op.name!r} is on the host, because {convs[0].reason}"
    effect = "" if has_weights else ", so the figures say nothing of the model's work"
    return f"no Conv runs on a tile{effect}; {cause}"


def _work_on_host(origin: OriginGraph, host: HostGraph) -> str | None:
    work = multiply_adds(origin)
    entries = [entry for entry in host.operators if entry.op.id in work]
    entries.sort(key=lambda entry: (-work[entry.op.id], entry.op.id))
    total, left = sum(work.values()), sum(work[entry.op.id] for entry in entries)
    if 2 * left <= total:
        return None
    named = [f"{e.op.name!r} ({_percent(work[e.op.id], total)})" for e in entries[:_MOST_NAMED]]
    message = f"the host does {_percent(left, total)} of the model's multiply-adds, in "
    if len(entries) > _MOST_NAMED:
        message += f"{len(entries):,} operators, of which the largest are "
    message += " and ".join(filter(None, (", ".join(named[:-1]), named[-1])))
    movable = sum(work[entry.op.id] for entry in entries if entry.reason == NOT_ASKED_FOR)
    if movable >= _WORTH_MOVING * total:
        share = _percent(total - left + movable, total)
        message += f"; with --fc device, tiles would do {share} of them"
    return message


def _percent(part: int, whole: int) -> str:
    """Only all is 100.0%, and nothing is 0.0%."""
    if 1000 * part < whole:
        return "under 0.1%"
    return "over 99.9%" if 0 < 1000 * (whole - part) < whole else f"{part / whole:.1%}"
