"""Analysis of the edge cases, of random graphs and of full-size networks."""

import math
import subprocess
import sys
from collections import Counter

import onnx
import pytest

import maptools
from maptools.analysis import analyze, run, simulation, sustained_rate
from maptools.core.chip import load_chip
from maptools.core.errors import ArtifactError, ChipError, FitError
from maptools.v1.analysis_pb2 import Analysis
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE
from tests.analysis.small_chips import QUICK, analyzed, chain, deployed, residual
from tests.networks import EDGE, EDGE_CASES, network
from tests.onnx_models import Model
from tests.random_graphs import random_chip, random_model


def closed_form_rate(mapping):
    """The bound at 8 bits, from the CTG's loads alone."""
    timing, tiles = mapping.chip.timing, [tile.config for tile in mapping.ctg.tiles]
    adcs = math.ceil(mapping.chip.crossbar.cols / timing.columns_per_adc)
    seconds = Counter()
    for number, tile in enumerate(tiles):
        converting = math.ceil(tile.xbar_num_ochan / adcs) / timing.adc_samples_per_second
        windows = tile.op.conv.output_size.height * tile.op.conv.output_size.width
        seconds[number] = windows * 8 * max(timing.array_read_seconds, converting)
    for route in mapping.routing.routes:
        connection = mapping.ctg.connections[route.connection]
        merges = connection.kind == CONNECTION_KIND_MERGE
        channels = tiles[connection.sources[0]].xbar_num_ochan
        cycles = math.ceil(channels * (32 if merges else 8) / timing.link_bits)
        parts = [(merges, str(edge)) for edge in route.edges]
        if not merges:
            parts += [("out", *connection.sources), *(("in", t) for t in connection.targets)]
        for part in parts:
            seconds[part] += connection.load / channels * cycles / timing.link_hertz
    (images,) = {bridge.view.images for bridge in mapping.deployment.bridges}
    return 1 / (images * max(seconds.values()))


def check_analysis(mapping):
    mapping = analyzed(mapping)
    analysis, bound = mapping.analysis, closed_form_rate(mapping)
    assert analysis.simulated
    assert analysis.bound_frames_per_second == pytest.approx(bound)
    assert 0.998 * bound <= analysis.frames_per_second <= analysis.bound_frames_per_second
    assert sustained_rate(mapping) == pytest.approx(bound, rel=0.02)
    assert all(0 <= tile.start_seconds < tile.end_seconds for tile in analysis.tiles)
    for figure in ("energy_joules_per_frame", "buffer_values"):
        by_layer = sum(getattr(layer, figure) for layer in analysis.layers)
        assert 0 < by_layer == pytest.approx(getattr(analysis, figure))
    return analysis


@pytest.mark.parametrize(
    "path", [p for p in EDGE_CASES if p.stem != "no_conv"], ids=lambda p: p.stem
)
def test_edge_cases_reach_the_bound(path):
    check_analysis(maptools.compile(path, xbar="16x4", **QUICK).mapping)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_reach_the_bound_on_fast_and_slow_links(tmp_path, seed):
    path = tmp_path / "model.onnx"
    onnx.save(random_model(seed), path)
    mapping = maptools.compile(path, chip=random_chip(seed), **QUICK).mapping
    if len({bridge.view.images for bridge in mapping.deployment.bridges}) != 1:
        assert analyze(mapping).analysis.simulated == bool(mapping.deployment.tiles)
        return
    for hertz in (1.2e9, 5e6, 1e4):
        mapping.chip.timing.link_hertz = hertz
        check_analysis(mapping)


def test_inputs_with_different_batches(tmp_path):
    model = Model()
    few = model.conv(model.input([2, 2, 3, 3], "few"), 2, 2)
    many = model.conv(model.input([3, 2, 3, 3], "many"), 2, 2)
    mapping = analyzed(deployed(tmp_path, model, few, many))
    assert 1 / sustained_rate(mapping) == pytest.approx(3 * 9 * 8e-6)
    assert [tile.busy_share for tile in mapping.analysis.tiles] == pytest.approx([2 / 3, 1])


def test_tiles_whose_output_nobody_reads(tmp_path):
    model, x = chain(2, 16)
    y = model.conv(model.op("Split", x, outputs=2, axis=1)[0], 8, 4)
    check_analysis(deployed(tmp_path, model, y, mesh="2x2"))


