"""How much of a tensor's error rounding and saturation can explain, if its inputs are exact.

The estimates use the DeviceGraph's real scales, never the tiles' multipliers and tables, so that
a fault in those does not excuse itself. All errors are root mean squares, in real units,
and are followed channel by channel, since each channel may have a scale of its own.
"""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from maptools.core.activations import activate
from maptools.core.artifact import Artifact
from maptools.core.regions import Rect, pool_axes
from maptools.core.shapes import sides
from maptools.core.tensors import Array
from maptools.sim.accuracy.probe import FrameProbe, Pictures, trusting_device_graph
from maptools.sim.accuracy.shelf import pieces
from maptools.sim.bridges import as_images
from maptools.sim.crossbar import Crossbar
from maptools.v1.graph_pb2 import Box, Bridge, DeviceOperator, DeviceTensor, ImageView
from maptools.v1.operator_pb2 import ActivationMode, OperatorConfig, PoolMode

# The error of rounding to a whole number.
_ROUNDING = 1 / math.sqrt(12)
# Rounding is estimated on average, so it gets this many standard deviations in one channel.
# Channels err independently, so over many of them the margin falls towards half of this.
_MARGIN = 4
# No single value is taken to be further off than this many, and no single channel than the next.
_VALUE_MARGIN = 8
_CHANNEL_MARGIN = 12
# The steepest slopes that exceed 1, apart from those that an activation's settings give.
_STEEPEST = {
    ActivationMode.ACTIVATION_MODE_SILU: 1.1,
    ActivationMode.ACTIVATION_MODE_GELU: 1.13,
    ActivationMode.ACTIVATION_MODE_HARD_SWISH: 1.5,
}


# An error has two rows, and a column for each channel. The first row is rounding, which is
# independent from value to value and adds up in squares. The second is saturation, which may have
# one sign throughout.
_Errors = Mapping[tuple[str, int], Array]


class Allowance(NamedTuple):
    real: float
    # The same with each value measured in the `steps` of its channel.
    in_steps: float
    steps: Array
    # What each channel is allowed by itself, in real units.
    by_channel: Array
    # Where the tensor has its channels.
    view: ImageView


def rms(values: Array) -> float:
    return math.sqrt(np.square(values, dtype=np.float64).mean()) if values.size else 0.0


