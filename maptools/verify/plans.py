"""The Replication is sound by itself, and the tiles have just its regions and packs."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise, product

from maptools.core import limits
from maptools.v1.chip_pb2 import Chip
from maptools.v1.operator_pb2 import OperatorConfig
from maptools.v1.replication_pb2 import ClusterPlan, Replication
from maptools.verify.device import check_range, width_of
from maptools.verify.operators import region_picture, size_of, spelled
from maptools.verify.pixels import Area, check_pack, pack_of, region_of
from maptools.verify.problems import Problems, Span, at_most, in_turn, listed, problem, spanned
from maptools.verify.tiles import Tile, columns_of, final_roots, tile_label


def _channels_label(layer: int, channels: Span) -> str:
    return f"{spanned(*channels)} of layer {layer}"


def _channels_of(plan: ClusterPlan) -> Span:
    return plan.channels.first, plan.channels.end


def check_plans(replication: Replication, layers: Sequence[OperatorConfig], chip: Chip) -> Problems:
    previous, copies = (0, 0), 0
    for index, plan in enumerate(replication.clusters):
        field, channels = f"replication.clusters[{index}]", _channels_of(plan)
        label = f"the plan for {_channels_label(plan.layer, channels)}"
        if plan.layer >= len(layers):
            message = f"{label} names no layer: the device has {len(layers)}"
            yield problem("wrong_id", f"{field}.layer", message)
            continue
        op = layers[plan.layer]
        yield from in_turn(
            check_range(*channels, op.conv.output_channels, f"{field}.channels", label),
            check_pack(plan.pack, f"{field}.pack", label),
            _check_room(plan, op, chip, field, label),
        )
        if (plan.layer, channels[0]) < previous:
            message = f"{label} repeats channels, or plans are not sorted by layer and channels"
            yield problem("wrong_order", f"{field}.channels", message)
        previous = plan.layer, channels[1]
        copies += (len(plan.row_cuts) + 1) * (len(plan.column_cuts) + 1)
    yield from at_most(copies, limits.MAX_TILES, "replication.clusters", "the number of copies")


def _check_room(
    plan: ClusterPlan, op: OperatorConfig, chip: Chip, field: str, label: str
) -> Problems:
    if (columns := math.prod(size_of(plan.pack)) * width_of(plan.channels)) > chip.crossbar.cols:
        message = (
            f"{label} uses {columns} crossbar columns, "
            f"and the chip's tiles have {chip.crossbar.cols}"
        )
        yield problem("chip_limit", f"{field}.pack", message)
    for name, side in zip(("row_cuts", "column_cuts"), region_picture(op), strict=True):
        cuts = getattr(plan, name)
        if any(one >= other for one, other in pairwise([0, *cuts, side])):
            message = (
                f"{label} has the {name} {listed(cuts)}, which must rise and lie inside "
                f"its picture of {spelled(region_picture(op))}"
            )
            yield problem("out_of_range", f"{field}.{name}", message)


def check_tiles_follow_plans(
    replication: Replication, tiles: Sequence[Tile], field: str
) -> Problems:
    """Check sound clusters against sound plans."""
    plans = {(plan.layer, _channels_of(plan)): plan for plan in replication.clusters}
    copies: dict[tuple[int, Span], list[int]] = defaultdict(list)
    previous = 0, (0, 0)
    for index in final_roots(tiles):
        key = tiles[index].id.layer, columns_of(tiles[index])
        copies[key].append(index)
        if key < previous:
            message = f"{tile_label(tiles[index])} follows a cluster with later output channels"
            yield problem("wrong_order", f"{field}[{index}].id", message)
        previous = key
    for index, key in enumerate(plans):
        if key not in copies:
            message = f"there is a plan for {_channels_label(*key)}, and no cluster has just those"
            yield problem("mismatch", f"replication.clusters[{index}].channels", message)
    for key, roots in copies.items():
        yield from _check_copies(plans.get(key), tiles, roots, field)


def _check_copies(
    plan: ClusterPlan | None, tiles: Sequence[Tile], roots: Sequence[int], field: str
) -> Problems:
    height, width = region_picture(tiles[roots[0]].config.op)
    pack = size_of(plan.pack) if plan else (1, 1)
    bands = pairwise([0, *(plan.row_cuts if plan else ()), height])
    strips = pairwise([0, *(plan.column_cuts if plan else ()), width])
    regions = [Area(*spans) for spans in product(bands, strips)]
    if len(roots) != len(regions):
        root = tiles[roots[0]]
        message = (
            f"the cluster of {tile_label(root)} has {len(roots)} copies, and the replication "
            f"plans {len(regions)} for {_channels_label(root.id.layer, columns_of(root))}"
        )
        yield problem("mismatch", f"{field}[{roots[0]}].config.region", message)
        return
    for index, region in zip(roots, regions, strict=True):
        config, label = tiles[index].config, tile_label(tiles[index])
        for name, own, planned in (
            ("region", str(region_of(config)), str(region)),
            ("pack", spelled(pack_of(config)), spelled(pack)),
        ):
            if own != planned:
                message = f"the {name} of {label} is {own}, and the replication plans {planned}"
                yield problem("mismatch", f"{field}[{index}].config.{name}", message)
