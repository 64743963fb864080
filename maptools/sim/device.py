"""The device: clusters of tiles, joined by the streams that the router tables deliver."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from maptools.core.params import ModelParams
from maptools.core.tensors import Array
from maptools.sim.bridges import HostBridge, check_bridges, fills_once
from maptools.sim.checks import Shape, require
from maptools.sim.crossbar import Crossbar
from maptools.sim.integer_steps import IntegerSteps
from maptools.sim.observer import Observer
from maptools.sim.steps import Steps, steps_present
from maptools.sim.wiring import Stream, Wiring
from maptools.v1.deployment_pb2 import DeployedTile, Deployment

MakeCrossbar = Callable[[DeployedTile, Sequence[Shape], Deployment, ModelParams], Crossbar]


class Cluster:
    """Tiles whose partial sums merge. The first is the root."""

    def __init__(
        self, tiles: list[tuple[Crossbar, list[Stream]]], gather: Stream | None, steps: Steps
    ) -> None:
        self.tiles, self.gather, self.steps = tiles, gather, steps
        self.root = tiles[0][0].tile

    def inputs(self) -> list[Stream]:
        casts = [stream for _, streams in self.tiles for stream in streams]
        return [*casts, self.gather] if self.gather else casts

    def run(self, streams: dict[Stream, Array], observer: Observer) -> Array:
        merged = None
        for crossbar, sources in self.tiles:
            casts = [streams[source] for source in sources]
            sums = crossbar.sums(casts)
            observer.on_sums(crossbar, casts, sums)
            merged = sums if merged is None else np.add(merged, sums, out=merged)
        assert merged is not None
        gather = streams[self.gather] if self.gather else None
        output = self.steps.apply(merged, gather)
        observer.on_output(self.root, gather, output)
        return output


class Segment:
    """One device segment. Building it checks every shape, so that running it cannot fail."""

    def __init__(self, bridges: Sequence[HostBridge]) -> None:
        self.inputs = [bridge for bridge in bridges if not bridge.to_host]
        self.outputs = {bridge.id: bridge for bridge in bridges if bridge.to_host}
        self.clusters: dict[Stream, Cluster] = {}
        self.shapes = {Stream("bridge", bridge.id): bridge.shape for bridge in self.inputs}
        self._last_reader: dict[Stream, Stream] = {}
        self._tapped: dict[int, list[slice]] = defaultdict(list)

    def shape_of(self, stream: Stream, reader: DeployedTile) -> Shape:
        require(stream in self.shapes, reader, "reads a stream that its segment has not made yet")
        return self.shapes[stream]

    def add(self, name: Stream, cluster: Cluster) -> None:
        self.clusters[name] = cluster
        self.shapes[name] = shape = cluster.steps.shape
        self._last_reader.update(dict.fromkeys(cluster.inputs(), name))
        for tap in cluster.root.bridge_taps:
            bridge, columns = self.outputs.get(tap.bridge), tap.columns
            fits = bridge and bridge.shape[:3] == shape[:3]
            fault = f"does not fit bridge {tap.bridge}"
            require(fits and columns.first < columns.end <= shape.channels, cluster.root, fault)
            end = tap.offset + columns.end - columns.first
            self._tapped[tap.bridge].append(slice(tap.offset, end))

    def check_outputs(self) -> None:
        for bridge in self.outputs.values():
            whole = fills_once(self._tapped[bridge.id], bridge.shape.channels)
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
            for read in cluster.inputs():
                if self._last_reader[read] == name:
                    streams.pop(read, None)
            for tap in cluster.root.bridge_taps:
                if tap.bridge not in outputs:
                    channels = self.outputs[tap.bridge].shape.channels
                    outputs[tap.bridge] = np.empty((*output.shape[:3], channels), output.dtype)
                part = output[..., tap.columns.first : tap.columns.end]
                outputs[tap.bridge][..., tap.offset : tap.offset + part.shape[-1]] = part
            tick()
        return outputs


class Device:
    def __init__(self, deployment: Deployment, params: ModelParams, make: MakeCrossbar) -> None:
        if deployment.HasField("precision"):
            precision = deployment.precision
            narrow = precision.weight_bits, precision.activation_bits
            possible = 2 <= min(narrow) <= max(narrow) <= 8 <= precision.accumulator_bits <= 32
            require(possible, "the deployment", "has an impossible precision")
        self.bridges = check_bridges(deployment)
        crossing = defaultdict(list)
        for bridge in self.bridges:
            crossing[bridge.segment].append(bridge)
        self.segments = {number: Segment(bridges) for number, bridges in crossing.items()}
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
        shapes = [tile.shape for tile in self.crossbars()]
        shapes += [cluster.steps.shape for cluster in self.clusters()]
        held = sum(math.prod(bridge.shape) for bridge in self.bridges)
        return held + max(map(math.prod, shapes), default=0)

    def _cluster(self, tiles: list[DeployedTile], segment: Segment) -> Cluster:
        members = []
        for tile in tiles:
            casts = [self._wiring.stream(tile, given) for given in tile.cast_inputs]
            shapes = [segment.shape_of(stream, tile) for stream in casts]
            members.append((self._make(tile, shapes, self._deployment, self._params), casts))
        root = members[0][0]
        for crossbar, _ in members[1:]:
            tile = crossbar.tile
            plain = len(steps_present(tile)) == 1 and not (tile.output_channels or tile.bridge_taps)
            require(plain, tile, "does a root's work, but sends its partial sums on")
            alike = crossbar.shape == root.shape and tile.segment == root.tile.segment
            require(alike, tile, "has partial sums that do not fit those of its root")
        gather = None
        if root.tile.HasField("gather_input"):
            gather = self._wiring.stream(root.tile, root.tile.gather_input)
        shape = segment.shape_of(gather, root.tile) if gather else None
        steps = (IntegerSteps if root.quantized else Steps)(root, shape, self._params)
        return Cluster(members, gather, steps)
