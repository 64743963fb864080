"""The share of all multiply-adds that runs on tiles, and the warnings about the rest."""

import numpy as np
import pytest

import maptools
from tests.networks import network
from tests.onnx_models import Model, assert_close, reference
from tests.verify.faults import assert_named


def classifier(*widths):
    """A Conv of 4 * 2 * 5 = 40 multiply-adds, and MatMuls from its 20 values through `widths`."""
    m = Model()
    x = m.op("Flatten", m.conv(m.input((1, 2, 2, 2)), 2, 5, (1, 1), name="stem"))
    for at, shape in enumerate(zip((20, *widths), widths, strict=False)):
        x = m.op("MatMul", x, m.random(*shape), name=f"fc{at}")
    return m.build(x)


def told(model, **options):
    mapping = maptools.compile(model, stop_after="tile", **options).mapping
    return mapping.summary.device_mac_share, {w.code: w.message for w in mapping.warnings}


def test_half_of_the_work_on_the_host_is_no_cause_for_a_warning():
    assert told(classifier(2)) == (0.5, {})


def test_the_warning_names_the_largest_operators_and_what_the_flag_would_gain():
    model = classifier(3, 20, 4, 40)
    message = (
        "the host does 90.0% of the model's multiply-adds, in 4 operators, of which the largest "
        "are 'fc3' (40.0%), 'fc2' (20.0%) and 'fc0' (15.0%); with --fc device, tiles would do "
        "100.0% of them"
    )
    assert told(model) == (0.1, {"most_work_on_host": message})
    assert told(model, fc="device") == (1, {})
    assert "tiles would do 60.0%" in told(model, host="fc3")[1]["most_work_on_host"]


def test_the_flag_is_not_offered_where_it_would_not_help():
    message = "the host does 60.0% of the model's multiply-adds, in 'fc0' (60.0%)"
    assert told(classifier(3), host="fc0") == (0.4, {"most_work_on_host": message})


def test_a_model_with_nothing_on_tiles_gets_one_warning():
    share, warnings = told(classifier(3), host="stem")
    assert (share, list(warnings)) == (0, ["no_conv_on_tiles"])
    assert "with --fc device, tiles would do 60.0%" in warnings["no_conv_on_tiles"]


def test_work_that_cannot_be_counted_is_named():
    m = Model()
    rows = m.op("Reshape", m.conv(m.input((1, 2, 2, 2)), 2, 5), np.array([5, 4]))
    picked = m.op("Compress", rows, m.input((5,), "keep", data_type=9), axis=0)
    _, warnings = told(m.build(m.op("MatMul", picked, m.random(4, 999), name="head")))
    assert list(warnings) == ["work_not_counted"]
    assert "'head'" in warnings["work_not_counted"]


def test_the_verifier_derives_the_share_and_accepts_its_absence():
    artifact = maptools.compile(classifier(3), stop_after="deploy").copy()
    artifact.mapping.summary.device_mac_share = 1
    assert_named(artifact, "wrong_figure", ["device_mac_share"])
    artifact.mapping.summary.ClearField("device_mac_share")
    maptools.verify(artifact)


@pytest.mark.slow
def test_deit_tiny():
    path = network("deit_tiny")
    stem, head = 196 * 192 * 768, 192 * 1000
    weighted, attention = 12 * 197 * 192 * 192 * 12, 12 * 2 * 197 * 197 * 192
    total = stem + weighted + attention + head
    share, warnings = told(path)
    assert (share, list(warnings)) == (pytest.approx(stem / total), ["most_work_on_host"])
    artifact = maptools.compile(path, fc="device", place="reverse-s", route="xy")
    assert artifact.summary.device_mac_share == pytest.approx(1 - attention / total)
    assert not artifact.mapping.warnings
    inputs, expected = reference(path)
    assert_close(maptools.run(artifact, inputs), expected)