def test_a_window_that_only_ever_reads_padding(tmp_path):
    model, x = chain(2, 4, size=(1, 1))
    check_analysis(
        deployed(tmp_path, model, model.conv(x, 4, 4, (1, 1), pads=[2] * 4, strides=[3, 3]))
    )


@pytest.mark.parametrize("read", [1e-15, 1])
@pytest.mark.parametrize("hertz", [1, 1e18])
def test_extreme_timings(tmp_path, read, hertz):
    timing = {"array_read_seconds": read, "link_hertz": hertz, "adc_samples_per_second": 1e18}
    mapping = analyzed(deployed(tmp_path, *residual(), timing=timing))
    assert sustained_rate(mapping) == pytest.approx(closed_form_rate(mapping), rel=0.002)


def test_a_mapping_without_tiles_has_an_empty_analysis():
    mapping = maptools.compile(EDGE / "no_conv.onnx", **QUICK).mapping
    assert analyze(mapping) == (mapping.deployment, Analysis(), [])


def test_a_partial_mapping_is_refused():
    mapping = maptools.compile(EDGE / "conv_only.onnx", stop_after="tile").mapping
    with pytest.raises(ArtifactError, match="needs the route stage"):
        analyze(mapping)


def test_a_frame_too_large_to_simulate_gets_the_bound_and_a_warning(tmp_path):
    result = analyze(deployed(tmp_path, *chain(1, 1, 1, size=(10_000, 10_000))))
    assert [warning.code for warning in result.warnings] == ["not_simulated"]
    analysis = result.analysis
    assert (analysis.simulated, analysis.frames_per_second, analysis.buffer_values) == (False, 0, 0)
    assert analysis.bound_frames_per_second == pytest.approx(1 / 800)
    assert analysis.energy_joules_per_frame > 0
    assert not any(tile.HasField("buffers") for tile in result.deployment.tiles)


def test_a_simulation_that_goes_on_too_long_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "MAX_STEPS", 1000)
    (warning,) = analyze(deployed(tmp_path, *residual())).warnings
    assert "did not settle" in warning.message


def test_pausing_for_progress_changes_nothing_and_can_cancel(tmp_path, monkeypatch):
    mapping = deployed(tmp_path, *residual())
    before, whole = mapping.SerializeToString(), analyze(mapping)
    monkeypatch.setattr(run, "_STEPS_BETWEEN_REPORTS", 37)
    reports = []
    assert analyze(mapping, lambda *report: reports.append(report)) == whole
    assert mapping.SerializeToString() == before
    assert len(reports) > 100
    assert all(0 <= done <= total for _, done, total in reports)

    def cancel(task, done, total):
        if task == "checking buffers" and 0 < done < total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        analyze(mapping, cancel)


def test_importing_analysis_leaves_numba_out():
    code = "import sys, maptools.analysis; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    "chip",
    [
        {"timing": {"columns_per_adc": 0}},
        {"timing": {"bridge_pixels_per_second": 0}},
        {"costs": {"dac_joules": 1e300}},
        {"buffers": {"window_parts": [1]}},
    ],
)
def test_impossible_chips_are_refused_by_name(chip):
    ((table, fields),) = chip.items()
    with pytest.raises(ChipError, match=f"{table}.{next(iter(fields))}"):
        load_chip(chip)


@pytest.mark.slow
def test_resnet18_buffers_at_one_token_a_step():
    timing = {"ideal_links": True, "columns_per_adc": 1, "bridge_pixels_per_second": 1 / 800e-9}
    chip = {"crossbar": "1280x256", "timing": timing}
    mapping = analyzed(maptools.compile(network("resnet18"), chip=chip, **QUICK).mapping)
    tiles = mapping.deployment.tiles
    assert (tiles[0].buffers.window, tiles[0].buffers.pool) == (4_053, 14_528)
    assert [tile.buffers.window for tile in tiles[1:5]] == [7_360] * 4
    assert tiles[2].buffers.gather == 7_296
    tiles[2].buffers.gather -= 1
    with pytest.raises(FitError, match=r"gather buffer of tile \(2, 0, 0, 0\)"):
        sustained_rate(mapping)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["resnet18", "resnet50", "vgg16", "squeezenet1_1", "googlenet", "yolov3"]
)
def test_networks_reach_the_bound_of_their_tiles_and_of_their_links(name):
    mapping = maptools.compile(network(name), **QUICK).mapping
    assert check_analysis(mapping).bottleneck.HasField("tile")
    mapping.chip.timing.link_hertz = 2e6
    assert not check_analysis(mapping).bottleneck.HasField("tile")
