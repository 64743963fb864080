"""Each tile by itself: its id, its steps, and what it asks of its crossbar."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from maptools.core import limits
from maptools.core.geometry import LogicalTile
from maptools.v1.chip_pb2 import Chip
from maptools.v1.ctg_pb2 import CTGTile
from maptools.v1.deployment_pb2 import DeployedTile
from maptools.v1.operator_pb2 import OperatorConfig, TileStep
from maptools.v1.tile_pb2 import TileConfig
from maptools.verify.device import check_range
from maptools.verify.integers import QUANT_CONFIGS
from maptools.verify.operators import Size, adds, region_picture, spelled
from maptools.verify.pixels import Area, check_pack, pack_of, window_positions
from maptools.verify.problems import (
    Problems,
    Span,
    at_most,
    in_turn,
    presence,
    problem,
    same,
)
from maptools.verify.rows import Rows

Tile = CTGTile | DeployedTile


def tile_label(tile: Tile) -> str:
    label = f"tile ({(own := tile.id).layer}, {own.cluster}, {own.block}, {own.index})"
    if isinstance(tile, DeployedTile):
        return f"{label} at ({(position := tile.position).x}, {position.y})"
    return label


def cluster_label(tile: Tile) -> str:
    return f"cluster {tile.id.cluster} of layer {tile.id.layer}"


def is_root(tile: Tile) -> bool:
    return (own := tile.id).block == own.index == 0


def is_final(tile: Tile) -> bool:
    """Say if it is a root that runs the steps after Conv, and does not hand its sums on."""
    return is_root(tile) and not tile.HasField("sums_output")


def columns_of(tile: Tile) -> Span:
    return (columns := tile.config.xbar_ocfg).first, columns.end


def clusters_of(tiles: Sequence[Tile]) -> Iterator[range]:
    """Give the indices of each cluster's tiles, the root first."""
    roots = [index for index, tile in enumerate(tiles) if is_root(tile)]
    return (range(first, end) for first, end in pairwise([*roots, len(tiles)]))


def uncut_clusters(tiles: Sequence[Tile]) -> Iterator[range]:
    """Give the indices of each cluster's tiles, with all the pieces of one that is cut."""
    roots = [at for at, *_ in clusters_of(tiles) if not tiles[at].HasField("sums_input")]
    return (range(first, end) for first, end in pairwise([*roots, len(tiles)]))


def final_roots(tiles: Sequence[Tile]) -> list[int]:
    return [index for index, tile in enumerate(tiles) if is_final(tile)]


def check_ids(tiles: Sequence[Tile], field: str) -> Problems:
    yield from at_most(len(tiles), limits.MAX_TILES, field, "the number of tiles")
    previous = (-1, 0, 0, 0)
    for at, tile in enumerate(tiles):
        layer, cluster, block, index = previous
        own = LogicalTile.from_message(tile.id)
        next_block = max(own.block, block + 1)  # an empty block has no tiles
        following = (
            (layer, cluster, block, index + 1),
            (layer, cluster, next_block, 0),
            (layer, cluster + 1, 0, 0),
            (layer + 1, 0, 0, 0),
        )
        if own not in following:
            place = f"follow tile {previous}" if at else "come first"
            message = (
                f"{tile_label(tile)} cannot {place}: tiles are sorted by layer, cluster, block "
                "and index, and none is missing or repeated"
            )
            yield problem("wrong_order", f"{field}[{at}].id", message)
        previous = own


def check_tiles(
    tiles: Sequence[Tile],
    rows: Sequence[Rows],
    layers: Sequence[OperatorConfig],
    chip: Chip,
    quantized: bool,
    field: str,
) -> Problems:
    """Check tiles that have sound ids against the sound configs of their layers."""
    return in_turn(
        _check_layer_count(tiles, len(layers), field),
        _check_each_tile(tiles, rows, layers, chip, quantized, field),
    )


def _check_layer_count(tiles: Sequence[Tile], layers: int, field: str) -> Problems:
    count = tiles[-1].id.layer + 1 if tiles else 0
    if count != layers:
        message = f"there are tiles for the weights of {count} layers, and the device has {layers}"
        yield problem("weight_cell", field, message)


