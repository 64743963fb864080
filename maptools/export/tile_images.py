"""The images of a tile's config. They count in the tile's own rows, columns and channels."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from maptools.core.params import ModelParams
from maptools.core.regions import Axis, Rect, conv_axes, pool_axes
from maptools.core.shapes import output_size, resize_scales, sides
from maptools.core.tensors import Array
from maptools.core.tile_inputs import parts_of
from maptools.export import layout
from maptools.export.layout import NONE, Fields, Images, Place, rect_of, sides_of
from maptools.sim.analog.crossbar import adc_steps
from maptools.sim.analog.encoding import Encoding
from maptools.sim.crossbar import Crossbar
from maptools.sim.device import Device
from maptools.v1.deployment_pb2 import DeployedTile, Deployment, TileInput

_BUFFERS = "window", "pool", "merge", "gather"


def tile_images(device: Device, deployment: Deployment, params: ModelParams) -> dict[Place, Images]:
    images = {}
    for segment in device.segments.values():
        for cluster in segment.clusters.values():
            for crossbar, casts in cluster.tiles:
                is_root = crossbar.tile is cluster.root
                inputs = [*casts, cluster.gather] if is_root and cluster.gather else casts
                widths = [segment.shape_of(given).channels for given in inputs]
                own = _images(crossbar, is_root, widths, deployment, params)
                images[Place.of(crossbar.tile)] = own
    return images


def _images(
    crossbar: Crossbar,
    is_root: bool,
    widths: Sequence[int],
    deployment: Deployment,
    params: ModelParams,
) -> Images:
    tile, encoding = crossbar.tile, Encoding(deployment, crossbar.is_unsigned)
    tqc = tile.config.tqc
    records: dict[layout.Record, Iterable[Fields]] = {
        layout.RUN: _runs(crossbar),
        layout.INPUT: (
            {"channels": width, "is_unsigned": given.is_unsigned}
            for given, width in zip(_inputs(tile), widths, strict=True)
        ),
        layout.SOURCE: _sources(tile),
        layout.SEND: _sends(tile),
        layout.TAP: (
            {
                "bridge": tap.bridge,
                "first_channel": tap.columns.first,
                "channels": tap.columns.end - tap.columns.first,
                "offset": tap.offset,
            }
            for tap in tile.bridge_taps
        ),
        layout.CHANNEL: _channels(crossbar, params),
        layout.AVERAGE: (
            {
                "divisor": one.divisor,
                "multiplier": one.rescale.multiplier,
                "shift": one.rescale.shift,
            }
            for one in tqc.average_rescales
        ),
    }
    images = {record: record.image(lines) for record, lines in records.items()}
    steps = adc_steps(tile, encoding.layout.slices, crossbar.reads.channels)
    images[layout.STEP] = steps.T.reshape(-1, 1)
    table = _table(crossbar, params)
    images[layout.ENTRY] = table.reshape(-1, 1)
    counted = layout.RUN, layout.SOURCE, layout.SEND, layout.TAP, layout.AVERAGE
    head = {
        **{name: getattr(tile.id, name) for name in ("layer", "cluster", "block", "index")},
        **{record.file: len(images[record]) for record in counted},
        "segment": tile.segment,
        "is_root": is_root,
        "images": crossbar.shape.images,
        "rows": crossbar.windows.rows,
        "columns": crossbar.reads.channels,
        "channels": crossbar.shape.channels,
        "first_channel": crossbar.columns.start,
        "casts": len(tile.cast_inputs),
        "adds": tile.HasField("gather_input"),
        "tables": len(table),
        "code_min": encoding.codes[0],
        "code_max": encoding.codes[1],
        "step_shift": tile.adc_step_shift,
        "gather_offset": tile.config.gather_offset,
        **{name: getattr(tqc, name) for name in ("sum_min", "sum_max", "output_min", "output_max")},
        "sums_input": tile.sums_input if tile.HasField("sums_input") else NONE,
        "sums_output": tile.sums_output if tile.HasField("sums_output") else NONE,
        **{f"{kind}_buffer": _buffer(tile, kind) for kind in _BUFFERS},
        **_geometry(crossbar),
    }
    return {layout.TILE: layout.TILE.image([head]), **images}


def _geometry(crossbar: Crossbar) -> Fields:
    op, footprint = crossbar.tile.config.op, crossbar.footprint
    conv, (down, across) = op.conv, pool_axes(op)
    edges = "top", "left", "bottom", "right"
    return {
        **sides_of("input", sides(conv.input_size)),
        **sides_of("conv", sides(conv.output_size)),
        **sides_of("kernel", sides(conv.kernel_size)),
        **sides_of("stride", sides(conv.strides)),
        **sides_of("dilation", sides(conv.dilation)),
        **sides_of("input_dilation", sides(conv.input_dilation)),
        **sides_of("pack", footprint.pack),
        "pad_top": conv.pads.top,
        "pad_left": conv.pads.left,
        **rect_of("read", footprint.read),
        **rect_of("summed", footprint.summed),
        **rect_of("region", footprint.region),
        **rect_of("sent", footprint.sent),
        "pool_mode": op.pool.mode,
        **sides_of("pool_kernel", (down.kernel, across.kernel)),
        **sides_of("pool_stride", (down.stride, across.stride)),
        "pool_pad_top": down.pad,
        "pool_pad_left": across.pad,
        **{f"counted_{edge}": getattr(op.pool.counted_pads, edge) for edge in edges},
        **sides_of("resize", resize_scales(op)),
    }


def _inputs(tile: DeployedTile) -> list[TileInput]:
    return [*tile.cast_inputs, *([tile.gather_input] if tile.HasField("gather_input") else [])]


def _buffer(tile: DeployedTile, kind: str) -> int:
    sizes = {field.name: size for field, size in tile.buffers.ListFields()}
    return int(sizes.get(kind, NONE))


def _runs(crossbar: Crossbar) -> Iterator[Fields]:
    config = crossbar.tile.config
    downs, acrosses = map(Axis.taps, conv_axes(config.op.conv), crossbar.footprint.pack)
    for run in config.xbar_icfg.runs:
        down, across = divmod(run.position, len(acrosses))
        yield {
            "rows": run.channels.end - run.channels.first,
            "input": run.stream,
            "offset": run.offset,
            "down": downs[down],
            "across": acrosses[across],
        }


def _sources(tile: DeployedTile) -> Iterator[Fields]:
    conv = tile.config.op.conv
    shares = {"window": iter(tile.buffers.window_parts), "gather": iter(tile.buffers.gather_parts)}
    for number, given in enumerate(_inputs(tile)):
        is_cast = number < len(tile.cast_inputs)
        kind, size = ("window", conv.input_size) if is_cast else ("gather", conv.output_size)
        for part in parts_of(given, Rect.whole(sides(size))):
            yield {
                "input": number,
                "is_bridge": part.kind == "bridge",
                "number": part.number,
                **rect_of("pixels", part.pixels),
                "buffer": next(shares[kind], _buffer(tile, kind)),
            }


def _sends(tile: DeployedTile) -> Iterator[Fields]:
    whole = [Rect.whole(output_size(tile.config.op))] * len(tile.output_channels)
    rects = list(map(Rect.from_message, tile.output_pixels)) or whole
    for channel, pixels in zip(tile.output_channels, rects, strict=True):
        yield {"virtual_channel": channel, **rect_of("pixels", pixels)}


def _channels(crossbar: Crossbar, params: ModelParams) -> Iterator[Fields]:
    op, tqc = crossbar.tile.config.op, crossbar.tile.config.tqc
    bias = params[op.bias][crossbar.columns] if op.HasField("bias") else None
    for channel, rescale in enumerate(tqc.rescales):
        yield {
            "bias": 0 if bias is None else int(bias[channel]),
            "multiplier": rescale.multiplier,
            "shift": rescale.shift,
            "gather_multiplier": tqc.gather_multipliers[channel] if tqc.gather_multipliers else 0,
        }


def _table(crossbar: Crossbar, params: ModelParams) -> Array:
    """Return [tables, entries]."""
    tqc = crossbar.tile.config.tqc
    if not tqc.HasField("table"):
        return np.zeros((0, 1), np.int64)
    table = params[tqc.table.param]
    return (table if len(table) == 1 else table[crossbar.columns]).astype(np.int64)
