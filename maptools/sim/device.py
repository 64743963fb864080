"""The device: clusters of tiles, joined by the streams that the router tables deliver."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from maptools.core.params import ModelParams
from maptools.core.regions import Footprint, Rect
from maptools.core.shapes import Size, output_size, sides
from maptools.core.tensors import Array
from maptools.core.tile_inputs import parts_of
from maptools.sim.assembly import Input, fills_once
from maptools.sim.bridges import HostBridge, check_bridges
from maptools.sim.checks import Shape, damage, require
from maptools.sim.crossbar import Crossbar
from maptools.sim.footprints import checked_footprint
from maptools.sim.integer_steps import IntegerSteps
from maptools.sim.observer import Observer
from maptools.sim.readings import fits_reading, is_unsigned
from maptools.sim.steps import PassedSums, Steps, steps_present
from maptools.sim.wiring import Stream, Wiring
from maptools.v1.chip_pb2 import Precision
from maptools.v1.deployment_pb2 import DeployedTile, Deployment, TileInput
from maptools.v1.geometry_pb2 import Extent

MakeCrossbar = Callable[
    [DeployedTile, Footprint, Sequence[Shape], Deployment, ModelParams], Crossbar
]


class Cluster:
    """Tiles whose partial sums merge. The first is the root."""

    def __init__(
        self,
        tiles: list[tuple[Crossbar, list[Input]]],
        gather: Input | None,
        steps: Steps | PassedSums,
    ) -> None:
        self.tiles, self.gather, self.steps = tiles, gather, steps
        self.root, self.sent = tiles[0][0].tile, tiles[0][0].footprint.sent
        # The partial sums that an earlier piece of a cut cluster hands on.
        has_earlier = self.root.HasField("sums_input")
        self.earlier = [Stream("bridge", self.root.sums_input)] if has_earlier else []

    def inputs(self) -> list[Input]:
        casts = [given for _, inputs in self.tiles for given in inputs]
        return [*casts, self.gather] if self.gather else casts

    def sources(self) -> list[Stream]:
        return [stream for given in self.inputs() for stream, _, _ in given.parts] + self.earlier

    def run(self, streams: dict[Stream, Array], observer: Observer) -> Array:
        merged = None
        for crossbar, inputs in self.tiles:
            casts = [given.values(streams) for given in inputs]
            sums = crossbar.sums(casts)
            observer.on_sums(crossbar, casts, sums)
            merged = sums if merged is None else np.add(merged, sums, out=merged)
        assert merged is not None
        for stream in self.earlier:
            merged += streams[stream]
        gather = self.gather.values(streams) if self.gather else None
        output = self.steps.apply(merged, gather)
        if not self.root.HasField("sums_output"):
            observer.on_output(self.root, gather, output)
        return output


class Segment:
    """One device segment. Building it checks every shape, so that running it cannot fail."""

    def __init__(self, bridges: Sequence[HostBridge], precision: Precision | None) -> None:
        self._precision = precision
        self.inputs = [bridge for bridge in bridges if not bridge.to_host]
        self.outputs = {bridge.id: bridge for bridge in bridges if bridge.to_host}
        self.clusters: dict[Stream, Cluster] = {}
        # Of the whole picture that a stream belongs to.
        streams = {Stream("bridge", one.id): one for one in self.inputs if not one.has_sums}
        self._shapes = {name: bridge.shape for name, bridge in streams.items()}
        self._spans = {name: bridge.span for name, bridge in streams.items()}
        # Those of partial sums that no root has taken yet.
        self._sums = {bridge.id: bridge for bridge in bridges if bridge.has_sums}
        self._last_reader: dict[Stream, Stream] = {}
        self._tapped: dict[int, list[tuple[range, ...]]] = defaultdict(list)

    def input_of(
        self, tile: DeployedTile, parts: list[tuple[Stream, Rect]], picture: Size, pixels: Rect
    ) -> Input:
        """Check that the parts of an input bring just `pixels` of a picture."""
        checked, shapes = [], set()
        for stream, taken in parts:
            made = stream in self._shapes
            require(made, tile, "reads a stream that its segment has not made yet")
            shape = self._shapes[stream]
            shapes.add(shape)
            fits = shape[1:3] == picture and len(shapes) == 1
            require(fits, tile, "receives a stream of another size than it expects")
            has = self.clusters[stream].sent if stream in self.clusters else Rect.whole(picture)
            require(taken and taken & has == taken, tile, "reads pixels that their source lacks")
            checked.append((stream, has, taken))
        filled = fills_once((taken for _, taken in parts), pixels)
        require(filled, tile, "does not get each pixel that it reads just once")
        return Input(checked, pixels)

    def check_reading(self, tile: DeployedTile, given: Input, unsigned: bool) -> None:
        for stream, _, _ in given.parts:
            fits = not self._precision or fits_reading(
                self._spans[stream], self._precision, unsigned
            )
            require(fits, tile, "would read a signed stream as unsigned, or the reverse")

    def shape_of(self, given: Input) -> Shape:
        images, _, _, channels = self._shapes[given.parts[0][0]]
        return Shape(images, *given.pixels.size, channels)

    def add(self, name: Stream, cluster: Cluster) -> None:
        self.clusters[name] = cluster
        self._last_reader.update(dict.fromkeys(cluster.sources(), name))
        root, sums = cluster.root, cluster.tiles[0][0].shape
        for stream in cluster.earlier:
            self._take_sums(stream.number, False, root, sums)
        if root.HasField("sums_output"):
            self._take_sums(root.sums_output, True, root, sums)
            self._tapped[root.sums_output].append(tuple(map(range, sums[1:])))
            return
        images, _, _, channels = cluster.steps.shape
        self._shapes[name] = shape = Shape(images, *output_size(cluster.root.config.op), channels)
        self._spans[name] = span = cluster.steps.span
        for tap in cluster.root.bridge_taps:
            bridge, columns = self.outputs.get(tap.bridge), tap.columns
            fits = bridge and not bridge.has_sums and bridge.shape[:3] == shape[:3]
            fault = f"does not fit bridge {tap.bridge}"
            require(fits and columns.first < columns.end <= shape.channels, cluster.root, fault)
            if precision := self._precision:
                unsigned = is_unsigned(self.outputs[tap.bridge].span, precision)
                require(fits_reading(span, precision, unsigned), cluster.root, fault)
            end = tap.offset + columns.end - columns.first
            self._tapped[tap.bridge].append((*cluster.sent, range(tap.offset, end)))

    def _take_sums(self, number: int, to_host: bool, root: DeployedTile, shape: Shape) -> None:
        bridge = self._sums.pop(number, None)
        fits = bridge and bridge.to_host == to_host and bridge.shape == shape
        require(fits, root, f"has partial sums that do not fit bridge {number}")

    def check_outputs(self) -> None:
        for bridge in self._sums.values():
            raise damage(bridge.label, "carries partial sums that no root gives or takes")
        for bridge in self.outputs.values():
            whole = fills_once(self._tapped[bridge.id], list(map(range, bridge.shape[1:])))
            require(whole, bridge.label, "does not get each of its channels from one tile")

    def run(
        self, inputs: dict[int, Array], observer: Observer, tick: Callable[[], None]
    ) -> dict[int, Array]:
        """Turn the streams of the bridges to the device into those of the bridges to the host."""
        streams = {Stream("bridge", bridge): inputs.pop(bridge) for bridge in list(inputs)}
        outputs: dict[int, Array] = {}
        for name, cluster in self.clusters.items():
            output = cluster.run(streams, observer)
            if name in self._last_reader:
                streams[name] = output
            for read in cluster.sources():
                if self._last_reader[read] == name:
                    streams.pop(read, None)
            if cluster.root.HasField("sums_output"):
                outputs[cluster.root.sums_output] = output
            for tap in cluster.root.bridge_taps:
                shape, dtype = self.outputs[tap.bridge].shape, self.outputs[tap.bridge].dtype
                if tap.bridge not in outputs:
                    outputs[tap.bridge] = np.empty((len(output), *shape[1:]), dtype)
                part = output[..., tap.columns.first : tap.columns.end]
                pixels = cluster.sent.within(Rect.whole((shape.height, shape.width)))
                outputs[tap.bridge][:, *pixels, tap.offset : tap.offset + part.shape[-1]] = part
            tick()
        return outputs


class Device:
    def __init__(self, deployment: Deployment, params: ModelParams, make: MakeCrossbar) -> None:
        precision = deployment.precision if deployment.HasField("precision") else None
        if precision:
            narrow = precision.weight_bits, precision.activation_bits
            possible = 2 <= min(narrow) <= max(narrow) <= 8 <= precision.accumulator_bits <= 32
            require(possible, "the deployment", "has an impossible precision")
        self.bridges = check_bridges(deployment)
        crossing = defaultdict(list)
        for bridge in self.bridges:
            crossing[bridge.segment].append(bridge)
        self.segments = {
            number: Segment(bridges, precision) for number, bridges in crossing.items()
        }
        self._deployment, self._params, self._make = deployment, params, make
        self._wiring = Wiring(deployment)
        for members in self._wiring.clusters:
            tiles = [deployment.tiles[index] for index in members]
            require(tiles[0].segment in self.segments, tiles[0], "is in a segment without bridges")
            segment = self.segments[tiles[0].segment]
            segment.add(Stream("root", members[0]), self._cluster(tiles, segment))
        for segment in self.segments.values():
            segment.check_outputs()

    def clusters(self) -> list[Cluster]:
        return [cluster for part in self.segments.values() for cluster in part.clusters.values()]

    def crossbars(self) -> list[Crossbar]:
        return [crossbar for cluster in self.clusters() for crossbar, _ in cluster.tiles]

    def frame_values(self) -> int:
        """Return about how many values the host and the device hold at once for one frame."""
        sizes = [math.prod(tile.reads) for tile in self.crossbars()]
        for cluster in self.clusters():
            images, _, _, channels = cluster.steps.shape
            sizes.append(images * math.prod(output_size(cluster.root.config.op)) * channels)
        return sum(math.prod(bridge.shape) for bridge in self.bridges) + max(sizes, default=0)

    def _cluster(self, tiles: list[DeployedTile], segment: Segment) -> Cluster:
        def input_of(tile: DeployedTile, given: TileInput, size: Extent, pixels: Rect) -> Input:
            parts = parts_of(given, Rect.whole(sides(size)))
            streams = [(self._wiring.stream(tile, part), part.pixels) for part in parts]
            checked = segment.input_of(tile, streams, sides(size), pixels)
            segment.check_reading(tile, checked, given.is_unsigned)
            return checked

        members = []
        for tile in tiles:
            footprint, size = checked_footprint(tile, tiles[0]), tile.config.op.conv.input_size
            casts = [input_of(tile, given, size, footprint.read) for given in tile.cast_inputs]
            shapes = list(map(segment.shape_of, casts))
            crossbar = self._make(tile, footprint, shapes, self._deployment, self._params)
            members.append((crossbar, casts))
        root = members[0][0]
        for crossbar, _ in members[1:]:
            tile = crossbar.tile
            plain = len(steps_present(tile)) == 1 and not (tile.output_channels or tile.bridge_taps)
            plain &= not (tile.HasField("sums_input") or tile.HasField("sums_output"))
            require(plain, tile, "does a root's work, but sends its partial sums on")
            alike = crossbar.shape == root.shape and tile.segment == root.tile.segment
            require(alike, tile, "has partial sums that do not fit those of its root")
        gather = None
        if root.tile.HasField("gather_input"):
            size = root.tile.config.op.conv.output_size
            gather = input_of(root.tile, root.tile.gather_input, size, root.footprint.summed)
        shape = segment.shape_of(gather) if gather else None
        if root.tile.HasField("sums_output"):
            return Cluster(members, gather, PassedSums(root))
        steps = (IntegerSteps if root.quantized else Steps)(root, shape, self._params)
        return Cluster(members, gather, steps)
