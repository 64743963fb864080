"""A tile's crossbar, without analog errors: float32 or exact integer column sums."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from maptools.core import limits
from maptools.core.params import ModelParams
from maptools.core.regions import Footprint
from maptools.core.shapes import sides
from maptools.core.tensors import Array
from maptools.sim.checks import FLOAT_TYPES, Shape, require, require_param, require_size
from maptools.sim.matrix import Matrix
from maptools.sim.windows import Windows
from maptools.v1.deployment_pb2 import DeployedTile, Deployment


class Crossbar:
    """`reads` is the shape of its column sums, and `shape` that of the pixels which they hold.

    With `physical`, its rows are in the config's order even where no result depends on that.
    """

    def __init__(
        self,
        tile: DeployedTile,
        footprint: Footprint,
        streams: Sequence[Shape],
        deployment: Deployment,
        params: ModelParams,
        physical: bool = False,
    ) -> None:
        self.tile, self.footprint = tile, footprint
        self.precision = deployment.precision
        self.quantized = deployment.HasField("precision")
        marks = {given.is_unsigned for given in tile.cast_inputs}
        require(len(marks) < 2, tile, "reads some cast inputs as signed and others as unsigned")
        self.is_unsigned = any(marks)
        conv, ocfg = tile.config.op.conv, tile.config.xbar_ocfg
        max_rows = min(deployment.crossbar.rows, limits.MAX_CROSSBAR_SIDE)
        self.columns = slice(ocfg.first, ocfg.end)
        channels = ocfg.end - ocfg.first
        columns = footprint.pack_pixels * channels
        fits = 0 < columns <= deployment.crossbar.cols
        require(fits and ocfg.end <= conv.output_channels, tile, "has impossible columns")
        whole = conv.groups and not conv.input_channels % conv.groups
        require(whole and not conv.output_channels % conv.groups, tile, "has impossible groups")
        types = ("int8",) if self.quantized else FLOAT_TYPES
        self._weights = require_param(params, conv.weights, types, tile)
        shape = conv.output_channels, conv.input_channels // conv.groups, *sides(conv.kernel_size)
        require(self._weights.shape == shape, tile, "has weights of the wrong shape")
        physical |= deployment.HasField("array")
        self.windows = Windows(tile, footprint, streams, max_rows, physical)
        self.shape = Shape(streams[0].images, *footprint.summed.size, channels)
        self.reads = Shape(streams[0].images, *footprint.packs, columns)
        require_size(self.reads, tile, "its column sums")
        require_size((self.windows.rows, columns), tile, "its crossbar")

    def cells(self) -> Array:
        """Return the weights as [columns, rows]."""
        outputs, inputs, height, width = self._weights.shape
        group, channel = np.divmod(self.windows.channels, inputs)
        weights = self._weights[self.columns].reshape(self.shape.channels, -1)
        shape = self.footprint.pack_pixels, self.shape.channels, self.windows.rows
        cells = np.empty(shape, weights.dtype)
        for kernel, positions in zip(cells, self.windows.kernel_positions, strict=True):
            weights.take(channel * (height * width) + positions, axis=1, out=kernel, mode="clip")
            kernel[:, positions < 0] = 0
        groups = self.tile.config.op.conv.groups
        if groups > 1:
            column_group = np.arange(self.columns.start, self.columns.stop) // (outputs // groups)
            cells[:, column_group[:, None] != group] = 0
        return cells.reshape(-1, self.windows.rows)

    def sums(self, streams: Sequence[Array]) -> Array:
        """Return a new array [images, height, width, channels] of the summed rectangle."""
        sums = self.column_sums(streams)
        (down, across), (height, width) = self.footprint.pack, self.footprint.summed.size
        images, rows, columns, _ = sums.shape
        packs = sums.reshape(images, rows, columns, down, across, -1).swapaxes(2, 3)
        return packs.reshape(images, rows * down, columns * across, -1)[:, :height, :width]

    def column_sums(self, streams: Sequence[Array]) -> Array:
        """Return a new array [images, packs down, packs across, columns]."""
        matrix = self.matrix
        windows = self.windows.slide(streams, matrix.dtype)
        sums = np.empty((*windows.shape[:3], self.reads.channels), matrix.dtype)
        for pixels in self.windows.pieces(len(windows)):
            rows = self.windows.im2col(windows, pixels)
            matrix.multiply(rows, sums[pixels].reshape(len(rows), -1))
        return sums.astype(np.int64) if self.quantized else sums

    @cached_property
    def is_diagonal(self) -> bool:
        """Whether the rows are, over and over, one channel for each column that it alone reads."""
        depthwise = self._weights.shape[:2] == (self.tile.config.op.conv.groups, 1)
        if not depthwise or self.footprint.pack_pixels > 1:
            return False
        own = np.arange(self.columns.start, self.columns.stop)
        return np.array_equal(self.windows.channels, np.tile(own, self.windows.rows // len(own)))

    @cached_property
    def matrix(self) -> Matrix:
        if self.is_diagonal:
            flat = self._weights.reshape(len(self._weights), -1)
            [positions] = self.windows.kernel_positions
            cells = flat[self.windows.channels, positions]
            cells = cells.reshape(-1, self.shape.channels).T
        else:
            cells = self.cells()
        return Matrix(cells, self.is_diagonal)
