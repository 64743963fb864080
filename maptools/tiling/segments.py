"""The programs, segments and bridges of a CTG, as they follow from a Partition."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from maptools.core.errors import OptionError
from maptools.core.shapes import Size, layer_images, output_size, sides
from maptools.tiling.clusters import Cluster
from maptools.tiling.cuts import Slice
from maptools.v1 import graph_pb2
from maptools.v1.ctg_pb2 import CTG
from maptools.v1.geometry_pb2 import ChannelRange, FeatureShape
from maptools.v1.graph_pb2 import Bridge, DeviceGraph, ImageView
from maptools.v1.partition_pb2 import Partition
from maptools.v1.quant_pb2 import OperatorQuantConfig
from maptools.v1.tensor_pb2 import DATA_TYPE_FLOAT32, DATA_TYPE_INT32, TensorInfo, TensorShape


class Piece(NamedTuple):
    """Those of a cluster's tiles that lie in one program."""

    tiles: range
    program: int
    segment: int


class Segments:
    """It hands out the pieces of one cluster after another, and makes the bridges between them."""

    def __init__(self, device: DeviceGraph, partition: Partition) -> None:
        self._device, self._partition = device, partition
        self._images = layer_images(device)
        self._starts = deque(partition.programs[1:])
        self._program = 0
        # By the DeviceGraph's segment and the program.
        self._segments: dict[tuple[int, int], int] = {}
        self._bridges: list[Bridge] = []
        # By the segment, and the origin or the tensor of a cut.
        self._inputs: dict[tuple[int, int | str], int] = {}

    def pieces(self, cluster: Cluster, tiles: int, is_plain: bool) -> Iterator[Piece]:
        """`tiles` are those of one copy. Only a cluster without copies and packs can be cut."""
        first, name = 0, (cluster.layer.id, cluster.first)
        while self._starts and (self._starts[0].layer, self._starts[0].channel) == name:
            end = self._starts[0].tile
            if end and not (is_plain and first < end < tiles):
                break
            if end:
                yield self._piece(cluster, range(first, end))
            self._starts.popleft()
            first, self._program = end, self._program + 1
        yield self._piece(cluster, range(first, tiles))

    def _piece(self, cluster: Cluster, tiles: range) -> Piece:
        key = cluster.layer.segment, self._program
        return Piece(tiles, self._program, self._segments.setdefault(key, len(self._segments)))

    def from_host(self, origin: int, segment: int) -> int:
        """Return the bridge by which a segment reads one of the DeviceGraph's."""
        if not self._partition.programs:
            return origin
        if (segment, origin) not in self._inputs:
            bridge = self._add(self._device.bridges[origin], segment)
            bridge.origin, self._inputs[segment, origin] = origin, bridge.id
        return self._inputs[segment, origin]

    def to_host(
        self, origin: int, parts: Sequence[tuple[int, Slice]]
    ) -> Iterator[tuple[int, int, Slice]]:
        """Yield the bridge of each part of one of the DeviceGraph's, and its offset there.

        A part comes with the segment that makes it.
        """
        for segment, group in groupby(parts, lambda part: part[0]):
            slices, number = [part for _, part in group], origin
            first, end = slices[0].first, slices[-1].end
            if self._partition.programs:
                bridge = self._add(self._device.bridges[origin], segment)
                bridge.origin, number, start = origin, bridge.id, bridge.channels.first
                bridge.channels.first, bridge.channels.end = start + first, start + end
                if len(bridge.quant.scales) > 1:
                    bridge.quant.scales[:] = bridge.quant.scales[first:end]
            yield from ((number, part.first - first, part) for part in slices)

    def cut_stream(self, cluster: Cluster, segment: int) -> int:
        """Return a new bridge that takes the cluster's output off the chip."""
        layer = cluster.layer
        bridge = self._cut(cluster, "", output_size(layer.config), segment)
        bridge.cut = graph_pb2.CUT_KIND_STREAM
        if layer.HasField("tqc"):
            bits, tqc = layer.config.act_quant_config.bits, layer.tqc
            quant = OperatorQuantConfig(bits=bits, min=tqc.output_min, max=tqc.output_max)
            bridge.quant.CopyFrom(quant)
            bridge.quant.scales.append(1)
        return bridge.id

    def cut_sums(self, cluster: Cluster, piece: Piece) -> int:
        """Return a new bridge that takes the piece's partial sums off the chip."""
        size = sides(cluster.layer.config.conv.output_size)
        bridge = self._cut(cluster, f"/sums{piece.tiles.stop}", size, piece.segment)
        bridge.cut = graph_pb2.CUT_KIND_PARTIAL_SUMS
        if cluster.layer.HasField("tqc"):
            bridge.view.tensor.data_type = DATA_TYPE_INT32
        return bridge.id

    def from_cut(self, cut: int, segment: int) -> int:
        """Return the bridge by which a later segment reads a cut."""
        key = segment, self._bridges[cut].view.tensor.name
        if key not in self._inputs:
            bridge = self._add(self._bridges[cut], segment)
            bridge.direction, self._inputs[key] = graph_pb2.BRIDGE_DIRECTION_TO_DEVICE, bridge.id
        return self._inputs[key]

    def finish(self, ctg: CTG) -> None:
        used = {program for _, program in self._segments}
        if self._partition.programs and len(used) != len(self._partition.programs):
            raise OptionError(
                "the partition starts a program where no cluster of this crossbar can be cut; "
                "run the partition stage again",
                "partition",
            )
        if not self._partition.programs:
            return
        ctg.programs.extend(plan.program for plan in self._partition.programs)
        ctg.bridges.extend(self._bridges)
        for entry in self._device.schedule:
            if entry.HasField("host"):
                ctg.schedule.append(entry)
                continue
            for (origin, _), segment in self._segments.items():
                if origin == entry.device:
                    ctg.schedule.add(device=segment)

    def _cut(self, cluster: Cluster, suffix: str, size: Size, segment: int) -> Bridge:
        layer, width = cluster.layer.id, cluster.width
        tensor = TensorInfo(
            name=f"{self._partition.tensor_prefix}{layer}/{cluster.first}{suffix}",
            data_type=DATA_TYPE_FLOAT32,
            shape=TensorShape(sizes=[self._images[layer], *size, width]),
        )
        view = ImageView(
            tensor=tensor,
            order=graph_pb2.ELEMENT_ORDER_CHANNELS_LAST,
            images=self._images[layer],
            shape=FeatureShape(channels=width, height=size[0], width=size[1]),
        )
        direction, channels = graph_pb2.BRIDGE_DIRECTION_TO_HOST, ChannelRange(end=width)
        return self._add(Bridge(direction=direction, view=view, channels=channels), segment)

    def _add(self, like: Bridge, segment: int) -> Bridge:
        bridge = Bridge()
        bridge.CopyFrom(like)
        bridge.id, bridge.segment = len(self._bridges), segment
        self._bridges.append(bridge)
        return bridge
