"""Putting chosen numbers into a stripped artifact.

A calibrated model stays far from the limits of the schema, and treats its channels much alike.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from maptools import Artifact
from maptools.core.tensors import Array, numpy_dtype
from maptools.v1.deployment_pb2 import DeployedTile
from maptools.v1.quant_pb2 import Rescale
from runtimes.conformance.recipe import Frame

Pair = tuple[int, int]


class Layer:
    """Changes all roots of one layer alike. Its lists have an entry for each of its channels."""

    def __init__(self, artifact: Artifact, number: int) -> None:
        self._artifact, tiles = artifact, artifact.mapping.deployment.tiles
        self.roots = [t for t in tiles if t.id.layer == number and t.config.HasField("tqc")]
        self.op, self.tqc = self.roots[0].config.op, self.roots[0].config.tqc
        self.shape = artifact.params[self.op.conv.weights].shape

    def _store(self, name: str, values: ArrayLike, dtype: str) -> None:
        self._artifact.params = self._artifact.params.updated({name: np.array(values, dtype)})

    def set_weights(self, weights: ArrayLike) -> None:
        self._store(self.op.conv.weights, np.broadcast_to(weights, self.shape), "int8")

    def set_bias(self, bias: ArrayLike) -> None:
        self._store(self.op.bias, np.broadcast_to(bias, self.shape[:1]), "int32")

    def set_table(self, table: Array) -> None:
        self._store(self.tqc.table.param, table, "uint8" if table.max() > 127 else "int8")

    def set_rescales(self, rescales: Sequence[Pair], gathers: Sequence[int] = ()) -> None:
        for root in self.roots:
            tqc, own = root.config.tqc, _channels(root)
            del tqc.rescales[:]
            tqc.rescales.extend(Rescale(multiplier=m, shift=s) for m, s in rescales[own])
            tqc.gather_multipliers[:] = gathers[own]

    def set_averages(self, rescales: Sequence[Pair]) -> None:
        for root in self.roots:
            for entry, pair in zip(root.config.tqc.average_rescales, rescales, strict=True):
                entry.rescale.multiplier, entry.rescale.shift = pair

    def set_ranges(self, sums: Pair, outputs: Pair) -> None:
        for root in self.roots:
            tqc = root.config.tqc
            tqc.sum_min, tqc.sum_max, tqc.output_min, tqc.output_max = *sums, *outputs
            for tap in root.bridge_taps:
                quant = self._artifact.mapping.deployment.bridges[tap.bridge].quant
                quant.min, quant.max = outputs


def _channels(root: DeployedTile) -> slice:
    return slice(root.config.xbar_ocfg.first, root.config.xbar_ocfg.end)


def fixed_point(gain: float, bits: int = 30) -> Pair:
    shift = bits - math.ceil(math.log2(gain))
    return round(gain * 2**shift), shift


def layers(artifact: Artifact) -> list[Layer]:
    count = artifact.mapping.deployment.tiles[-1].id.layer + 1
    return [Layer(artifact, number) for number in range(count)]


def scramble_layer(artifact: Artifact, layer: Layer, rng: np.random.Generator) -> None:
    """Use all weights, give each channel its own rescale, and fill any table with noise."""
    precision, tqc, root = artifact.mapping.deployment.precision, layer.tqc, layer.roots[0]
    half, spread = 2 ** (precision.weight_bits - 1), 2**precision.activation_bits / 4
    weights = rng.integers(-half, half, layer.shape)
    weights.flat[::11], weights.flat[5::11] = -half, half - 1
    layer.set_weights(weights)

    rows, span = weights.reshape(len(weights), -1), tqc.sum_max - tqc.sum_min
    deviations = spread * np.maximum(np.linalg.norm(rows, axis=1), half / 2)
    gains = span / 4 / deviations * rng.uniform(0.6, 1.5, len(rows))
    adds = root.HasField("gather_input")
    gathers = span / 6 / spread * rng.uniform(0.6, 1.5, len(rows)) * adds
    if layer.op.HasField("bias"):
        centre = (
            tqc.sum_min + tqc.sum_max
        ) / 2 - 2 * spread * gathers * root.gather_input.is_unsigned
        mean = 2 * spread * rows.sum(axis=1) * root.cast_inputs[0].is_unsigned
        layer.set_bias(np.rint(centre / gains - mean + rng.normal(0, 0.2, len(rows)) * deviations))
    shifts = [
        fixed_point(gain, int(rng.integers(26, 31)))[1] for gain in np.maximum(gains, gathers)
    ]
    layer.set_rescales(
        [(round(gain * 2**shift), shift) for gain, shift in zip(gains, shifts, strict=True)],
        [round(gain * 2**shift) for gain, shift in zip(gathers, shifts, strict=True) if adds],
    )
    if tqc.HasField("table"):
        layer.set_table(rng.integers(tqc.output_min, tqc.output_max + 1, (len(rows), span + 1)))
    elif tqc.average_rescales:
        gain = (tqc.output_max - tqc.output_min) / span * 1.2
        layer.set_averages([fixed_point(gain / entry.divisor) for entry in tqc.average_rescales])


def scramble(artifact: Artifact) -> Frame:
    """Scramble every layer, and give each channel of a bridge its own scale."""
    rng = np.random.default_rng(2)
    for layer in layers(artifact):
        scramble_layer(artifact, layer, rng)
    by_origin: dict[tuple[int, int, int], Array] = {}
    for bridge in artifact.mapping.deployment.bridges:
        if not bridge.cut:
            first, end = bridge.channels.first, bridge.channels.end
            key = bridge.origin if bridge.HasField("origin") else bridge.id, first, end
            factors = by_origin.setdefault(key, rng.uniform(0.7, 1.4, end - first))
            bridge.quant.scales[:] = factors * bridge.quant.scales[0]
    return full_frame(artifact)


def full_frame(artifact: Artifact) -> Frame:
    """Return inputs that are spread evenly over their bridges' ranges, and a little beyond."""
    rng, deployment, frame = np.random.default_rng(3), artifact.mapping.deployment, {}
    quants = {bridge.view.tensor.name: bridge.quant for bridge in deployment.bridges}
    for info in deployment.inputs:
        values = rng.standard_normal(tuple(info.shape.sizes)) * 2
        if quant := quants.get(info.name):
            values = rng.uniform(quant.min, quant.max, values.shape) * 1.1 * np.mean(quant.scales)
        frame[info.name] = values.astype(numpy_dtype(info.data_type))
    return frame


def exact_frame(artifact: Artifact, **integers: ArrayLike) -> Frame:
    """Give these inputs a scale of 1, and return the frame that puts the integers on the bus."""
    frame = full_frame(artifact)
    for bridge in artifact.mapping.deployment.bridges:
        if (name := bridge.view.tensor.name) in integers:
            bridge.quant.scales[:] = [1]
            frame[name][...] = integers[name]
    return frame


def make_adcs_exact(artifact: Artifact) -> None:
    """The calibrated steps do not suit other weights."""
    deployment = artifact.mapping.deployment
    deployment.precision.adc_bits = 32
    for tile in deployment.tiles:
        tile.adc_step = 1
        tile.adc_column_steps[:] = [1] * len(tile.adc_column_steps)
