"""Analysis of the edge cases, of random graphs and of full-size networks."""

import subprocess
import sys
from collections import Counter
from fractions import Fraction

import onnx
import pytest

import maptools
from maptools.analysis import analyze, run, simulation, sustained_rate
from maptools.core import LogicalTile
from maptools.core.chip import load_chip
from maptools.core.errors import ArtifactError, ChipError, FitError
from maptools.core.wires import WIRE_KINDS
from maptools.core.workload import workloads
from maptools.v1.analysis_pb2 import Analysis
from maptools.v1.geometry_pb2 import PORT_LOCAL
from tests.analysis.small_chips import QUICK, analyzed, chain, deployed, residual
from tests.networks import EDGE, EDGE_CASES, network
from tests.onnx_models import Model, reference
from tests.random_graphs import random_chip, random_model
from tests.replicated import compile_with_random_plan


def check_workload(artifact, inputs):
    """The work that is timed is what the functional simulator is seen to compute and send."""
    mapping, (_, seen) = artifact.mapping, maptools.Simulator(artifact).trace(inputs)
    work = workloads(mapping, mapping.chip)[0]

    def values(tile, part):
        name = ",".join(map(str, LogicalTile.from_message(work.tiles[tile].message.id)))
        images, height, width, channels = seen[f"tile/{name}/{part}"].shape
        pack = work.tiles[tile].message.config.pack
        if part == "sums" and pack.height:
            # A pack that overhangs is computed whole.
            height, width = height + -height % pack.height, width + -width % pack.width
        return images * height * width * channels

    assert work.tiles
    for number, tile in enumerate(work.tiles):
        assert tile.images * tile.footprint.reads * tile.sums == values(number, "sums")
    for flow in work.merges.values():
        assert flow.packets * flow.packet_bits == 32 * values(flow.sender, "sums")
    for flow in work.casts.values():
        share = Fraction(flow.tokens.pixels, work.tiles[flow.sender].footprint.sent.pixels)
        assert flow.packets * flow.packet_bits == 8 * values(flow.sender, "output") * share
    # The routers' tables, which the simulator follows, use each link and port as often.
    routers = mapping.deployment.routers
    rows = [row for router in routers for row in router.packet_table]
    outputs = [port for row in rows for port in row.outputs]
    assert Counter(WIRE_KINDS[kind] for kind in work.wires.kind[work.crossings.wire]) == Counter(
        send_port=sum(row.input == PORT_LOCAL for row in rows),
        receive_port=outputs.count(PORT_LOCAL),
        link=len(outputs) - outputs.count(PORT_LOCAL),
        merge_link=sum(r.HasField("merge") and r.merge.output != PORT_LOCAL for r in routers),
    )


def check_analysis(mapping):
    """Playing the mapping pixel by pixel gives the rate that the bound predicts."""
    mapping = analyzed(mapping)
    analysis, bound = mapping.analysis, mapping.analysis.bound_frames_per_second
    assert analysis.simulated
    assert 0.998 * bound <= analysis.frames_per_second <= bound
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
    artifact = maptools.compile(path, xbar="16x4", **QUICK)
    check_workload(artifact, reference(path)[0])
    check_analysis(artifact.mapping)


# The graphs of the seeds left out have nothing for the tiles to do.
@pytest.mark.parametrize("seed", sorted(set(range(60)) - {1, 10, 22, 41, 59}))
def test_random_graphs_reach_the_bound_on_fast_and_slow_links(tmp_path, seed):
    path = tmp_path / "model.onnx"
    onnx.save(random_model(seed), path)
    artifact = maptools.compile(path, chip=random_chip(seed), **QUICK)
    check_workload(artifact, reference(path)[0])
    for hertz in (1.2e9, 5e6, 1e4):
        artifact.mapping.chip.timing.link_hertz = hertz
        check_analysis(artifact.mapping)


