"""What crosses the bus and the links between chips, and the cells that are written again."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from maptools.v1.system_pb2 import Writing
from maptools.verify.device import is_inbound, values_of
from maptools.verify.programs import segment_programs
from maptools.verify.workload import Workload


class Way(NamedTuple):
    """One direction, for one frame. Each counts by device segment."""

    converted: Counter[int]
    bus_bits: Counter[int]
    link_bits: Counter[int]


def transfers(work: Workload, chips: int) -> tuple[Way, Way]:
    """Return what enters the segments, and what leaves them. Any program's `work` will do."""
    inward, outward = (Way(Counter(), Counter(), Counter()) for _ in range(2))
    bridges = work.deployment.bridges
    phases = [program // chips for program in segment_programs(work.deployment.tiles)]
    makers = {one.view.tensor.name: one for one in bridges if one.cut and not is_inbound(one)}
    parked = {}
    for bridge in bridges:
        bits, segment = work.bits_of(bridge), bridge.segment
        if not bridge.cut:
            way = inward if is_inbound(bridge) else outward
            way.converted[segment] += values_of(bridge)
            way.bus_bits[segment] += bits
        elif is_inbound(bridge):
            maker = makers[bridge.view.tensor.name]
            if phases[maker.segment] < phases[segment]:
                inward.bus_bits[segment] += bits
                parked[maker.id] = maker
            else:
                inward.link_bits[segment] += bits
                outward.link_bits[maker.segment] += bits
    for maker in parked.values():
        outward.bus_bits[maker.segment] += work.bits_of(maker)
    return inward, outward


def rewritten(works: Sequence[Workload], chips: int) -> dict[int, Workload]:
    """Return the programs that share their chip with another, by number."""
    return {at: work for at, work in enumerate(works) if at % chips + chips < len(works)}


def weights_held(work: Workload) -> int:
    return sum(tile.rows * tile.columns for tile in work.tiles)


def write_seconds(work: Workload, writing: Writing) -> float:
    waiting = sorted(min(tile.rows, work.array.height) for tile in work.tiles)
    at_once = writing.tiles_at_once or len(waiting)
    # A round takes as long as its first tile.
    return sum(waiting[::-at_once]) * writing.row_seconds


def most_writes(programs: dict[int, Workload], chips: int) -> int:
    """Every tile uses its first cell, so that is written whenever a program has a tile there."""
    uses = Counter((at % chips, tile.place) for at, work in programs.items() for tile in work.tiles)
    return max(uses.values(), default=0)
