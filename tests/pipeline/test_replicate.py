"""The flags --replicate and --fps: what they reach, what they refuse, and how they plan again."""

import re

import numpy as np
import pytest

import maptools
from maptools.analysis import simulation
from maptools.analysis.network import Network
from maptools.core.errors import FitError, OptionError
from maptools.core.workload import workloads
from maptools.pipeline.replicate import planned_rate
from maptools.v1.replication_pb2 import Replication
from tests.analysis.small_chips import TIMING, US, chain, residual
from tests.networks import network
from tests.onnx_models import Model, assert_close, reference
from tests.replicated import compile_with_plan

QUICK = {"place": "reverse-s", "route": "xy"}


def chip(timing=(), **keys):
    """A read takes 8 us, and links are too fast to matter."""
    return {"crossbar": "64x4", "timing": TIMING | {"link_hertz": 1e9} | dict(timing)} | keys


def rate(reads):
    return pytest.approx(1 / (reads * 8 * US), rel=0.002)


def one_conv(channels=4):
    """It has 6 by 12 pixels. With 4 channels it fills the columns, so it cannot pack."""
    model, x = chain(2, channels, size=(6, 12), kernel=(3, 3))
    return model.build(x)


def block():
    model, x = residual(size=(12, 12))
    return model.build(x)


def codes(artifact):
    return [warning.code for warning in artifact.mapping.warnings]


def stated_most(error):
    return float(
        re.search(r"the most (?:that was found )?is ([\d,.]+) frames/s", str(error))[1].replace(
            ",", ""
        )
    )


def test_without_the_flags_nothing_is_copied_and_no_feature_is_required():
    artifact = maptools.compile(one_conv(1), chip=chip(mesh="3x2"), **QUICK)
    assert (artifact.summary.tiles, artifact.summary.reads_per_frame) == (1, 72)
    assert not artifact.mapping.required_features
    assert not artifact.mapping.HasField("replication")
    assert planned_rate(artifact.mapping) == rate(3)


@pytest.mark.parametrize(
    ("channels", "keys", "tiles", "reads", "features"),
    [
        (4, {"mesh": "3x2"}, 6, 12, ["replication"]),
        # A seventh tile would not shorten the widest strip.
        (4, {"mesh": "7x1"}, 6, 12, ["replication"]),
        (4, {"mesh": "3x2", "dead_tiles": [[0, 0]]}, 4, 18, ["replication"]),
        (4, {}, 1, 72, []),
        (1, {}, 1, 18, ["window_packing"]),
        (1, {"mesh": "3x2"}, 6, 3, ["replication", "window_packing"]),
    ],
)
def test_replicate_gives_the_highest_rate_with_the_fewest_tiles(
    channels, keys, tiles, reads, features
):
    artifact = maptools.compile(one_conv(channels), chip=chip(**keys), replicate=True, **QUICK)
    summary = artifact.summary
    assert (summary.tiles, summary.reads_per_frame) == (tiles, reads)
    assert summary.frames_per_second == rate(reads)
    assert summary.mac_utilization == pytest.approx(72 * 18 * channels / (tiles * 256 * reads))
    assert sorted(artifact.mapping.required_features) == features
    assert not codes(artifact)


@pytest.mark.parametrize(("fps", "tiles", "side"), [(1, 1, 1), (5_000, 3, 2), (5_300, 4, 2)])
def test_fps_takes_the_fewest_tiles_and_grows_the_mesh(fps, tiles, side):
    summary = maptools.compile(one_conv(), chip=chip(), fps=fps, **QUICK).summary
    assert (summary.tiles, summary.mesh_width) == (tiles, side)
    assert summary.frames_per_second >= fps


@pytest.mark.parametrize(
    ("model", "keys", "fps", "most", "limit"),
    [
        (one_conv, {"mesh": "2x1"}, 10_000, 1 / (36 * 8 * US), "at least 6, or a mesh of 3x3"),
        (one_conv, {}, 1e6, 1 / (8 * US), "needs 1 crossbar read"),
        (one_conv, {"timing": {"bridge_pixels_per_second": 720e3}}, 2e4, 1e4, "bridge_pixels"),
        (block, {"mesh": "6x6", "virtual_channels": 2}, 9_000, None, "virtual channels"),
        (block, {"mesh": "6x6", "timing": {"link_hertz": 1e6}}, 9_000, None, "is loaded to"),
    ],
)
def test_a_refusal_names_the_limit_and_a_rate_that_can_be_had(model, keys, fps, most, limit):
    with pytest.raises(FitError, match=limit) as refusal:
        maptools.compile(model(), chip=chip(**keys), fps=fps, **QUICK)
    stated = stated_most(refusal.value)
    assert stated == pytest.approx(most, rel=0.002) if most else stated < fps
    again = maptools.compile(model(), chip=chip(**keys), fps=stated, **QUICK)
    assert again.summary.frames_per_second >= stated


