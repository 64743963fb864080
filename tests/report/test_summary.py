"""The printed summary leads with the system, and says what limits it.

In a chain, a tile takes 64 pixels of 800 ns, which is 51.2 µs, and sends 256 bytes.
"""

import re

import pytest

import maptools
from maptools.report.overview import overview
from tests import command
from tests.networks import EDGE, ROOT
from tests.onnx_models import Model
from tests.report.mappings import chain, compiled


def rows_of(artifact):
    return dict(overview(artifact.mapping))


def printed(artifact, folder, *words):
    artifact.save(folder / "a.pb")
    shown = command.maptools("inspect", folder / "a.pb", *words).stdout
    return [" ".join(line.split()) for line in shown.splitlines()]


def test_the_system_comes_first_and_the_device_is_marked():
    # Each way, 256 values take 16 ns to convert, and 66 ns and 2 µs on the bus.
    assert overview(chain(1).mapping)[:4] == [
        ("system", "19,531.2 frames/s, latency 55.4 µs"),
        ("limited by", "the device, which takes 51.2 µs for each frame"),
        ("device only", "19,531.2 frames/s, latency 51.2 µs"),
        ("bottleneck", "the tile at (0, 0), for Conv_0"),
    ]


@pytest.mark.parametrize(
    ("chip", "rate", "said"),
    [
        (
            {"host": {"bus_bytes_per_second": 512e3}},
            "1,000.0",
            "the host bus, which takes 1 ms for each frame",
        ),
        (
            {"chip_links": {"bytes_per_second": 128e3}},
            "500.0",
            "a link between chips, which takes 2 ms for each frame",
        ),
        (
            {"host": {"values_per_second": 128e3}},
            "250.0",
            "the host, which takes 4 ms for each frame; "
            "converting the bridges' values takes 4 ms a frame",
        ),
    ],
)
def test_the_limit_is_named(chip, rate, said):
    rows = rows_of(chain(2, chip=chip, mesh="1x1", chips=2))
    assert (rows["system"].split()[0], rows["limited by"]) == (rate, said)
    assert rows["device only"].startswith("19,531.2 frames/s")


def test_a_slow_host_names_its_slowest_segment():
    model = Model()
    x = model.conv(model.op("Softmax", model.input((1, 4, 8, 8))), 4, 4, kernel=(1, 1))
    x = model.op("Softmax", model.op("Softmax", x, name="a"), name="b")
    # Each Softmax reads and writes 256 values, and the two bridges convert as many.
    rows = rows_of(compiled(model, x, chip={"host": {"values_per_second": 512e3}}))
    assert rows["limited by"] == (
        "the host, which takes 4 ms for each frame; "
        "its slowest segment is 1 (a, b), with 2 ms a frame"
    )


def test_phases_give_their_batch_memory_wear_and_energy(phased):
    rows = rows_of(phased)
    assert rows["system"].endswith("for a batch of 4")
    assert rows["device only"].startswith("9,765.6 frames/s")
    assert rows["programs"] == "2, on 1 chip in 2 phases, with a batch of 4; 2 tiles each"
    assert rows["cuts"] == "1 between programs, 256 values an image"
    # 64 cells of 100 pJ, and two writes of a cell, for four frames.
    assert rows["writing"] == "about 1.6 nJ more a frame; 0.5 writes a frame of the most used cell"
    assert rows["batch memory"] == "1.02 kB on the host between phases"
    assert "chip links" not in rows


def test_slow_writing_is_the_limit():
    chip = {"writing": {"row_seconds": 1}}
    rows = rows_of(chain(2, chip=chip, mesh="1x1", reprogram=True))
    assert rows["system"] == "0.125 frames/s, latency 8 s"
    assert rows["limited by"] == "writing the cells, which takes 8 s of a batch's 8 s"


def test_chips_give_the_energy_of_their_links(two_chips):
    rows = rows_of(two_chips)
    # 2,048 bits of 51 pJ.
    assert rows["chip links"] == "about 104 nJ more a frame"
    assert not {"writing", "batch memory"} & rows.keys()


def test_inspect_lists_the_programs_and_names_a_tiles(phased, tmp_path):
    lines = printed(phased, tmp_path)
    assert lines[lines.index("programs") + 1 :] == [
        "program chip phase tiles layers frames/s alone",
        "0 0 0 2 0 to 1 19,531.2",
        "1 0 1 2 2 to 3 19,531.2",
    ]
    for layer, program in ((0, 0), (2, 1)):
        lines = printed(phased, tmp_path, "--tile", f"{layer},0,0,0")
        named = [line for line in lines if line.startswith("program")]
        assert named == [f"program {program}, on chip 0 in phase {program}"]


@pytest.mark.parametrize(
    ("stage", "last"),
    [("partition", "1 0 1"), ("tile", "1 0 1 2 2 to 3"), ("deploy", "1 0 1 2 2 to 3")],
)
def test_a_partial_artifact_lists_what_it_knows(tmp_path, stage, last):
    lines = printed(chain(4, mesh="2x1", reprogram=True, batch=4, stop_after=stage), tmp_path)
    assert lines[0].startswith("programs 2, on 1 chip in 2 phases, with a batch of 4")
    assert lines[-1] == last


def test_format_1_0_has_only_the_devices_figures():
    stored = sorted((ROOT / "tests/compatibility/v1/artifacts").glob("*.pb"))
    mappings = [maptools.load(path).mapping for path in stored]
    analyzed = [mapping for mapping in mappings if mapping.analysis.tiles]
    assert analyzed
    for mapping in analyzed:
        labels = [label for label, _ in overview(mapping)]
        assert (labels[0], "system" in labels) == ("device only", False)


def test_a_rate_that_was_not_simulated_is_no_rate_of_zero(phased):
    mapping = phased.copy().mapping
    mapping.analysis.simulated = False
    for name in ("frames_per_second", "latency_seconds", "limit", "timeline"):
        mapping.analysis.system.ClearField(name)
    assert overview(mapping)[:2] == [
        ("system", "not timed, as the device's rate was not simulated"),
        ("device only", "at most 9,765.6 frames/s"),
    ]


def test_without_tiles_the_host_is_the_system():
    rows = rows_of(maptools.compile(EDGE / "no_conv.onnx"))
    assert re.match("the host, .* its slowest segment is 0", rows["limited by"])
    assert "device only" not in rows


@pytest.mark.parametrize(
    "damage",
    [
        lambda m: m.ctg.ClearField("programs"),
        lambda m: m.ctg.ClearField("bridges"),
        lambda m: m.ClearField("ctg"),
        lambda m: m.analysis.ClearField("programs"),
        lambda m: m.analysis.system.ClearField("phases"),
        lambda m: setattr(m.analysis.system, "limit", 99),
        lambda m: setattr(m.analysis.system, "limit", 1),
        lambda m: setattr(m.analysis.system, "latency_seconds", float("nan")),
        lambda m: [setattr(own.tiles[0], "program", 99) for own in (m.ctg, m.deployment)],
    ],
)
def test_an_unsound_artifact_still_prints(phased, tmp_path, damage):
    damage((edited := phased.copy()).mapping)
    assert printed(edited, tmp_path)
    assert printed(edited, tmp_path, "--tile", "0,0,0,0")
