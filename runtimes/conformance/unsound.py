"""Artifacts with one index or size that the schema forbids. Each docstring goes into the manifest.

Their digests are right, so only a runtime that checks the deployment refuses them.
"""

from collections.abc import Callable

from maptools.v1.deployment_pb2 import DeployedTile
from maptools.v1.mapping_pb2 import Mapping


def _last_root(mapping: Mapping) -> DeployedTile:
    return next(tile for tile in mapping.deployment.tiles[::-1] if tile.config.HasField("tqc"))


def misaligned_param(mapping: Mapping) -> None:
    """A param's offset is no multiple of 64."""
    mapping.params.tensors[0].offset += 4


def repeated_param(mapping: Mapping) -> None:
    """Two params have the same name."""
    mapping.params.tensors.append(mapping.params.tensors[0])


def unknown_param(mapping: Mapping) -> None:
    """A tile's bias is not among the params."""
    _last_root(mapping).config.op.bias = "nowhere"


def tile_off_the_mesh(mapping: Mapping) -> None:
    """A tile stands just east of the mesh."""
    mapping.deployment.mesh.width = max(tile.position.x for tile in mapping.deployment.tiles)


def too_many_rows(mapping: Mapping) -> None:
    """A tile has one row more than the crossbar."""
    mapping.deployment.crossbar.rows = -1 + max(
        sum(run.channels.end - run.channels.first for run in tile.config.xbar_icfg.runs)
        for tile in mapping.deployment.tiles
    )


def too_many_columns(mapping: Mapping) -> None:
    """A tile has one column more than the crossbar."""
    tiles = mapping.deployment.tiles
    mapping.deployment.crossbar.cols = max(tile.config.xbar_num_ochan for tile in tiles) - 1


def position_past_the_window(mapping: Mapping) -> None:
    """A run reads the position after the window's last."""
    config = _last_root(mapping).config
    kernel = config.op.conv.kernel_size
    config.xbar_icfg.runs[-1].position = kernel.height * kernel.width


def unknown_stream(mapping: Mapping) -> None:
    """A run reads the cast input after the tile's last."""
    root = _last_root(mapping)
    root.config.xbar_icfg.runs[-1].stream = len(root.cast_inputs)


def run_past_its_stream(mapping: Mapping) -> None:
    """A run reads one channel more than its bridge carries."""
    run = mapping.deployment.tiles[0].config.xbar_icfg.runs[-1]
    run.offset = (
        mapping.deployment.bridges[0].channels.end + 1 - (run.channels.end - run.channels.first)
    )


def missing_rescale(mapping: Mapping) -> None:
    """A root's last column has no rescale."""
    _last_root(mapping).config.tqc.rescales.pop()


def shift_too_large(mapping: Mapping) -> None:
    """A rescale shifts by 62."""
    _last_root(mapping).config.tqc.rescales[-1].shift = 62


def short_table(mapping: Mapping) -> None:
    """A table has no entry for the largest sum."""
    tiles = mapping.deployment.tiles
    next(tile for tile in tiles if tile.config.tqc.HasField("table")).config.tqc.sum_max += 1


def tap_past_its_tile(mapping: Mapping) -> None:
    """A tap takes one column more than its tile has."""
    columns = _last_root(mapping).bridge_taps[0].columns
    columns.first += 1
    columns.end += 1


def tap_past_its_bridge(mapping: Mapping) -> None:
    """A tap fills one channel more than its bridge has."""
    _last_root(mapping).bridge_taps[0].offset += 1


def packet_without_a_row(mapping: Mapping) -> None:
    """A packet reaches a router whose table has no row for it."""
    routers = mapping.deployment.routers
    next(router for router in routers[::-1] if router.packet_table).packet_table.pop()


# Each is done to the vector BASE.
BASE = "uneven_widths"
FLAWS: list[Callable[[Mapping], None]] = [
    misaligned_param,
    repeated_param,
    unknown_param,
    tile_off_the_mesh,
    too_many_rows,
    too_many_columns,
    position_past_the_window,
    unknown_stream,
    run_past_its_stream,
    missing_rescale,
    shift_too_large,
    short_table,
    tap_past_its_tile,
    tap_past_its_bridge,
    packet_without_a_row,
]
