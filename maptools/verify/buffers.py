"""The tiles' buffers fit the chip, and hold what their windows need at once."""

from collections.abc import Sequence

from maptools.v1.analysis_pb2 import Analysis, BufferKind
from maptools.v1.chip_pb2 import Chip
from maptools.v1.deployment_pb2 import Deployment
from maptools.verify.dataflow import Node
from maptools.verify.problems import Problems, listed, problem
from maptools.verify.sources import parts_of
from maptools.verify.tiles import tile_label
from maptools.verify.workload import Workload

BUFFER_KINDS = "window", "pool", "merge", "gather"


def check_sizes(deployment: Deployment, chip: Chip) -> Problems:
    for index, tile in enumerate(deployment.tiles):
        gathers = [tile.gather_input] if tile.HasField("gather_input") else []
        for name, inputs in (("window", list(tile.cast_inputs)), ("gather", gathers)):
            size, shares = getattr(tile.buffers, name), getattr(tile.buffers, f"{name}_parts")
            count = sum(len(parts_of(stream)) for stream in inputs)
            is_shared = shares or (size and count > len(inputs))
            if is_shared and (len(shares), sum(shares)) != (count, size):
                message = (
                    f"the {name} buffer of {tile_label(tile)} is not shared out among its inputs: "
                    f"it has {size:,} values for {count} parts, and the shares {listed(shares)}"
                )
                yield problem("wrong_figure", f"deployment.tiles[{index}].buffers", message)
        for kind, limit in chip.buffers.ListFields():
            if (size := getattr(tile.buffers, kind.name)) > limit:
                message = (
                    f"the {kind.name} buffer of {tile_label(tile)} holds {size:,} values, "
                    f"and the chip's has room for {limit:,}"
                )
                yield problem("chip_limit", f"deployment.tiles[{index}].buffers", message)


def check_least_sizes(nodes: Sequence[Node], work: Workload) -> Problems:
    for node in nodes:
        feeds = *node.casts, *node.gathers
        for queue in filter(None, (*(feed.queue for feed in feeds), node.merge, node.pool)):
            if queue.room < queue.demand.span:
                tile = work.deployed[queue.tile]
                least = (queue.demand.span - queue.beside) * queue.values
                what = (
                    "an input's share of "
                    if getattr(tile.buffers, f"{queue.kind}_parts", ())
                    else ""
                )
                message = (
                    f"{what}the {queue.kind} buffer of {tile_label(tile)} must hold {least:,} "
                    "values at once, and is smaller, so the chip deadlocks"
                )
                field = f"deployment.tiles[{work.first + queue.tile}].buffers"
                yield problem("deadlock", field, message)


def check_shortfalls(analysis: Analysis, chip: Chip) -> Problems:
    limits = {f"BUFFER_KIND_{kind.name.upper()}": size for kind, size in chip.buffers.ListFields()}
    for index, shortfall in enumerate(analysis.shortfalls):
        if (
            not shortfall.needed
            > shortfall.available
            == limits.get(BufferKind.Name(shortfall.buffer))
        ):
            field = f"analysis.shortfalls[{index}]"
            yield problem("wrong_figure", field, f"{field} exceeds no limit of the chip's buffers")
