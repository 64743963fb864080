"""Vectors for chips with real ADCs, which are coarse enough to round and saturate often."""

from functools import partial
from typing import Any

import numpy as np

from maptools import Artifact
from runtimes.conformance.arithmetic import BYTE, widths
from runtimes.conformance.crafting import Layer, exact_frame, scramble
from runtimes.conformance.recipe import Frame, LayerPlan, Recipe
from tests.onnx_models import Model


def _two_layers(m: Model) -> list[str]:
    x = m.op("Relu", m.conv(m.input([1, 3, 4, 5]), 3, 3, (2, 3), pads=[1, 1, 0, 1]))
    return [x, m.conv(x, 3, 2, (2, 2))]


def adc_planes(m: Model) -> list[str]:
    """Start here for ADCs: signed bit planes, ADCs of 4 bits, and one step for each tile."""
    return _two_layers(m)


def adc_columns(m: Model) -> list[str]:
    """A step for each column, and ADCs of 9 bits."""
    return _two_layers(m)


def adc_narrow(m: Model) -> list[str]:
    """Five bit planes, weights of 4 bits, and ADCs of 3."""
    return _two_layers(m)


def adc_packs(m: Model) -> list[str]:
    """A step for each column of a pack, and unsigned inputs, which have no sign plane."""
    return _two_layers(m)


def adc_slices(m: Model) -> list[str]:
    """Signed cells of 3 bits in subarrays, with a step for each slice."""
    return _two_layers(m)


def adc_offset(m: Model) -> list[str]:
    """Offset weights of 6 bits, with unsigned codes and a step for each physical column."""
    return _two_layers(m)


def adc_pairs(m: Model) -> list[str]:
    """Pairs that share an ADC, with symmetric codes, and 3 bits of an input in each read."""
    return _two_layers(m)


def adc_digital_pairs(m: Model) -> list[str]:
    """Pairs with an ADC for each array, whose codes are unsigned only for unsigned inputs."""
    return _two_layers(m)


def adc_whole_inputs(m: Model) -> list[str]:
    """The reads of an input are added before one conversion, with steps in the thousands."""
    return _two_layers(m)


def adc_digits(m: Model) -> list[str]:
    """Signed cells, with 2 bits of an input's magnitude in each read."""
    return _two_layers(m)


def adc_offset_zeros(m: Model) -> list[str]:
    """Groups and packs put zeros on an offset array, where they conduct like other weights."""
    return [m.conv(m.input([2, 4, 3, 5]), 4, 4, (1, 2), group=2, pads=[0, 1, 0, 0])]


def uneven_steps(artifact: Artifact) -> Frame:
    """Smaller steps saturate, and even ones have ties."""
    rng, frame = np.random.default_rng(11), scramble(artifact)

    def changed(steps: list[int]) -> list[int]:
        return [max(2 * round(step * rng.uniform(0.3, 0.55)), 1) for step in steps]

    for tile in artifact.mapping.deployment.tiles:
        tile.adc_column_steps[:] = changed(tile.adc_column_steps[:])
        tile.adc_slice_steps[:] = changed(tile.adc_slice_steps[:])
        tile.adc_step = max(tile.adc_slice_steps or changed([tile.adc_step]))
    return frame


def _one_layer(m: Model) -> list[str]:
    return [m.conv(m.input([1, 2, 4, 5]), 2, 4, (2, 2))]


def adc_leak(m: Model) -> list[str]:
    """Offset cells that leak, steps in quarters of a level, and totals that need rounding."""
    return _one_layer(m)


def adc_leaking_pairs(m: Model) -> list[str]:
    """Pairs whose leak reaches the ADC of each array, with a fractional step for each slice."""
    return _one_layer(m)


def adc_fine_step(m: Model) -> list[str]:
    """Leaking cells of one slice, whose one step counts in 2^-12 of a level."""
    return _one_layer(m)


def adc_cancelled_leak(m: Model) -> list[str]:
    """Pairs whose leak cancels before their one ADC."""
    return _one_layer(m)


def fractional_steps(artifact: Artifact, shift: int = 2, step: int = 6) -> Frame:
    """With small inputs and no rescale, each unit of a total reaches the output."""
    rng, layer = np.random.default_rng(12), Layer(artifact, 0)
    layer.set_weights(rng.integers(-8, 8, layer.shape))
    layer.set_bias(0)
    layer.set_rescales([(1, 0)] * 4)
    layer.set_ranges(BYTE, BYTE)
    (tile,) = layer.roots
    tile.adc_step_shift = shift
    tile.adc_column_steps[:] = rng.integers(3, 11, len(tile.adc_column_steps))
    tile.adc_slice_steps[:] = range(step, 0, -1)[: len(tile.adc_slice_steps)]
    tile.adc_step = step
    return exact_frame(artifact, x=rng.integers(-3, 6, (2, 4, 5)))


