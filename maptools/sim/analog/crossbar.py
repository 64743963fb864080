"""The analog crossbar: each part of its inputs is read, converted, and added in its place."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial, reduce
from statistics import NormalDist

import numpy as np

from maptools.core.chip import check_chip
from maptools.core.errors import ArtifactError, ChipError
from maptools.core.limits import MAX_MESH_SIDE
from maptools.core.params import ModelParams
from maptools.core.regions import Footprint
from maptools.core.stage_table import require_stage
from maptools.core.tensors import Array
from maptools.sim.analog.encoding import Encoding, convert
from maptools.sim.analog.programming import READ, STUCK, CellErrors
from maptools.sim.checks import Shape, damage, require, require_size
from maptools.sim.crossbar import Crossbar
from maptools.sim.device import MakeCrossbar
from maptools.sim.matrix import ByteMatrix, ByteMultiplier, Matrix, exact_type
from maptools.v1.chip_pb2 import Chip
from maptools.v1.deployment_pb2 import DeployedTile, Deployment
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import Stage

# A noisy cell is a whole number of steps, with this many bits for its levels and room for almost
# four times that. Sums are then exact, whatever the batch and the processor.
_CELL_BITS = 13
_CELL_LIMIT = 2**15 - 2**8
_MAX_SHIFT = 30


def analog_crossbars(mapping: Mapping, age: float) -> MakeCrossbar:
    deployment = mapping.deployment
    check_adcs(deployment, "analog simulation")
    if not all(tile.HasField("adc_step") for tile in deployment.tiles):
        require_stage(mapping, Stage.STAGE_CALIBRATE, "for analog simulation")
    chip = Chip(crossbar=deployment.crossbar, analog=mapping.chip.analog)
    if deployment.HasField("array") or mapping.chip.HasField("array"):
        chip.array.CopyFrom(deployment.array)
        chip.array.device.CopyFrom(mapping.chip.array.device)
        chip.array.wires.CopyFrom(mapping.chip.array.wires)
    _require_possible(chip, "the chip")
    errors = CellErrors(chip, age, any(program.phase for program in deployment.programs))
    return partial(AnalogCrossbar, errors=errors, multiplier=ByteMultiplier())


def check_adcs(deployment: Deployment, purpose: str) -> None:
    if not deployment.HasField("precision"):
        raise ArtifactError(
            f"{purpose} needs a quantized artifact; "
            "compile with `--quantize BITS --calibration DATA`"
        )
    require(2 <= deployment.precision.adc_bits <= 32, "the deployment", "has an impossible ADC")
    _require_possible(Chip(crossbar=deployment.crossbar, array=deployment.array), "the array")


def _require_possible(chip: Chip, subject: str) -> None:
    try:
        check_chip(chip)
    except ChipError as error:
        raise damage(subject, f"is impossible: {error.message}") from error


def adc_steps(tile: DeployedTile, slices: int, columns: int) -> Array:
    """Return [slices, columns], whichever of its fields holds the tile's steps."""
    by_slice = tile.adc_slice_steps or [tile.adc_step]
    require(len(by_slice) == slices, tile, "lacks the ADC step of a slice")
    counts = 0, slices * columns
    require(len(tile.adc_column_steps) in counts, tile, "lacks the ADC step of a column")
    steps = np.array(tile.adc_column_steps or by_slice, np.int64).reshape(slices, -1)
    require(steps.all() and tile.adc_step_shift <= _MAX_SHIFT, tile, "has no ADC step")
    return np.broadcast_to(steps, (slices, columns))


def holds_plain_weights(crossbar: Crossbar, encoding: Encoding) -> bool:
    """Say if, with ideal cells, each ADC sees one whole column of the weights themselves."""
    layout = encoding.layout
    is_whole = crossbar.windows.rows <= layout.subarray_rows
    return is_whole and encoding.column_places.size == 1 and not layout.is_offset


@cache
def _normal_quantiles() -> Array:
    """Return 2^16 equally likely normal values. Picking one is much faster than drawing one."""
    normal = NormalDist()
    return np.array([normal.inv_cdf((rank + 0.5) / 2**16) for rank in range(2**16)], np.float32)


