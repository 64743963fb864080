"""Golden streams: what the simulator's tiles receive, convert, add up and send."""

from collections.abc import Collection, Sequence

from maptools.core.geometry import PORT_STEP
from maptools.core.tensors import Array
from maptools.export.hex_files import HexFiles
from maptools.export.layout import Place
from maptools.sim.analog.crossbar import AnalogCrossbar
from maptools.sim.analog.encoding import Encoding
from maptools.sim.crossbar import Crossbar
from maptools.sim.engine import Engine
from maptools.sim.observer import Observer
from maptools.sim.readings import is_unsigned
from maptools.v1.deployment_pb2 import DeployedTile, Deployment, MergeRoute
from maptools.v1.geometry_pb2 import Port


def code_bits(deployment: Deployment) -> int:
    return next(bits for bits in (8, 16, 32) if bits >= deployment.precision.adc_bits)


class GoldenStreams(Observer):
    """Appends each batch of frames to the files of the `chosen` tiles."""

    def __init__(
        self, engine: Engine, files: HexFiles, chosen: Collection[Place], with_codes: bool
    ) -> None:
        self._deployment, self._bridges = engine.deployment, engine.device.bridges
        self._files, self._chosen, self._with_codes = files, chosen, with_codes
        self._merges = {Place.of(router): router.merge for router in self._deployment.routers}
        clusters = ([Place.of(one.tile) for one, _ in c.tiles] for c in engine.device.clusters())
        # By the last of a cluster's tiles to run.
        self._clusters = {tiles[-1]: tiles for tiles in clusters}
        self._wanted = {
            place
            for tiles in self._clusters.values()
            if any(place in chosen for place in tiles)
            for place in tiles
        }
        self._sums: dict[Place, Array] = {}

    def on_bridge(self, bridge: int, stream: Array) -> None:
        known, name = self._bridges[bridge], f"golden/bridge{bridge}"
        if known.has_sums:
            self._files.add(name, stream, 32, True)
        else:
            self._files.add(name, stream, 8, self._is_signed(known.span))

    def on_sums(self, crossbar: Crossbar, casts: Sequence[Array], sums: Array) -> None:
        place = Place.of(crossbar.tile)
        if place not in self._wanted:
            return
        # The merge network carries whole packs, also the pixels that the root drops.
        is_packed = crossbar.footprint.pack_pixels > 1
        self._sums[place] = crossbar.column_sums(casts) if is_packed else sums.copy()
        for number, stream in enumerate(casts):
            self._add(place, f"input{number}", stream, 8, not crossbar.is_unsigned)
        self._add(place, "sums", self._sums[place], 32, True)
        if self._with_codes and place in self._chosen:
            assert isinstance(crossbar, AnalogCrossbar)
            signed = Encoding(self._deployment, crossbar.is_unsigned).codes[0] < 0
            for codes in crossbar.conversions(casts):
                # The slices of a column lie side by side.
                lines = codes.swapaxes(-1, -2).reshape(*codes.shape[:-2], -1)
                self._add(place, "codes", lines, code_bits(self._deployment), signed)
        for member in reversed(self._clusters.get(place, ())):
            self._merge(member)

    def on_output(self, root: DeployedTile, gather: Array | None, stream: Array) -> None:
        place, tqc = Place.of(root), root.config.tqc
        if gather is not None:
            name = f"input{len(root.cast_inputs)}"
            self._add(place, name, gather, 8, not root.gather_input.is_unsigned)
        self._add(place, "output", stream, 8, self._is_signed((tqc.output_min, tqc.output_max)))

    def _merge(self, place: Place) -> None:
        """Add what its neighbours send, which must be merged already."""
        merge = self._merges.get(place, MergeRoute())
        ports = [port for port in merge.inputs if port != Port.PORT_LOCAL]
        for port in ports:
            across, down = PORT_STEP[port]
            sums = self._sums.pop(Place(place.program, place.x + across, place.y + down))
            self._add(
                place, "from_" + Port.Name(port).removeprefix("PORT_").lower(), sums, 32, True
            )
            self._sums[place] += sums
        if ports:
            self._add(place, "merged", self._sums[place], 32, True)
        if merge.output not in PORT_STEP:
            del self._sums[place]

    def _is_signed(self, span: tuple[int, int]) -> bool:
        return not is_unsigned(span, self._deployment.precision)

    def _add(self, place: Place, name: str, values: Array, bits: int, signed: bool) -> None:
        if place in self._chosen:
            self._files.add(f"golden/{place}/{name}", values, bits, signed)
