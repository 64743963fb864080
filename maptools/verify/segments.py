"""The CTG's segments, schedule and bridges are those of the DeviceGraph, divided among programs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from maptools.v1.ctg_pb2 import CTG, CTGTile
from maptools.v1.graph_pb2 import Bridge, DeviceGraph, Segment
from maptools.verify.connections import connection_label, inputs_of
from maptools.verify.device import PARTIAL_SUMS, is_inbound
from maptools.verify.problems import Block, Problems, first_flaw, problem, same, same_lists
from maptools.verify.sources import parts_of
from maptools.verify.tiles import tile_label


def check_own_lists(ctg: CTG) -> Problems:
    for name in ("bridges", "schedule"):
        if getattr(ctg, name) and not ctg.programs:
            message = f"the CTG has no programs, so it must not have its own {name}"
            yield problem("unexpected", f"ctg.{name}", message)


def _bridges_used(tile: CTGTile) -> Iterator[tuple[str, int]]:
    for _, path, stream in inputs_of(tile):
        for inner, part in parts_of(stream):
            if part.HasField("bridge"):
                yield path + inner, part.bridge
    for at, tap in enumerate(tile.bridge_taps):
        yield f"bridge_taps[{at}]", tap.bridge


def check_borders(ctg: CTG) -> Problems:
    """Only bridges lead into a segment, and out of it."""
    segments, used = [tile.segment for tile in ctg.tiles], set()
    for connection in ctg.connections:
        # Both the ends and the segments rise.
        ends = (*connection.sources, *connection.targets)
        if segments[first := min(ends)] != segments[last := max(ends)]:
            one, other = (
                f"{tile_label(tile)} in segment {tile.segment} of program {tile.program}"
                for tile in (ctg.tiles[first], ctg.tiles[last])
            )
            message = f"{connection_label(connection)} joins {one} to {other}"
            yield problem("wrong_schedule", f"ctg.connections[{connection.id}].targets", message)
    for index, tile in enumerate(ctg.tiles):
        for path, number in _bridges_used(tile):
            used.add(number)
            if (segment := ctg.bridges[number].segment) != segments[index]:
                message = (
                    f"{tile_label(tile)} is in segment {tile.segment}, "
                    f"and uses bridge {number} of segment {segment}"
                )
                yield problem("wrong_schedule", f"ctg.tiles[{index}].{path}", message)
    for bridge in ctg.bridges if ctg.programs else ():
        if bridge.id not in used and bridge.cut != PARTIAL_SUMS:
            message = f"no tile {'reads' if is_inbound(bridge) else 'fills'} bridge {bridge.id}"
            yield problem("wrong_bridge", f"ctg.bridges[{bridge.id}]", message)


def check_segments(ctg: CTG, device: DeviceGraph) -> Problems:
    """Each device segment is divided into one for each program that has some of its tiles."""
    numbers: dict[tuple[int, int], int] = {}
    wholes = [op.segment for op in device.operators]
    for index, tile in enumerate(ctg.tiles):
        number = numbers.setdefault((wholes[tile.id.layer], tile.program), len(numbers))
        if tile.segment != number:
            message = f"{tile_label(tile)} is in segment {tile.segment}, and its layer in {number}"
            yield problem("wrong_schedule", f"ctg.tiles[{index}].segment", message)
            return


def check_forward(ctg: CTG) -> Problems:
    """Check a schedule that runs each segment once. Programs rise with their segments."""
    entries = [(at, one.device) for at, one in enumerate(ctg.schedule) if one.HasField("device")]
    for (_, earlier), (index, later) in pairwise(entries if ctg.programs else ()):
        if later < earlier:
            message = f"the schedule goes back from device segment {earlier} to {later}"
            yield problem("wrong_schedule", f"ctg.schedule[{index}]", message)


def check_divided_schedule(ctg: CTG, device: DeviceGraph) -> Problems:
    parts = defaultdict(list)
    for segment, layer in {tile.segment: tile.id.layer for tile in ctg.tiles}.items():
        parts[device.operators[layer].segment].append(Segment(device=segment))
    wanted = [
        part
        for entry in device.schedule
        for part in (parts[entry.device] if entry.HasField("device") else [entry])
    ]
    return same_lists(ctg.schedule, wanted, "ctg.schedule", "the DeviceGraph's, once divided")


def check_origins(ctg: CTG, originals: Sequence[Bridge]) -> Problems:
    """Check the bridges that stand for `originals`."""
    seen: set[tuple[int, int]] = set()
    filled: dict[int, list[Block]] = defaultdict(list)
    for bridge in ctg.bridges:
        if not bridge.HasField("origin"):
            continue
        field, label = f"ctg.bridges[{bridge.id}]", f"bridge {bridge.id}"
        if bridge.origin >= len(originals):
            message = f"{label} stands for bridge {bridge.origin}, which the DeviceGraph lacks"
            yield problem("wrong_id", f"{field}.origin", message)
            continue
        if is_inbound(bridge) and (bridge.origin, bridge.segment) in seen:
            message = f"{label} is the second of its origin into segment {bridge.segment}"
            yield problem("duplicate", f"{field}.origin", message)
        seen.add((bridge.origin, bridge.segment))
        filled[bridge.origin].append(((bridge.channels.first, bridge.channels.end),))
        wanted = _share(originals[bridge.origin], bridge)
        yield from same(bridge, wanted, field, label, f"its origin, bridge {bridge.origin}")
    for original in originals if ctg.programs else ():
        whole = ((original.channels.first, original.channels.end),)
        if is_inbound(original) or original.cut:
            continue
        if flaw := first_flaw(filled[original.id], whole):
            count = "too many bridges stand" if flaw.is_surplus else "no bridge stands"
            message = (
                f"{count} for channel {flaw.point[0]} of the DeviceGraph's bridge {original.id}"
            )
            yield problem("wrong_bridge", "ctg.bridges", message)


def _share(original: Bridge, bridge: Bridge) -> Bridge:
    """Return what `bridge` must be. One to the host may have only some of the channels."""
    wanted = Bridge()
    wanted.CopyFrom(original)
    wanted.id, wanted.segment, wanted.origin = bridge.id, bridge.segment, bridge.origin
    start, own = original.channels.first, bridge.channels
    if not is_inbound(original) and start <= own.first and own.end <= original.channels.end:
        wanted.channels.CopyFrom(own)
        if len(scales := original.quant.scales) > 1:
            wanted.quant.scales[:] = scales[own.first - start : own.end - start]
    return wanted