def adc_overflow(m: Model) -> list[str]:
    """Rounding takes sums past accumulators of 12 bits, which saturate once, after the bias."""
    return [m.conv(m.input([1, 3, 4, 4]), 3, 4, (1, 1))]


def adc_overflow_cut(m: Model) -> list[str]:
    """The same across a cut, where the partial sums saturate too."""
    return adc_overflow(m)


def overflowing_steps(artifact: Artifact) -> Frame:
    """A step of 9 turns a sum of 14 into 18, and one of 7 into 9."""
    rng, layer = np.random.default_rng(13), Layer(artifact, 0)
    weights = [[7, 7, -1], [-7, -7, 1], [7, 7, 0], [-7, -7, 0]]
    layer.set_weights(np.reshape(weights, layer.shape))
    layer.set_bias([-100, 100, -200, 200])
    layer.set_rescales([(1, 5)] * 4)
    layer.set_ranges(BYTE, BYTE)
    for tile in artifact.mapping.deployment.tiles:
        runs = tile.config.xbar_icfg.runs
        tile.adc_step = 9 if runs[0].channels.first == 0 else 1
    inputs = rng.integers(100, 128, (4, 4)) * rng.choice([-1, 1], (4, 4))
    return exact_frame(artifact, x=inputs)


def _chip(adc_bits: int, by: str, more: dict[str, Any] | None = None, **array: Any) -> Any:
    keys = {"precision.adc_bits": adc_bits, "precision.adc_range": by, **(more or {})}
    return {"xbar": "12x12", "set": keys | ({"array": array} if array else {})}


_UNSIGNED = {"precision.unsigned_activations": True}
_PAIRS = {"sign": "differential", "subtract": "digital"}
# With this ratio a cell of 2 bits leaks 3/8 of a level, which binary arithmetic holds exactly.
_LEAK = {"more": {"precision.weight_bits": 4}, "cell_bits": 2, "on_off_ratio": 9}
_TIGHT = {**_chip(4, "tile", widths(4, 8, 12)), "xbar": "2x4"}
RECIPES = [
    *(
        Recipe(build, options, craft=uneven_steps)
        for build, options in [
            (adc_planes, _chip(4, "tile")),
            (adc_columns, _chip(9, "column")),
            (adc_narrow, _chip(3, "column", widths(4, 5, 16))),
            (adc_slices, _chip(3, "tile", cell_bits=3, subarray="5x8")),
            (
                adc_offset,
                _chip(3, "column", widths(6, 6, 24), sign="offset", cell_bits=4, subarray="8x4"),
            ),
            (adc_pairs, _chip(4, "column", sign="differential", cell_bits=7, input_bits=3)),
            (adc_digital_pairs, _chip(4, "tile", _UNSIGNED, **_PAIRS, cell_bits=4, input_bits=4)),
            (adc_digits, _chip(4, "tile", input_bits=2)),
            (adc_cancelled_leak, _chip(3, "column", sign="differential", **_LEAK)),
            (adc_whole_inputs, _chip(5, "tile", _UNSIGNED, sign="offset", accumulate="analog")),
        ]
    ),
    Recipe(
        adc_packs,
        _chip(4, "column", _UNSIGNED),
        plans=[LayerPlan((1, 3)), LayerPlan((2, 2))],
        craft=uneven_steps,
    ),
    Recipe(
        adc_offset_zeros,
        _chip(5, "column", sign="offset", subarray="7x12"),
        plans=[LayerPlan((1, 2))],
        craft=uneven_steps,
    ),
    Recipe(adc_leak, _chip(4, "column", sign="offset", **_LEAK), craft=fractional_steps),
    Recipe(adc_leaking_pairs, _chip(3, "tile", **_PAIRS, **_LEAK), craft=fractional_steps),
    Recipe(
        adc_fine_step,
        _chip(4, "tile", sign="offset", **_LEAK | {"cell_bits": 4}),
        craft=partial(fractional_steps, shift=12, step=19_456),
    ),
    Recipe(adc_overflow, _TIGHT, craft=overflowing_steps),
    Recipe(adc_overflow_cut, {**_TIGHT, "mesh": "1x1", "chips": 2}, craft=overflowing_steps),
]
