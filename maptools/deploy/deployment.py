"""Joining the CTG, its layout and its routing into a Deployment."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from maptools.core.array import without_errors
from maptools.core.artifact import Artifact
from maptools.core.format import needs_unsigned
from maptools.core.geometry import LogicalTile, PhysicalTile
from maptools.core.programs import batch_of
from maptools.core.regions import Rect
from maptools.core.shapes import output_size
from maptools.core.stage_arguments import as_mapping
from maptools.core.stage_table import require_stage
from maptools.deploy.tables import router_tables
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, Connection, CTGTile, SourcePart, StreamSource
from maptools.v1.deployment_pb2 import AssembledInput, Deployment, InputPart, TileInput
from maptools.v1.geometry_pb2 import Rectangle
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import Stage


def deploy(mapping: Mapping | Artifact) -> Deployment:
    """Return the Deployment of a mapping that is legal up to its routing."""
    mapping = as_mapping(mapping)
    for stage in (Stage.STAGE_TILE, Stage.STAGE_PLACE, Stage.STAGE_ROUTE):
        require_stage(mapping, stage, "to deploy it")
    ctg = mapping.ctg
    graph = ctg if ctg.programs else mapping.device_graph
    placed = {
        LogicalTile.from_message(placement.logical): PhysicalTile.from_message(placement.physical)
        for placement in mapping.layout.placements
    }
    positions = [placed[LogicalTile.from_message(tile.id)] for tile in ctg.tiles]
    channels = {route.connection: route.virtual_channel for route in mapping.routing.routes}
    connections = {connection.id: connection for connection in ctg.connections}
    sent = defaultdict(list)
    for connection in ctg.connections:
        if connection.kind != CONNECTION_KIND_MERGE:
            sent[connection.sources[0]].append(connection)

    def source(given: StreamSource | SourcePart) -> dict[str, Any]:
        if given.HasField("bridge"):
            return {"bridge": given.bridge}
        return {"virtual_channel": channels[given.connection]}

    def tile_input(stream: StreamSource) -> TileInput:
        if not stream.HasField("assembled"):
            return TileInput(**source(stream))
        parts = [InputPart(pixels=part.pixels, **source(part)) for part in stream.assembled.parts]
        return TileInput(assembled=AssembledInput(parts=parts))

    def top(given: StreamSource | SourcePart) -> int:
        if given.HasField("bridge"):
            return graph.bridges[given.bridge].quant.max
        return ctg.tiles[connections[given.connection].sources[0]].config.tqc.output_max

    def read_alike(streams: Sequence[StreamSource]) -> list[TileInput]:
        tops = [top(part) for stream in streams for part in stream.assembled.parts or [stream]]
        inputs = list(map(tile_input, streams))
        for each in inputs:
            each.is_unsigned = needs_unsigned(max(tops), mapping)
        return inputs

    deployment = Deployment(
        mesh=mapping.layout.mesh,
        crossbar=mapping.chip.crossbar,
        inputs=mapping.origin_graph.inputs,
        outputs=mapping.origin_graph.outputs,
        schedule=graph.schedule,
        bridges=graph.bridges,
        programs=ctg.programs,
        batch=batch_of(ctg.programs, mapping.provenance.options),
        routers=router_tables(ctg, mapping.routing, positions),
    )
    if mapping.HasField("quantization"):
        deployment.precision.CopyFrom(mapping.chip.precision)
        deployment.precision.weight_bits = mapping.quantization.weight_bits
        deployment.precision.activation_bits = mapping.quantization.activation_bits
        if mapping.chip.HasField("array"):
            deployment.array.CopyFrom(without_errors(mapping.chip.array))
    for number, tile in enumerate(ctg.tiles):
        outputs = sorted(sent[number], key=lambda connection: channels[connection.id])
        deployment.tiles.add(
            position=positions[number].to_message(),
            id=tile.id,
            segment=tile.segment,
            config=tile.config,
            cast_inputs=read_alike(tile.cast_inputs),
            gather_input=read_alike([tile.gather_input])[0]
            if tile.HasField("gather_input")
            else None,
            output_channels=[channels[connection.id] for connection in outputs],
            output_pixels=_output_pixels(tile, outputs),
            bridge_taps=tile.bridge_taps,
            program=tile.program,
            sums_input=tile.sums_input if tile.HasField("sums_input") else None,
            sums_output=tile.sums_output if tile.HasField("sums_output") else None,
        )
    return deployment


def _output_pixels(root: CTGTile, outputs: list[Connection]) -> list[Rectangle]:
    if not any(connection.HasField("pixels") for connection in outputs):
        return []
    whole = Rect.whole(output_size(root.config.op)).to_message()
    return [each.pixels if each.HasField("pixels") else whole for each in outputs]
