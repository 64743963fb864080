"""The earlier stages as a stripped artifact's Deployment implies them, so their checks serve it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from maptools.core import limits
from maptools.core.enums import enum_words
from maptools.v1.chip_pb2 import ActivationModes, Chip
from maptools.v1.ctg_pb2 import CTG, AssembledSource, Connection, SourcePart, StreamSource
from maptools.v1.deployment_pb2 import DeployedTile, Deployment, InputPart, TileInput
from maptools.v1.geometry_pb2 import ChannelRange, MeshEdge, PhysicalTile
from maptools.v1.graph_pb2 import Box, DeviceGraph
from maptools.v1.noc_pb2 import Layout, Placement, Routing
from maptools.v1.operator_pb2 import ActivationMode
from maptools.verify.connections import CAST, GATHER, MERGE, load_of
from maptools.verify.device import is_inbound, width_of
from maptools.verify.mesh import Link
from maptools.verify.programs import segment_programs
from maptools.verify.streams import Read, Reads
from maptools.verify.tables import Sender, Tables
from maptools.verify.tiles import clusters_of, columns_of, is_final, is_root


def ablest_chip(deployment: Deployment) -> Chip:
    """Return a chip with no limit but the deployment's crossbar."""
    modes = map(ActivationMode.ValueType, enum_words(ActivationMode.DESCRIPTOR))
    return Chip(
        crossbar=deployment.crossbar,
        streams_per_tile=limits.MAX_STREAMS_PER_TILE,
        activations=ActivationModes(modes=modes),
        input_dilation=True,
        array=deployment.array if deployment.HasField("array") else None,
    )


def rebuild_layout(deployment: Deployment) -> Layout:
    placements = [Placement(logical=tile.id, physical=tile.position) for tile in deployment.tiles]
    return Layout(mesh=deployment.mesh, placements=placements)


def _frame(deployment: Deployment) -> CTG:
    """The rebuilt DeviceGraph has all the Deployment's bridges, so origins must count among those.

    A bridge to the host stands for itself, and one to the device for the first of its origin.
    """
    ctg = CTG(
        programs=deployment.programs, bridges=deployment.bridges, schedule=deployment.schedule
    )
    firsts: dict[int, int] = {}
    for bridge in ctg.bridges:
        if bridge.HasField("origin"):
            first = firsts.setdefault(bridge.origin, bridge.id)
            is_part = not is_inbound(bridge) and ctg.bridges[first].view == bridge.view
            bridge.origin = bridge.id if is_part and not is_inbound(ctg.bridges[first]) else first
    return ctg


def _undivided(ctg: CTG) -> list[int]:
    """Return for each segment the DeviceGraph's. Programs that follow at once share one."""
    programs = segment_programs(ctg.tiles)
    kinds = [entry.device if entry.HasField("device") else None for entry in ctg.schedule]
    adjacent = set(pairwise(kinds))
    is_new = (
        programs[at - 1] == programs[at] or (at - 1, at) not in adjacent
        for at in range(1, len(programs))
    )
    return list(accumulate(is_new, initial=0))


