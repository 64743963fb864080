"""Signs, slices, reads and subarrays: against CrossSim, a plain model and the exact integers."""

import json
from fractions import Fraction

import numpy as np
import pytest

import maptools
from maptools.sim import Simulator, run
from maptools.sim.engine import Engine
from tests.networks import DIGITS
from tests.onnx_models import reference
from tests.sim.analog.arrays import (
    REFERENCES,
    one_tile,
    plain_products,
    products,
    random_array,
    set_steps,
)
from tests.sim.subjects import compiled, digits, digits_test_set, same, with_errors
from tests.verify.subjects import stripped

CASES = json.loads((REFERENCES / "slicing_adc.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("arrays")


@pytest.mark.parametrize("name", CASES)
def test_an_array_matches_crosssim(folder, name):
    case, data = CASES[name], np.load(REFERENCES / "slicing_adc.npz")
    array = {
        "sign": case["cells"],
        "subtract": case["subtract"],
        "cell_bits": case["cell_bits"],
        "on_off_ratio": case["on_off"],
        "input_bits": case["dac_bits"],
        "accumulate": "digital" if case["adc_per_input_slice"] else "analog",
    }
    keys = {"array": array, "precision.adc_bits": case["adc_bits"] or 32}
    artifact = one_tile(folder, data["W"], keys, unsigned=True)
    set_steps(artifact, case["adc_step"] or [1])
    [crossbar] = Engine(artifact, analog=True).device.crossbars()
    found = crossbar.converted_sums([data["X"].astype(np.uint8)[:, None, None]])[:, 0, 0]
    assert np.abs(found - data[name]).max() <= 1e-6 * np.abs(data[name]).max()
    assert np.array_equal(products(artifact, data["X"]), np.rint(data[name]))


@pytest.mark.parametrize("seed", range(60))
def test_any_array_matches_the_plain_model(folder, seed):
    rng = np.random.default_rng(seed)
    array, bits, unsigned = random_array(rng), int(rng.choice([3, 5, 8])), bool(rng.integers(2))
    if array["sign"] != "signed" and rng.integers(2):
        array["on_off_ratio"] = 10.37  # no sum then lies on a tie
    half, adc_bits = 2 ** (bits - 1), int(rng.integers(3, 9))
    weights, x = rng.integers(-half, half, (20, 3)), rng.integers(0, 2 * half, (4, 20))
    x -= 0 if unsigned else half
    artifact = one_tile(
        folder, weights, {"array": array, "precision.adc_bits": adc_bits}, unsigned, bits
    )
    [tile] = artifact.mapping.deployment.tiles
    unit = Fraction(1, 2**tile.adc_step_shift)
    steps = [step * unit for step in tile.adc_slice_steps or [tile.adc_step]]
    expected = plain_products(weights, x, array, bits, adc_bits, steps, unsigned)
    assert np.array_equal(products(artifact, x), expected)


@pytest.mark.parametrize("seed", range(24))
def test_ideal_devices_and_wide_adcs_give_the_integer_result(model, inputs, seed):
    rng = np.random.default_rng(seed)
    keys = {
        "array": random_array(rng),
        "precision.adc_bits": 32,
        "precision.adc_range": str(rng.choice(["tile", "column"])),
        "precision.unsigned_activations": bool(rng.integers(2)),
    }
    if keys["array"]["sign"] != "signed" and seed % 2:
        keys["array"]["on_off_ratio"] = float(rng.choice([3.3, 100]))
    more = {"streams_per_tile": 2, "replicate": True} if seed % 4 == 0 else {}
    artifact = compiled(model, int(rng.integers(3, 9)), xbar="32x8", set=keys, **more)
    exact = run(artifact, inputs)
    assert same(run(artifact, inputs, analog=True), exact)
    # Any error turns on the whole path of reads and conversions.
    faint = with_errors(artifact, programming_noise=1e-12, read_noise=1e-12)
    assert same(run(faint, inputs, analog=True), exact)


@pytest.mark.parametrize("adc_range", ["tile", "column"])
@pytest.mark.parametrize("seed", range(8))
def test_calibration_finds_steps_that_neither_saturate_nor_waste_the_adcs(folder, seed, adc_range):
    rng = np.random.default_rng(seed)
    array = random_array(rng) | {"subarray": [48, 16]}
    weights, x = rng.normal(0, 40, (96, 8)).clip(-127, 127).round(), rng.normal(0, 30, (256, 96))
    keys = {"array": array, "precision.adc_bits": 6, "precision.adc_range": adc_range}
    artifact, x = one_tile(folder, weights, keys), x.round()
    deployment, _ = maptools.sim.calibrate(artifact, x[..., None, None].astype(np.float32))

    def error(factor):
        artifact.mapping.deployment.CopyFrom(deployment)
        [tile] = artifact.mapping.deployment.tiles
        tile.adc_step = max(round(tile.adc_step * factor), 1)
        for steps in (tile.adc_slice_steps, tile.adc_column_steps):
            steps[:] = [max(round(step * factor), 1) for step in steps]
        return np.square(products(artifact, x) - x @ weights).mean()

    assert error(1) <= error(1 / 3)
    assert error(1) < error(3)


def test_subarrays_follow_the_order_of_the_config(folder):
    """Rows 0 and 1 cancel if they share a subarray. Apart, one of them saturates."""
    keys = {"array": {"subarray": [2, 1]}, "precision.adc_bits": 4}
    artifact = one_tile(folder, np.array([[100], [-100], [0], [0]]), keys)
    set_steps(artifact, [1])
    assert products(artifact, np.ones((1, 4))).item() == 0
    runs = artifact.mapping.deployment.tiles[0].config.xbar_icfg.runs
    del runs[:]
    for channel in (0, 2, 1, 3):
        runs.add(offset=channel, channels={"first": channel, "end": channel + 1})
    assert products(artifact, np.ones((1, 4))).item() == 7 - 8


@pytest.mark.parametrize(
    ("array", "power"),
    [
        ({"accumulate": "analog"}, 1 + 16),
        ({"input_bits": 8}, 25),
        ({"input_bits": 2, "subtract": "digital", "subarray": [16, 64]}, 1 + 16),
    ],
)
def test_read_noise_counts_both_cells_of_a_pair_and_each_read(folder, array, power):
    keys = {"array": {"sign": "differential", **array}, "precision.adc_bits": 32}
    artifact = one_tile(folder, np.zeros((64, 1024)), keys)
    set_steps(artifact, [1])
    x = np.random.default_rng(0).choice([-5, 5], (16, 64))
    found = products(with_errors(artifact, read_noise=0.1), x)
    assert found.std() == pytest.approx(12.7 * (64 * 2 * power) ** 0.5, rel=0.03)


def test_a_frames_result_on_a_noisy_array_does_not_depend_on_its_batch(model):
    array = {"sign": "differential", "cell_bits": 4, "input_bits": 4, "subarray": "8x4"}
    keys = {"array": array, "array.device.model": "pcm", "analog.read_noise": 0.02}
    simulator = Simulator(compiled(model, 8, xbar="32x8", set=keys), age="1h")
    x = reference(model, batch=40)[0]["x"]
    together = simulator.run(x)
    assert same(simulator.run(x[7:9]), {name: y[7:9] for name, y in together.items()})


def test_wider_adcs_resolve_the_leak_of_an_offset_array():
    x, errors = digits_test_set()[0][:50], []
    for bits in (8, 12, 16):
        keys = {"array.on_off_ratio": 100, "precision.adc_bits": bits}
        artifact = digits(quantize=8, chip="isaac", set=keys)
        exact = run(artifact, x)["logits"]
        errors.append(np.square(run(artifact, x, analog=True)["logits"] - exact).mean())
    assert errors[0] > 10 * errors[1] > 10 * errors[2]


def test_an_artifact_moves_between_chips_of_equal_widths():
    data = {"calibration": dict(np.load(DIGITS / "calibration.npz"))}
    on_sonos = maptools.compile(digits(quantize=8), chip="sonos", **data)
    assert on_sonos.mapping.deployment == digits(quantize=8, chip="sonos").mapping.deployment
    assert maptools.compile(on_sonos, chip="default", **data).mapping == digits(quantize=8).mapping


def test_a_stripped_artifact_keeps_its_array(model, inputs):
    keys = {"array": {"sign": "offset", "cell_bits": 3}, "precision.adc_bits": 5}
    artifact = compiled(model, 8, xbar="32x8", set=keys)
    bare = stripped(artifact)
    bare.mapping.ClearField("chip")
    maptools.verify(bare)
    assert same(run(bare, inputs, analog=True), run(artifact, inputs, analog=True))
