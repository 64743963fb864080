"""The images say what the deployment says, and the golden streams what the simulator does."""

import re

import numpy as np
import pytest

import maptools
from maptools.core import ModelParams
from maptools.export import layout
from maptools.export.layout import NONE, Place
from tests.export.subjects import ARRAYS, CASES, case, contents, numbers, records
from tests.networks import ROOT
from tests.sim.subjects import with_errors
from tests.verify.subjects import stripped


def label(tile):
    return f"tile/{tile.id.layer},{tile.id.cluster},{tile.id.block},{tile.id.index}"


def lines(array):
    return array.reshape(-1, array.shape[-1])


@pytest.mark.parametrize("name", CASES)
def test_a_stripped_artifact_gives_the_same_files(tmp_path, name):
    artifact, inputs = case(name)
    whole = maptools.export(artifact, tmp_path / "a", inputs=inputs)
    maptools.export(stripped(artifact), tmp_path / "b", inputs=inputs, chip=artifact.mapping.chip)
    assert whole["parts"] == ["routers", "tiles", "cells", "golden", "codes", "packets"]
    assert not whole["notes"]
    files = contents(tmp_path / "a")
    assert files == contents(tmp_path / "b")
    del files["manifest.json"]
    assert {n: len(data) for n, data in files.items()} == {
        n: entry["bytes"] for n, entry in whole["files"].items()
    }