def rebuild_traffic(deployment: Deployment, tables: Tables) -> tuple[CTG, Routing]:
    ctg, routing = _frame(deployment), Routing()
    connections: dict[Sender, Connection] = {}

    def connect(kind: int, links: Iterable[Link], channel: int = 0) -> Connection:
        number = len(ctg.connections)
        edges = [
            MeshEdge(source=PhysicalTile(x=x, y=y), target=PhysicalTile(x=to_x, y=to_y))
            for (x, y), (to_x, to_y) in links
        ]
        routing.routes.add(connection=number, edges=edges, virtual_channel=channel)
        return ctg.connections.add(id=number, kind=kind)

    def origin(kind: int, tile: DeployedTile, part: TileInput | InputPart) -> dict[str, Any]:
        if not part.HasField("virtual_channel"):
            return {"bridge": part.bridge} if part.HasField("bridge") else {}
        sender = tables.heard(tile, part.virtual_channel)
        if sender not in connections:
            connections[sender] = connect(kind, tables.packet_links[sender], sender.channel)
            connections[sender].sources.append(sender.tile)
            if sender in tables.pixels:
                connections[sender].pixels.CopyFrom(tables.pixels[sender])
        connections[sender].targets.append(len(ctg.tiles))
        return {"connection": connections[sender].id}

    def source(kind: int, tile: DeployedTile, stream: TileInput) -> StreamSource:
        if not stream.HasField("assembled"):
            return StreamSource(**origin(kind, tile, stream))
        parts = [
            SourcePart(pixels=part.pixels, **origin(kind, tile, part))
            for part in stream.assembled.parts
        ]
        return StreamSource(assembled=AssembledSource(parts=parts))

    for tile in deployment.tiles:
        casts = [source(CAST, tile, stream) for stream in tile.cast_inputs]
        gather = source(GATHER, tile, tile.gather_input) if tile.HasField("gather_input") else None
        ctg.tiles.add(
            id=tile.id,
            config=tile.config,
            segment=tile.segment,
            cast_inputs=casts,
            gather_input=gather,
            bridge_taps=tile.bridge_taps,
            program=tile.program,
            sums_input=tile.sums_input if tile.HasField("sums_input") else None,
            sums_output=tile.sums_output if tile.HasField("sums_output") else None,
        )
    for root, *others in clusters_of(ctg.tiles):
        if others:
            merge = connect(MERGE, tables.merge_links[root])
            merge.sources.extend(others)
            merge.targets.append(root)
    for connection in ctg.connections:
        # A rectangle too large for the field is refused before its load is read.
        connection.load = min(load_of(connection, ctg), 2**64 - 1)
    return ctg, routing


def rebuild_device(deployment: Deployment, ctg: CTG, by_tile: Sequence[Reads]) -> DeviceGraph:
    """Believe the first tile that speaks of each thing; the checks compare the others with it."""
    device, segments = DeviceGraph(bridges=deployment.bridges), _undivided(ctg)
    for bridge in device.bridges:
        if bridge.segment < len(segments):  # another check names one that is not
            bridge.segment = segments[bridge.segment]
    reads: dict[tuple[int, bool], set[Read]] = defaultdict(set)
    for tile, own in zip(ctg.tiles, by_tile, strict=True):
        for read in own:
            reads[tile.id.layer, read.is_gather].add(read)
    tapped = set()
    for tile in sorted(
        ctg.tiles, key=lambda tile: (tile.id.layer, columns_of(tile), not is_final(tile))
    ):
        layer, config = tile.id.layer, tile.config
        if layer == len(device.operators):
            tqc = config.tqc if config.HasField("tqc") else None
            device.operators.add(
                id=layer, config=config.op, segment=segments[tile.segment], tqc=tqc
            )
        elif is_root(tile) and config.HasField("tqc"):
            whole = device.operators[layer].tqc
            known = len(whole.rescales) - columns_of(tile)[0]  # from copies
            whole.rescales.extend(config.tqc.rescales[known:])
            whole.gather_multipliers.extend(config.tqc.gather_multipliers[known:])
        for tap in tile.bridge_taps:
            if tap.bridge not in tapped:
                tapped.add(tap.bridge)
                first = max(0, columns_of(tile)[0] + tap.columns.first - tap.offset)
                end = first + width_of(deployment.bridges[tap.bridge].channels)
                box = Box(layer=layer, channels=ChannelRange(first=first, end=end))
                device.outputs.add(bridge=tap.bridge, box=box)
    for op in device.operators:
        op.inputs.extend(_boxes(reads[op.id, False]))
        op.addends.extend(_boxes(reads[op.id, True]))
    return device


def _boxes(reads: Iterable[Read]) -> list[Box]:
    boxes, reached = [], 0
    for read in sorted(reads):
        if read.end > reached:
            shift = read.start - read.first
            box = Box(channels=ChannelRange(first=reached + shift, end=read.end + shift))
            setattr(box, read.source.kind, read.source.id)
            boxes.append(box)
            reached = read.end
    return boxes
