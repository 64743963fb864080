"""Sound tiles, taken together: one cluster for each output value, and one cell for each weight."""

from collections.abc import Sequence
from itertools import groupby, pairwise

from maptools.v1.operator_pb2 import Convolution
from maptools.verify.operators import region_picture
from maptools.verify.pixels import (
    Area,
    Footprint,
    distance,
    footprint_of,
    pixel_label,
    region_of,
    window_positions,
)
from maptools.verify.problems import (
    Block,
    Problems,
    Span,
    first_flaw,
    in_turn,
    problem,
    quoted,
    spanned,
)
from maptools.verify.tiles import (
    Tile,
    cluster_label,
    clusters_of,
    columns_of,
    final_roots,
    tile_label,
    uncut_clusters,
)


def footprints_of(tiles: Sequence[Tile]) -> list[Footprint]:
    """Return for each tile the footprint of its cluster."""
    footprints = []
    for cluster in clusters_of(tiles):
        footprints += [footprint_of(tiles[cluster[0]].config)] * len(cluster)
    return footprints


def most_reads(tiles: Sequence[Tile]) -> int:
    return max((footprint.crossbar_reads for footprint in footprints_of(tiles)), default=0)


def check_clusters(tiles: Sequence[Tile], field: str) -> Problems:
    return in_turn(
        _check_members(tiles, field),
        _check_values(tiles, field),
        (
            found
            for cluster in uncut_clusters(tiles)
            for found in _check_cells(tiles, cluster, f"{field}[{cluster[0]}].config.xbar_icfg")
        ),
    )


def _check_members(tiles: Sequence[Tile], field: str) -> Problems:
    for first, *others in clusters_of(tiles):
        root = tiles[first]
        for index in others:
            tile, path = tiles[index], f"{field}[{index}].config"
            if columns_of(tile) != columns_of(root):
                message = (
                    f"{tile_label(tile)} computes output {spanned(*columns_of(tile))}, "
                    f"and its cluster's root {spanned(*columns_of(root))}"
                )
                yield problem("wrong_channels", f"{path}.xbar_ocfg", message)
            for name in ("region", "pack"):
                if getattr(tile.config, name) != getattr(root.config, name):
                    message = f"{tile_label(tile)} has another {name} than its cluster's root"
                    yield problem("mismatch", f"{path}.{name}", message)


def _check_values(tiles: Sequence[Tile], field: str) -> Problems:
    for layer, group in groupby(final_roots(tiles), lambda index: tiles[index].id.layer):
        blocks = {at: (columns_of(tiles[at]), *region_of(tiles[at].config)) for at in group}
        op = tiles[min(blocks)].config.op
        whole = (0, op.conv.output_channels), *Area.whole(region_picture(op))
        if not (flaw := first_flaw(blocks.values(), whole)):
            continue
        point, is_surplus = flaw
        nearest, *others = sorted(blocks, key=lambda at: distance(point, blocks[at]))
        value = f"output channel {point[0]} of layer {layer} for {pixel_label(*point[1:])}"
        if is_surplus:
            pair = f"{tile_label(tiles[nearest])} and {tile_label(tiles[others[0]])}"
            message = f"two clusters compute {value}: those of {pair}"
        else:
            columns, *region = blocks[nearest]
            message = (
                f"no cluster computes {value}; the nearest is that of "
                f"{tile_label(tiles[nearest])}, with {spanned(*columns)} for {Area(*region)}"
            )
        part = "region" if tiles[nearest].config.HasField("region") else "xbar_ocfg"
        yield problem("weight_cell", f"{field}[{nearest}].config.{part}", message)


def _channels_read(conv: Convolution, columns: Span) -> Span:
    """Return the input channels of the groups that the columns belong to."""
    inputs, outputs = conv.input_channels // conv.groups, conv.output_channels // conv.groups
    return columns[0] // outputs * inputs, ((columns[1] - 1) // outputs + 1) * inputs


def _check_cells(tiles: Sequence[Tile], cluster: range, field: str) -> Problems:
    root = tiles[cluster[0]]
    conv = root.config.op.conv
    first, end = _channels_read(conv, columns_of(root))
    # With the window's positions laid end to end, the cluster's rows must fill one line.
    rows: list[Block] = []
    # By piece, since a cut may run through a block.
    pieces: dict[int, dict[int, Span]] = {}
    for index in cluster:
        tile = tiles[index]
        blocks = pieces.setdefault(tile.id.cluster, {})
        low, high = blocks.get(tile.id.block, (end, first))
        for run in tile.config.xbar_icfg.runs:
            start, stop = run.channels.first, run.channels.end
            if start < first or stop > end:
                message = (
                    f"{tile_label(tile)} has rows for input {spanned(start, stop)}, "
                    f"and its columns have weights only for {spanned(first, end)}"
                )
                yield problem("weight_cell", field, message)
                return
            base = run.position * (end - first) - first
            rows.append(((base + start, base + stop),))
            low, high = min(low, start), max(high, stop)
        blocks[tile.id.block] = low, high
    where = f"{cluster_label(root)} (root {tile_label(root)})"
    if flaw := first_flaw(rows, ((0, window_positions(root.config) * (end - first)),)):
        position, channel = divmod(flaw.point[0], end - first)
        message = (
            f"in {where}, the weights of {quoted(conv.weights)} for input channel "
            f"{first + channel} at window position {position} "
            f"have {'two cells each' if flaw.is_surplus else 'no cell'}"
        )
        yield problem("weight_cell", field, message)
    elif any(
        one[1] > other[0]
        for blocks in pieces.values()
        for one, other in pairwise(sorted(blocks.values()))
    ):
        yield problem("wrong_channels", field, f"two blocks of {where} share input channels")