class AnalogCrossbar(Crossbar):
    def __init__(
        self,
        tile: DeployedTile,
        footprint: Footprint,
        streams: Sequence[Shape],
        deployment: Deployment,
        params: ModelParams,
        errors: CellErrors,
        multiplier: ByteMultiplier,
    ) -> None:
        super().__init__(tile, footprint, streams, deployment, params)
        self._errors, self._multiplier = errors, multiplier
        self._chip = deployment.programs[tile.program].chip if deployment.programs else 0
        self._encoding = encoding = Encoding(deployment, self.is_unsigned)
        self._groups = encoding.row_groups(self.windows.rows)
        layout, columns = encoding.layout, self.reads.channels
        require_size(
            (
                layout.arrays,
                layout.slices * columns + layout.subarray_columns,
                self._groups[-1].stop,
            ),
            tile,
            "its cells",
        )
        steps = adc_steps(tile, layout.slices, columns)
        self._step_unit = 2.0**-tile.adc_step_shift
        # One for each conversion of a subarray: [converted arrays, slices, columns].
        self._steps = np.broadcast_to(steps, (layout.converted_arrays, layout.slices, columns))

    def column_sums(self, streams: Sequence[Array]) -> Array:
        sums = self.converted_sums(streams)
        return sums if sums.dtype == np.int64 else np.rint(sums).astype(np.int64)

    def converted_sums(self, streams: Sequence[Array]) -> Array:
        """Return the column sums before the accumulators round them to whole numbers."""
        encoding, noisy = self._encoding, self._errors.analog.read_noise
        matrices, gain = self._written
        gain *= self._step_unit
        largest_sum = max(matrix.reach for matrix in matrices) * encoding.reach_factor
        is_exact = not (self._errors or noisy or encoding.leak) and gain == 1
        if is_exact and self._steps.max() == 1 and largest_sum <= encoding.codes[1]:
            # The ADCs can neither round nor saturate.
            return super().column_sums(streams)
        parts = encoding.live_parts(streams)
        windows = self.windows.slide(streams, np.int8)
        is_corrected = encoding.offset or gain != 1
        sums = np.zeros((*windows.shape[:3], self.reads.channels), "f8" if is_corrected else "i8")
        if not len(parts):
            return sums
        largest_code = encoding.codes[1]
        if not (noisy or encoding.leak) and self._step_unit == 1:
            largest_code = min(largest_code, int(largest_sum) // int(self._steps.min()) + 1)
        exact = exact_type((largest_code + 1) * 2**8 * len(self._groups))
        places = encoding.part_places[parts].astype(exact)
        worth = (self._steps * encoding.column_places).reshape(-1, self.reads.channels)
        readers = self._readers(streams) if noisy else []
        for pixels in self.windows.pieces(len(windows), len(parts)):
            rows = self.windows.im2col(windows, pixels)
            codes = self._codes(encoding.drives(rows, parts), parts, readers[pixels[0]])
            totals = (places @ codes.reshape(len(parts), -1)).astype(np.int64)
            totals = totals.reshape(len(rows), *worth.shape)
            totals *= worth
            totals = totals.sum(axis=1) if len(worth) > 1 else totals[:, 0]
            if is_corrected:
                inputs = encoding.values(rows).sum(axis=1, keepdims=True, dtype=np.int64)
                totals = totals * gain - encoding.offset * inputs
            out = sums[pixels]
            out[...] = totals.reshape(out.shape)
        return sums

    @property
    def drift_gain(self) -> float:
        """The factor on what the ADCs give, which makes up for drift."""
        return self._written[1]

    def conversions(self, streams: Sequence[Array]) -> Iterator[Array]:
        """Yield every code, also those that `converted_sums` can do without, some reads at a time.

        They are [reads, parts, groups of rows, converted arrays, slices, columns].
        """
        parts = np.arange(self._encoding.layout.conversions, dtype=np.uint8)
        windows = self.windows.slide(streams, np.int8)
        readers = self._readers(streams) if self._errors.analog.read_noise else []
        for pixels in self.windows.pieces(len(windows), len(parts) * len(self._groups)):
            drives = self._encoding.drives(self.windows.im2col(windows, pixels), parts)
            codes = np.stack(list(self._group_codes(drives, parts, readers[pixels[0]])), axis=1)
            shape = len(parts), -1, len(self._groups), *self._steps.shape
            yield codes.reshape(shape).swapaxes(0, 1).astype(np.int64)

    def _codes(self, drives: Array, parts: Array, readers: Sequence[np.random.Generator]) -> Array:
        """Return [parts * pixels, conversions]: the codes, added over the subarrays of a column."""
        add = partial(np.add, dtype=np.float64)
        return reduce(add, self._group_codes(drives, parts, readers))

    def _group_codes(
        self, drives: Array, parts: Array, readers: Sequence[np.random.Generator]
    ) -> Iterator[Array]:
        """Yield [parts * pixels, conversions] for each group of rows."""
        encoding, steps = self._encoding, self._steps.ravel() * self._step_unit
        normals = self._read_normals(len(drives) // len(parts), parts, readers) if readers else None
        for number, (rows, matrix) in enumerate(zip(self._groups, self._written[0], strict=True)):
            driven = drives[:, rows]
            sums = encoding.leaked(matrix.multiply(driven), driven)
            if normals is not None:
                sums += normals[:, number] * self._read_deviations(driven)
            yield convert(sums, steps.astype(sums.dtype), encoding.codes, out=sums)

    @cached_property
    def _written(self) -> tuple[Sequence[Matrix | ByteMatrix], float]:
        """What the ADCs of each group of rows see of the cells, and the gain against drift."""
        encoding, units, gain = self._encoding, 1, 1.0
        is_plain = not self._errors and holds_plain_weights(self, encoding)
        if is_plain and (self.is_diagonal or not encoding.is_binary):
            return [self.matrix], gain
        if not self._errors:
            cells = self.cells() if is_plain else encoding.converted(encoding.levels(self.cells()))
        else:
            levels, units = (
                encoding.levels(self.cells()),
                1 << _CELL_BITS - encoding.layout.cell_bits,
            )
            cells, gain = self._errors.program(levels, encoding.layout, self._generator)
            steps = np.rint(encoding.converted(cells) * units)
            cells = np.clip(steps, -_CELL_LIMIT, _CELL_LIMIT).astype(np.int16)
        make = partial(ByteMatrix, multiplier=self._multiplier) if encoding.is_binary else Matrix
        return [make(cells[:, rows], units=units) for rows in self._groups], gain

    def _readers(self, streams: Sequence[Array]) -> list[np.random.Generator]:
        """Seed each image's read noise by its values, not by its place in a batch."""
        readers = []
        for image in zip(*streams, strict=True):
            digest = hashlib.sha256(b"".join(part.tobytes() for part in image)).digest()
            readers.append(self._generator(READ, int.from_bytes(digest[:16], "little")))
        return readers

    def _read_normals(
        self, pixels: int, parts: Array, readers: Sequence[np.random.Generator]
    ) -> Array:
        """Return standard normal values [parts * pixels, groups of rows, conversions]."""
        # Pixel by pixel and for all parts, so that the draws do not depend on the piece.
        count = len(self._groups) * self._steps.size
        words = pixels // len(readers), self._encoding.layout.conversions, -(-count // 4)
        draws = np.concatenate([reader.bit_generator.random_raw(words) for reader in readers])
        picks = draws.swapaxes(0, 1)[parts].astype("<u8", copy=False).view("<u2")[..., :count]
        normals: Array = _normal_quantiles().take(picks, mode="wrap")
        return normals.reshape(len(parts) * pixels, len(self._groups), -1)

    def _read_deviations(self, drives: Array) -> Array:
        """Each cell on a driven row adds an error of its own to the sum."""
        layout = self._encoding.layout
        power = self._encoding.read_power(drives) * (layout.arrays // layout.converted_arrays)
        deviation = self._errors.analog.read_noise * layout.top_level
        deviations: Array = np.sqrt(power.astype(np.float32)) * deviation
        return deviations

    def _generator(self, *purpose: int) -> np.random.Generator:
        # As if the programs' meshes lay side by side, so that each tile has its own numbers.
        # Stuck cells belong to the chip.
        mesh = self._chip if purpose[0] == STUCK else self.tile.program
        x = mesh * MAX_MESH_SIDE + self.tile.position.x
        key = x, self.tile.position.y, *purpose
        seed = np.random.SeedSequence(self._errors.analog.seed, spawn_key=key)
        return np.random.default_rng(seed)
