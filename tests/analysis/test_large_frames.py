"""Frames with too many pixels or images to follow each, held against following each."""

import onnx
import pytest

import maptools
from maptools.analysis import analyze, simulation, sustained_rate
from maptools.analysis.network import Network
from maptools.core.errors import LimitError
from maptools.core.workload import workloads
from maptools.support.progress import silent
from maptools.verify import find_problems
from tests.analysis.small_chips import QUICK, US, analyzed, chain, deployed, residual
from tests.random_graphs import random_chip, random_model
from tests.replicated import compile_with_random_plan


def network_of(mapping):
    return Network(
        workloads(mapping, mapping.chip)[0], analyze(mapping).analysis.bottleneck.busy_seconds
    )


def with_limit(source, events, finish=analyzed):
    """Analyze as if no more events than these could be simulated."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulation, "MAX_EVENTS_PER_FRAME", events)
        return finish(source)


def pixel_by_pixel(network, mapping):
    """Return the rate over 150 late rounds, and the latency, with the mapping's buffers."""
    sizes = [tile.buffers for tile in mapping.deployment.tiles]
    single = simulation.Simulation(network, silent)
    assert not single.burst_pixels
    latency = sum(single.one_frame(sizes).latencies)
    with single._run("", 1, sizes) as run:
        run.feed(range(len(network.work.bridges)), 1000)
        run.advance(rounds=200)
    ends = run.round_ends()
    return network.frames_per_second((ends[199] - ends[49]) / 150), latency


@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize("seed", [0, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13])
def test_single_pixels_keep_the_rate_in_buffers_sized_for_bursts(tmp_path, seed, copies):
    onnx.save(random_model(seed), path := tmp_path / "model.onnx")
    if copies:
        artifact = compile_with_random_plan(path, seed, xbar="64x24", **QUICK)
    else:
        artifact = maptools.compile(path, chip=random_chip(seed), **QUICK)
    for hertz in (1.2e9, 5e6, 1e4):
        artifact.mapping.chip.timing.link_hertz = hertz
        network = network_of(artifact.mapping)
        coarse = with_limit(artifact, network.events_per_round - 1, maptools.compile)
        analysis = coarse.mapping.analysis
        assert analysis.burst_pixels > 1
        assert analysis.frames_per_second >= 0.998 * analysis.bound_frames_per_second
        assert find_problems(coarse) == []
        rate, latency = pixel_by_pixel(network, coarse.mapping)
        assert rate >= analysis.frames_per_second * (1 - simulation.SAME_RATE)
        # On a busy link, single pixels may pass each other in another order.
        assert latency <= analysis.latency_seconds * (1.02 if hertz < 1e9 else 1 + 1e-6)


