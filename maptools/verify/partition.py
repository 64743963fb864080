"""The Partition is sound by itself, and the tiles lie in just the programs that it plans."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from maptools.core import limits
from maptools.core.params import ModelParams
from maptools.v1.ctg_pb2 import CTG
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.operator_pb2 import OperatorConfig
from maptools.v1.options_pb2 import CompileOptions
from maptools.v1.partition_pb2 import Partition
from maptools.verify.onnx_graphs import tensors_by_name
from maptools.verify.operators import size_of
from maptools.verify.problems import Problems, at_most, in_turn, problem, quoted, same_lists
from maptools.verify.programs import check_turns
from maptools.verify.tiles import Tile, columns_of, tile_label, uncut_clusters

# A layer, the first channel of one of its clusters, and a number of that cluster's tiles.
_Start = tuple[int, int, int]
_FIELD = "partition.programs"


def _starts(partition: Partition) -> list[_Start]:
    return [(plan.layer, plan.channel, plan.tile) for plan in partition.programs]


def _spelled(start: _Start) -> str:
    return "tile {2} of the cluster at channel {1} of layer {0}".format(*start)


def check_partition(
    mapping: Mapping,
    layers: Sequence[OperatorConfig],
    params: ModelParams,
    options: CompileOptions | None,
) -> Problems:
    plans = mapping.partition.programs
    return in_turn(
        at_most(len(plans), limits.MAX_TILES, _FIELD, "the number of programs"),
        check_turns([plan.program for plan in plans], options, _FIELD),
        _check_starts(mapping, layers),
        _check_prefix(mapping, params) if plans else (),
    )


def _check_starts(mapping: Mapping, layers: Sequence[OperatorConfig]) -> Problems:
    replicated = {
        (plan.layer, plan.channels.first)
        for plan in mapping.replication.clusters
        if plan.row_cuts or plan.column_cuts or size_of(plan.pack) != (1, 1)
    }
    starts = _starts(mapping.partition)
    for number, start in enumerate(starts):
        layer, channel, tile = start
        field, label = f"{_FIELD}[{number}]", f"program {number} starts at {_spelled(start)}"
        if layer >= len(layers) or channel >= layers[layer].conv.output_channels:
            yield problem("wrong_id", field, f"{label}, which the device lacks")
        elif start <= starts[number - 1] if number else any(start):
            message = f"{label}; programs start at the very first tile, and then at ever later ones"
            yield problem("wrong_order", field, message)
        elif tile and (layer, channel) in replicated:
            message = f"{label}, and a cluster with copies or a pack cannot be cut"
            yield problem("mismatch", f"{field}.tile", message)


def _check_prefix(mapping: Mapping, params: ModelParams) -> Problems:
    prefix, field = mapping.partition.tensor_prefix, "partition.tensor_prefix"
    if not prefix:
        yield problem("missing", field, "the partition has no prefix for the tensors of its cuts")
        return
    bridged = (bridge.view.tensor.name for bridge in mapping.device_graph.bridges)
    for name in (*tensors_by_name(mapping.origin_graph), *bridged, *params):
        if name.startswith(prefix):
            message = f"{quoted(name)} is no cut, and starts with their prefix {quoted(prefix)}"
            yield problem("duplicate", field, message)
            return


def check_tiles_follow_partition(
    partition: Partition, owner: CTG | Deployment, field: str
) -> Problems:
    """Check sound clusters against a sound partition, which may be empty."""
    planned = [plan.program for plan in partition.programs]
    return in_turn(
        same_lists(owner.programs, planned, f"{field}.programs", "the partition"),
        _check_each_tile(_starts(partition), owner.tiles, f"{field}.tiles") if planned else (),
        _check_names(partition.tensor_prefix, owner, field),
    )


def _places(tiles: Sequence[Tile]) -> Iterator[_Start]:
    for cluster in uncut_clusters(tiles):
        layer, (channel, _) = tiles[cluster[0]].id.layer, columns_of(tiles[cluster[0]])
        yield from ((layer, channel, count) for count in range(len(cluster)))


def _check_each_tile(starts: list[_Start], tiles: Sequence[Tile], field: str) -> Problems:
    places = list(_places(tiles))
    for index, (tile, place) in enumerate(zip(tiles, places, strict=True)):
        if tile.program != (planned := bisect_right(starts, place) - 1):
            message = (
                f"{tile_label(tile)} is in program {tile.program}, "
                f"and the partition plans it for program {planned}"
            )
            yield problem("mismatch", f"{field}[{index}].program", message)
            return
    for start in sorted(set(starts).difference(places)):
        message = f"a program starts at {_spelled(start)}, and there is none such"
        yield problem("mismatch", f"{_FIELD}[{bisect_right(starts, start) - 1}]", message)


def _check_names(prefix: str, owner: CTG | Deployment, field: str) -> Problems:
    for bridge in owner.bridges:
        if (name := bridge.view.tensor.name).startswith(prefix) != bool(bridge.cut) and prefix:
            message = (
                f"bridge {bridge.id} carries {quoted(name)}, "
                f"and just the tensors of cuts start with {quoted(prefix)}"
            )
            yield problem("mismatch", f"{field}.bridges[{bridge.id}].view.tensor.name", message)
