"""Sound tiles, taken together: one cluster for each output value, and one cell for each weight."""

from collections.abc import Hashable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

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
from maptools.verify.rows import Rows
from maptools.verify.tiles import (
    Tile,
    cluster_label,
    clusters_of,
    columns_of,
    final_roots,
    tile_label,
    uncut_clusters,
)


class _Member(NamedTuple):
    piece: int
    block: int
    rows: Rows


def footprints_of(tiles: Sequence[Tile]) -> list[Footprint]:
    """Return for each tile the footprint of its cluster."""
    footprints = []
    for cluster in clusters_of(tiles):
        footprints += [footprint_of(tiles[cluster[0]].config)] * len(cluster)
    return footprints


def check_clusters(tiles: Sequence[Tile], rows: Sequence[Rows], field: str) -> Problems:
    return in_turn(
        _check_members(tiles, field),
        _check_values(tiles, field),
        _check_weights(tiles, rows, field),
    )


def _check_members(tiles: Sequence[Tile], field: str) -> Problems:
    for first, *others in clusters_of(tiles):
        root = tiles[first]
        columns, shared = columns_of(root), {"region": root.config.region, "pack": root.config.pack}
        for index in others:
            config, path = (tile := tiles[index]).config, f"{field}[{index}].config"
            if columns_of(tile) != columns:
                message = (
                    f"{tile_label(tile)} computes output {spanned(*columns_of(tile))}, "
                    f"and its cluster's root {spanned(*columns)}"
                )
                yield problem("wrong_channels", f"{path}.xbar_ocfg", message)
            for name, wanted in shared.items():
                if getattr(config, name) != wanted:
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


def _check_weights(tiles: Sequence[Tile], rows: Sequence[Rows], field: str) -> Problems:
    """Most clusters of a layer differ only in their columns, and one stands for those."""
    sound: set[Hashable] = set()
    for cluster in uncut_clusters(tiles):
        root = tiles[cluster[0]]
        read = _channels_read(root.config.op.conv, columns_of(root))
        first, positions = root.id.cluster, window_positions(root.config)
        members = [
            _Member((own := tiles[at].id).cluster - first, own.block, rows[at]) for at in cluster
        ]
        if (key := (read, positions, *members)) in sound:
            continue
        path = f"{field}[{cluster[0]}].config.xbar_icfg"
        if found := list(
            _check_cells(tiles[cluster.start : cluster.stop], members, read, positions, path)
        ):
            yield from found
        else:
            sound.add(key)


def _check_cells(
    tiles: Sequence[Tile], members: Sequence[_Member], read: Span, positions: int, field: str
) -> Problems:
    """The tiles serve only to name what is wrong."""
    root, (first, end) = tiles[0], read
    # With the window's positions laid end to end, the cluster's rows must fill one line.
    rows: list[Block] = []
    # By piece, since a cut may run through a block.
    pieces: dict[int, dict[int, Span]] = {}
    for tile, member in zip(tiles, members, strict=True):
        blocks = pieces.setdefault(member.piece, {})
        low, high = blocks.get(member.block, (end, first))
        for position, start, stop, _, _ in member.rows.runs():
            if start < first or stop > end:
                message = (
                    f"{tile_label(tile)} has rows for input {spanned(start, stop)}, "
                    f"and its columns have weights only for {spanned(first, end)}"
                )
                yield problem("weight_cell", field, message)
                return
            base = position * (end - first) - first
            rows.append(((base + start, base + stop),))
        blocks[member.block] = min(low, member.rows.first), max(high, member.rows.end)
    where = f"{cluster_label(root)} (root {tile_label(root)})"
    if flaw := first_flaw(rows, ((0, positions * (end - first)),)):
        position, channel = divmod(flaw.point[0], end - first)
        message = (
            f"in {where}, the weights of {quoted(root.config.op.conv.weights)} for input channel "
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
