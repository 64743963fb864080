import numpy as np
import pytest

import maptools
from benchmarks.relocation import faults, moved
from maptools.core.errors import ArtifactError, ChipError, FitError
from tests import command
from tests.networks import DIGITS, network
from tests.onnx_models import reference
from tests.sim.subjects import digits, digits_test_set, same

X = digits_test_set()[0][:8]


@pytest.fixture(scope="module")
def first():
    data = dict(np.load(DIGITS / "calibration.npz"))
    keys = {"xbar": "50x20", "mesh": "6x6", "quantize": 8, "effort": "low"}
    return maptools.compile(DIGITS / "digits.onnx", calibration=data, **keys)


def places(artifact):
    return [(tile.position.x, tile.position.y) for tile in artifact.mapping.deployment.tiles]


def test_any_one_dead_tile_moves_a_few_and_changes_no_result(first):
    expected = maptools.run(first, X, analog=True)
    for place in places(first):
        done = maptools.relocate(first, {"dead_tiles": [place]})
        assert place not in places(done)
        assert 1 <= moved(first, done) <= first.summary.tiles // 4
        assert same(maptools.run(done, X, analog=True), expected)


def test_a_fault_that_the_mapping_avoids_moves_nothing(first):
    unused = sorted({(x, y) for x in range(6) for y in range(6)} - set(places(first)))
    done = maptools.relocate(first, set={"dead_tiles": unused})
    assert done.mapping.deployment == first.mapping.deployment
    assert done.summary == first.summary


def test_a_dead_link_reroutes_only_those_that_cross_it(first):
    casts = {c.id for c in first.mapping.ctg.connections if c.kind != 3}
    merged = [e for r in first.mapping.routing.routes if r.connection not in casts for e in r.edges]
    routes = [route for route in first.mapping.routing.routes if route.connection in casts]

    def ends(edge):
        return {(end.x, end.y) for end in (edge.source, edge.target)}

    link = next(ends(e) for r in routes for e in r.edges if ends(e) not in list(map(ends, merged)))
    done = maptools.relocate(first, {"dead_links": [sorted(link)]})
    difference = maptools.diff(first, done)
    assert moved(first, done) == 0
    assert len(difference.routes) == sum(link in list(map(ends, r.edges)) for r in routes)
    assert not any(rewrite.cells for rewrite in difference.rewrites)


@pytest.mark.parametrize("seed", range(12))
def test_many_faults_with_few_channels_give_a_sound_mapping(first, seed):
    die = faults(first, 6, 4, 3, seed) | {"virtual_channels": first.summary.virtual_channels + 1}
    done = maptools.relocate(first, die)
    assert same(maptools.run(done, X), maptools.run(first, X))
    # The relocated layout is kept when the artifact is compiled again.
    assert maptools.compile(done, seed=5).mapping.layout == done.mapping.layout


def test_another_dies_faults_replace_those_of_the_first(first):
    one, other = places(first)[:2]
    done = maptools.relocate(
        maptools.relocate(first, {"dead_tiles": [one]}), {"dead_tiles": [other]}
    )
    assert [(tile.x, tile.y) for tile in done.mapping.chip.dead_tiles] == [other]
    assert [warning.code for warning in done.mapping.warnings] == ["faults_replaced"]


def test_a_die_that_names_no_fault_keeps_the_artifacts(first):
    done = maptools.relocate(first, {"dead_tiles": [places(first)[0]]})
    again = maptools.relocate(done, {"mesh": "7x7", "precision": {"weight_bits": 8}})
    assert again.mapping.chip.dead_tiles == done.mapping.chip.dead_tiles
    assert not again.mapping.warnings


def test_an_error_names_the_dies_file(first, tmp_path):
    (die := tmp_path / "die7.toml").write_text("dead_tiles = [[9, 9]]")
    with pytest.raises(ChipError, match=r"die7\.toml: dead_tiles"):
        maptools.relocate(first, die)


@pytest.mark.parametrize("mesh", ["6x5", "9x9"])
def test_a_die_may_have_another_mesh(first, mesh):
    done = maptools.relocate(first, {"mesh": mesh})
    assert (moved(first, done) == 0) == (mesh == "9x9")
    assert same(maptools.run(done, X), maptools.run(first, X))


def test_copies_and_every_program_avoid_the_faults():
    keys = {"xbar": "144x32", "mesh": "4x4", "chips": 2, "fps": 25_000}
    artifact = digits(quantize=8, **keys)
    assert artifact.summary.chips == 2
    done = maptools.relocate(artifact, {"dead_tiles": [[1, 0]]})
    assert (1, 0) not in places(done)
    assert same(maptools.run(done, X), maptools.run(artifact, X))


def test_a_lower_rate_gets_a_warning(first):
    done = maptools.relocate(first, set={"timing.link_hertz": 1e6})
    assert "slower_on_die" in [warning.code for warning in done.mapping.warnings]


def test_what_relocating_cannot_do_is_refused(first):
    with pytest.raises(FitError, match="29 tiles on a chip, and only 28"):
        maptools.relocate(first, {"dead_tiles": [(x, y) for x in range(4) for y in range(2)]})
    for key, value in (("crossbar", "64x20"), ("precision.adc_bits", 6), ("array.input_bits", 2)):
        with pytest.raises(ChipError, match=f"the die's {key.split('.')[0]}"):
            maptools.relocate(first, set={key: value})
    with pytest.raises(ChipError, match="outside the 6x6 mesh"):
        maptools.relocate(first, {"dead_tiles": [[6, 0]]})
    with pytest.raises(ArtifactError, match="stripped"):
        maptools.relocate(maptools.strip(first), {})


def test_the_command(first, tmp_path):
    first.save(tmp_path / "a.pb")
    (tmp_path / "die.toml").write_text(f"dead_tiles = [{list(places(first)[0])}]\n")
    words = "relocate", tmp_path / "a.pb", "--chip", tmp_path / "die.toml", "-o", tmp_path / "b.pb"
    printed = command.maptools(*words).stdout
    done = maptools.load(tmp_path / "b.pb")
    assert f"{moved(first, done)} moved" in printed
    assert done == maptools.relocate(first, tmp_path / "die.toml")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "side"), [("resnet18", 7), ("resnet50", 16)])
def test_a_dead_tile_moves_at_most_15_of_a_resnets(name, side):
    path = network(name)
    inputs = reference(path)[0]
    artifact = maptools.compile(path, quantize=8, calibration=inputs, effort="low")
    for seed in range(5):
        done = maptools.relocate(artifact, faults(artifact, side, 1, 0, seed))
        assert 1 <= moved(artifact, done) <= 15
    assert same(maptools.run(done, inputs), maptools.run(artifact, inputs))
