"""How numbers become cell levels, drives of the rows and ADC codes: see PhysicalArray."""

from collections.abc import Sequence

import numpy as np

from maptools.core.array import ArrayLayout
from maptools.core.tensors import Array
from maptools.sim.checks import signed_range
from maptools.sim.readings import Span
from maptools.v1.deployment_pb2 import Deployment


class Encoding:
    """That of one tile. A `part` of an input is what one conversion takes of it."""

    def __init__(self, deployment: Deployment, is_unsigned: bool) -> None:
        precision, self._is_unsigned = deployment.precision, is_unsigned
        self.layout = layout = ArrayLayout(
            deployment.array, deployment.crossbar, precision.weight_bits, precision.activation_bits
        )
        self.is_binary = layout.input_bits == 1 and layout.conversions > 1
        self._part_bits = layout.input_bits if layout.conversions > 1 else precision.activation_bits
        self._part_mask = (1 << self._part_bits) - 1
        # The largest sum of a part, over that of a bit plane. Inputs of either sign can make the
        # negative cells add to the positive ones.
        self.reach_factor = self._part_mask
        if not (self.is_binary or is_unsigned):
            self.reach_factor = 2 * min(self._part_mask, 1 << precision.activation_bits - 1)
        self.part_places = 2.0 ** (np.arange(layout.conversions) * self._part_bits)
        if self.is_binary and not is_unsigned:
            self.part_places[-1] *= -1

        # [converted arrays, slices, 1]
        slices = 1 << np.arange(layout.slices, dtype=np.int64) * layout.cell_bits
        self.column_places = np.outer([1, -1][: layout.converted_arrays], slices)[..., None]
        is_unipolar = layout.is_offset or layout.converted_arrays > 1
        # What each driven cell adds to a converted sum, beyond what it holds.
        self.leak = layout.off_level if is_unipolar else 0.0
        self.offset = (
            (1 << layout.weight_bits - 1) + self.leak * int(slices.sum()) if layout.is_offset else 0
        )
        least, most = signed_range(precision.adc_bits)
        self.codes: Span = (least if layout.is_signed else -most), most
        if is_unipolar and (self.is_binary or is_unsigned):
            self.codes = 0, most - least

    def levels(self, weights: Array) -> Array:
        """Return [arrays, slices, columns, rows] for the weights [columns, rows]."""
        layout = self.layout
        if layout.is_signed and layout.slices == 1:
            return weights[None, None]
        wide = weights.astype(np.int16)
        held = wide + (1 << layout.weight_bits - 1) if layout.is_offset else np.abs(wide)
        digits = held >> np.arange(layout.slices, dtype=np.int16)[:, None, None] * layout.cell_bits
        digits[:-1] &= layout.top_level
        if layout.is_pair:
            return np.stack([digits * (wide > 0), digits * (wide < 0)])
        levels: Array = digits * np.sign(wide) if layout.is_signed else digits
        return levels[None]

    def converted(self, cells: Array) -> Array:
        """Return what the ADCs see of cells, as [converted arrays * slices * columns, rows]."""
        joined = cells[0] - cells[1] if len(cells) > self.layout.converted_arrays else cells
        return joined.reshape(-1, cells.shape[-1])

    def row_groups(self, rows: int) -> list[slice]:
        """Return the rows of the subarrays that lie above each other."""
        step = self.layout.subarray_rows
        return [slice(first, first + step) for first in range(0, rows, step)]

    def live_parts(self, streams: Sequence[Array]) -> Array:
        """Return the parts, but for bit planes that are all 0. Those sum to 0 on any cells."""
        parts = np.arange(self.layout.conversions, dtype=np.uint8)
        if not self.is_binary:
            return parts
        bits = np.bitwise_or.reduce([np.bitwise_or.reduce(one, axis=None) for one in streams])
        live: Array = parts[(bits.astype(np.uint8) >> parts) & 1 == 1]
        return live

    def values(self, rows: Array) -> Array:
        """Return the numbers that the bytes on the rows stand for."""
        return rows.view(np.uint8 if self._is_unsigned else np.int8)

    def drives(self, rows: Array, parts: Array) -> Array:
        """Return [parts * pixels, rows] for the bytes [pixels, rows]."""
        if self.layout.conversions == 1:
            return self.values(rows)
        if self.is_binary:
            digits: Array = rows.view(np.uint8) >> parts[:, None, None]
            digits &= 1
        else:
            values = self.values(rows).astype(np.int16)
            digits = np.abs(values) >> parts[:, None, None] * self._part_bits
            digits &= self._part_mask
            digits *= np.sign(values)
        return digits.reshape(-1, rows.shape[1])

    def read_power(self, drives: Array) -> Array:
        """Return each line's sum of squared drives, over the rows and the reads that it adds up."""
        if self.is_binary:
            power: Array = drives.sum(axis=1, dtype=np.int32, keepdims=True)
            return power
        layout = self.layout
        shifts = np.arange(layout.reads // layout.conversions)[:, None] * layout.input_bits
        reads = np.arange(256) & (1 << layout.input_bits) - 1 << shifts
        squares = np.square(reads).sum(axis=0)[np.abs(drives.astype(np.int16))]
        return np.asarray(squares.sum(axis=1, keepdims=True))

    def leaked(self, sums: Array, drives: Array) -> Array:
        """Add what the cells conduct beyond their levels."""
        return sums + self.leak * drives.sum(axis=1, keepdims=True) if self.leak else sums


def convert(sums: Array, step: Array, codes: Span, out: Array | None = None) -> Array:
    """Return the ADC's codes for float `sums`."""
    converted: Array = np.divide(sums, step, out=out)
    np.rint(converted, out=converted)
    np.clip(converted, *codes, out=converted)
    return converted
