"""Running the partition stage, and offering it where a model does not fit."""

from maptools.core.errors import FitError
from maptools.core.programs import Room, has_faults, latest_ends, room_of
from maptools.core.timing import ChipTiming
from maptools.partition import partition
from maptools.partition.stage import remedies
from maptools.pipeline.replicate import Build
from maptools.tiling.loads import cluster_loads
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import Stage

# Each time that clusters cannot be fitted between the faults, a program gives up this share.
_SHRINK = 0.04


def partitioned(mapping: Mapping, build: Build, max_tiles: int) -> Mapping:
    """Return a copy with a Partition. On a chip with faults it is also placed, to be sure of it."""
    chip, origin = mapping.chip, mapping.origin_graph
    loads, room = cluster_loads(mapping, max_tiles), room_of(chip)
    timing, options = ChipTiming(chip, mapping.quantization), mapping.provenance.options
    names = [info.name for info in (*origin.inputs, *origin.tensors, *origin.constants)]
    names += [bridge.view.tensor.name for bridge in mapping.device_graph.bridges]
    for layer in mapping.device_graph.operators:
        names += layer.config.conv.weights, layer.config.bias, layer.tqc.table.param
    while True:
        trial = Mapping(partition=partition(loads, room, timing, options, names, has_faults(chip)))
        trial.MergeFrom(mapping)
        try:
            if has_faults(chip):
                build(trial, Stage.STAGE_PLACE)
        except FitError as error:
            if error.field != "mesh" or room.tiles == 1:
                raise
            tiles = min(room.tiles, sum(load.tiles for load in loads))
            tiles -= max(int(_SHRINK * tiles), 1)
            room = Room(tiles, min(room.cluster, tiles))
        else:
            return trial


def with_remedies(error: FitError, mapping: Mapping) -> FitError:
    """Add to the placer's refusal what several programs would take."""
    if error.field != "mesh" or mapping.HasField("partition") or not mapping.chip.HasField("mesh"):
        return error
    sizes = [load.tiles for load in cluster_loads(mapping)]
    capacity = room_of(mapping.chip).for_clusters(sizes)
    if not capacity or (programs := len(latest_ends(sizes, capacity))) == 1:
        return error
    return FitError(
        f"{error.message}. On this mesh {remedies(programs, 1, has_faults(mapping.chip))}",
        error.field,
    )
