"""Taking the runtime through the entries of the manifest."""

from functools import cache

import numpy as np

from maptools.v1 import graph_pb2
from tests.runtimes.reference import host
from tests.runtimes.reference.checks import check
from tests.runtimes.reference.chip import Segment
from tests.runtimes.reference.loader import dtype, load
from tests.runtimes.reference.mistakes import Refused, Stuck, need, planted, wrap, wrong
from tests.runtimes.vectors import ADC_VECTORS, FOLDER, REFUSED, UNSOUND, VECTORS, content

ENTRIES = {entry["name"]: entry for entry in VECTORS + ADC_VECTORS + REFUSED + UNSOUND}
_WITH_ADCS, _REFUSED, _UNSOUND = (
    {entry["name"] for entry in group} for group in (ADC_VECTORS, REFUSED, UNSOUND)
)


def _tensors(infos, entries):
    return {
        info.name: np.frombuffer(content(entry), dtype(info.data_type))
        for info, entry in zip(infos, entries, strict=True)
    }


def _run_device(deployment, params, number, has_adcs, tensors, streams, seen):
    bridges = [bridge for bridge in deployment.bridges if bridge.segment == number]
    inbound = [b for b in bridges if b.direction == graph_pb2.BRIDGE_DIRECTION_TO_DEVICE]
    for bridge in inbound:
        name = bridge.view.tensor.name
        need(name in tensors, "a tensor")
        if not bridge.cut:
            streams[bridge.id] = host.send(bridge, tensors[name])
            if wrong("a tensor is quantized once for all its bridges"):
                first = next(b for b in inbound if b.view.tensor.name == name)
                streams[bridge.id] = np.resize(streams[first.id], streams[bridge.id].shape)
        elif wrong("a cut is dropped after its first reader"):
            streams[bridge.id] = tensors.pop(name)
        else:
            streams[bridge.id] = tensors[name]
    Segment(deployment, params, number, has_adcs, streams, seen).run()
    for bridge in bridges:
        if bridge in inbound:
            continue
        need(bridge.id in streams, "a bridge to the host")
        stream = streams[bridge.id]
        if not bridge.cut:
            host.receive(bridge, stream, tensors)
            continue
        if bridge.cut == graph_pb2.CUT_KIND_STREAM and wrong("a cut saturates to a signed byte"):
            stream = stream.clip(-128, 127)
        if wrong("every cut is kept in bytes"):
            stream = wrap(stream, 8)
        tensors[bridge.view.tensor.name] = stream
    if wrong("a cut lasts for one segment"):
        for bridge in deployment.bridges:
            if bridge.cut and bridge.segment < number:
                tensors.pop(bridge.view.tensor.name, None)


def run(vector, seen):
    """Return the vector's files that the runtime gets wrong. `seen` gets the tiles' values."""
    mapping, params = load(FOLDER / vector["artifact"])
    deployment, has_adcs = mapping.deployment, vector["name"] in _WITH_ADCS
    tensors, streams = _tensors(deployment.inputs, vector["inputs"]), {}
    schedule, expected = list(deployment.schedule), list(vector["outputs"])
    if wrong("host segments run after all device segments"):
        schedule.sort(key=lambda entry: entry.HasField("host"))
    for entry in schedule:
        if entry.HasField("device"):
            _run_device(deployment, params, entry.device, has_adcs, tensors, streams, seen)
        else:
            replay = vector["host_segments"][entry.host]
            expected += replay["inputs"]
            tensors |= _tensors(mapping.host_graph.segments[entry.host].outputs, replay["outputs"])
    found = [(entry, tensors[entry["name"]]) for entry in expected]
    for entry in vector["bridges"]:
        has_sums = deployment.bridges[entry["id"]].cut == graph_pb2.CUT_KIND_PARTIAL_SUMS
        found.append((entry, streams[entry["id"]].astype("<i4" if has_sums else "i1")))
    return [entry["file"] for entry, values in found if values.tobytes() != content(entry)]


def passes(name):
    """Any other exception is a fault of this runtime, and must not pass for a caught mistake."""
    try:
        if name in _REFUSED | _UNSOUND:
            mapping, params = load(FOLDER / ENTRIES[name]["artifact"])
            if name in _UNSOUND:
                check(mapping.deployment, params)
            return False
        return not run(ENTRIES[name], {})
    except Refused:
        return name in _REFUSED | _UNSOUND
    except Stuck:
        return False


@cache
def _reached():
    reached = {}
    for name in ENTRIES:
        with planted() as asked:
            # One that fails without a mistake would seem to catch them all.
            reached[name] = set(asked) if passes(name) else set()
    return reached


def reaching(mistake):
    """Return the names of the entries whose work passes that mistake's switch."""
    return [name for name, asked in _reached().items() if mistake in asked]
