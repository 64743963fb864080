"""Each row, each Add and each bridge gets the channels that the DeviceGraph says."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from maptools.v1.ctg_pb2 import CTG, CTGTile, StreamSource
from maptools.v1.geometry_pb2 import ChannelRange
from maptools.v1.graph_pb2 import Box, DeviceGraph, DeviceOperator
from maptools.v1.quant_pb2 import TileQuantConfig
from maptools.verify.device import (
    PARTIAL_SUMS,
    STREAM,
    Source,
    check_range,
    is_inbound,
    source_of,
    width_of,
)
from maptools.verify.pixels import Area, distance, footprint_of, pixel_label
from maptools.verify.problems import Block, Problems, first_flaw, problem, same, spanned
from maptools.verify.sources import parts_of
from maptools.verify.tiles import columns_of, tile_label


class Read(NamedTuple):
    """A tile takes its layer's channels `first` to `end - 1` from a stream."""

    first: int
    end: int
    source: Source
    start: int  # the source's channel that it takes for `first`
    stream_end: int  # the source's first channel past the stream
    path: str

    @property
    def is_gather(self) -> bool:
        return self.path == "gather_offset"


class Stream(NamedTuple):
    """The channels `first` to `end - 1` of a layer, or of one of the DeviceGraph's bridges."""

    source: Source
    first: int
    end: int


def bridge_streams(ctg: CTG) -> list[Stream]:
    """Return what each bridge of the CTG stands for. A cut has what its first tap gives it."""
    makers: dict[str, CTGTile] = {}
    for tile in ctg.tiles if ctg.programs else ():
        for tap in tile.bridge_taps:
            if tap.bridge < len(ctg.bridges) and ctg.bridges[tap.bridge].cut:
                makers.setdefault(ctg.bridges[tap.bridge].view.tensor.name, tile)
    streams = []
    for bridge in ctg.bridges:
        source, first = Source("bridge", bridge.origin if ctg.programs else bridge.id), 0
        if bridge.cut and (maker := makers.get(bridge.view.tensor.name)):
            source, first = Source("layer", maker.id.layer), columns_of(maker)[0]
        streams.append(Stream(source, first, first + width_of(bridge.channels)))
    return streams


def reads_of(tile: CTGTile, ctg: CTG, bridged: Sequence[Stream]) -> Iterator[Read]:
    def carried(stream: StreamSource) -> tuple[Source, int, int]:
        _, part = parts_of(stream)[0]  # all parts have the same channels
        if part.HasField("bridge"):
            return bridged[part.bridge]
        root = ctg.tiles[ctg.connections[part.connection].sources[0]]
        return Source("layer", root.id.layer), *columns_of(root)

    streams = [carried(stream) for stream in tile.cast_inputs]
    seen = set()
    for index, run in enumerate(tile.config.xbar_icfg.runs):
        key = run.channels.first, run.channels.end, run.stream, run.offset
        if key not in seen:  # most window positions read the same
            seen.add(key)
            source, first, end = streams[run.stream]
            yield Read(*key[:2], source, first + run.offset, end, f"xbar_icfg.runs[{index}]")
    if tile.HasField("gather_input"):
        source, first, end = carried(tile.gather_input)
        start = first + tile.config.gather_offset
        yield Read(*columns_of(tile), source, start, end, "gather_offset")


def check_stream_bounds(ctg: CTG) -> Problems:
    bridges, bridged = ctg.bridges, bridge_streams(ctg)
    for index, tile in enumerate(ctg.tiles):
        field = f"ctg.tiles[{index}]"
        for read in reads_of(tile, ctg, bridged):
            if read.start + read.end - read.first > read.stream_end:
                message = (
                    f"{tile_label(tile)} reads past the last channel of its "
                    f"{'gather' if read.is_gather else 'cast'} stream from {read.source}"
                )
                yield problem("wrong_stream", f"{field}.config.{read.path}", message)
        for at, tap in enumerate(tile.bridge_taps):
            path, columns = f"{field}.bridge_taps[{at}]", tap.columns
            label = f"the tap of {tile_label(tile)} for bridge {tap.bridge}"
            yield from check_range(
                columns.first, columns.end, tile.config.xbar_num_ochan, path, label
            )
            if tap.bridge >= len(bridges) or is_inbound(bridges[tap.bridge]):
                yield problem("wrong_bridge", path, f"{label}: that is no bridge to the host")
            elif bridges[tap.bridge].cut == PARTIAL_SUMS:
                yield problem("wrong_bridge", path, f"{label}: that carries partial sums")
            elif tap.offset + width_of(columns) > width_of(bridges[tap.bridge].channels):
                yield problem("wrong_bridge", path, f"{label} reaches past the bridge's channels")


