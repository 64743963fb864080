"""The verifier refuses buffers where the simulation deadlocks, and no others."""

from bisect import bisect_left

import onnx
import pytest

import maptools
from maptools.analysis import sustained_rate
from maptools.core.errors import FitError
from maptools.verify import find_problems
from tests.analysis.small_chips import chain
from tests.onnx_models import Model
from tests.random_graphs import random_chip, random_model
from tests.replicated import compile_with_random_plan
from tests.sim.subjects import QUICK
from tests.verify.faults import assert_named
from tests.verify.subjects import compiled, stripped


def resize(buffers, kind, share, values):
    if parts := getattr(buffers, f"{kind}_parts", ()):
        parts[share] = values
    setattr(buffers, kind, sum(parts) if parts else values)


def runs(artifact):
    try:
        return sustained_rate(artifact.mapping) > 0
    except FitError:
        return False


def each_at_its_least(artifact, kinds, step=1):
    """Give the problems with one buffer at the least size that runs, and with one value less."""
    artifact.mapping.ClearField("analysis")
    for tile in artifact.mapping.deployment.tiles[::step]:
        for kind in kinds:
            buffers = tile.buffers
            sizes = getattr(buffers, f"{kind}_parts", ()) or [getattr(buffers, kind)]
            size = sizes[-1]

            def runs_with(values, buffers=buffers, kind=kind):
                resize(buffers, kind, -1, values)
                return runs(artifact)

            if least := bisect_left(range(size), True, key=runs_with):
                found = []
                for values in (least, least - 1):
                    resize(buffers, kind, -1, values)
                    found.append([one.code for one in find_problems(artifact, figures=False)])
                yield found
            resize(buffers, kind, -1, size)


@pytest.mark.parametrize("replicated", [False, True], ids=["plain", "replicated"])
def test_one_value_less_than_the_least_that_runs_is_refused(replicated):
    artifact = compiled(replicated=replicated)
    found = list(each_at_its_least(artifact, ["window", "pool", "gather"], step=3))
    assert len(found) > 5
    assert all(pair == [[], ["deadlock"]] for pair in found), found


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 2, 3, 4, 5, 6, 7, 9])
def test_the_least_buffers_of_random_graphs_pass(seed, tmp_path):
    onnx.save(random_model(seed), path := tmp_path / "m.onnx")
    artifact = compile_with_random_plan(path, seed, chip=random_chip(seed), **QUICK)
    step = len(artifact.mapping.ctg.tiles) // 5 + 1
    found = list(each_at_its_least(artifact, ["window", "pool", "merge", "gather"], step))
    assert [[], ["deadlock"]] in found
    assert all(pair in ([[], ["deadlock"]], [[], []]) for pair in found)


@pytest.mark.parametrize(
    ("kind", "least", "words"),
    [
        ("window", (2 * 8 + 3) * 4, ["window buffer of tile (2, 0, 0, 0)", "must hold 76 values"]),
        ("pool", (8 + 2) * 4, ["pool buffer", "must hold 40 values"]),
        # Two Convs lag by nine pixels each.
        ("gather", 2 * 9 * 4, ["waits for pixels", "gather buffer of tile (2, 0, 0, 0)"]),
    ],
)
def test_the_least_buffers_of_a_residual_block(kind, least, words):
    m = Model()
    stem = m.conv(m.input([1, 4, 8, 8]), 4, 4)
    joined = m.op("Add", m.conv(m.op("Relu", m.conv(stem, 4, 4)), 4, 4), stem)
    model = m.build(m.op("MaxPool", joined, kernel_shape=[2, 2], strides=[2, 2]))
    artifact = stripped(maptools.compile(model, **QUICK))
    buffers = artifact.mapping.deployment.tiles[-1].buffers
    setattr(buffers, kind, least)
    assert find_problems(artifact) == []
    setattr(buffers, kind, least - 1)
    assert_named(artifact, "deadlock", words)


def test_a_root_must_keep_the_packs_whose_lower_rows_wait():
    artifact = stripped(compiled(replicated=True))
    root = next(tile for tile in artifact.mapping.deployment.tiles if tile.config.pack.height > 1)
    root.buffers.merge = 0
    assert_named(artifact, "deadlock", ["merge buffer", "must hold"])


def test_a_simulated_mapping_has_every_size():
    artifact = compiled()
    artifact.mapping.deployment.tiles[0].buffers.ClearField("window")
    assert_named(artifact, "missing", ["window"])


@pytest.mark.parametrize("starved", range(3))
def test_one_starved_root_among_those_of_a_layer_is_named(starved):
    m = Model()
    stem = m.conv(m.input([1, 4, 8, 8]), 4, 6)
    model = m.build(m.op("Add", m.conv(m.op("Relu", m.conv(stem, 6, 6)), 6, 6), stem))
    artifact = stripped(maptools.compile(model, **{**QUICK, "xbar": "9x2"}))
    tiles = artifact.mapping.deployment.tiles
    index = [at for at, tile in enumerate(tiles) if tile.HasField("gather_input")][starved]
    tiles[index].buffers.gather = 2 * 9 * 2
    assert find_problems(artifact) == []
    tiles[index].buffers.gather -= 1
    [found] = find_problems(artifact)
    assert (found.code, found.field) == ("deadlock", f"deployment.tiles[{index}].buffers")


def test_a_window_that_cannot_fill_is_refused_in_a_picture_too_large_to_follow():
    model, y = chain(3, 4, 4, 4, 3, size=(2160, 3840), kernel=(3, 3))
    artifact = maptools.compile(model.build(y), **QUICK, stop_after="deploy")
    buffers = artifact.mapping.deployment.tiles[1].buffers
    # Two rows and three pixels, of four channels.
    buffers.window = 4 * (2 * 3840 + 3)
    assert not find_problems(artifact, figures=False)
    buffers.window -= 1
    assert [one.code for one in find_problems(artifact, figures=False)] == ["deadlock"]