def _by_channel(images: Array, of: Callable[[Array], Array] = np.asarray) -> Array:
    """Return the root mean square of each channel, after a function `of` single pixels."""
    squares = np.zeros(channels := images.shape[-1])
    for at in pieces(images.shape):
        squares += np.square(of(images[at]), dtype=np.float64).sum(axis=(0, 1, 2))
    result: Array = np.sqrt(squares / (images.size // channels))
    return result


class QuantizedProbe(FrameProbe):
    """Watches one frame of a quantized artifact."""

    def __init__(self, artifact: Artifact) -> None:
        super().__init__(artifact.mapping)
        self._params = artifact.params
        origin = artifact.mapping.origin_graph
        declared = {entry.tensor for entry in origin.declared_quantizations}
        declared &= {info.name for info in origin.constants}
        coarsened = any(it.code == "narrow_accumulator" for it in artifact.mapping.warnings)
        # The operators whose weights the model has quantized itself, and a tile may have kept.
        self._own_weights = {
            op.id for op in origin.operators if not coarsened and declared & {*op.inputs[1:2]}
        }
        self._sums = Pictures(spills=True)

    def on_sums(self, crossbar: Crossbar, casts: Sequence[Array], sums: Array) -> None:
        with trusting_device_graph():
            self._sums.add(crossbar.tile.id.layer, crossbar.columns.start, crossbar.footprint, sums)

    def allowances(
        self, cuts: Container[str], expected: Mapping[str, Array]
    ) -> dict[str, Allowance]:
        """Return the error allowed on the device's tensors among `cuts`, given the model's."""
        with trusting_device_graph():
            tensors = [entry for entry in self.graph.tensors if entry.view.tensor.name in cuts]
            cut = {box.layer for entry in tensors for box in entry.boxes if box.HasField("layer")}
            own = {("bridge", bridge.id): self._bridge(bridge) for bridge in self.graph.bridges}
            carried = dict(own)
            for op in self.graph.operators:
                own["layer", op.id] = error = self._layer(op, carried)
                carried["layer", op.id] = error * (op.id not in cut)
            return {
                entry.view.tensor.name: self._allowance(entry, own, expected) for entry in tensors
            }

    def _allowance(
        self, tensor: DeviceTensor, errors: _Errors, expected: Mapping[str, Array]
    ) -> Allowance:
        rounding, saturation = self._of_boxes(tensor.boxes, errors)
        scales = np.concatenate([self._spread(box) for box in tensor.boxes])
        sizes = _by_channel(as_images(tensor.view, expected[tensor.view.tensor.name]))
        margin = _MARGIN / 2 * (1 + 1 / math.sqrt(len(scales)))
        # Saturation only ever takes some of a value away.
        real, in_steps = (
            margin * rms(rounding / unit) + min(1.5 * rms(saturation / unit), rms(sizes / unit))
            for unit in (1, scales)
        )
        by_channel = _CHANNEL_MARGIN * rounding + 3 * saturation
        return Allowance(real, in_steps, scales, by_channel, tensor.view)

    def _spread(self, box: Box) -> Array:
        return np.broadcast_to(self.scales(box), box.channels.end - box.channels.first)

    def _of_boxes(self, boxes: Iterable[Box], errors: _Errors) -> Array:
        parts = [errors[_source(box)][:, box.channels.first : box.channels.end] for box in boxes]
        return np.concatenate(parts, axis=1)

    def _bridge(self, bridge: Bridge) -> Array:
        name = bridge.view.tensor.name
        given = as_images(
            bridge.view, (self._params if name in self._params else self._on_host)[name]
        )
        given = given[..., bridge.channels.first : bridge.channels.end]
        given, scales = given.astype(np.float32, copy=False), np.array(bridge.quant.scales)

        def kept(values: Array) -> Array:
            result: Array = np.clip(values, bridge.quant.min * scales, bridge.quant.max * scales)
            return result

        # What the model has rounded to the same scale, such as a sign, crosses as it is.
        levels = (kept(given[at]) / scales for at in pieces(given.shape))
        is_rounded = all(np.allclose(part, np.rint(part), rtol=0, atol=1e-4) for part in levels)
        rounding = scales * _ROUNDING * (not is_rounded)
        return np.stack(np.broadcast_arrays(rounding, _by_channel(given, lambda x: x - kept(x))))

    def _layer(self, op: DeviceOperator, carried: _Errors) -> Array:
        config, conv = op.config, op.config.conv
        weights = self._params[conv.weights].astype(np.float32)
        weights = weights.reshape(conv.groups, -1, weights.shape[1], weights[0, 0].size)
        energies, inherited = [], []
        for box in op.inputs:
            energy = np.square(_by_channel(self.values(box)), dtype=np.float32)
            # A bias makes up for rounded weights at the mean of the calibration data, not of these.
            energies.append(energy + (self.quant(box).max / _MARGIN) ** 2)
            inherited.append(self._of_boxes([box], carried) / self.scales(box))
        # These are in steps of the input, by group and input channel; then of the accumulator.
        energy = np.concatenate(energies).reshape(conv.groups, 1, -1, 1)
        rounding, saturation = np.concatenate(inherited, axis=1).reshape(2, conv.groups, 1, -1, 1)
        steps = np.array(config.conv_quant_config.scales, np.float32)
        energy *= not self._has_exact_weights(op, weights)
        variance = (weights**2 * rounding**2 + energy * _ROUNDING**2).sum(axis=(2, 3))
        variance += _ROUNDING**2 * config.HasField("bias")
        loss = (np.abs(weights) * saturation).sum(axis=(2, 3))
        error: Array = np.stack([np.sqrt(variance).ravel(), loss.ravel()]) * steps
        if op.addends:
            error += self._of_boxes(op.addends, carried)
        error[0] = np.hypot(error[0], np.array(config.sum_quant_config.scales or [0]) * _ROUNDING)
        sums = self._real_sums(op, steps)
        # A pool may pick the very values that err.
        picked = math.sqrt(max(config.pool.kernel_size.height * config.pool.kernel_size.width, 1))
        if config.HasField("act"):
            # Where the activation is flat, far less gets through than at its steepest.
            most = _largest_change(config, sums, _VALUE_MARGIN * error[0]) * picked
            steepest = _STEEPEST.get(config.act.mode, 1)
            error *= max([steepest, abs(config.act.alpha), *map(abs, config.act.slopes)])
            error[0] = np.minimum(error[0], most / (_MARGIN / 2))
        error[0] = np.hypot(error[0], np.array(config.act_quant_config.scales) * _ROUNDING)
        error[1] += _saturation(op, sums)
        if config.pool.mode == PoolMode.POOL_MODE_MAX:
            error[1] *= picked
        return error

    def _has_exact_weights(self, op: DeviceOperator, weights: Array) -> bool:
        """Whether the weights are the model's few levels. New scales would fill the range."""
        peak, top = np.abs(weights).max(), op.config.conv_quant_config.max
        is_narrow = peak <= min((top + 1) / 2, top - 2)
        return bool(is_narrow) and not self._own_weights.isdisjoint(op.origins)

    def _real_sums(self, op: DeviceOperator, steps: Array) -> Array:
        config = op.config
        picture = Rect.whole(sides(config.conv.output_size))
        sums = self._sums.joined(op.id, 0, config.conv.output_channels, picture)
        if config.HasField("bias"):
            sums += self._params[config.bias]
        sums *= steps
        if op.addends:
            sums += self.real(op.addends)
        return sums


def _largest_change(config: OperatorConfig, sums: Array, reach: Array) -> Array:
    """Return how far the activation moves if every sum is off by `reach`, either way."""

    def change(sums: Array) -> Array:
        calm = _act(config, sums)
        up, down = (np.abs(_act(config, sums + shift) - calm) for shift in (reach, -reach))
        return np.asarray(np.maximum(up, down))

    return _by_channel(sums, change)


def _saturation(op: DeviceOperator, sums: Array) -> Array:
    config = op.config
    before, after = (
        np.array(part.scales) for part in (config.sum_quant_config, config.act_quant_config)
    )

    def kept(sums: Array) -> Array:
        return _act(config, np.clip(sums, op.tqc.sum_min * before, op.tqc.sum_max * before))

    low, high = op.tqc.output_min * after, op.tqc.output_max * after
    if config.pool.mode != PoolMode.POOL_MODE_AVERAGE:
        return _by_channel(sums, lambda x: _act(config, x) - np.clip(kept(x), low, high))
    # Only the averages must fit the output's range.
    pooled = np.empty(sums.shape)
    for at in pieces(sums.shape):
        pooled[at] = kept(sums[at])
    lost = _by_channel(_averaged(config, pooled), lambda means: means - np.clip(means, low, high))
    return np.asarray(_by_channel(sums, lambda x: _act(config, x) - kept(x)) + lost)


def _averaged(config: OperatorConfig, images: Array) -> Array:
    """Return the mean of the pixels in each window. Counting pads would only make it smaller."""
    for number, axis in enumerate(pool_axes(config), 1):
        starts = np.arange(axis.outputs)[:, None] * axis.stride - axis.pad
        inside = (starts <= np.arange(axis.inputs)) & (
            np.arange(axis.inputs) < starts + axis.kernel
        )
        shares = inside / inside.sum(axis=1, keepdims=True)
        lines = images.reshape(math.prod(images.shape[:number]), axis.inputs, -1)
        shape = *images.shape[:number], axis.outputs, *images.shape[number + 1 :]
        images = (shares @ lines).reshape(shape)
    return images


def _act(config: OperatorConfig, values: Array) -> Array:
    return activate(config.act, values) if config.HasField("act") else values


def _source(box: Box) -> tuple[str, int]:
    return ("bridge", box.bridge) if box.HasField("bridge") else ("layer", box.layer)
