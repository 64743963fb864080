"""What each cluster takes of a chip, and sends to the others, before any tile is built."""

from functools import cache

from maptools.core.limits import MAX_TILES
from maptools.core.programs import ClusterLoad
from maptools.core.regions import pack_positions
from maptools.core.shapes import layer_images, output_size, pixels, sides
from maptools.support.errors import check_limit
from maptools.tiling.clusters import Clusters
from maptools.tiling.cuts import tiles_of_one_copy
from maptools.v1.mapping_pb2 import Mapping


def cluster_loads(mapping: Mapping, max_tiles: int = MAX_TILES) -> list[ClusterLoad]:
    """Return them in the order of the CTG, with the copies and packs of the Replication."""
    device, chip, loads = mapping.device_graph, mapping.chip, []
    plans = {(plan.layer, plan.channels.first): plan for plan in mapping.replication.clusters}
    images, tiles_of, total = layer_images(device), cache(tiles_of_one_copy), 0
    for cluster in Clusters(device, chip.crossbar.cols, max_tiles).all:
        layer, plan = cluster.layer, plans.get((cluster.layer.id, cluster.first))
        positions = pack_positions(layer.config.conv, sides(plan.pack) if plan else (1, 1))
        tiles = tiles_of(cluster.inputs, positions, chip.crossbar.rows, chip.streams_per_tile)
        tiles *= (len(plan.row_cuts) + 1) * (len(plan.column_cuts) + 1) if plan else 1
        check_limit("the number of tiles", total := total + tiles, max_tiles, "chip.crossbar")
        (height, width), channels = output_size(layer.config), images[layer.id] * cluster.width
        read = (part.source for part in (*cluster.inputs, cluster.addend) if part)
        loads.append(
            ClusterLoad(
                layer.id,
                cluster.first,
                tiles,
                values=channels * height * width,
                sums=channels * pixels(layer.config.conv.output_size),
                sources=frozenset(source.number for source in read if not source.is_bridge),
            )
        )
    return loads