def test_a_rate_beyond_a_very_large_plan_is_refused_without_building_it():
    model, x = chain(2, 4, size=(40, 40))
    with pytest.raises(FitError, match="no plan gives more than 125,000 frames/s"):
        maptools.compile(model.build(x), chip=chip(), fps=1e9)


@pytest.mark.parametrize("fps", [0, -1, float("nan"), float("inf"), "fast"])
def test_a_rate_must_be_a_positive_number(fps):
    with pytest.raises(OptionError, match="a number"):
        maptools.compile(one_conv(), fps=fps)


def test_both_flags_together_are_refused():
    with pytest.raises(OptionError, match="give one of them"):
        maptools.compile(one_conv(), fps=10, replicate=True)


@pytest.mark.parametrize(
    ("keys", "obstacle"),
    [
        ({"virtual_channels": 3}, "virtual channels, but the chip has 3"),
        ({"timing": {"link_hertz": 1e6}}, r"port of tile .* is loaded to \d+%"),
        ({"buffers": {"window": 90}}, "buffers.window"),
    ],
)
def test_it_plans_again_where_the_chip_holds_the_plan_back(tmp_path, keys, obstacle):
    model, x = residual(size=(12, 12))
    path, described = model.save(tmp_path / "model.onnx", x), chip(mesh="7x7", **keys)
    artifact = maptools.compile(path, chip=described, replicate=True)
    one_copy = maptools.compile(path, chip=described | {"buffers": {}})
    (warning,) = artifact.mapping.warnings
    assert warning.code == "below_plan"
    assert re.search(obstacle, warning.message)
    reached = artifact.summary.frames_per_second
    assert 1.5 * one_copy.summary.frames_per_second < reached < planned_rate(one_copy.mapping)
    assert maptools.analysis.sustained_rate(artifact.mapping) == pytest.approx(reached, rel=0.02)
    inputs, expected = reference(path)
    assert_close(maptools.run(artifact, inputs), expected)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"mesh": "2x1"}, "3 tiles"), ({"mesh": "4x4", "buffers": {"window": 3}}, "buffers.window")],
)
def test_a_model_that_fits_in_no_way_gets_the_error_of_one_copy(keys, cause):
    with pytest.raises(FitError, match=cause) as plain:
        maptools.compile(block(), chip=chip(**keys), **QUICK)
    for flag in ({"replicate": True}, {"fps": 2_000}):
        with pytest.raises(FitError) as replicated:
            maptools.compile(block(), chip=chip(**keys), **flag, **QUICK)
        assert str(replicated.value) == str(plain.value)


def test_pixels_that_a_stride_skips_do_not_lower_the_planned_rate():
    model = Model()
    x = model.conv(model.input([1, 4, 8, 8]), 4, 16, (1, 1))
    source = model.build(model.conv(x, 16, 16, (1, 1), strides=[2, 2]))
    keywords = {"mesh": "6x6", "set": {"timing.link_hertz": 1e6}}
    plan = Replication()
    for layer, cuts in enumerate([[2, 4, 6], [1, 2, 3]]):
        channels, pack = {"first": 0, "end": 16}, {"height": 1, "width": 1}
        plan.clusters.add(
            layer=layer, channels=channels, pack=pack, row_cuts=cuts, column_cuts=cuts
        )
    artifact = compile_with_plan(source, plan, **keywords)
    # A pixel takes 4 us on a port, and each copy of the second layer gets only one.
    assert artifact.summary.frames_per_second == pytest.approx(250_000)
    assert planned_rate(artifact.mapping) >= 249_999


def test_a_plan_too_large_to_simulate_is_not_trusted_with_limited_buffers(monkeypatch):
    def events(**keywords):
        mapping = maptools.compile(block(), chip=chip(mesh="3x3"), **keywords, **QUICK).mapping
        return Network(workloads(mapping, mapping.chip)[0], 1).events_per_round

    assert events() < events(replicate=True)
    monkeypatch.setattr(simulation, "MAX_EVENTS_PER_FRAME", events())
    with pytest.raises(FitError, match="deadlocks"):
        maptools.compile(block(), chip=chip(mesh="3x3", buffers={"window": 3}), replicate=True)


def test_pixels_that_no_copy_computes_do_not_count_as_work():
    model, x = chain(4, 4, size=(7, 7))
    source = model.build(model.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))
    summary = maptools.compile(source, xbar="4x4", mesh="3x3", replicate=True, **QUICK).summary
    assert (summary.reads_per_frame, summary.mac_utilization) == (4, pytest.approx(1))


def test_dead_links_are_routed_around():
    dead = [{"source": [1, 1], "target": [2, 1]}, {"source": [1, 2], "target": [1, 1]}]
    artifact = maptools.compile(block(), chip=chip(mesh="3x3", dead_links=dead), replicate=True)
    assert artifact.summary.frames_per_second == rate(48)


