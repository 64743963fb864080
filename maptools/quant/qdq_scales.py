"""The scales that a quantized model declares, and the layers and bridges that can keep them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from maptools.core.params import ModelParams
from maptools.core.tensors import Array
from maptools.quant.layer_traits import Source, is_passthrough, source_of
from maptools.quant.qparams import ChannelQParams, QParams, signed_limits
from maptools.v1.graph_pb2 import (
    BRIDGE_DIRECTION_TO_HOST,
    Box,
    Bridge,
    DeclaredQuantization,
    DeviceGraph,
    DeviceOperator,
)
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.onnx_operator_pb2 import Operator
from maptools.v1.quant_pb2 import OperatorQuantConfig

# Operators whose output holds only values of their first input, and zeros.
_KEEP_QPARAMS = frozenset(
    (
        *("DepthToSpace", "Expand", "Flatten", "Gather", "GlobalMaxPool", "Identity", "MaxPool"),
        *("Relu", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose"),
        "Unsqueeze",
    )
)


class QdqScales:
    """A pair is a quantizer of an activation. Import made it a Clip, or left it to the host.

    With `unsigned`, a pair that is never negative may use the top bit.
    """

    def __init__(
        self, mapping: Mapping, params: ModelParams, activation_bits: int, unsigned: bool = False
    ) -> None:
        origin, device = mapping.origin_graph, mapping.device_graph
        self._params, self._device = params, device
        self._operators = {op.id: op for op in origin.operators}
        self._producers = {name: op for op in origin.operators for name in op.outputs}
        self._weights: dict[str, OperatorQuantConfig] = {}
        precision, bits = mapping.chip.precision, mapping.provenance.options.quantize_bits
        self._weight_bits = precision.weight_bits or bits
        self._spare_bits = precision.accumulator_bits - activation_bits
        # By tensor: every pair, with its qparams if the device's integers can hold them.
        self.pairs: dict[str, QParams | None] = {}
        self._signed = signed_limits(activation_bits)
        ranges = [self._signed, (0, (1 << activation_bits) - 1)] if unsigned else [self._signed]
        for entry in origin.declared_quantizations:
            if entry.tensor in self._producers:
                self.pairs[entry.tensor] = _fitting(entry, ranges)
            else:
                self._weights[entry.tensor] = entry.config
        self._host_readers: dict[str, list[Operator]] = defaultdict(list)
        for host in mapping.host_graph.operators:
            for name in host.op.inputs:
                self._host_readers[name].append(host.op)
        self._readers: dict[Source, list[DeviceOperator]] = defaultdict(list)
        for layer in device.operators:
            for box in (*layer.inputs, *layer.addends):
                self._readers[source_of(box)].append(layer)
        self._exported: dict[Source, list[str]] = defaultdict(list)
        for output in device.outputs:
            name = device.bridges[output.bridge].view.tensor.name
            self._exported[source_of(output.box)].append(name)
        self._outputs = {info.name for info in origin.outputs}

    def pairs_of(self, layer: DeviceOperator) -> list[str]:
        """Return the pairs that became the layer's activation, in the model's order."""
        made = (name for number in layer.origins for name in self._operators[number].outputs)
        return [name for name in made if name in self.pairs]

    def of_activation(self, layer: DeviceOperator) -> QParams | None:
        pairs = self.pairs_of(layer)
        return self.pairs[pairs[-1]] if pairs else None

    def of_bridge(self, bridge: Bridge) -> QParams | None:
        pair = self.pair_before(bridge.view.tensor.name)
        return self.pairs[pair] if pair else self.of_readers(("bridge", bridge.id))

    def pair_before(self, tensor: str) -> str | None:
        """Return the pair whose values the tensor holds, at most moved about."""
        while tensor not in self.pairs:
            op = self._producers.get(tensor)
            if op is None or op.op_type not in _KEEP_QPARAMS:
                return None
            tensor = op.inputs[0]
        return tensor

    def of_readers(self, source: Source) -> QParams | None:
        """Return the qparams with which every reader of a stream rounds it at once, if any."""
        if not self.pairs:
            return None
        wanted = [self._first_pair(layer) for layer in self._readers[source]]
        wanted += [pair for name in self._exported[source] for pair in self._pairs_after(name)]
        choices = [self.pairs[pair] if pair else None for pair in wanted]
        return (
            choices[0]
            if choices and all(same(choices[0], qparams) for qparams in choices)
            else None
        )

    def _first_pair(self, layer: DeviceOperator) -> str | None:
        pairs = self.pairs_of(layer)
        return pairs[0] if pairs and is_passthrough(layer, self._params) else None

    def _pairs_after(self, tensor: str) -> Iterator[str | None]:
        """Yield the pair that each use of a tensor on the host leads to, or None."""
        waiting = [tensor]
        while waiting:
            name = waiting.pop()
            if name in self._outputs or not self._host_readers[name]:
                yield None
            for op in self._host_readers[name]:
                if op.outputs[0] in self.pairs:
                    yield op.outputs[0]
                elif op.op_type in _KEEP_QPARAMS:
                    waiting += op.outputs
                else:
                    yield None

    def lost_pairs(self, device: DeviceGraph) -> tuple[list[str], list[str]]:
        """Return the pairs that got new scales in the quantized `device`, and the unrounded."""
        rounded, met = self._rounded(device)
        anew, unrounded = [], []
        for name, qparams in self.pairs.items():
            if name in rounded:
                continue
            # Even an unsigned chip has no top bit for a tensor that is read beside a signed one.
            if name in met and (qparams is None or qparams.qmax > self._signed[1]):
                anew.append(name)
            elif self._producers[name].op_type == "Clip":
                unrounded.append(name)
        return anew, unrounded

    def _rounded(self, device: DeviceGraph) -> tuple[set[str], set[str | None]]:
        """Return the pairs to which `device` rounds, and all whose values it holds."""
        rounded, met = set(), set()

        def note(pair: str | None, config: OperatorQuantConfig) -> None:
            met.add(pair)
            if pair and same(self.pairs[pair], QParams.of(config.scales, config.min, config.max)):
                rounded.add(pair)

        for layer in device.operators:
            for name in self.pairs_of(layer):
                note(name, layer.config.sum_quant_config)
            for box in layer.inputs:
                note(
                    self._first_pair(self._device.operators[layer.id]), _stream_config(device, box)
                )
        for bridge in device.bridges:
            name = bridge.view.tensor.name
            leaves = bridge.direction == BRIDGE_DIRECTION_TO_HOST
            for pair in self._pairs_after(name) if leaves else [self.pair_before(name)]:
                note(pair, bridge.quant)
        for name, qparams in self.pairs.items():
            earlier = self.pair_before(self._producers[name].inputs[0])
            if earlier in rounded and same(qparams, self.pairs[earlier]):
                rounded.add(name)
        return rounded, met

    def lost_weights(self, device: DeviceGraph) -> list[str]:
        """Return the layers of the quantized `device` whose weights left the model's scales."""
        lost = []
        for layer in device.operators:
            before = self._device.operators[layer.id]
            if (own := self.weight_scales(before)) is None:
                if self._declared_weights(before) and not before.config.conv.identity:
                    lost.append(layer.name)  # their scales do not run along the outputs
                continue
            config = layer.config.conv_quant_config
            inputs = ChannelQParams.join(
                (_qparams(device, box), box.channels.first, box.channels.end)
                for box in layer.inputs
            )
            # The scale of a channel's sums is that of its weights times that of each input.
            groups = layer.config.conv.groups
            wanted = own.reshape(groups, -1, 1) * np.stack(
                [end(inputs.scales.reshape(groups, 1, -1), axis=2) for end in (np.min, np.max)], -1
            )
            found = np.broadcast_to(config.scales, len(own)).reshape(groups, -1, 1)
            weights = self._params[before.config.conv.weights].reshape(len(own), -1)
            low, high = signed_limits(config.bits)
            fits = (weights.min(1) > (low - 0.5) * own) & (weights.max(1) < (high + 0.5) * own)
            kept = fits & np.isclose(found, wanted, rtol=1e-5, atol=0).all(axis=2).ravel()
            if not (kept | ~weights.any(axis=1)).all():
                lost.append(layer.name)
        return lost

    def weight_scales(self, layer: DeviceOperator) -> Array | None:
        """Return, for each output channel, the scale on which its weights should lie."""
        weights = self._params[layer.config.conv.weights]
        name = self._declared_weights(layer)
        if name is None or len(self._weights[name].scales) not in (1, len(weights)):
            return None
        scales: Array = self._folded_factors(layer, name) * np.array(self._weights[name].scales)
        is_ternary = (_peaks(weights, len(weights)) < 1.5 * scales).all()
        if is_ternary and layer.config.HasField("bias"):
            # Sums of signs are so coarse that a bias rounded to their step would flip results.
            spare_bits = self._spare_bits - weights[0].size.bit_length() - 2
            scales = scales / 2 ** max(min(self._weight_bits - 2, spare_bits), 0)
        return scales

    def _declared_weights(self, layer: DeviceOperator) -> str | None:
        """Return the first quantized param that the layer reads as weights."""
        for op in (self._operators[number] for number in layer.origins):
            for name in op.inputs[0 if op.op_type in ("Gemm", "MatMul") else 1 : 2]:
                if name in self._weights:
                    return name
        return None

    def _folded_factors(self, layer: DeviceOperator, name: str) -> Array:
        """Return by how much a folded BatchNormalization has scaled each channel of a param."""
        weights, original = self._params[layer.config.conv.weights], self._params.get(name)
        factors = np.ones(len(weights))
        is_conv = any(self._operators[number].op_type == "Conv" for number in layer.origins)
        if is_conv and original is not None and original.size == weights.size:
            before, after = (_peaks(array, len(weights)) for array in (original, weights))
            np.divide(after, before, out=factors, where=(before > 0) & (after > 0))
        return factors


def _peaks(weights: Array, channels: int) -> Array:
    peaks: Array = np.abs(weights.reshape(channels, -1)).max(axis=1)
    return peaks


def _fitting(entry: DeclaredQuantization, ranges: Iterable[tuple[int, int]]) -> QParams | None:
    """Return a pair's qparams without its zero point, if they then lie in one of the ranges."""
    config, zero = entry.config, entry.zero_point
    qparams = QParams.of(config.scales, config.min - zero, config.max - zero)
    fits = any(low <= qparams.qmin and qparams.qmax <= high for low, high in ranges)
    return qparams if fits and qparams.per_tensor and (entry.symmetric or zero) else None


def _qparams(device: DeviceGraph, box: Box) -> QParams:
    """Return the qparams of the stream from which a box reads."""
    config = _stream_config(device, box)
    return QParams.of(config.scales, config.min, config.max)


def _stream_config(device: DeviceGraph, box: Box) -> OperatorQuantConfig:
    if box.HasField("bridge"):
        return device.bridges[box.bridge].quant
    return device.operators[box.layer].config.act_quant_config


def same(first: QParams | None, second: QParams | None) -> bool:
    """Whether both are there, and have the same scales."""
    return first is not None and second is not None and np.array_equal(first.scales, second.scales)
