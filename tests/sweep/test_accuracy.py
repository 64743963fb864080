"""Sweeps of the array and its age, and the commands that take an age."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

import maptools
from maptools.core.errors import OptionError
from maptools.sweep.plan import make_plan
from maptools.sweep.trade_offs import mark_best
from tests import command
from tests.networks import DIGITS
from tests.sim.subjects import QUICK, digits, digits_test_set
from tests.sweep.test_sweep import read

KEYS = {"models": [DIGITS / "digits.onnx"], "chip": "hermes", "quantize": 8, **QUICK}
KEYS["calibration"] = DIGITS / "calibration.npz"


def texts(svg):
    return {"".join(element.itertext()).strip() for element in ElementTree.parse(svg).iter()}


def test_accuracy_is_recorded_and_plotted_against_age_adc_bits_energy_and_area(tmp_path):
    x, y = (part[:100] for part in digits_test_set())
    np.savez(tmp_path / "test.npz", x=x, y=y)
    flags = [f"--{key}={value}" for key, value in KEYS.items() if key != "models"]
    flags += ["--data", tmp_path / "test.npz", "--set", "precision.adc_bits=4,8"]
    command.maptools(
        "sweep", *KEYS["models"], *flags, "--age", "60min,1y", "-o", tmp_path / "s.csv"
    )
    rows = read(tmp_path / "s.csv")
    assert [(row["adc_bits"], row["age"]) for row in rows] == [
        (bits, age) for bits in "48" for age in ("1h", "1y")
    ]
    expected = maptools.evaluate(digits(quantize=8, chip="hermes"), x, y, age="365d")
    assert float(rows[3]["top1"]) == expected.top1
    # A younger chip does not beat an older one.
    assert {row["age"] for row in rows if row["best"].lower() == "true"} == {"1h", "1y"}
    labels = {"age", "1y", "ADC bits", "energy per frame (µJ)", "area (mm²)", "top-1 accuracy (%)"}
    assert labels <= texts(tmp_path / "s.svg")


def test_data_without_labels_is_held_against_the_model(tmp_path):
    np.savez(tmp_path / "x.npz", x=digits_test_set()[0][:50])
    keys = KEYS | {"data": tmp_path / "x.npz", "against": True, "analog": True}
    noisy, quiet = maptools.sweep(
        tmp_path / "s.csv", **keys, set={"array.device.programming_scale": [3, 0]}
    )
    assert (noisy["top1"], noisy["best"], quiet["best"]) == (None, False, True)
    assert noisy["snr_db"] < quiet["snr_db"]
    assert "signal of the outputs (dB)" in texts(tmp_path / "s.svg")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"age": "1d"}, "age needs quantize, calibration and data"),
        ({"age": [365], "data": "x.npz"}, "with the unit"),
        ({"against": True}, "against needs data"),
    ],
)
def test_a_slip_is_refused_before_any_work(keys, said):
    with pytest.raises(OptionError, match=said):
        make_plan(None, KEYS | keys)


def test_run_and_eval_take_an_age_and_seeds(tmp_path):
    artifact, path = digits(quantize=8, chip="hermes"), tmp_path / "m.pb"
    artifact.save(path)
    x, y = (part[:40] for part in digits_test_set())
    np.savez(tmp_path / "x.npz", x=x)
    np.savez(tmp_path / "test.npz", x=x, y=y)
    command.maptools("run", path, "-i", tmp_path / "x.npz", "-o", tmp_path / "y.npz", "--age=1d")
    expected = maptools.run(artifact, x, age="1d")["logits"]
    assert np.array_equal(np.load(tmp_path / "y.npz")["logits"], expected)
    words = "eval", path, "--data", tmp_path / "test.npz", "--age=1d", "--seeds=3"
    result = json.loads(command.maptools(*words, "--json").stdout)
    assert result["top1"] == pytest.approx(np.mean([chip["top1"] for chip in result["chips"]]))
    shown = f"{result['top1']:.2%} +- {result['deviation']['top1']:.2%}"
    assert shown in command.maptools(*words).stdout


def test_a_lucky_chip_is_no_better_design():
    figures = {"area_mm2": 1, "system_energy_joules_per_frame": 1, "system_frames_per_second": 1}
    rows = [
        {"model": "m", "key": [key], "analog.seed": seed, "status": "ok", "top1": top1, **figures}
        for key, tops in ((1, (0.9, 0.1)), (2, (0.6, 0.7)))
        for seed, top1 in enumerate(tops)
    ]
    mark_best(rows)
    assert [row["best"] for row in rows] == [False, False, True, True]