@pytest.mark.parametrize("cut", [2, 30, 500])
def test_bursts_of_any_length_are_on_the_safe_side(tmp_path, cut):
    timing = {"link_hertz": 4e6, "bridge_pixels_per_second": 2e5}
    mapping = deployed(tmp_path, *residual(size=(45, 31)), timing=timing)
    network, exact = network_of(mapping), analyzed(mapping)
    coarse = with_limit(mapping, network.events_per_round // cut)
    assert [warning.code for warning in coarse.warnings] == ["simulated_in_bursts"]
    assert coarse.analysis.burst_pixels >= cut
    assert coarse.analysis.frames_per_second == exact.analysis.frames_per_second
    rate, latency = pixel_by_pixel(network, coarse)
    assert rate == pytest.approx(coarse.analysis.frames_per_second)
    assert latency <= coarse.analysis.latency_seconds
    for one, least in zip(coarse.deployment.tiles, exact.deployment.tiles, strict=True):
        assert one.buffers.window >= least.buffers.window
        assert one.buffers.gather >= least.buffers.gather


def test_a_mapping_with_many_tiles_may_take_more_events(tmp_path, monkeypatch):
    mapping = deployed(tmp_path, *residual(size=(45, 31)))
    events = network_of(mapping).events_per_round // 2
    assert with_limit(mapping, events).analysis.burst_pixels
    monkeypatch.setattr(simulation, "_TILES_PER_LIMIT", 1)
    assert with_limit(mapping, events) == analyzed(mapping)


def test_single_pixels_that_take_too_many_steps_give_way_to_bursts(tmp_path, monkeypatch):
    mapping = deployed(tmp_path, *residual(size=(45, 31)))
    events = network_of(mapping).events_per_round
    assert not with_limit(mapping, events).analysis.burst_pixels
    monkeypatch.setattr(simulation, "MAX_STEPS", 3 * events)
    assert with_limit(mapping, events).analysis.burst_pixels


def test_a_chip_with_tight_buffers_gets_a_rate_that_it_can_keep(tmp_path):
    mapping = deployed(tmp_path, *residual(size=(45, 31)))
    network = network_of(mapping)
    events = network.events_per_round // 2
    needed = with_limit(mapping, events).deployment.tiles[2].buffers.gather
    least = analyzed(mapping).deployment.tiles[2].buffers.gather
    for gather in (needed - 4, least + 16):
        mapping.chip.buffers.gather = gather
        tight = with_limit(mapping, events)
        assert 0 < tight.deployment.tiles[2].buffers.gather <= gather
        assert 0 < tight.analysis.frames_per_second <= pixel_by_pixel(network, tight)[0] * 1.0001


def test_bursts_that_get_stuck_prove_no_deadlock(tmp_path, monkeypatch):
    mapping = analyzed(deployed(tmp_path, *residual(size=(45, 31))))
    mapping.chip.buffers.merge = 0
    assert analyze(mapping).analysis.simulated
    monkeypatch.setattr(simulation, "MAX_EVENTS_PER_FRAME", 3000)
    (warning,) = analyze(mapping).warnings
    assert warning.code == "not_simulated"
    assert "may deadlock" in warning.message
    assert "Raise the chip's buffers.merge from 0" in warning.message
    with pytest.raises(LimitError, match="may deadlock"):
        sustained_rate(mapping)


@pytest.mark.parametrize("size", [(2160, 3840), (32_000, 32_000), (1, 2**28)])
def test_huge_pictures_get_a_rate_and_buffers(tmp_path, monkeypatch, size):
    monkeypatch.setattr(simulation, "MAX_EVENTS_PER_FRAME", 1_000_000)
    mapping = analyzed(deployed(tmp_path, *chain(1, 1, 1, 1, size=size, kernel=(3, 3))))
    analysis, (height, width) = mapping.analysis, size
    frame = height * width * 8 * US
    assert analysis.frames_per_second == pytest.approx(1 / frame)
    assert sustained_rate(mapping) == pytest.approx(1 / frame, rel=1e-4)
    assert frame < analysis.latency_seconds < 1.01 * frame
    span = 2 * width * (height > 1) + 3
    for tile in mapping.deployment.tiles:
        assert span <= tile.buffers.window <= span + 5 * analysis.burst_pixels


def test_the_latency_of_many_images_is_extrapolated_for_each_segment(tmp_path):
    model, x = chain(2, 4, size=(6, 5), kernel=(3, 3), images=200)
    x = model.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    source = model.build(model.conv(model.op("Softmax", x, axis=1), 4, 4))
    artifact = maptools.compile(source, **QUICK)
    events = 30 * network_of(artifact.mapping).events_per_round
    exact, long = analyzed(artifact.mapping), with_limit(artifact.mapping, events)
    assert [warning.code for warning in long.warnings] == ["latency_extrapolated"]
    assert (long.analysis.latency_extrapolated, long.analysis.burst_pixels) == (True, 0)
    assert find_problems(with_limit(artifact, events, maptools.compile)) == []
    assert long.deployment == exact.deployment
    latencies = list(exact.analysis.segment_latency_seconds)
    assert latencies[0] > 4 * latencies[1]
    assert list(long.analysis.segment_latency_seconds) == pytest.approx(latencies)
    for one, true in zip(long.analysis.tiles, exact.analysis.tiles, strict=True):
        times = true.start_seconds, true.end_seconds
        assert (one.start_seconds, one.end_seconds) == pytest.approx(times)


def test_a_million_images_get_a_latency(tmp_path):
    analysis = analyze(deployed(tmp_path, *chain(4, 4, size=(1, 1), images=10**6))).analysis
    assert analysis.latency_extrapolated
    assert analysis.latency_seconds == pytest.approx(8)
