"""Multiplying what is on a crossbar's rows by its cells, exactly where they are integers."""

from typing import Any

import numpy as np

from maptools.core.tensors import Array
from maptools.v1.onnx_operator_pb2 import Operator
from maptools.v1.tensor_pb2 import DataType, TensorInfo

# So many cells nearly always show that a column has no common divisor.
_FIRST_ROWS = 16


def exact_type(largest: float) -> type[np.floating[Any]]:
    """Return the narrowest float type that holds every whole number up to `largest`."""
    return np.float32 if largest <= 2**24 else np.float64


def _reaches(cells: Array) -> Array:
    """Return the largest magnitude of each column's sum, for inputs of 0 and 1."""
    positive = np.maximum(cells, 0).sum(1, np.int32)
    reaches: Array = np.maximum(positive, positive - cells.sum(1, np.int32))
    return reaches


class Matrix:
    """Cells [columns, rows], in a float type that BLAS multiplies.

    Integer cells give exact sums for inputs of a byte, and count in steps of 1 / `units`, a
    power of two. With `diagonal`, column c reads only each `columns`th row from row c, and has
    only those cells, as on a depthwise or identity Conv.
    """

    def __init__(self, cells: Array, diagonal: bool = False, units: int = 1) -> None:
        self._diagonal = diagonal
        self.reaches = _reaches(cells) if cells.dtype.kind == "i" else np.zeros(1, np.int32)
        self.reach = int(self.reaches.max()) / units
        # Unsigned inputs stay under 2^8. Signed ones reach only 2^7, but they can make the
        # negative cells add to the positive ones.
        self.dtype = exact_type(self.reach * units * 2**8)
        self._cells = np.ascontiguousarray(cells.T, self.dtype)
        if units > 1:
            self._cells /= units

    def divisors(self) -> Array:
        """Return the greatest common divisor of each column's integer cells, or 1 for zeros."""
        divisors = np.gcd.reduce(self._cells[:_FIRST_ROWS].astype(np.int32))
        [open_columns] = (divisors != 1).nonzero()
        divisors[open_columns] = np.gcd.reduce(self._cells[:, open_columns].astype(np.int32))
        return np.where(divisors, divisors, 1)

    def multiply(self, rows: Array, out: Array | None = None) -> Array:
        """Return [pixels, columns] for [pixels, rows]."""
        rows = rows.astype(self.dtype, copy=False)
        sums: Array
        if self._diagonal:
            stacked = rows.reshape(len(rows), *self._cells.shape)
            sums = np.einsum("pkc,kc->pc", stacked, self._cells, out=out)
        else:
            sums = np.matmul(rows, self._cells, out=out)
        return sums


class ByteMultiplier:
    """onnxruntime's product of 8-bit matrices, which is several times faster than BLAS's of floats.

    Some processors saturate it on large inputs, so it serves only for bit planes.
    """

    def __init__(self) -> None:
        from maptools.onnx_io.runtime import OnnxRunner

        product = Operator(
            name="product",
            op_type="MatMulInteger",
            opset=13,
            inputs=["bits", "cells"],
            outputs=["sums"],
        )
        inputs = [
            TensorInfo(name="bits", data_type=DataType.DATA_TYPE_UINT8),
            TensorInfo(name="cells", data_type=DataType.DATA_TYPE_INT8),
        ]
        self._runner = OnnxRunner([product], inputs, [TensorInfo(name="sums")], {}, threads=1)

    def __call__(self, bits: Array, cells: Array) -> Array:
        sums: Array = self._runner.run({"bits": bits, "cells": cells})["sums"]
        return sums


class ByteMatrix:
    """A Matrix for inputs of 0 and 1, whose int8 or int16 cells count in steps of 1 / `units`."""

    def __init__(self, cells: Array, multiplier: ByteMultiplier, units: int = 1) -> None:
        self.reach = int(_reaches(cells).max()) / units
        self._multiplier, self._units = multiplier, units
        self._dtype = exact_type(2 * self.reach * units)
        self._low, self._high = np.ascontiguousarray(cells.T, np.int8), None
        if cells.dtype != np.int8 and not np.array_equal(self._low, cells.T):
            self._high = np.ascontiguousarray((cells.T - self._low) >> 8, np.int8)

    def multiply(self, bits: Array) -> Array:
        bits = np.ascontiguousarray(bits)
        sums = self._multiplier(bits, self._low)
        if self._high is not None:
            sums += self._multiplier(bits, self._high) << 8
        if self._units == 1:
            return sums.astype(self._dtype)
        scaled: Array = np.multiply(sums, 1 / self._units, dtype=self._dtype)
        return scaled