@pytest.mark.parametrize("stage", ["dispatch", "replicate", "tile", "route"])
def test_stopping_and_resuming_gives_the_same_artifact(stage):
    keywords = {"chip": chip(mesh="3x3"), "replicate": True, **QUICK}
    partial = maptools.compile(block(), stop_after=stage, **keywords)
    assert not partial.mapping.HasField("deployment")
    assert ("replication" in partial.mapping.required_features) == (stage != "dispatch")
    assert maptools.compile(partial).mapping == maptools.compile(block(), **keywords).mapping


def test_resuming_follows_new_flags_and_a_new_mesh():
    plain = maptools.compile(one_conv(), chip=chip(mesh="3x2"), **QUICK)
    copied = maptools.compile(plain, replicate=True)
    assert copied.summary.tiles == 6
    assert maptools.compile(copied, mesh="2x2").summary.tiles == 4
    assert maptools.compile(copied, fps=3_000).summary.tiles == 2
    undone = maptools.compile(copied, replicate=False)
    assert undone.mapping.deployment == plain.mapping.deployment
    assert not undone.mapping.required_features


def test_a_supplied_layout_that_misses_the_rate_is_kept_with_a_warning():
    partial = maptools.compile(block(), chip=chip(), fps=2_000, stop_after="place", **QUICK)
    first, second, *_ = (entry.physical for entry in partial.mapping.layout.placements)
    first.x, first.y, second.x, second.y = second.x, second.y, first.x, first.y
    assert not codes(maptools.compile(partial))
    slow = maptools.compile(partial, set={"timing.link_hertz": 1e5})
    assert slow.mapping.layout == partial.mapping.layout
    assert codes(slow) == ["below_target"]


def conv_1d(model):
    return model.conv(model.conv(model.input([1, 2, 23]), 2, 3, (5,), strides=[2]), 3, 2, (3,))


def fixed_batch(model):
    return model.conv(model.conv(model.input([3, 2, 5, 7]), 2, 2), 2, 4)


def transposed(model):
    x, weights = model.conv(model.input([1, 2, 5, 7]), 2, 2), model.random(2, 2, 4, 3)
    return model.op("ConvTranspose", x, weights, strides=[2, 3], pads=[1, 0, 1, 1])


def depthwise_then_resize(model):
    x = model.conv(model.input([1, 2, 7, 5]), 2, 2, group=2, dilations=[2, 1], pads=[2, 1, 2, 1])
    return model.conv(model.op("Resize", x, "", np.float32([1, 1, 2, 3])), 2, 2)


@pytest.mark.parametrize("build", [conv_1d, fixed_batch, transposed, depthwise_then_resize])
def test_every_kind_of_layer_is_copied_and_packed(tmp_path, build):
    model = Model()
    path = model.save(tmp_path / "model.onnx", build(model))
    inputs, expected = reference(path)
    keywords = {"chip": chip(mesh="4x3"), **QUICK}
    artifact = maptools.compile(path, replicate=True, **keywords)
    assert {"replication", "window_packing"} <= set(artifact.mapping.required_features)
    assert_close(maptools.run(artifact, inputs), expected)
    plain, copied = (
        maptools.compile(path, quantize=8, calibration=inputs, replicate=flag, **keywords)
        for flag in (False, True)
    )
    np.testing.assert_equal(maptools.run(copied, inputs), maptools.run(plain, inputs))
    assert copied.summary.frames_per_second > 4 * plain.summary.frames_per_second


def test_adcs_are_calibrated_for_the_copies(tmp_path):
    model, x = residual(size=(12, 12))
    path = model.save(tmp_path / "model.onnx", x)
    inputs, _ = reference(path)
    results = {}
    for adc_bits in (32, 8):
        described = chip(mesh="4x3", crossbar="64x8", precision={"adc_bits": adc_bits})
        for flag in (False, True):
            artifact = maptools.compile(
                path, chip=described, quantize=8, calibration=inputs, replicate=flag, **QUICK
            )
            assert artifact.mapping.HasField("adc_calibration")
            (results[adc_bits, flag],) = maptools.run(artifact, inputs, analog=True).values()
    assert len(artifact.mapping.required_features) > 1
    np.testing.assert_equal(results[32, True], results[32, False])
    plain, copied = (np.std(results[8, flag] - results[32, flag]) for flag in (False, True))
    assert 0 < copied < 1.5 * plain


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "mesh", "reads"),
    [("resnet18", "7x7", 1_596), ("resnet18", "10x10", 196), ("resnet50", "16x16", 1_064)],
)
def test_networks_reach_the_rate_of_their_crossbars(name, mesh, reads):
    summary = maptools.compile(network(name), replicate=True, mesh=mesh).summary
    # A read of 256 columns takes 853 ns.
    assert summary.frames_per_second == pytest.approx(1 / (reads * 853.3e-9), rel=0.005)
