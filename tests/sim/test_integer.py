import numpy as np
import onnx
import pytest

from maptools.core.errors import DataError
from maptools.sim import Simulator, run
from maptools.sim.matrix import Matrix
from tests.onnx_models import Model, reference
from tests.random_graphs import random_chip, random_model
from tests.sim import plain
from tests.sim.subjects import compiled, same


def check_against_plain_integers(artifact, inputs):
    _, trace = Simulator(artifact).trace(inputs, tiles=False)
    bridges = {int(key.removeprefix("bridge/")): values for key, values in trace.items()}
    expected = plain.device(artifact, bridges)
    assert {bridge: bridges[bridge].tolist() for bridge in expected} == expected


def test_every_step_matches_plain_integers(quantized, inputs):
    check_against_plain_integers(quantized, inputs["x"] * [[[[0.5]]], [[[1]]], [[[5]]]])


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_match_plain_integers(tmp_path, seed):
    onnx.save(random_model(seed), path := tmp_path / "m.onnx")
    artifact = compiled(path, [8, 8, 5, 3, 2][seed % 5], chip=random_chip(seed))
    check_against_plain_integers(artifact, reference(path, seed=1)[0])


@pytest.mark.parametrize("keywords", [{}, {"xbar": "5x3"}, {"xbar": "32x2", "streams_per_tile": 3}])
def test_results_are_the_same_on_every_crossbar(model, quantized, inputs, keywords):
    assert same(run(compiled(model, 8, **keywords), inputs), run(quantized, inputs))


def test_sums_past_the_precision_of_float32_are_exact(tmp_path):
    m = Model()
    weights = m.rng.uniform(0.9, 1, (3, 3001, 1, 1)).astype(np.float32)
    path = m.save(tmp_path / "m.onnx", m.op("Conv", m.input([1, 3001, 2, 2]), weights))
    artifact = compiled(path, 8, xbar="4096x4")
    _, trace = Simulator(artifact).trace(m.rng.uniform(3, 5, (1, 3001, 2, 2)))
    cells = artifact.params[artifact.mapping.deployment.tiles[0].config.op.conv.weights]
    expected = trace["bridge/0"].astype(np.int64) @ cells[:, :, 0, 0].T.astype(np.int64)
    assert (expected != expected.astype(np.float32)).any()
    assert np.array_equal(trace["tile/0,0,0,0/sums"], expected)


def test_weights_of_both_signs_cannot_hide_a_large_sum():
    cells = np.tile(np.array([[127, -128]], np.int8), 1001)
    rows = np.tile(np.array([[127, -128]], np.int8), 1001)
    assert int(Matrix(cells).multiply(rows)[0, 0]) == 1001 * (127**2 + 128**2)


def test_a_bridge_rounds_ties_to_even_and_saturates(quantized):
    artifact = quantized.copy()
    quant = artifact.mapping.deployment.bridges[0].quant
    quant.scales[:] = [0.5]
    x = np.zeros((1, 3, 7, 6))
    x[0, 0, 0] = [0.25, 0.75, -0.25, -0.75, 1e30, -1e30]
    _, trace = Simulator(artifact).trace(x, tiles=False)
    assert trace["bridge/0"][0, 0, :, 0].tolist() == [0, 2, 0, -2, quant.max, quant.min]


def test_a_nan_from_the_host_is_refused(tmp_path):
    m = Model()
    path = m.save(tmp_path / "m.onnx", m.conv(m.op("Sqrt", m.input([1, 2, 3, 3])), 2, 2))
    ones = np.ones((1, 2, 3, 3))
    with pytest.raises(DataError, match="NaN"):
        run(compiled(path, quantize=8, calibration=ones), -ones)
