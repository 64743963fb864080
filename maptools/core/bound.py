"""The closed-form bound on the rate: no part can work for more than all of the time."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from maptools.core.geometry import MeshEdge
from maptools.core.shapes import pixels
from maptools.core.tile_inputs import bridge_of
from maptools.core.wires import WIRE_KINDS, tile_of
from maptools.core.workload import Workload
from maptools.v1.analysis_pb2 import ResourceUse

_TIE = 1e-9
_WIRE_NAMES = {
    "link": "the link from {source} to {target}",
    "merge_link": "the merge link from {source} to {target}",
    "send_port": "the local port out of the tile at {source}",
    "receive_port": "the local port into the tile at {source}",
}


def busiest_parts(work: Workload) -> list[ResourceUse]:
    """Return the busiest part of each kind, busiest first."""
    return [tied[0] for tied in _busiest(work, 1)]


def busiest_ties(work: Workload) -> list[list[ResourceUse]]:
    """Return for each kind of part all that work longest, with the busiest kind first."""
    return _busiest(work, None)


def is_tie(seconds: float, other: float) -> bool:
    """Equal times can differ in their last bits, as they are products of other factors."""
    return math.isclose(seconds, other, rel_tol=_TIE)


def _busiest(work: Workload, most: int | None) -> list[list[ResourceUse]]:
    tiles, bridges = list(_busiest_tiles(work, most)), list(_busiest_bridges(work, most))
    kinds = [tiles, *_busiest_wires(work, most), bridges]
    return sorted(filter(None, kinds), key=lambda tied: -tied[0].busy_seconds)


def _longest(times: ArrayLike, most: int | None) -> list[int]:
    seconds = np.asarray(times)
    top = seconds.max(initial=0)
    tied = np.flatnonzero((seconds > 0) & (top - seconds <= _TIE * top))
    numbers: list[int] = tied[(-seconds[tied]).argsort(kind="stable")][:most].tolist()
    return numbers


def _busiest_tiles(work: Workload, most: int | None) -> Iterator[ResourceUse]:
    for number in _longest([tile.busy_seconds for tile in work.tiles], most):
        tile = work.tiles[number]
        yield ResourceUse(
            tile=tile.at.to_message(),
            busy_seconds=tile.busy_seconds,
            layers=[tile.message.id.layer],
            description=f"the tile at {tile.at}{work.where}",
            program=work.program,
        )


def _busiest_wires(work: Workload, most: int | None) -> Iterator[list[ResourceUse]]:
    flows, wires, _ = work.crossings
    loads = [flow.packets * work.timing.cycles(flow.packet_bits) for flow in work.flows]
    cycles = np.bincount(wires, np.array(loads, float)[flows], len(work.wires.kind))
    seconds = cycles * work.timing.cycle_seconds
    for kind in range(len(WIRE_KINDS)):
        tied = _longest(seconds * (work.wires.kind == kind), most)
        layers, uses = defaultdict(set), np.isin(wires, tied)
        for wire, flow in zip(wires[uses].tolist(), flows[uses].tolist(), strict=True):
            layers[wire].add(work.tiles[work.flows[flow].sender].message.id.layer)
        yield [_wire_use(wire, float(seconds[wire]), layers[wire], work) for wire in tied]


def _wire_use(wire: int, seconds: float, layers: set[int], work: Workload) -> ResourceUse:
    kind = WIRE_KINDS[work.wires.kind[wire]]
    source, target = tile_of(int(work.wires.source[wire])), tile_of(int(work.wires.target[wire]))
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


def _busiest_bridges(work: Workload, most: int | None) -> Iterator[ResourceUse]:
    seconds = [
        bridge.view.images * pixels(bridge.view.shape) * work.timing.bridge_pixel_seconds
        for bridge in work.bridges
    ]
    for number in _longest(seconds, most):
        bridge = work.bridges[number].id
        readers = {
            tile.message.id.layer
            for tile in work.tiles
            for source in (*tile.message.cast_inputs, tile.message.gather_input)
            if bridge_of(source) == bridge
        }
        yield ResourceUse(
            bridge=bridge,
            busy_seconds=seconds[number],
            layers=sorted(readers),
            description=f"bridge {bridge} from the host",
            program=work.program,
        )
