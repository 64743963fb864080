"""What a cluster's root does after Conv: Bias, Add, Act, Pool and Rsz."""

import numpy as np

from maptools.core.activations import activate
from maptools.core.enums import enum_words
from maptools.core.params import ModelParams
from maptools.core.shapes import resize_scales
from maptools.core.tensors import Array
from maptools.sim.checks import (
    FLOAT_TYPES,
    Shape,
    require,
    require_param,
    require_size,
    signed_range,
)
from maptools.sim.crossbar import Crossbar
from maptools.sim.pooling import Pool
from maptools.v1.deployment_pb2 import DeployedTile
from maptools.v1.operator_pb2 import ActivationMode, TileStep

_ACTIVATIONS = frozenset(enum_words(ActivationMode.DESCRIPTOR))


def steps_present(tile: DeployedTile) -> list[int]:
    """Return the steps for which the tile has settings, after checking that it lists just those."""
    op = tile.config.op
    present = {
        TileStep.TILE_STEP_CONV: op.HasField("conv"),
        TileStep.TILE_STEP_BIAS: op.HasField("bias"),
        TileStep.TILE_STEP_ADD: tile.HasField("gather_input"),
        TileStep.TILE_STEP_ACT: op.HasField("act"),
        TileStep.TILE_STEP_POOL: op.HasField("pool"),
        TileStep.TILE_STEP_RSZ: op.HasField("resize_scales"),
    }
    steps: list[int] = [step for step, there in present.items() if there]
    require(op.steps == steps, tile, "lists other steps than it has settings for")
    return steps


class PassedSums:
    """In place of the steps, where a root hands its sums to the next piece of its cluster."""

    span = 0, 0

    def __init__(self, root: Crossbar) -> None:
        tile, self.shape = root.tile, root.shape
        has_work = len(steps_present(tile)) > 1 or tile.output_channels or tile.bridge_taps
        require(not has_work, tile, "does a root's work, but sends its partial sums on")
        self._range = signed_range(root.precision.accumulator_bits) if root.quantized else None

    def apply(self, sums: Array, gather: Array | None) -> Array:
        return np.clip(sums, *self._range).astype(np.int32) if self._range else sums


class Steps:
    """The steps in float32. `shape` is that of the stream that they give."""

    _bias_types: tuple[str, ...] = FLOAT_TYPES
    # Of the integers in that stream, if it has any.
    span = 0, 0

    def __init__(self, root: Crossbar, gather: Shape | None, params: ModelParams) -> None:
        tile, self._columns = root.tile, root.columns
        self._op = op = tile.config.op
        steps_present(tile)
        require(tile.config.HasField("tqc") == root.quantized, tile, "mixes floats and integers")
        self._bias = None
        if op.HasField("bias"):
            bias = require_param(params, op.bias, self._bias_types, tile)
            require(bias.shape == (op.conv.output_channels,), tile, "has a bias of the wrong shape")
            self._bias = bias[root.columns]
        offset = tile.config.gather_offset
        self._addends = slice(offset, offset + root.shape.channels)
        if gather:
            fits = gather[:3] == root.shape[:3] and self._addends.stop <= gather.channels
            require(fits, tile, "adds a stream of another shape than its own")
        if op.HasField("act"):
            require(op.act.mode in _ACTIVATIONS, tile, "has an unknown activation")
        if op.act.mode == ActivationMode.ACTIVATION_MODE_PRELU:
            counts = 1, op.conv.output_channels
            require(len(op.act.slopes) in counts, tile, "has the wrong number of slopes")
        self._pool = Pool(tile, root.footprint, root.shape) if op.HasField("pool") else None
        self._scales = resize_scales(op)
        self.shape = Shape(root.shape.images, *root.footprint.sent.size, root.shape.channels)
        require_size(self.shape, tile, "its output")

    def apply(self, sums: Array, gather: Array | None) -> Array:
        """Return the root's output for the cluster's merged `sums`, which are overwritten."""
        if self._bias is not None:
            sums += self._bias
        values = self._add_and_act(sums, None if gather is None else gather[..., self._addends])
        if self._pool:
            values = (
                self._average(self._pool, values)
                if self._pool.averages
                else self._pool.reduce(values)
            )
        if self._scales != (1, 1):
            values = values.repeat(self._scales[1], axis=2).repeat(self._scales[0], axis=1)
        return values

    def _add_and_act(self, sums: Array, addends: Array | None) -> Array:
        if addends is not None:
            sums += addends
        return activate(self._op.act, sums, self._columns) if self._op.HasField("act") else sums

    def _average(self, pool: Pool, values: Array) -> Array:
        return pool.reduce(values) / pool.divisors().astype(np.float32)