class _Concat:
    """Finds where each channel of a list of boxes comes from."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self.boxes = boxes
        self.starts = [0, *accumulate(width_of(box.channels) for box in boxes)]

    def box_of(self, channel: int) -> int:
        return bisect_right(self.starts, channel) - 1

    def disagreement(self, read: Read) -> tuple[int, Source, int] | None:
        """Return the first channel that `read` gets wrong, and where it should come from."""
        for index in range(self.box_of(read.first), self.box_of(read.end - 1) + 1):
            box, channel = self.boxes[index], max(read.first, self.starts[index])
            wanted = source_of(box), box.channels.first + channel - self.starts[index]
            if wanted != (read.source, read.start + channel - read.first):
                return channel, *wanted
        return None


def check_streams(ctg: CTG, device: DeviceGraph, box_indices: bool) -> Problems:
    """Without `box_indices`, the boxes need not be cut as the tiles' `box_idx` counts them."""
    concats = [(_Concat(op.inputs), _Concat(op.addends)) for op in device.operators]
    bridged = bridge_streams(ctg)
    for index, tile in enumerate(ctg.tiles):
        field, label, op = f"ctg.tiles[{index}]", tile_label(tile), device.operators[tile.id.layer]
        for read in reads_of(tile, ctg, bridged):
            if wrong := concats[op.id][read.is_gather].disagreement(read):
                channel, source, wanted = wrong
                message = (
                    f"{label} takes {'gather' if read.is_gather else 'input'} channel {channel} "
                    f"from channel {read.start + channel - read.first} of {read.source}, "
                    f"not from channel {wanted} of {source}"
                )
                yield problem("wrong_stream", f"{field}.config.{read.path}", message)
        if tile.config.HasField("tqc"):
            columns = _sliced(op, *columns_of(tile))
            source_name = f"its columns of layer {op.id}'s tqc"
            yield from same(tile.config.tqc, columns, f"{field}.config.tqc", label, source_name)
    if box_indices:
        yield from _check_box_indices(ctg, [inputs for inputs, _ in concats])
    yield from _check_taps(ctg, _tapped_boxes(ctg, device, bridged))


def _sliced(op: DeviceOperator, first: int, end: int) -> TileQuantConfig:
    columns = TileQuantConfig()
    columns.CopyFrom(op.tqc)
    for entries in columns.rescales, columns.gather_multipliers:
        del entries[end:]
        del entries[:first]
    return columns


def _check_box_indices(ctg: CTG, concats: Sequence[_Concat]) -> Problems:
    blocks: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    for index, tile in enumerate(ctg.tiles):
        blocks[tile.id.layer, tile.id.cluster, tile.id.block].append(index)
    for (layer, _, _), members in blocks.items():
        runs = (run for index in members for run in ctg.tiles[index].config.xbar_icfg.runs)
        box = concats[layer].box_of(min(run.channels.first for run in runs))
        first = ctg.tiles[members[0]]
        # A block that a cut runs through keeps its box.
        if first.HasField("sums_input"):
            earlier = ctg.tiles[members[0] - 1].config.box_idx
            box = earlier if first.config.box_idx == earlier else box
        for index in members:
            tile = ctg.tiles[index]
            if tile.config.box_idx != box:
                stated = f"{tile_label(tile)} has box_idx {tile.config.box_idx}"
                message = f"{stated}, and its block's channels start in box {box}"
                yield problem("wrong_channels", f"ctg.tiles[{index}].config.box_idx", message)


def _tapped_boxes(ctg: CTG, device: DeviceGraph, bridged: Sequence[Stream]) -> dict[int, Box]:
    """Return the channels that each bridge to the host must get from taps."""
    wholes, boxes = {output.bridge: output.box for output in device.outputs}, {}
    for bridge, (source, first, end) in zip(ctg.bridges, bridged, strict=True):
        if is_inbound(bridge) or bridge.cut == PARTIAL_SUMS:
            continue
        layer = source.id
        if bridge.cut != STREAM:
            layer, skipped = wholes[source.id].layer, device.bridges[source.id].channels.first
            first = wholes[source.id].channels.first + bridge.channels.first - skipped
            end += first
        boxes[bridge.id] = Box(layer=layer, channels=ChannelRange(first=first, end=end))
    return boxes


def _check_taps(ctg: CTG, boxes: dict[int, Box]) -> Problems:
    filled: dict[int, list[tuple[Block, CTGTile]]] = defaultdict(list)
    for index, tile in enumerate(ctg.tiles):
        for at, tap in enumerate(tile.bridge_taps):
            box, count = boxes[tap.bridge], width_of(tap.columns)
            block = (tap.offset, tap.offset + count), *footprint_of(tile.config).sent
            filled[tap.bridge].append((block, tile))
            given, wanted = columns_of(tile)[0] + tap.columns.first, box.channels.first + tap.offset
            if (tile.id.layer, given) != (box.layer, wanted):
                message = (
                    f"{tile_label(tile)} taps its layer's {spanned(given, given + count)} for "
                    f"bridge {tap.bridge}, which needs {spanned(wanted, wanted + count)} of layer "
                    f"{box.layer} there"
                )
                yield problem("wrong_bridge", f"ctg.tiles[{index}].bridge_taps[{at}]", message)
    for bridge, box in boxes.items():
        shape, taps = ctg.bridges[bridge].view.shape, filled[bridge]
        whole = (0, width_of(box.channels)), *Area.whole((shape.height, shape.width))
        if flaw := first_flaw((block for block, _ in taps), whole):
            channel, *pixel = flaw.point
            fillers = [tile_label(tile) for block, tile in taps if not distance(flaw.point, block)]
            message = (
                f"{'too many taps fill' if fillers else 'no tap fills'} channel {channel} of "
                f"bridge {bridge} to the host for {pixel_label(*pixel)}"
            )
            message += f": {' and '.join(fillers[:2])}" if fillers else ""
            yield problem("wrong_bridge", "ctg.tiles", message)
