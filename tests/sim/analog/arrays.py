"""One tile that holds given weights, and a plain model of what it computes."""

import warnings
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np

import maptools
from maptools.core import ModelParams
from maptools.sim import Simulator
from tests.onnx_models import Model
from tests.sim.subjects import QUICK

REFERENCES = Path(__file__).parent / "references"


@cache
def _model(folder, rows, columns):
    m = Model()
    conv = m.op("Conv", m.input(["batch", rows, 1, 1]), m.random(columns, rows, 1, 1))
    return m.save(folder / f"{rows}x{columns}.onnx", conv)


def one_tile(folder, weights, keys, unsigned=False, bits=8, xbar=None):
    """Return an artifact whose tile has these weights [rows, columns], and takes whole numbers."""
    rows, columns = weights.shape
    x = np.random.default_rng(0).uniform(0 if unsigned else -1, 1, (8, rows, 1, 1))
    artifact = maptools.compile(
        _model(folder, rows, columns),
        xbar=xbar or (rows, columns),
        quantize=bits,
        calibration=x.astype(np.float32),
        set={"precision.adc_range": "tile", **keys},
        **QUICK,
    )
    deployment = artifact.mapping.deployment
    [tile] = deployment.tiles
    held = {tile.config.op.conv.weights: weights.T[..., None, None].astype(np.int8)}
    artifact.params = ModelParams({**artifact.params, **held})
    quant = deployment.bridges[0].quant
    quant.scales[:] = [1]
    quant.min, quant.max = (
        (0, 2**bits - 1) if unsigned else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    )
    deployment.precision.unsigned_activations = tile.cast_inputs[0].is_unsigned = unsigned
    artifact.mapping.quantization.ClearField("input_ranges")
    return artifact


def set_steps(artifact, steps):
    [tile] = artifact.mapping.deployment.tiles
    tile.adc_step, tile.adc_step_shift = max(steps), 0
    tile.adc_slice_steps[:] = steps if len(steps) > 1 else []


def products(artifact, x, age=None):
    """Return the tile's sums for the inputs [vectors, rows]."""
    simulator = Simulator(artifact, analog=True, age=age)
    with warnings.catch_warnings(action="ignore"):  # the inputs are not those of calibration
        _, trace = simulator.trace(x[..., None, None].astype(np.float32))
    return trace["tile/0,0,0,0/sums"][:, 0, 0]


def plain_products(weights, x, array, bits, adc_bits, steps, unsigned):
    """Follow PhysicalArray's comment, one conversion at a time."""
    sign, digital = array["sign"], array.get("subtract") == "digital"
    held_bits = bits if sign == "offset" else bits - 1
    cell_bits, input_bits = min(array["cell_bits"], held_bits), array["input_bits"]
    slices = -(-held_bits // cell_bits)
    ratio = array.get("on_off_ratio")
    off = Fraction(2**cell_bits - 1) / (Fraction(ratio) - 1) if ratio else 0
    is_planes = input_bits == 1 and array["accumulate"] == "digital"

    def digit(number, at, size, count):
        return number >> at * size if at == count - 1 else (number >> at * size) % 2**size

    def parts(vector):
        if array["accumulate"] == "analog":
            return [(1, vector)]
        if is_planes:
            places = [2**at for at in range(bits - 1)] + [2 ** (bits - 1) * (1 if unsigned else -1)]
            return [(place, [v >> at & 1 for v in vector]) for at, place in enumerate(places)]
        reads = -(-bits // input_bits)
        return [
            (
                2 ** (at * input_bits),
                [digit(abs(v), at, input_bits, reads) * (1 if v > 0 else -1) for v in vector],
            )
            for at in range(reads)
        ]

    def converted_cells(column, at):
        if sign == "offset":
            return [(1, [digit(w + 2 ** (bits - 1), at, cell_bits, slices) + off for w in column])]
        plus, minus = (
            [digit(max(side * w, 0), at, cell_bits, slices) + off for w in column]
            for side in (1, -1)
        )
        if digital:
            return [(1, plus), (-1, minus)]
        return [(1, [p - m for p, m in zip(plus, minus, strict=True)])]

    half = 2 ** (adc_bits - 1)
    least, most = -half + (sign != "signed"), half - 1
    if (sign == "offset" or digital) and (unsigned or is_planes):
        least, most = 0, 2 * half - 1
    height, found = array["subarray"][0], []
    for vector in x.tolist():
        for column in weights.T.tolist():
            total = Fraction(0)
            for at in range(slices):
                for side, cells in converted_cells(column, at):
                    for place, drives in parts(vector):
                        terms = [d * c for d, c in zip(drives, cells, strict=True)]
                        for first in range(0, len(terms), height):
                            code = round(Fraction(sum(terms[first : first + height])) / steps[at])
                            code = min(max(code, least), most)
                            total += side * code * steps[at] * place * 2 ** (at * cell_bits)
                if sign == "offset":
                    total -= off * sum(vector) * 2 ** (at * cell_bits)
            found.append(round(total - (sign == "offset") * 2 ** (bits - 1) * sum(vector)))
    return np.reshape(found, (len(x), -1))


def random_array(rng):
    sign = str(rng.choice(["signed", "differential", "offset"]))
    array = {
        "sign": sign,
        "cell_bits": int(rng.integers(1, 9)),
        "input_bits": int(rng.choice([1, 1, 2, 3, 4, 8])),
        "accumulate": str(rng.choice(["analog", "digital", "digital"])),
        "subarray": [int(rng.choice([3, 7, 16, 999])), int(rng.choice([2, 5, 999]))],
    }
    return array | ({"subtract": "digital"} if sign == "differential" and rng.integers(2) else {})
