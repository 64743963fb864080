"""Choosing each cluster's copies and pack.

The slowest cluster sets the rate, and one cluster's choice costs no other a tile. So the fewest
tiles for a rate are the sum of each cluster's cheapest choice that is fast enough, which is exact.
What a port carries depends on the neighbours' cuts too, so ports start at their least load.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maptools.core.geometry import LogicalTile, is_root
from maptools.core.limits import MAX_PACK_PIXELS, MAX_TILES
from maptools.core.programs import is_partitioned, latest_ends, room_of
from maptools.core.regions import Axis, conv_axes, pool_axes
from maptools.core.shapes import dilated, pixels
from maptools.core.timing import ChipTiming
from maptools.support.units import counted, with_prefix
from maptools.tiling.bands import Bands
from maptools.tiling.choices import Demand, Freedom, Pack, best_choices
from maptools.tiling.clusters import Cluster, Clusters
from maptools.tiling.cuts import tiles_of_one_copy
from maptools.v1.analysis_pb2 import ResourceUse
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, CTG
from maptools.v1.geometry_pb2 import ChannelRange, Extent
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_DEVICE
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.replication_pb2 import Replication

# A cluster's layer and first channel.
ClusterName = tuple[int, int]
# Times that differ by less than this share differ only by rounding.
_ROUNDING = 1e-12


class Point(NamedTuple):
    """The fewest tiles that reach a rate."""

    tiles: int
    frames_per_second: float


class Plan(NamedTuple):
    replication: Replication
    tiles: int
    frames_per_second: float


class Planner:
    """Plans a dispatched mapping with at least one layer on the device.

    It counts crossbars, merge links, bridges, and what it knows of each cluster's ports.
    """

    def __init__(self, mapping: Mapping, most_tiles: int = MAX_TILES) -> None:
        """Its curve is right up to `most_tiles`."""
        self._device, self._chip = mapping.device_graph, mapping.chip
        self.timing = ChipTiming(mapping.chip, mapping.quantization)
        self.freedom = Freedom.GRIDS
        # With several programs, all copies of a cluster are in one.
        self._room = room_of(self._chip) if is_partitioned(mapping.provenance.options) else None
        # How many of those there may be.
        self.most_programs = MAX_TILES
        self._bands = cache(partial(Bands, most=most_tiles))
        self._best = cache(partial(best_choices, bands_of=self._bands))
        self._tiles = cache(tiles_of_one_copy)
        self._clusters = Clusters(self._device, self._chip.crossbar.cols, MAX_TILES).all
        self._demands: dict[ClusterName, Demand] = {}
        for cluster in self._clusters:
            self._add_demand(cluster)
        self._first_demands = dict(self._demands)
        self._bridge_seconds = self.timing.bridge_pixel_seconds * max(
            bridge.view.images * pixels(bridge.view.shape)
            for bridge in self._device.bridges
            if bridge.direction == BRIDGE_DIRECTION_TO_DEVICE
        )

    def curve(self) -> list[Point]:
        """Return the highest rate for each number of tiles at which it rises."""
        fronts = [(self._choices(d), count) for d, count in Counter(self._demands.values()).items()]
        floor = max(self._bridge_seconds, *(front["seconds"][-1] for front, _ in fronts))
        times = np.concatenate([front["seconds"] for front, _ in fronts])
        times = np.unique(np.maximum(times, floor))
        tiles = sum(count * _cheapest(front, times)["tiles"] for front, count in fronts)
        counts, fastest = np.unique(tiles, return_index=True)
        return list(map(Point, counts.tolist(), (1 / times[fastest]).tolist()))

    def fastest(self, tiles: int) -> Point:
        """Return the highest rate within these tiles, or else that of the fewest there can be."""
        first, *others = self.curve()
        points = [first, *(point for point in others if point.tiles <= tiles)]
        too_fast = bisect_right(
            points, self.most_programs, 1, key=lambda point: self.programs(point.frames_per_second)
        )
        return points[too_fast - 1]

    def programs(self, frames_per_second: float) -> int:
        """Return the fewest that hold the plan for a rate."""
        if not self._room or not self._room.tiles:
            return 1
        seconds = 1 / frames_per_second if frames_per_second else math.inf
        sizes = [int(_cheapest(self._choices(d), seconds)["tiles"]) for d in self._demands.values()]
        return len(latest_ends(sizes, self._room.for_clusters(sizes)))

    def plan(self, frames_per_second: float) -> Plan:
        """Return the plan with the fewest tiles for a rate that is not above the curve."""
        seconds = 1 / frames_per_second if frames_per_second else math.inf
        replication, tiles, slowest = Replication(), 0, self._bridge_seconds
        for cluster, demand in zip(self._clusters, self._demands.values(), strict=True):
            choice = _cheapest(self._choices(demand), seconds)
            tiles, slowest = tiles + int(choice["tiles"]), max(slowest, float(choice["seconds"]))
            height = int(choice["pack_height"])
            width = int(choice["pack_pixels"]) // height
            if height * width * choice["bands"] * choice["strips"] > 1:
                rows, columns = map(self._bands, demand.pool)
                replication.clusters.add(
                    layer=cluster.layer.id,
                    channels=ChannelRange(first=cluster.first, end=cluster.end),
                    pack=Extent(height=height, width=width),
                    row_cuts=rows.cuts(int(choice["down"]) * height),
                    column_cuts=columns.cuts(int(choice["across"]) * width),
                )
        return Plan(replication, tiles, 1 / slowest)

    def ceiling(self) -> str:
        """Say what ends the curve, however many tiles there are."""
        fastest = [self._choices(demand)[-1] for demand in self._demands.values()]
        choice, cluster = max(
            zip(fastest, self._clusters, strict=True), key=lambda x: x[0]["seconds"]
        )
        if self._bridge_seconds >= choice["seconds"]:
            return "the input arrives no faster than the chip's timing.bridge_pixels_per_second"
        demand, name = self._demands[_name(cluster)], cluster.layer.name
        if demand.wire_seconds / (choice["bands"] * choice["strips"]) >= choice["seconds"]:
            return f"the ports and links of layer {name!r} are full"
        if self._best(demand._replace(most_tiles=MAX_TILES), self.freedom)[-1] != choice:
            return f"the copies of a cluster of layer {name!r} must all be on one chip"
        reads = int(choice["down"] * choice["across"])
        whole = "a window of its Pool" if cluster.layer.config.HasField("pool") else "a pixel"
        return (
            f"layer {name!r} needs {counted(reads, 'crossbar read')} for an image, "
            f"since {whole} cannot be cut into regions"
        )

    def forget(self) -> None:
        """Drop what it has learnt of ports and links, which other plans load in other ways."""
        self._demands = dict(self._first_demands)

    def note_ports(self, ctg: CTG, frames_per_second: float) -> str:
        """Learn from the local ports of a tiled plan. Name the busiest, if it is too busy."""
        names = [(tile.id.layer, tile.config.xbar_ocfg.first) for tile in ctg.tiles]
        ports: dict[tuple[str, int], float] = defaultdict(float)
        for connection in ctg.connections:
            if connection.kind != CONNECTION_KIND_MERGE:
                root = connection.sources[0]
                channels = ctg.tiles[root].config.xbar_num_ochan
                packets = connection.load // channels * self._demands[names[root]].images
                for port in (("send", root), *(("receive", tile) for tile in connection.targets)):
                    ports[port] += packets * self._pixel_seconds(channels)
        full = [port for port, busy in ports.items() if busy * frames_per_second > 1 + _ROUNDING]
        if not full:
            return ""
        self._note(ctg, [(names[port[1]], ports[port]) for port in full])
        kind, tile = busiest = max(full, key=ports.__getitem__)
        name = LogicalTile.from_message(ctg.tiles[tile].id)
        return overload(f"the {kind} port of tile {name}", ports[busiest], frames_per_second)

    def note_link(self, ctg: CTG, link: ResourceUse) -> None:
        """Learn that a link was too busy. More copies of its senders spread their traffic."""
        senders = [name for name in self._demands if name[0] in link.layers]
        self._note(ctg, [(name, link.busy_seconds) for name in senders])

    def _note(self, ctg: CTG, wires: list[tuple[ClusterName, float]]) -> None:
        roots = (tile for tile in ctg.tiles if is_root(tile.id))
        copies = Counter((root.id.layer, root.config.xbar_ocfg.first) for root in roots)
        for name, seconds in wires:
            self._load(name, seconds * copies[name])

    def _load(self, name: ClusterName, wire_seconds: float) -> None:
        if wire_seconds > self._demands[name].wire_seconds:
            self._demands[name] = self._demands[name]._replace(wire_seconds=wire_seconds)

    def _choices(self, demand: Demand) -> NDArray[Any]:
        return self._best(demand, self.freedom)

    def _add_demand(self, cluster: Cluster) -> None:
        op, source = cluster.layer.config, cluster.inputs[0].source
        if source.is_bridge:
            images = self._device.bridges[source.number].view.images
        else:
            images = self._demands[_name(self._clusters[source.number])].images
        self._demands[_name(cluster)] = Demand(
            pool_axes(op),
            images,
            tuple(self._packs(cluster)),
            0,
            self._room.cluster if self._room else MAX_TILES,
        )
        # Whatever the cuts, the pixels that its windows meet pass its port and their sender's.
        summed = math.prod(map(_least_read, pool_axes(op)))
        read = (
            math.prod(map(_least_read, conv_axes(op.conv))) * summed / pixels(op.conv.output_size)
        )
        for part, count in (*((part, read) for part in cluster.inputs), (cluster.addend, summed)):
            if part and not part.source.is_bridge:
                sender = self._clusters[part.source.number]
                for end in (sender, cluster):
                    self._load(_name(end), images * count * self._pixel_seconds(sender.width))

    def _pixel_seconds(self, channels: int) -> float:
        return self.timing.packet_seconds(channels * self.timing.activation_bits)

    def _packs(self, cluster: Cluster) -> Iterator[Pack]:
        hardware = self._chip.crossbar.rows, self._chip.streams_per_tile
        most = min(self._chip.crossbar.cols // cluster.width, MAX_PACK_PIXELS)
        down, across = (
            [axis.tap_count(pack) for pack in range(1, min(most, axis.outputs) + 1)]
            for axis in conv_axes(cluster.layer.config.conv)
        )
        for height, rows in enumerate(down, 1):
            for width, columns in enumerate(across[: most // height], 1):
                tiles = self._tiles(cluster.inputs, rows * columns, *hardware)
                used = height * width * cluster.width
                merging = self.timing.packet_seconds(used * self.timing.accumulator_bits)
                seconds = max(self.timing.read_seconds(used), merging if tiles > 1 else 0)
                yield Pack(height, width, tiles, seconds)


def overload(resource: str, busy_seconds: float, frames_per_second: float) -> str:
    return (
        f"{resource} is loaded to {busy_seconds * frames_per_second:.0%}, "
        f"with {with_prefix(busy_seconds, 's')} of work for each frame"
    )


def _least_read(axis: Axis) -> int:
    """Return the inputs that copies get if each computes one output, counting each input once."""
    first, last = (axis.reads(range(at, at + 1)) for at in (0, axis.outputs - 1))
    inner = max(axis.outputs - 2, 0) * dilated(axis.kernel, axis.dilation)
    return min(last.stop - first.start, len(first) + inner + len(last))


def _name(cluster: Cluster) -> ClusterName:
    return cluster.layer.id, cluster.first


def _cheapest(front: NDArray[Any], seconds: NDArray[np.float64] | float) -> Any:
    return front[np.searchsorted(-front["seconds"], -seconds * (1 + _ROUNDING))]
