"""The closed-form bound on the rate: no part can work for more than all of the time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from maptools.core.geometry import MeshEdge
from maptools.core.shapes import pixels
from maptools.core.tile_inputs import bridge_of
from maptools.core.workload import Wire, Workload
from maptools.v1.analysis_pb2 import ResourceUse

Part = TypeVar("Part")

_WIRE_NAMES = {
    "link": "the link from {source} to {target}",
    "merge_link": "the merge link from {source} to {target}",
    "send_port": "the local port out of the tile at {source}",
    "receive_port": "the local port into the tile at {source}",
}


def busiest_parts(work: Workload) -> list[ResourceUse]:
    """Return the busiest part of each kind, busiest first."""
    return [tied[0] for tied in busiest_ties(work)]


def busiest_ties(work: Workload) -> list[list[ResourceUse]]:
    """Return for each kind of part all that work longest, with the busiest kind first."""
    kinds = [list(_busiest_tiles(work)), *_busiest_wires(work), list(_busiest_bridges(work))]
    return sorted(filter(None, kinds), key=lambda tied: -tied[0].busy_seconds)


def is_tie(seconds: float, other: float) -> bool:
    """Equal times can differ in their last bits, as they are products of other factors."""
    return math.isclose(seconds, other, rel_tol=1e-9)


def _longest(seconds: Mapping[Part, float]) -> list[Part]:
    most = max(seconds.values(), default=0)
    tied = (part for part, time in seconds.items() if time and is_tie(time, most))
    return sorted(tied, key=lambda part: -seconds[part])


def _busiest_tiles(work: Workload) -> Iterator[ResourceUse]:
    for number in _longest({n: tile.busy_seconds for n, tile in enumerate(work.tiles)}):
        tile = work.tiles[number]
        yield ResourceUse(
            tile=tile.at.to_message(),
            busy_seconds=tile.busy_seconds,
            layers=[tile.message.id.layer],
            description=f"the tile at {tile.at}{work.where}",
            program=work.program,
        )


def _busiest_wires(work: Workload) -> Iterator[list[ResourceUse]]:
    cycles: Counter[Wire] = Counter()
    layers = defaultdict(set)
    for flow in work.flows:
        load = flow.packets * work.timing.cycles(flow.packet_bits)
        layer = work.tiles[flow.sender].message.id.layer
        for wire, _ in flow.wires:
            cycles[wire] += load
            layers[wire].add(layer)
    for kind in _WIRE_NAMES:
        seconds = {w: n * work.timing.cycle_seconds for w, n in cycles.items() if w.kind == kind}
        yield [_wire_use(wire, seconds[wire], layers[wire], work) for wire in _longest(seconds)]


def _wire_use(wire: Wire, seconds: float, layers: set[int], work: Workload) -> ResourceUse:
    kind, source, target = wire
    place: dict[str, Any] = {
        kind: (source if source == target else MeshEdge(source, target)).to_message()
    }
    description = _WIRE_NAMES[kind].format(source=source, target=target) + work.where
    return ResourceUse(
        busy_seconds=seconds,
        layers=sorted(layers),
        description=description,
        program=work.program,
        **place,
    )


def _busiest_bridges(work: Workload) -> Iterator[ResourceUse]:
    seconds = {
        bridge.id: bridge.view.images * pixels(bridge.view.shape) * work.timing.bridge_pixel_seconds
        for bridge in work.bridges
    }
    for bridge in _longest(seconds):
        readers = {
            tile.message.id.layer
            for tile in work.tiles
            for source in (*tile.message.cast_inputs, tile.message.gather_input)
            if bridge_of(source) == bridge
        }
        yield ResourceUse(
            bridge=bridge,
            busy_seconds=seconds[bridge],
            layers=sorted(readers),
            description=f"bridge {bridge} from the host",
            program=work.program,
        )