@pytest.mark.parametrize("seed", [0, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13])
def test_copies_and_packs_are_timed_as_they_are_seen_to_work(tmp_path, seed):
    onnx.save(random_model(seed), path := tmp_path / "model.onnx")
    artifact = compile_with_random_plan(path, seed, xbar="64x24", **QUICK)
    assert {"replication", "window_packing"} & set(artifact.mapping.required_features)
    check_workload(artifact, reference(path)[0])
    check_analysis(artifact.mapping)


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


@pytest.mark.parametrize(
    ("read", "hertz", "period"),
    [(1e-15, 1, 240), (1e-15, 1e18, 240e-15), (1, 1, 240), (1, 1e18, 240)],
)
def test_extreme_timings(tmp_path, read, hertz, period):
    # Each of 30 pixels takes 8 reads, and 8 cycles on the link that a cast and a gather share.
    timing = {"array_read_seconds": read, "link_hertz": hertz, "adc_samples_per_second": 1e18}
    mapping = analyzed(deployed(tmp_path, *residual(), timing=timing))
    assert sustained_rate(mapping) == pytest.approx(1 / period, rel=0.002, abs=0)


def test_a_mapping_without_tiles_has_only_the_systems_figures():
    mapping = maptools.compile(EDGE / "no_conv.onnx").mapping
    system = mapping.analysis.system
    assert analyze(mapping) == (mapping.deployment, Analysis(system=system), [])
    assert system.frames_per_second == pytest.approx(1 / system.phases[0].host_seconds)


def test_a_partial_mapping_is_refused():
    mapping = maptools.compile(EDGE / "conv_only.onnx", stop_after="tile").mapping
    with pytest.raises(ArtifactError, match="needs the route stage"):
        analyze(mapping)


def test_a_simulation_that_goes_on_too_long_leaves_the_bound_and_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "MAX_STEPS", 1000)
    result = analyze(deployed(tmp_path, *residual()))
    (warning,), analysis = result.warnings, result.analysis
    assert warning.code == "not_simulated"
    assert "did not settle" in warning.message
    assert (analysis.simulated, analysis.frames_per_second, analysis.buffer_values) == (False, 0, 0)
    assert analysis.bound_frames_per_second == pytest.approx(1 / 240e-6)
    assert analysis.energy_joules_per_frame > 0
    assert not any(tile.HasField("buffers") for tile in result.deployment.tiles)


@pytest.mark.parametrize("hertz", [1e8, 1e5])
def test_a_run_that_repeats_itself_ends_early_with_the_same_figures(tmp_path, monkeypatch, hertz):
    mapping = deployed(tmp_path, *residual(size=(40, 30)), timing={"link_hertz": hertz})
    steps, advance = [], run.advance

    def counted(*arrays):
        why = advance(*arrays)
        steps.append(int(arrays[-1]["steps"][0]))
        return why

    monkeypatch.setattr(run, "advance", counted)
    early, short = analyze(mapping), sum(steps)
    monkeypatch.setattr(run.Run, "settle", run.Run.advance)
    assert analyze(mapping) == early
    assert short < 0.75 * (sum(steps) - short)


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
    ("name", "microseconds"),
    # The first layer is the slowest. Its 64 columns or fewer take 0.8 us for each output pixel.
    [
        ("resnet18", 10_035.2),
        ("resnet50", 10_035.2),
        ("vgg16", 40_140.8),
        ("squeezenet1_1", 9_856.8),
        ("googlenet", 10_035.2),
        ("yolov3", 138_444.8),
    ],
)
def test_networks_reach_the_bound_of_their_tiles_and_of_their_links(name, microseconds):
    mapping = maptools.compile(network(name), **QUICK).mapping
    bottleneck = check_analysis(mapping).bottleneck
    assert bottleneck.HasField("tile")
    assert bottleneck.busy_seconds == pytest.approx(microseconds * 1e-6)
    mapping.chip.timing.link_hertz = 2e6
    assert not check_analysis(mapping).bottleneck.HasField("tile")
