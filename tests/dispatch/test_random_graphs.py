"""Random graphs full of what exporters do around the Convs."""

import os

import onnx
import pytest

import maptools
from tests.onnx_models import assert_close, reference
from tests.random_graphs import random_chip, random_model

RANDOM_CASES = int(os.environ.get("MAPTOOLS_RANDOM_CASES", "120"))


@pytest.mark.parametrize("seed", range(RANDOM_CASES))
def test_odd_graphs_on_random_chips(tmp_path, seed):
    path = tmp_path / "random.onnx"
    onnx.save(random_model(seed, odd=True), path)
    artifact = maptools.compile(
        path,
        chip=random_chip(seed),
        fc=["host", "device"][seed % 2],
        place="reverse-s",
        route="xy",
        stop_after="deploy",
    )
    inputs, expected = reference(path)
    assert_close(maptools.run(artifact, inputs), expected)
    assert "Conv" not in [op.op_type for op in artifact.host_graph.operators]


@pytest.mark.parametrize("seed", range(RANDOM_CASES))
def test_every_product_with_weights_goes_on_tiles(tmp_path, seed):
    path = tmp_path / "random.onnx"
    onnx.save(random_model(seed, products=True), path)
    options = {"chip": random_chip(seed), "fc": "device", "place": "reverse-s", "route": "xy"}
    artifact = maptools.compile(path, stop_after="analyze" if seed % 2 else "deploy", **options)
    inputs, expected = reference(path)
    assert_close(maptools.run(artifact, inputs), expected)
    assert not {"Gemm", "MatMul"} & {op.op_type for op in artifact.host_graph.operators}
