"""The packet trace agrees with the analysis, with or without the stages before the deployment."""

import csv
from collections import Counter, defaultdict

import onnx
import pytest

import maptools
from maptools.core.errors import ArtifactError, ChipError, LimitError, OptionError
from maptools.export.traffic import traffic_of
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE
from tests.export.subjects import case
from tests.onnx_models import Model
from tests.random_graphs import random_chip, random_model
from tests.replicated import compile_with_random_plan
from tests.sim.subjects import QUICK
from tests.verify.subjects import compiled, stripped

SLOW_LINKS = {"timing.link_bits": 8, "timing.link_hertz": 1e6}


def trace(artifact, folder, **keywords):
    maptools.export(artifact, folder, parts="packets", **keywords)
    with (folder / "packets.csv").open() as file:
        return list(csv.DictReader(file))


def test_the_worked_example_of_the_manual(tmp_path):
    m = Model()
    m.save(path := tmp_path / "m.onnx", m.conv(m.conv(m.input([1, 4, 2, 3]), 4, 4, (1, 1)), 4, 4))
    keys = {"timing.array_read_seconds": 1e-6, **SLOW_LINKS}
    rows = trace(maptools.compile(path, set=keys, **QUICK), tmp_path / "out")
    assert [float(row.pop("seconds")) for row in rows] == [8e-6, 16e-6, 24e-6, 32e-6, 40e-6, 48e-6]
    assert [int(row.pop("cycle")) for row in rows] == [8, 16, 24, 32, 40, 48]
    assert {",".join(row.values()) for row in rows} == {"0,0,packet,0,0,0,1:0,32,4"}


def check_against_the_analysis(artifact, folder):
    mapping, rows = artifact.mapping, trace(artifact, folder / "whole")
    assert rows == trace(stripped(artifact), folder / "stripped", chip=mapping.chip)
    times = [float(row["seconds"]) for row in rows]
    assert times == sorted(times)
    tiles, sent, bits = mapping.deployment.tiles, defaultdict(list), Counter()
    for row, time in zip(rows, times, strict=True):
        at = int(row["program"]), int(row["source_x"]), int(row["source_y"])
        sent[at].append(time)
        bits[at, row["virtual_channel"], row["targets"] * (row["mesh"] == "packet")] += int(
            row["bits"]
        )
    places = [(tile.program, tile.position.x, tile.position.y) for tile in tiles]
    for at, tile, figures in zip(places, tiles, mapping.analysis.tiles, strict=True):
        if sent[at]:
            assert figures.start_seconds < sent[at][0]
            assert sent[at][-1] <= figures.end_seconds * (1 + 1e-9)
            assert tile.output_pixels or sent[at][-1] == pytest.approx(figures.end_seconds, 1e-9)

    loads, channels = {}, {r.connection: r.virtual_channel for r in mapping.routing.routes}
    for connection in mapping.ctg.connections:
        for source in connection.sources:
            if connection.kind == CONNECTION_KIND_MERGE:
                key, width = ("", ""), mapping.chip.precision.accumulator_bits
            else:
                ends = sorted({places[target][1:] for target in connection.targets})
                key = str(channels[connection.id]), " ".join(f"{x}:{y}" for x, y in ends)
                width = mapping.analysis.activation_bits
            loads[places[source], *key] = connection.load * width
    assert bits.keys() == loads.keys()
    assert all(bits[key] % load == 0 for key, load in loads.items())
    return {bits[key] // load for key, load in loads.items()}


@pytest.mark.parametrize("name", ["plain", "replicated", "unsigned", "images", "programs"])
def test_times_targets_and_sizes_are_those_of_the_analysis(tmp_path, name):
    mapping = (artifact := case(name)[0]).mapping
    mapping.chip.timing.link_bits, mapping.chip.timing.link_hertz = 8, 1e6
    artifact = maptools.compile(artifact, start_at="analyze")
    assert check_against_the_analysis(artifact, tmp_path) == {2 if name == "images" else 1}


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_keep_their_order_of_connections(tmp_path, seed):
    onnx.save(random_model(seed, odd=seed % 4 == 3), path := tmp_path / "random.onnx")
    keys = {"chip": random_chip(seed), "set": SLOW_LINKS, **QUICK}
    if seed % 3:
        artifact = compile_with_random_plan(path, seed, **keys)
    else:
        artifact = maptools.compile(path, mesh="3x2", reprogram=True, **keys)
    check_against_the_analysis(artifact, tmp_path)
    ctg, _ = traffic_of(artifact.mapping.deployment)
    for connection in artifact.mapping.ctg.connections:
        connection.ClearField("load")
    assert ctg.tiles == artifact.mapping.ctg.tiles
    assert [(c.kind, c.sources, c.targets) for c in ctg.connections] == [
        (c.kind, c.sources, c.targets) for c in artifact.mapping.ctg.connections
    ]


def test_buffers_are_sized_as_the_analysis_would_if_it_has_not_run(tmp_path):
    assert trace(compiled(stop_after="deploy"), tmp_path / "a") == trace(compiled(), tmp_path / "b")


def test_timings_are_never_assumed(tmp_path):
    artifact = case("pairs")[0]
    with pytest.raises(ArtifactError, match="stripped of its chip, so name one with `chip`"):
        trace(stripped(artifact), tmp_path / "a")
    manifest = maptools.export(stripped(artifact), tmp_path / "a")
    assert manifest["parts"] == ["routers", "tiles", "cells"]
    assert "packets is left out" in manifest["notes"][0]
    with pytest.raises(ChipError, match="another `array`"):
        trace(stripped(artifact), tmp_path / "b", chip="default")
    with pytest.raises(OptionError, match="has its own chip"):
        trace(artifact, tmp_path / "b", chip="default")
    assert trace(stripped(artifact, ["chip"]), tmp_path / "b") == trace(artifact, tmp_path / "c")


def test_a_named_chip_gives_the_timings_and_the_deployment_the_crossbar(tmp_path):
    artifact = case("plain")[0]
    rows = trace(artifact, tmp_path / "a")
    assert trace(stripped(artifact), tmp_path / "b", chip="default") == rows
    slow = trace(stripped(artifact), tmp_path / "c", chip={"timing": {"array_read_seconds": 1e-6}})
    assert float(slow[0]["seconds"]) == pytest.approx(10 * float(rows[0]["seconds"]))


def test_a_frame_too_large_to_simulate_has_no_trace(tmp_path, monkeypatch):
    artifact = compiled()
    monkeypatch.setattr("maptools.analysis.simulation.MAX_EVENTS_PER_FRAME", 10)
    with pytest.raises(LimitError, match="cannot export the part packets"):
        trace(artifact, tmp_path / "a")
    assert maptools.export(artifact, tmp_path / "a")["parts"] == ["routers"]
