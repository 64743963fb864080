"""Each row, each Add and each bridge gets the channels that the DeviceGraph says."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from maptools.v1.ctg_pb2 import CTG, CTGTile, SourcePart, StreamSource
from maptools.v1.geometry_pb2 import ChannelRange
from maptools.v1.graph_pb2 import Box, DeviceGraph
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
from maptools.verify.rows import Rows
from maptools.verify.tiles import columns_of, tile_label


class Read(NamedTuple):
    """A tile takes its layer's channels `first` to `end - 1` from a stream."""

    first: int
    end: int
    source: Source
    start: int  # the source's channel that it takes for `first`
    stream_end: int  # the source's first channel past the stream
    run: int | None  # the first that reads so, or None for the gather input

    @property
    def is_gather(self) -> bool:
        return self.run is None

    @property
    def path(self) -> str:
        return "gather_offset" if self.is_gather else f"xbar_icfg.runs[{self.run}]"


Reads = tuple[Read, ...]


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


def reads_of(ctg: CTG, rows: Sequence[Rows]) -> list[Reads]:
    """Return those of each tile. Tiles that read alike share them."""
    bridged = bridge_streams(ctg)

    @cache
    def sent_on(connection: int) -> Stream:
        root = ctg.tiles[ctg.connections[connection].sources[0]]
        return Stream(Source("layer", root.id.layer), *columns_of(root))

    def carried(stream: StreamSource) -> Stream:
        # All parts have the same channels.
        part: StreamSource | SourcePart = (
            stream.assembled.parts[0] if stream.HasField("assembled") else stream
        )
        return bridged[part.bridge] if part.HasField("bridge") else sent_on(part.connection)

    @cache
    def casts(own: Rows, *streams: Stream) -> Reads:
        reads = []
        for (first, end, stream, offset), run in own.reads.items():
            source, start, stream_end = streams[stream]
            reads.append(Read(first, end, source, start + offset, stream_end, run))
        return tuple(reads)

    def of_tile(tile: CTGTile, own: Rows) -> Reads:
        reads = casts(own, *map(carried, tile.cast_inputs))
        if not tile.HasField("gather_input"):
            return reads
        source, start, stream_end = carried(tile.gather_input)
        start += tile.config.gather_offset
        return *reads, Read(*columns_of(tile), source, start, stream_end, None)

    return list(map(of_tile, ctg.tiles, rows))


def check_stream_bounds(ctg: CTG, reads: Sequence[Reads]) -> Problems:
    bridges = ctg.bridges
    for index, tile in enumerate(ctg.tiles):
        field = f"ctg.tiles[{index}]"
        for read in reads[index]:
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
        self._origins = [(source_of(box), box.channels.first) for box in boxes]
        self.starts = [0, *accumulate(width_of(box.channels) for box in boxes)]

    def box_of(self, channel: int) -> int:
        return bisect_right(self.starts, channel) - 1

    def disagreement(self, read: Read) -> tuple[int, Source, int] | None:
        """Return the first channel that `read` gets wrong, and where it should come from."""
        for index in range(self.box_of(read.first), self.box_of(read.end - 1) + 1):
            (source, first), channel = self._origins[index], max(read.first, self.starts[index])
            wanted = source, first + channel - self.starts[index]
            if wanted != (read.source, read.start + channel - read.first):
                return channel, *wanted
        return None


def check_streams(
    ctg: CTG, rows: Sequence[Rows], reads: Sequence[Reads], device: DeviceGraph, box_indices: bool
) -> Problems:
    """Without `box_indices`, the boxes need not be cut as the tiles' `box_idx` counts them."""
    concats = [(_Concat(op.inputs), _Concat(op.addends)) for op in device.operators]
    disagreement = cache(lambda layer, read: concats[layer][read.is_gather].disagreement(read))
    slicer = cache(lambda layer: _Columns(device.operators[layer].tqc))
    for index, tile in enumerate(ctg.tiles):
        field, layer = f"ctg.tiles[{index}]", tile.id.layer
        for read in reads[index]:
            if wrong := disagreement(layer, read):
                channel, source, wanted = wrong
                message = (
                    f"{tile_label(tile)} takes {'gather' if read.is_gather else 'input'} "
                    f"channel {channel} "
                    f"from channel {read.start + channel - read.first} of {read.source}, "
                    f"not from channel {wanted} of {source}"
                )
                yield problem("wrong_stream", f"{field}.config.{read.path}", message)
        if tile.config.HasField("tqc"):
            columns, label = slicer(layer).sliced(*columns_of(tile)), tile_label(tile)
            source_name = f"its columns of layer {layer}'s tqc"
            yield from same(tile.config.tqc, columns, f"{field}.config.tqc", label, source_name)
    if box_indices:
        yield from _check_box_indices(ctg, rows, [inputs for inputs, _ in concats])
    yield from _check_taps(ctg, _tapped_boxes(ctg, device, bridge_streams(ctg)))


class _Columns:
    """Cuts a layer's TileQuantConfig, in a time that follows the part and not the whole."""

    def __init__(self, whole: TileQuantConfig) -> None:
        self._whole, self._shared = whole, TileQuantConfig()
        self._shared.CopyFrom(whole)
        del self._shared.rescales[:], self._shared.gather_multipliers[:]

    def sliced(self, first: int, end: int) -> TileQuantConfig:
        columns = TileQuantConfig()
        columns.CopyFrom(self._shared)
        columns.rescales.extend(self._whole.rescales[first:end])
        columns.gather_multipliers.extend(self._whole.gather_multipliers[first:end])
        return columns


def _check_box_indices(ctg: CTG, rows: Sequence[Rows], concats: Sequence[_Concat]) -> Problems:
    blocks: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    for index, tile in enumerate(ctg.tiles):
        blocks[(own := tile.id).layer, own.cluster, own.block].append(index)
    for (layer, _, _), members in blocks.items():
        box = concats[layer].box_of(min(rows[index].first for index in members))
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
