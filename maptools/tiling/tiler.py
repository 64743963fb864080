"""Building the CTG from a DeviceGraph, and from plans of copies, packs and programs."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import count, groupby, pairwise, product
from typing import NamedTuple

from maptools.core import graphs
from maptools.core.chip import LARGEST_MESH, ChipSource
from maptools.core.errors import LimitError, OptionError
from maptools.core.limits import MAX_TILES
from maptools.core.regions import Footprint, Rect, pack_positions
from maptools.core.shapes import output_size, pooled_size, sides
from maptools.core.stage_arguments import as_chip, as_message, as_whole_number
from maptools.support.progress import Progress, silent
from maptools.tiling.clusters import Cluster, Clusters
from maptools.tiling.cuts import Slice, Source, cut_blocks, cut_rows, tiles_needed
from maptools.tiling.segments import Piece, Segments
from maptools.v1 import ctg_pb2
from maptools.v1.chip_pb2 import Chip
from maptools.v1.ctg_pb2 import CTG, SourcePart, StreamSource
from maptools.v1.geometry_pb2 import ChannelRange, Extent, LogicalTile
from maptools.v1.graph_pb2 import Box, DeviceGraph, DeviceOperator
from maptools.v1.operator_pb2 import TILE_STEP_CONV, OperatorConfig
from maptools.v1.partition_pb2 import Partition
from maptools.v1.replication_pb2 import ClusterPlan, Replication
from maptools.v1.tile_pb2 import InputChannelConfig, InputRun, OutputChannelConfig, TileConfig

_CAST, _GATHER = ctg_pb2.CONNECTION_KIND_CAST, ctg_pb2.CONNECTION_KIND_GATHER
_ONE_COPY = ClusterPlan(pack=Extent(height=1, width=1))


def tile(
    device: DeviceGraph | graphs.DeviceGraph,
    chip: ChipSource,
    max_tiles: int = MAX_TILES,
    progress: Progress = silent,
    replication: Replication | None = None,
    partition: Partition | None = None,
) -> CTG:
    """Cut every layer for `chip`. More than `max_tiles` are refused before they are built."""
    device, chip = as_message(device, DeviceGraph, "device"), as_chip(chip, LARGEST_MESH)
    max_tiles = as_whole_number(max_tiles, MAX_TILES, "max_tiles")
    plan = Replication() if replication is None else replication
    plan = as_message(plan, Replication, "replication")
    cuts = as_message(Partition() if partition is None else partition, Partition, "partition")
    tiler = _Tiler(device, chip, min(max_tiles, MAX_TILES), plan, cuts)
    layers = groupby(tiler.clusters.all, lambda cluster: cluster.layer.id)
    for done, (_, clusters) in enumerate(layers, 1):
        tiler.add_layer(list(clusters))
        progress("tiling", done, len(device.operators))
    for layer, first, end in tiler.plans:
        raise OptionError(
            f"the replication plan names channels {first} to {end - 1} of layer {layer}, which "
            "are no cluster on this crossbar; run the replicate stage again",
            "replication",
        )
    for output in device.outputs:
        tiler.add_taps(output.bridge, output.box)
    return tiler.connect()


class _Copy(NamedTuple):
    """A cluster of the CTG: its tiles, the root first."""

    tiles: range
    footprint: Footprint


class _Copies:
    """The copies of a cluster, in raster order. Of one that is cut, this has the last piece."""

    def __init__(self, op: OperatorConfig, copies: list[_Copy], segment: int) -> None:
        self.all, self.picture, self.segment = copies, Rect.whole(output_size(op)), segment
        # The bridge that takes their output to later programs, once one of those reads it.
        self.cut: int | None = None
        self._tops = sorted({copy.footprint.sent.rows.start for copy in copies})
        self._lefts = sorted({copy.footprint.sent.columns.start for copy in copies})
        self._pieces: dict[Rect, list[tuple[int, Rect]]] = {}

    def pieces(self, pixels: Rect) -> list[tuple[int, Rect]]:
        """Return the roots that send some of these pixels, with those that each sends."""
        if pixels not in self._pieces:
            sending = self._sending(pixels)
            self._pieces[pixels] = [(c.tiles[0], pixels & c.footprint.sent) for c in sending]
        return self._pieces[pixels]

    def _sending(self, pixels: Rect) -> Iterator[_Copy]:
        bands, strips = (
            range(bisect_right(starts, span[0]) - 1, bisect_right(starts, span[-1]))
            for starts, span in zip((self._tops, self._lefts), pixels, strict=True)
        )
        return (self.all[band * len(self._lefts) + strip] for band in bands for strip in strips)


class _Rows(NamedTuple):
    """What one tile of a cluster reads. `config` has only the fields that say so."""

    block: int
    config: TileConfig
    sources: list[Source]


# A tile, and the part of its input that is still to be given a connection.
_Reader = tuple[int, StreamSource | SourcePart]


class _Tiler:
    def __init__(
        self,
        device: DeviceGraph,
        chip: Chip,
        max_tiles: int,
        replication: Replication,
        partition: Partition,
    ) -> None:
        self.device, self.chip, self.max_tiles = device, chip, max_tiles
        self.clusters = Clusters(device, chip.crossbar.cols, max_tiles)
        # Those that are still to be used.
        self.plans = {(p.layer, p.channels.first, p.channels.end): p for p in replication.clusters}
        self.ctg, self.segments = CTG(), Segments(device, partition)
        # Every cluster of the CTG, with its channels and its layer's picture.
        self.made: list[tuple[_Copy, int, Rect]] = []
        # In the order of `clusters.all`.
        self.copies: list[_Copies] = []
        # By kind and root, and then by the pixels that they get.
        self.readers: dict[tuple[int, int], dict[Rect, list[_Reader]]] = defaultdict(dict)

    def add_layer(self, clusters: Sequence[Cluster]) -> None:
        layer, crossbar = clusters[0].layer, self.chip.crossbar
        blocks_for = cache(
            partial(cut_blocks, rows=crossbar.rows, streams=self.chip.streams_per_tile)
        )
        work, tiles = [], len(self.ctg.tiles)
        for cluster in clusters:
            plan = self.plans.pop((layer.id, cluster.first, cluster.end), _ONE_COPY)
            positions = pack_positions(layer.config.conv, sides(plan.pack))
            blocks = blocks_for(cluster.inputs, positions)
            work.append((cluster, plan, positions))
            copies = (len(plan.row_cuts) + 1) * (len(plan.column_cuts) + 1)
            tiles += copies * sum(tiles_needed(block, positions, crossbar.rows) for block in blocks)
            if tiles > self.max_tiles:
                raise LimitError(
                    f"the model needs more than the limit of {self.max_tiles:,} tiles on a "
                    f"{crossbar.rows}x{crossbar.cols} crossbar (reached at {layer.name!r}); "
                    "choose a larger crossbar",
                    "chip.crossbar",
                )

        # The clusters of a group read the same, and there may be thousands of them.
        @cache
        def rows_for(inputs: tuple[Slice, ...], positions: int) -> list[_Rows]:
            return [
                _Rows(number, _reading(block[0].box, runs), sources)
                for number, block in enumerate(blocks_for(inputs, positions))
                for runs, sources in cut_rows(block, positions, crossbar.rows)
            ]

        numbers = count()
        for cluster, plan, positions in work:
            self.add_cluster(cluster, plan, rows_for(cluster.inputs, positions), numbers)

    def add_cluster(
        self, cluster: Cluster, plan: ClusterPlan, rows: Sequence[_Rows], numbers: Iterator[int]
    ) -> None:
        op, tiles, sums = cluster.layer.config, self.ctg.tiles, None
        footprints = [Footprint.of_region(op, one, sides(plan.pack)) for one in _regions(op, plan)]
        for piece in self.segments.pieces(cluster, len(rows), plan is _ONE_COPY):
            own = rows[piece.tiles.start : piece.tiles.stop]
            made = [self.add_copy(cluster, next(numbers), one, own, piece) for one in footprints]
            if sums is not None:
                tiles[made[0].tiles[0]].sums_input = self.segments.from_cut(sums, piece.segment)
            if piece.tiles.stop < len(rows):
                tiles[made[0].tiles[0]].sums_output = sums = self.segments.cut_sums(cluster, piece)
        for copy in made:
            root = tiles[number := copy.tiles[0]]
            _make_root(root.config, cluster.layer)
            if addend := cluster.addend:
                root.config.gather_offset = addend.offset
                self.read(_GATHER, addend.source, copy.footprint.summed, number, root.gather_input)
        self.copies.append(_Copies(op, made, piece.segment))

    def add_copy(
        self,
        cluster: Cluster,
        number: int,
        footprint: Footprint,
        rows: Sequence[_Rows],
        piece: Piece,
    ) -> _Copy:
        layer, tiles, root = cluster.layer, self.ctg.tiles, len(self.ctg.tiles)
        shared = TileConfig(
            op=OperatorConfig(steps=[TILE_STEP_CONV], conv=layer.config.conv),
            xbar_ocfg=OutputChannelConfig(first=cluster.first, end=cluster.end),
            xbar_num_ochan=cluster.width,
        )
        if footprint.region.size != pooled_size(layer.config):
            shared.region.CopyFrom(footprint.region.to_message())
        if footprint.pack_pixels > 1:
            shared.pack.height, shared.pack.width = footprint.pack
        encoded = shared.SerializeToString()
        for block, (_, members) in enumerate(groupby(rows, lambda tile: tile.block)):
            for index, (_, reading, sources) in enumerate(members):
                name = LogicalTile(layer=layer.id, cluster=number, block=block, index=index)
                added = tiles.add(id=name, segment=piece.segment, program=piece.program)
                added.config.CopyFrom(reading)
                added.config.MergeFromString(encoded)
                for source in sources:
                    self.read(
                        _CAST, source, footprint.read, len(tiles) - 1, added.cast_inputs.add()
                    )
        copy = _Copy(range(root, len(tiles)), footprint)
        self.made.append((copy, cluster.width, Rect.whole(output_size(layer.config))))
        return copy

    def read(
        self, kind: int, source: Source, pixels: Rect, reader: int, stream: StreamSource
    ) -> None:
        """Make `stream` bring these pixels of the source."""
        segments, segment = self.segments, self.ctg.tiles[reader].segment
        if source.is_bridge:
            picture = Rect.whole(sides(self.device.bridges[source.number].view.shape))
            _add_part(stream, pixels, picture).bridge = segments.from_host(source.number, segment)
            return
        copies = self.copies[source.number]
        if copies.segment != segment:
            if copies.cut is None:
                cluster = self.clusters.all[source.number]
                copies.cut = segments.cut_stream(cluster, copies.segment)
                self.tap(copies, copies.cut, ChannelRange(end=cluster.width), 0)
            _add_part(stream, pixels, copies.picture).bridge = segments.from_cut(
                copies.cut, segment
            )
            return
        for root, piece in copies.pieces(pixels):
            readers = self.readers[kind, root].setdefault(piece, [])
            readers.append((reader, _add_part(stream, piece, copies.picture)))

    def add_taps(self, origin: int, box: Box) -> None:
        parts = [(self.copies[p.source.number].segment, p) for p in self.clusters.slices([box])]
        for bridge, offset, part in self.segments.to_host(origin, parts):
            columns = ChannelRange(first=part.offset, end=part.offset + part.end - part.first)
            self.tap(self.copies[part.source.number], bridge, columns, offset)

    def tap(self, copies: _Copies, bridge: int, columns: ChannelRange, offset: int) -> None:
        for copy in copies.all:
            root = self.ctg.tiles[copy.tiles[0]]
            root.bridge_taps.add(bridge=bridge, columns=columns, offset=offset)

    def connect(self) -> CTG:
        for made in self.made:
            self.connect_copy(*made)
        self.segments.finish(self.ctg)
        return self.ctg

    def connect_copy(self, copy: _Copy, channels: int, picture: Rect) -> None:
        connections, (root, *others) = self.ctg.connections, copy.tiles
        if others:
            connections.add(
                id=len(connections),
                kind=ctg_pb2.CONNECTION_KIND_MERGE,
                sources=others,
                targets=[root],
                load=copy.footprint.reads * copy.footprint.pack_pixels * channels,
            )
        for kind in (_CAST, _GATHER):
            for pixels, readers in self.readers[kind, root].items():
                for _, part in readers:
                    part.connection = len(connections)
                connections.add(
                    id=len(connections),
                    kind=kind,
                    sources=[root],
                    targets=[reader for reader, _ in readers],
                    load=pixels.pixels * channels,
                    pixels=None if pixels == picture else pixels.to_message(),
                )


def _regions(op: OperatorConfig, plan: ClusterPlan) -> Iterator[Rect]:
    bands, strips = (
        [range(*ends) for ends in pairwise((0, *cuts, size))]
        for cuts, size in zip((plan.row_cuts, plan.column_cuts), pooled_size(op), strict=True)
    )
    return map(Rect._make, product(bands, strips))


def _reading(box: int, runs: list[InputRun]) -> TileConfig:
    first, end = min(run.channels.first for run in runs), max(run.channels.end for run in runs)
    return TileConfig(
        xbar_icfg=InputChannelConfig(runs=runs), xbar_num_ichan=end - first, box_idx=box
    )


def _add_part(stream: StreamSource, pixels: Rect, picture: Rect) -> StreamSource | SourcePart:
    """Return the message that is to name the source. A whole picture needs no assembling."""
    return stream if pixels == picture else stream.assembled.parts.add(pixels=pixels.to_message())


def _make_root(config: TileConfig, layer: DeviceOperator) -> None:
    config.op.CopyFrom(layer.config)
    for scales in ("conv_quant_config", "sum_quant_config", "act_quant_config"):
        config.op.ClearField(scales)
    if layer.HasField("tqc"):
        config.tqc.CopyFrom(layer.tqc)
        for by_column in (config.tqc.rescales, config.tqc.gather_multipliers):
            del by_column[config.xbar_ocfg.end :]
            del by_column[: config.xbar_ocfg.first]