def _check_each_tile(
    tiles: Sequence[Tile],
    rows: Sequence[Rows],
    layers: Sequence[OperatorConfig],
    chip: Chip,
    quantized: bool,
    field: str,
) -> Problems:
    for layer, members in groupby(enumerate(tiles), lambda entry: entry[1].id.layer):
        whole = OperatorConfig()
        whole.CopyFrom(layers[layer])
        for name in QUANT_CONFIGS:
            whole.ClearField(name)  # type: ignore[arg-type]
        plain = OperatorConfig(steps=[TileStep.TILE_STEP_CONV], conv=whole.conv)
        for index, tile in members:
            path, label, root = f"{field}[{index}]", tile_label(tile), is_final(tile)
            config, inner = tile.config, f"{path}.config"
            reason = "hands its sums on" if tile.HasField("sums_output") else "is no root"
            source = f"the steps of layer {layer}" if root else f"plain Conv, as it {reason}"
            yield from in_turn(
                same(config.op, whole if root else plain, f"{inner}.op", label, source),
                _check_parts(tile, root, quantized, path, label),
                _check_region_and_pack(config, whole, inner, label),
                _check_ranges(tile, rows[index], inner, label),
                _check_counts(tile, rows[index], chip, path, label),
            )


def _check_parts(tile: Tile, root: bool, quantized: bool, field: str, label: str) -> Problems:
    gathers = adds((config := tile.config).op)
    yield from presence(tile, "gather_input", gathers, field, label)
    yield from presence(config, "gather_offset", gathers, f"{field}.config", label)
    yield from presence(config, "tqc", quantized and root, f"{field}.config", label)
    if tile.bridge_taps and not root:
        message = f"{label} feeds a bridge, but is not its cluster's root, or its last piece's"
        yield problem("wrong_bridge", f"{field}.bridge_taps", message)


def _check_region_and_pack(
    config: TileConfig, layer: OperatorConfig, field: str, label: str
) -> Problems:
    if config.HasField("region"):
        yield from _check_region(Area.of(config.region), region_picture(layer), field, label)
    if config.HasField("pack"):
        yield from check_pack(config.pack, f"{field}.pack", label)


def _check_region(region: Area, picture: Size, field: str, label: str) -> Problems:
    if 0 in region.size or region.stray_pixel(Area.whole(picture)):
        message = (
            f"the region of {label} has {region}, "
            f"and must have some pixels of its layer's picture of {spelled(picture)}, and no others"
        )
        yield problem("out_of_range", f"{field}.region", message)


def _check_ranges(tile: Tile, rows: Rows, field: str, label: str) -> Problems:
    conv = (config := tile.config).op.conv
    path, count = f"{field}.xbar_ocfg", conv.output_channels
    yield from check_range(*columns_of(tile), count, path, f"the columns of {label}")
    if not rows.reads:
        yield problem("weight_cell", f"{field}.xbar_icfg", f"{label} has no rows of weights")
    positions, count = window_positions(config), conv.input_channels
    streams = len(tile.cast_inputs)
    if rows.last_position < positions and all(
        first < end <= count and stream < streams for first, end, stream, _ in rows.reads
    ):
        return
    for index, run in enumerate(rows.runs()):
        path = f"{field}.xbar_icfg.runs[{index}]"
        yield from check_range(run.first, run.end, count, path, f"the rows of {label}")
        if run.position >= positions:
            message = f"{label} has weights for window position {run.position} of {positions}"
            yield problem("weight_cell", f"{path}.position", message)
        if run.stream >= streams:
            message = f"{label} reads stream {run.stream}, and has {streams} cast inputs"
            yield problem("wrong_stream", f"{path}.stream", message)


def _check_counts(tile: Tile, rows: Rows, chip: Chip, field: str, label: str) -> Problems:
    config, (first, end), streams = tile.config, columns_of(tile), len(tile.cast_inputs)
    columns = (end - first) * math.prod(pack_of(config))
    for path, what, count, most in (
        ("config.xbar_icfg", "crossbar rows", rows.count, (crossbar := chip.crossbar).rows),
        ("config.xbar_ocfg", "crossbar columns", columns, crossbar.cols),
        ("cast_inputs", "streams", streams, chip.streams_per_tile),
    ):
        if count > most:
            message = f"{label} uses {count} {what}, and the chip's tiles have {most}"
            yield problem("chip_limit", f"{field}.{path}", message)
    for name, count in (
        ("xbar_num_ichan", rows.channels),
        ("xbar_num_ochan", end - first),
    ):
        if getattr(config, name) != count:
            message = f"{label} has {name} {getattr(config, name)}, and serves {count} channels"
            yield problem("wrong_channels", f"{field}.config.{name}", message)
    if len(rows.by_stream) < streams:
        message = f"{label} has a cast input that none of its rows reads"
        yield problem("wrong_stream", f"{field}.cast_inputs", message)
    if config.HasField("tqc"):
        counts = len(config.tqc.rescales), len(config.tqc.gather_multipliers)
        if counts != (end - first, end - first if adds(config.op) else 0):
            message = f"{label} lacks one rescale, and one multiplier if it adds, for each column"
            yield problem("wrong_quantization", f"{field}.config.tqc", message)
