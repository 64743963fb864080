"""Programming error, drift and wires: against aihwkit, CrossSim and a nodal solution."""

import json
from datetime import timedelta

import numpy as np
import pytest

import maptools
from maptools.core.age import age_seconds
from maptools.core.errors import DataWarning, OptionError
from maptools.sim import Simulator, evaluate, run
from maptools.sim.analog.devices import conductances
from maptools.sim.analog.wires import effective_conductances
from maptools.sim.engine import Engine
from maptools.v1.array_pb2 import DeviceModel, MemoryDevice
from tests.networks import DIGITS
from tests.onnx_models import Model, reference
from tests.sim.analog.arrays import REFERENCES, one_tile, products, set_steps
from tests.sim.analog.circuits import nodal
from tests.sim.subjects import compiled, digits, digits_test_set, same

STATISTICS = json.loads((REFERENCES / "device_statistics.json").read_text())
DROPS = json.loads((REFERENCES / "ir_drop.json").read_text())
PCMS = {
    "pcm": DeviceModel.DEVICE_MODEL_PCM,
    "hermes_2_devices": DeviceModel.DEVICE_MODEL_PCM_HERMES,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("devices")


def drawn(share, age, **device):
    def normals(use):
        return np.random.default_rng(use).standard_normal(200_000, np.float32)

    targets = np.full(200_000, share, np.float32)
    return conductances(targets, MemoryDevice(**device), age, normals)


def assert_statistics(found, expected):
    assert [found.mean(), found.std()] == pytest.approx(expected, abs=0.03 * expected[1])


@pytest.mark.parametrize("name", PCMS)
def test_pcm_matches_aihwkit(name):
    top = STATISTICS[name]["g_max"]
    for row in STATISTICS[name]["rows"]:
        for kind, scale in (("drift_only", 0), ("drift_and_read", 1)):
            for age, expected in row[kind].items():
                fresh, aged = drawn(
                    row["g_target"] / top, int(age), model=PCMS[name], noise_scale=scale
                )
                assert_statistics(top * fresh, row["programmed"])
                assert_statistics(top * aged, expected)


def test_rram_matches_aihwkit():
    for row in STATISTICS["rram_wan"]["rows"]:
        for age, expected in row["at_seconds"].items():
            _, aged = drawn(row["g_target"] / 40, float(age), model=DeviceModel.DEVICE_MODEL_RRAM)
            assert_statistics(40 * aged, expected)


def test_sonos_errs_less_near_0_and_a_polynomial_replaces_any_model():
    for nanoamperes, deviation in ((0, 0), (176.3115, 12.571), (1600, 19.884)):
        found = 1600 * drawn(nanoamperes / 1600, 0, model=DeviceModel.DEVICE_MODEL_SONOS)[1]
        assert found.std() == pytest.approx(deviation, rel=0.01)
    own = {"programming_error": [0.01, 0.04], "programming_scale": 2}
    fresh, _ = drawn(0.5, 0, model=DeviceModel.DEVICE_MODEL_PCM, **own)
    assert fresh.std() == pytest.approx(0.06, rel=0.01)


@pytest.mark.parametrize(
    "row", STATISTICS["global_drift_compensation"]["rows"], ids=lambda r: r["t"]
)
def test_drift_and_its_compensation_match_aihwkit_on_a_whole_tile(folder, row):
    weights = (np.random.default_rng(0).normal(0, 1 / 3, (256, 256)).clip(-1, 1) * 127).round()
    array = {"sign": "differential", "input_bits": 8, "device": {"model": "pcm"}}
    artifact = one_tile(folder, weights, {"array": array, "precision.adc_bits": 32})
    set_steps(artifact, [1])
    raw = products(artifact, 127 * np.eye(256), row["t"]) / 127
    artifact.mapping.chip.array.device.drift_compensation = True
    mended = products(artifact, 127 * np.eye(256), row["t"]) / 127
    errors = [np.linalg.norm(found - weights) / np.linalg.norm(weights) for found in (raw, mended)]
    # The reference is for another random matrix. Its compensated errors lie 2 to 3% above what
    # the formulas give, which the tests of single devices hold more tightly.
    assert errors == pytest.approx([row["rel_l2_raw"], row["rel_l2_compensated"]], rel=0.05)
    assert np.abs(mended).sum() / np.abs(raw).sum() == pytest.approx(row["alpha"], rel=0.01)


def with_wires(folder, weights, ohms, on_ohms, ratio, xbar=None, **array):
    array |= {"sign": "differential", "input_bits": 8, "on_off_ratio": ratio}
    array["wires"] = {"ohms_per_cell": ohms, "on_ohms": on_ohms}
    artifact = one_tile(folder, weights, {"array": array, "precision.adc_bits": 32}, xbar=xbar)
    set_steps(artifact, [1] * -(-7 // array.get("cell_bits", 7)))
    return artifact


@pytest.mark.parametrize("name", DROPS)
def test_wire_resistance_matches_crosssim(folder, name):
    case, data, size = DROPS[name], np.load(REFERENCES / "ir_drop.npz"), name.split("/")[0]
    resistances = case["wire_ohm_per_cell"], case["r_on_ohm"], case["on_off"]
    artifact = with_wires(folder, data[f"{size}/W"], *resistances)
    found = products(artifact, 127 * data[f"{size}/bits"].astype(int)) / 127
    assert np.linalg.norm(found - data[name]) <= 1e-3 * np.linalg.norm(data[name])


def test_the_approximation_of_wires_has_an_error_of_the_second_order():
    cells = np.random.default_rng(0).random((16, 12))

    def error(resistance):
        exact = nodal(cells, resistance)
        return np.linalg.norm(effective_conductances(cells.T, resistance).T - exact)

    assert error(1e-4) / error(1e-3) == pytest.approx(0.01, rel=0.2)


def test_wires_run_over_whole_subarrays_with_the_slices_side_by_side(folder):
    weights = np.random.default_rng(0).integers(-127, 128, (9, 3))
    artifact = with_wires(folder, weights, 50, 1e4, 10, (16, 8), cell_bits=4, subarray=[6, 4])
    off, expected = 15 / 9, np.zeros((12, 8))
    for sign in (1, -1):
        held, levels = np.maximum(sign * weights, 0), np.full((12, 8), off)
        levels[:9, 0:6:2] += held % 16
        levels[:9, 1:6:2] += held // 16
        for part in (np.s_[y : y + 6, x : x + 4] for y in (0, 6) for x in (0, 4)):
            expected[part] += sign * nodal(levels[part], 5e-3 / (15 + off))
    expected = expected[:9, 0:6:2] + 16 * expected[:9, 1:6:2]
    found = products(artifact, 127 * np.eye(9)) / 127
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(weights - expected)


@pytest.fixture(scope="module")
def hermes():
    return digits(quantize=8, chip="hermes")


@pytest.mark.parametrize("chip", ["isaac", "hermes", "sonos"])
def test_digits_keeps_its_accuracy_on_each_preset(chip):
    assert evaluate(digits(quantize=8, chip=chip), *digits_test_set(), analog=True).top1 > 0.85


def test_hermes_errs_more_as_it_ages_and_more_without_compensation(hermes):
    x = digits_test_set()[0][:100]
    exact = run(hermes, x)["logits"]

    def error(artifact, age):
        return np.square(run(artifact, x, age=age)["logits"] - exact).mean()

    # Devices are drawn in the simulator, so changing them needs no calibration data.
    raw = maptools.compile(hermes, set={"array.device.drift_compensation": False})
    assert error(hermes, "0s") < error(hermes, "1d") < error(hermes, "365d") < error(raw, "365d")
    assert same(run(hermes, x, age=timedelta(days=1)), run(hermes, x, age="24h"))
    assert same(run(hermes, x, age=0), run(hermes, x, analog=True))


def test_seeds_give_the_mean_and_the_spread_of_programmed_chips(hermes):
    x, y = (part[:100] for part in digits_test_set())
    model = DIGITS / "digits.onnx"
    result = evaluate(hermes, x, y, seeds=3, age="1d", against=model)
    alone = [
        evaluate(maptools.compile(hermes, set={"analog.seed": seed}), x, y, age="1d", against=model)
        for seed in range(3)
    ]
    tops, ratios = [one.top1 for one in alone], [one.outputs[0].snr_db for one in alone]
    assert [(chip.seed, chip.top1) for chip in result.chips] == list(enumerate(tops))
    assert (result.top1, result.deviation.top1) == pytest.approx(
        (np.mean(tops), np.std(tops, ddof=1))
    )
    assert result.outputs[0].snr_db == pytest.approx(np.mean(ratios))
    assert result.deviation.snr_db == pytest.approx(np.std(ratios, ddof=1))
    assert result.deviation.snr_db > 0
    for wrong in (0, 1.5, True):
        with pytest.raises(OptionError, match="seeds"):
            evaluate(hermes, x, y, seeds=wrong)


def test_an_age_or_seeds_that_change_nothing_give_a_warning():
    x, y = (part[:10] for part in digits_test_set())
    with pytest.warns(DataWarning) as caught:
        evaluate(digits(quantize=8), x, y, seeds=2, age="1d")
    assert {each.message.code for each in caught} == {"chips_alike", "age_not_modelled"}
    rram = digits(quantize=8, set={"array.sign": "differential", "array.device.model": "rram"})
    with pytest.warns(DataWarning, match="only up to an age of 2d"):
        assert same(run(rram, x, age="1y"), run(rram, x, age="2d"))


def test_an_age_needs_its_unit():
    ages = "0", "90 min", " 1H", "1.5d", "2 years", "1e3s"
    assert list(map(age_seconds, ages)) == [0, 5400, 3600, 129_600, 63_072_000, 1000]
    for wrong in ("365", "1m", "", "d", "-1h", "1e9y", "nan", float("nan"), True, [1]):
        with pytest.raises(OptionError, match="age: expected"):
            age_seconds(wrong)


def tile_gain(artifact, x, tile, age):
    """Return the factor between a tile's sums and the exact ones of the same inputs."""
    simulator = Simulator(artifact, age=age)
    casts = simulator.trace(x)[1]
    [crossbar] = [one for one in Engine(artifact).device.crossbars() if one.tile.id.layer == tile]
    exact = crossbar.sums([casts[f"tile/{tile},0,0,0/cast0"]]).astype(float)
    return (casts[f"tile/{tile},0,0,0/sums"] * exact).sum() / np.square(exact).sum()


@pytest.mark.parametrize("array", [{}, {"input_bits": 8}, {"on_off_ratio": 10}], ids=str)
@pytest.mark.parametrize("age", ["0s", "1d", "1y"])
def test_compensation_restores_the_gain_of_depthwise_and_identity_convs(tmp_path, array, age):
    m = Model()
    y = m.op("Relu", m.conv(m.input([1, 64, 12, 12]), 64, 64, group=64))
    for _ in range(2):
        y = m.op("MaxPool", y, kernel_shape=[2, 2])
    keys = {"sign": "differential", "device": {"model": "pcm", "drift_compensation": True}, **array}
    artifact = compiled(m.save(tmp_path / "m.onnx", y), 8, set={"array": keys})
    assert artifact.mapping.deployment.tiles[1].config.op.conv.identity
    x = reference(tmp_path / "m.onnx")[0]
    assert [tile_gain(artifact, x, tile, age) for tile in (0, 1)] == pytest.approx([1, 1], abs=0.05)
