"""Joining the CTG, its layout and its routing into a Deployment."""

from collections import defaultdict

from maptools.core.array import without_errors
from maptools.core.artifact import Artifact
from maptools.core.geometry import LogicalTile, PhysicalTile
from maptools.core.programs import batch_of
from maptools.core.regions import Rect
from maptools.core.shapes import output_size
from maptools.core.stage_arguments import as_mapping
from maptools.core.stage_table import require_stage
from maptools.deploy.inputs import Inputs
from maptools.deploy.tables import router_tables
from maptools.support.progress import Progress, silent
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, Connection, CTGTile
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.geometry_pb2 import Rectangle
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import Stage

_TILES_A_ROUND = 4096


def deploy(mapping: Mapping | Artifact, progress: Progress = silent) -> Deployment:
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
    sent = defaultdict(list)
    for connection in ctg.connections:
        if connection.kind != CONNECTION_KIND_MERGE:
            sent[connection.sources[0]].append(connection)
    deployment = Deployment(
        mesh=mapping.layout.mesh,
        crossbar=mapping.chip.crossbar,
        inputs=mapping.origin_graph.inputs,
        outputs=mapping.origin_graph.outputs,
        schedule=graph.schedule,
        bridges=graph.bridges,
        programs=ctg.programs,
        batch=batch_of(ctg.programs, mapping.provenance.options),
    )
    if mapping.HasField("quantization"):
        deployment.precision.CopyFrom(mapping.chip.precision)
        deployment.precision.weight_bits = mapping.quantization.weight_bits
        deployment.precision.activation_bits = mapping.quantization.activation_bits
        if mapping.chip.HasField("array"):
            deployment.array.CopyFrom(without_errors(mapping.chip.array))
    inputs = Inputs(mapping, graph.bridges, channels)
    for number, tile in enumerate(ctg.tiles):
        if not number % _TILES_A_ROUND:
            progress("deploying", number, len(positions))
        added = deployment.tiles.add(segment=tile.segment, program=tile.program)
        added.position.x, added.position.y = positions[number]
        # A message that is given as a keyword is encoded and decoded, which takes far longer.
        added.id.CopyFrom(tile.id)
        added.config.CopyFrom(tile.config)
        added.MergeFromString(inputs.encoded(tile))
        if number in sent:
            outputs = sorted(sent[number], key=lambda connection: channels[connection.id])
            added.output_channels.extend(channels[connection.id] for connection in outputs)
            added.output_pixels.extend(_output_pixels(tile, outputs))
        if tile.bridge_taps:
            added.bridge_taps.extend(tile.bridge_taps)
        for sums in ("sums_input", "sums_output"):
            if tile.HasField(sums):
                setattr(added, sums, getattr(tile, sums))
    deployment.routers.extend(router_tables(ctg, mapping.routing, positions))
    progress("deploying", len(positions), len(positions))
    return deployment


def _output_pixels(root: CTGTile, outputs: list[Connection]) -> list[Rectangle]:
    if not any(connection.HasField("pixels") for connection in outputs):
        return []
    whole = Rect.whole(output_size(root.config.op)).to_message()
    return [each.pixels if each.HasField("pixels") else whole for each in outputs]