@pytest.mark.parametrize("name", ["plain", *ARRAYS])
def test_the_cells_add_up_to_the_weights_in_the_configs_order_of_rows(tmp_path, name):
    artifact, _ = case(name)
    manifest = maptools.export(artifact, tmp_path, parts="tiles,cells")
    [chip] = records(tmp_path / "config", "chip")
    for tile in artifact.mapping.deployment.tiles:
        conv, ocfg = tile.config.op.conv, tile.config.xbar_ocfg
        weights = artifact.params[conv.weights].astype(int)
        outputs, inputs = conv.output_channels // conv.groups, weights.shape[1]
        wanted = np.array(
            [
                [
                    weights[o, i % inputs].flat[run.position] * (i // inputs == o // outputs)
                    for o in range(ocfg.first, ocfg.end)
                ]
                for run in tile.config.xbar_icfg.runs
                for i in range(run.channels.first, run.channels.end)
            ]
        )
        downs = range(-(-len(wanted) // chip["subarray_rows"]))
        acrosses = range(-(-wanted.shape[1] * chip["slices"] // chip["subarray_columns"]))
        held = 0
        for array in range(chip["arrays"]):
            path = f"cells/{Place.of(tile)}/a{array}_r{{}}_c{{}}.hex"
            levels = np.block(
                [[numbers(tmp_path, manifest, path.format(r, c)) for c in acrosses] for r in downs]
            )
            assert np.abs(levels).max() < 2 ** chip["cell_bits"]
            places = 2 ** (chip["cell_bits"] * np.arange(chip["slices"]))
            held += (-1) ** array * levels.reshape(*wanted.shape, -1) @ places
        np.testing.assert_array_equal(held - 128 * name.startswith("offset"), wanted)


def test_rows_follow_the_config_when_its_runs_are_in_another_order(tmp_path):
    artifact = stripped(case("plain")[0])
    maptools.export(artifact, tmp_path / "a", parts=["cells"])
    tile = artifact.mapping.deployment.tiles[0]
    tile.config.xbar_icfg.runs.reverse()
    maptools.export(artifact, tmp_path / "b", parts=["cells"])
    path = f"cells/{Place.of(tile)}/a0_r0_c0.hex"
    before, after = ((tmp_path / name / path).read_text().splitlines() for name in "ab")
    last = tile.config.xbar_icfg.runs[0].channels
    assert after[: last.end - last.first] == before[last.first - last.end :]
    assert after != before


def test_a_level_that_no_cell_has_is_noted(tmp_path):
    artifact = stripped(case("pairs")[0])
    key = artifact.mapping.deployment.tiles[0].config.op.conv.weights
    weights = artifact.params[key].copy()
    weights.flat[0] = -128
    artifact.params = ModelParams({**artifact.params, key: weights})
    assert not maptools.export(artifact, tmp_path / "a", parts="cells")["notes"]
    artifact = stripped(case("exact adcs")[0])
    artifact.params = ModelParams({**artifact.params, key: weights})
    [note] = maptools.export(artifact, tmp_path / "b", parts="cells")["notes"]
    assert "1 cell one level beyond" in note


@pytest.mark.parametrize("name", ["plain", "replicated", "unsigned", "programs"])
def test_following_the_exported_tables_brings_each_tile_its_golden_inputs(tmp_path, name):
    artifact, inputs = case(name)
    manifest, config = maptools.export(artifact, tmp_path, inputs=inputs), tmp_path / "config"
    places = [tuple(one.values()) for one in records(config, "places")]
    tiles = {Place(*at): records(config / str(Place(*at)), "tile") for *at, _ in places}
    assert [bool(tile) for tile in tiles.values()] == [has_tile for *_, has_tile in places]
    bridges, delivered = records(config, "bridges"), {}
    steps = {2: (-1, 0, 4), 4: (1, 0, 2), 8: (0, -1, 16), 16: (0, 1, 8)}

    def cut(values, record, name, within=(0, 0)):
        top, left = record[f"{name}_top"] - within[0], record[f"{name}_left"] - within[1]
        return values[:, top:, left:][:, : record[f"{name}_height"], : record[f"{name}_width"]]

    def golden(name, height, width):
        values = numbers(tmp_path, manifest, f"golden/{name}.hex")
        return values.reshape(-1, height, width, values.shape[1])

    def forward(at, port, channel, values):
        rows = records(config / str(at), "routes")
        [row] = (r for r in rows if (r["input"], r["virtual_channel"]) == (port, channel))
        if row["outputs"] & 1:
            delivered[at, channel] = values
        for port, (x, y, entry) in steps.items():
            if row["outputs"] & port:
                forward(Place(at.program, at.x + x, at.y + y), entry, channel, values)

    tiles = {at: tile[0] for at, tile in tiles.items() if tile}
    for at, tile in tiles.items():
        if not tile["is_root"] or tile["sums_output"] != NONE:
            continue
        output = golden(f"{at}/output", tile["sent_height"], tile["sent_width"])
        for send in records(config / str(at), "sends"):
            values = cut(output, send, "pixels", (tile["sent_top"], tile["sent_left"]))
            forward(at, 1, send["virtual_channel"], values)
        for tap in records(config / str(at), "taps"):
            bridge = bridges[tap["bridge"]]
            whole = golden(f"bridge{tap['bridge']}", bridge["height"], bridge["width"])
            np.testing.assert_array_equal(
                cut(whole, tile, "sent")[..., tap["offset"] :][..., : tap["channels"]],
                output[..., tap["first_channel"] :][..., : tap["channels"]],
            )
    for at, tile in tiles.items():
        for source in records(config / str(at), "sources"):
            rect = "read" if source["input"] < tile["casts"] else "summed"
            size = tile[f"{rect}_height"], tile[f"{rect}_width"]
            wanted = golden(f"{at}/input{source['input']}", *size)
            wanted = cut(wanted, source, "pixels", (tile[f"{rect}_top"], tile[f"{rect}_left"]))
            if source["is_bridge"]:
                bridge = bridges[source["number"]]
                whole = golden(f"bridge{source['number']}", bridge["height"], bridge["width"])
                np.testing.assert_array_equal(cut(whole, source, "pixels"), wanted)
            else:
                np.testing.assert_array_equal(delivered[at, source["number"]], wanted)


@pytest.mark.parametrize("arithmetic", ["exact", "adc", "analog"])
@pytest.mark.parametrize("name", ["plain", "pairs", "unsigned"])
def test_the_golden_streams_are_the_simulators(tmp_path, name, arithmetic):
    ideal, inputs = case(name)
    noisy = with_errors(ideal, programming_noise=0.02, read_noise=0.02)
    manifest = maptools.export(noisy, tmp_path, inputs=inputs, arithmetic=arithmetic)
    assert ("without errors" in "".join(manifest["notes"])) == (arithmetic == "adc")
    assert ("codes" in manifest["parts"]) == (arithmetic != "exact")
    simulated = noisy if arithmetic == "analog" else ideal
    _, trace = maptools.Simulator(simulated, arithmetic != "exact").trace(inputs)
    for tile in ideal.mapping.deployment.tiles:
        names = {f"cast{n}": f"input{n}" for n in range(len(tile.cast_inputs))}
        names |= {"gather": f"input{len(names)}", "output": "output"}
        names |= {} if tile.config.HasField("pack") else {"sums": "sums"}
        for key, file in names.items():
            path, wanted = f"golden/{Place.of(tile)}/{file}.hex", trace.get(f"{label(tile)}/{key}")
            assert (path in manifest["files"]) == (wanted is not None)
            if wanted is not None:
                np.testing.assert_array_equal(numbers(tmp_path, manifest, path), lines(wanted))


@pytest.mark.parametrize("device", [{}, {"model": "pcm", "drift_compensation": True}])
def test_noisy_codes_add_up_to_the_sums(tmp_path, device):
    artifact, inputs = case("pairs")
    artifact = with_errors(artifact, read_noise=0.05, stuck_at_max=0.02)
    for key, value in device.items():
        setattr(artifact.mapping.chip.array.device, key, 2 if key == "model" else value)
    manifest = maptools.export(artifact, tmp_path, inputs=inputs, arithmetic="analog")
    planes = np.array([1, 2, 4, 8, 16, 32, 64, -128])
    for place in manifest["tiles"]:
        sums = numbers(tmp_path, manifest, f"golden/{place}/sums.hex")
        codes = numbers(tmp_path, manifest, f"golden/{place}/codes.hex")
        codes = codes * [step["size"] for step in records(tmp_path / "config" / place, "steps")]
        codes = codes.reshape(len(sums), 8, -1, sums.shape[1], 3)
        totals = np.einsum("rpgcs,p,s->rc", codes, planes, [1, 8, 64])
        gain = manifest["golden"]["drift_gains"].get(place, 1)
        np.testing.assert_array_equal(np.rint(totals * gain), sums)


def test_frames_follow_each_other_over_several_batches(tmp_path, monkeypatch):
    artifact, inputs = case("pairs")
    maptools.export(artifact, tmp_path / "a", inputs=inputs)
    monkeypatch.setattr("maptools.sim.engine._BATCH_FRAMES", 1)
    monkeypatch.setattr("maptools.sim.windows._FEWEST_PLANE_LINES", 50)
    monkeypatch.setattr("maptools.sim.windows._PIECE_VALUES", 1)
    monkeypatch.setattr("maptools.export.hex_files._PIECE_WORDS", 10)
    maptools.export(artifact, tmp_path / "b", inputs=inputs)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_chosen_tiles_get_the_same_files(tmp_path):
    artifact, inputs = case("plain")
    every = maptools.export(artifact, tmp_path / "a", inputs=inputs)
    place, tile = list(every["tiles"].items())[1]
    maptools.export(artifact, tmp_path / "b", inputs=inputs, tiles=[tile["id"]])
    whole, part = contents(tmp_path / "a"), contents(tmp_path / "b")
    del whole["manifest.json"], part["manifest.json"]
    others = re.compile(rf"(cells|golden)/(?!{place}/)p\d")
    assert part == {name: data for name, data in whole.items() if not others.match(name)}


def test_buffers_are_those_of_the_deployment(tmp_path):
    artifact, _ = case("replicated")
    maptools.export(artifact, tmp_path, parts="tiles")
    for tile in artifact.mapping.deployment.tiles:
        folder = tmp_path / "config" / str(Place.of(tile))
        [head], sources = records(folder, "tile"), records(folder, "sources")
        for kind in ("window", "pool", "merge", "gather"):
            assert head[f"{kind}_buffer"] == getattr(tile.buffers, kind)
        assert sum(one["buffer"] for one in sources) == tile.buffers.window + tile.buffers.gather


def test_the_manual_lists_each_records_fields_in_order():
    manual = (ROOT / "docs" / "export.md").read_text()
    for record in layout.RECORDS:
        [table] = re.findall(
            rf"^#+ `{record.file}\.hex`\n.*?\n(\|.*?)\n(?:\n|\Z)", manual, re.M | re.S
        )
        listed = []
        for row in table.splitlines()[2:]:
            span, names = row.split("|")[1:3]
            assert int(span.split()[0]) == len(listed), row
            for name in re.findall(r"`(\w+\*{0,2})`", names):
                ends = {0: [""], 1: ["height", "width"], 2: ["top", "left", "height", "width"]}
                listed += [name.rstrip("*") + end for end in ends[name.count("*")]]
            assert int(span.split()[-1]) == len(listed) - 1, row
        assert listed == record.fields
