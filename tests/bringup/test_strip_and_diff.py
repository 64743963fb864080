import json

import numpy as np
import pytest

import maptools
from maptools.bringup.rewrites import rewrites
from maptools.core import Artifact
from maptools.core.errors import ArtifactError, VerificationError
from tests import command
from tests.networks import EDGE_CASES
from tests.onnx_models import Model, reference
from tests.sim.subjects import QUICK, digits, digits_test_set, same


@pytest.fixture(scope="module")
def floats():
    return digits(xbar="50x20")


@pytest.mark.parametrize("path", EDGE_CASES, ids=lambda path: path.stem)
def test_a_stripped_artifact_verifies_and_runs(path):
    whole, inputs = maptools.compile(path, **QUICK), reference(path)[0]
    stripped = maptools.load(maptools.strip(whole).to_bytes())
    assert not stripped.mapping.HasField("origin_graph")
    assert maptools.find_problems(stripped) == []
    assert same(maptools.run(stripped, inputs), maptools.run(whole, inputs))


def test_stripping_drops_the_weights_that_fusing_replaced(tmp_path):
    m = Model()
    y = m.op("Mul", m.conv(m.input([1, 2, 4, 4]), 2, 3), m.random(3, 1, 1))
    whole = maptools.compile(m.save(tmp_path / "m.onnx", y))
    stripped, op = maptools.strip(whole), whole.mapping.deployment.tiles[0].config.op
    assert set(whole.params) > set(stripped.params) == {op.conv.weights, op.bias}
    assert maptools.strip(stripped) == stripped


def test_the_chip_and_its_errors_can_be_kept():
    whole, x = digits(quantize=8, chip="hermes"), digits_test_set()[0][:4]
    kept = maptools.strip(whole, keep_chip=True)
    assert same(maptools.run(kept, x, age="1d"), maptools.run(whole, x, age="1d"))


def test_only_a_sound_and_deployed_artifact_is_stripped(floats):
    with pytest.raises(ArtifactError, match="needs the deploy stage"):
        maptools.strip(digits(stop_after="route"))
    damaged = floats.copy()
    damaged.mapping.deployment.tiles[0].position.x = 99
    with pytest.raises(VerificationError):
        maptools.strip(damaged)


def test_the_command_puts_the_weights_beside_and_spares_its_input(floats, tmp_path):
    floats.save(whole := tmp_path / "whole.pb")
    printed = command.maptools("strip", whole, "-o", tmp_path / "s.pb", "--weights-beside").stdout
    [weights] = tmp_path.glob("*.weights")
    assert weights.name in printed
    assert maptools.load(tmp_path / "s.pb") == maptools.strip(floats)
    assert "input" in command.maptools("strip", whole, "-o", whole, status=1).stderr
    assert maptools.load(whole) == floats


def edited(artifact, name, index):
    values = artifact.params[name].copy()
    values[index] += 1
    return Artifact(artifact.mapping, artifact.params.updated({name: values}))


def test_equal_artifacts_have_no_difference(floats):
    assert not maptools.diff(floats, floats.copy()).ListFields()
    difference = maptools.diff(floats, maptools.strip(floats))
    assert [field.name for field, _ in difference.ListFields()] == ["other_fields"]
    assert {"chip", "ctg", "routing"} <= set(difference.other_fields)


def test_one_changed_weight_or_bias_names_just_its_tile(floats):
    tiles = floats.mapping.deployment.tiles
    tile = next(tile for tile in tiles if tile.id.index and tile.id.cluster)
    run, output = tile.config.xbar_icfg.runs[0], tile.config.xbar_ocfg.first
    index = output, run.channels.first, *divmod(run.position, 3)
    difference = maptools.diff(floats, edited(floats, tile.config.op.conv.weights, index))
    [rewrite], [param] = difference.rewrites, difference.params
    assert (rewrite.site.position, rewrite.cells, rewrite.config) == (tile.position, True, False)
    assert param.changed_elements == 1

    root = next(one for one in tiles if (one.id.layer, one.id.cluster) == (tile.id.layer, 1))
    [rewrite] = maptools.diff(floats, edited(floats, root.config.op.bias, output)).rewrites
    assert (rewrite.site.position, rewrite.cells, rewrite.config) == (root.position, False, True)


def test_other_routes_need_no_cells_written(floats):
    difference = maptools.diff(floats, maptools.compile(floats, route="negotiated"))
    assert [(one.key, one.before) for one in difference.options] == [("route", '"DRE_METHOD_XY"')]
    assert difference.routes
    assert any(rewrite.router for rewrite in difference.rewrites)
    assert not any(rewrite.cells for rewrite in difference.rewrites)
    [traffic] = [one for one in difference.figures if one.key == "hop_load"]
    assert int(traffic.before) == floats.summary.hop_load


def test_another_buffer_size_needs_that_config_written(floats):
    other = floats.copy()
    tile = other.mapping.deployment.tiles[3]
    tile.buffers.window += 1
    [rewrite] = rewrites(floats, other)
    assert (rewrite.site.position, rewrite.cells, rewrite.config) == (tile.position, False, True)


def test_a_program_on_another_chip_is_written_whole():
    keys = {"xbar": "50x20", "mesh": "5x4"}
    phases, chips = digits(**keys, reprogram=True), digits(**keys, chips=2)
    written = [one.site.program for one in maptools.diff(phases, chips).rewrites if one.cells]
    assert written == [1] * sum(tile.program for tile in chips.mapping.deployment.tiles) != []


def test_other_adcs_need_every_config_written_and_other_cells_every_cell():
    first = digits(quantize=8)
    for keys, cells in (({"precision.adc_bits": 6}, False), ({"array.sign": "offset"}, True)):
        found = maptools.diff(first, digits(quantize=8, set=keys)).rewrites
        assert [(one.cells, one.config) for one in found] == [(cells, True)] * first.summary.tiles


def test_the_command_prints_text_or_json(floats, tmp_path):
    other = digits(xbar="64x20")
    floats.save(tmp_path / "a.pb")
    other.save(tmp_path / "b.pb")
    words = "diff", tmp_path / "a.pb", tmp_path / "b.pb"
    assert "crossbar.rows  50 -> 64" in command.maptools(*words).stdout
    found = json.loads(command.maptools(*words, "--json").stdout)
    removed = [tile for tile in found["tiles"] if "after" not in tile]
    assert len(removed) == floats.summary.tiles - other.summary.tiles
    assert np.sum([one["cells"] for one in found["rewrites"]]) > 0
    assert "the same" in command.maptools("diff", tmp_path / "a.pb", tmp_path / "a.pb").stdout
