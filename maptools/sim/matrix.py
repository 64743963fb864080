"""Multiplying what is on a crossbar's rows by its cells, exactly where they are integers."""

from typing import Any

import numpy as np

from maptools.core.tensors import Array
from maptools.v1.onnx_operator_pb2 import Operator
from maptools.v1.tensor_pb2 import DataType, TensorInfo


def exact_type(largest: float) -> type[np.floating[Any]]:
    """Return the narrowest float type that holds every whole number up to `largest`."""
    return np.float32 if largest <= 2**24 else np.float64


def _reach(cells: Array) -> float:
    """Return the largest magnitude of a column's sum, for inputs of 0 and 1."""
    wide = np.int32 if cells.dtype.kind == "i" else np.float64
    positive = np.maximum(cells, 0).sum(1, wide)
    return float(max(positive.max(), (positive - cells.sum(1, wide)).max()))


class Matrix:
    """Cells [columns, rows], in a float type that BLAS multiplies.

    Sums are exact if each product is a whole number of units, and a cell of 1 gives at most
    `units`. With `diagonal`, column c reads only each `columns`th row from row c, and has only
    those cells, as on a depthwise or identity Conv.
    """

    def __init__(self, cells: Array, units: int, diagonal: bool = False) -> None:
        self._diagonal = diagonal
        self.reach = _reach(cells) if units else 0
        # Twice, since negative inputs can make the negative cells add to the positive ones.
        self.dtype = exact_type(2 * self.reach * units)
        self._cells = np.ascontiguousarray(cells.T, self.dtype)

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
    """onnxruntime's product of 8-bit matrices, which is some times faster than BLAS's of floats.

    Some processors saturate it on large inputs, so it serves only for bit planes.
    """

    def __init__(self) -> None:
        from maptools.core.onnx_runtime import OnnxRunner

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
    """A Matrix of int8 cells, for inputs of 0 and 1."""

    def __init__(self, cells: Array, multiplier: ByteMultiplier) -> None:
        self.reach = _reach(cells)
        self._cells, self._multiplier = np.ascontiguousarray(cells.T), multiplier

    def multiply(self, bits: Array) -> Array:
        return self._multiplier(bits, self._cells).astype(exact_type(2 * self.reach))
