"""Whole compilations against onnxruntime."""

import os

import numpy as np
import onnx
import pytest

import maptools
from maptools.core import Artifact, Mapping
from tests.networks import DIGITS, EDGE, EDGE_CASES, NETWORKS, network
from tests.onnx_models import assert_close, reference
from tests.random_graphs import random_chip, random_model

# float16 holds three digits, and a float mapping leaves out a QDQ model's rounding.
TOLERANCES = {"float16": 5e-3, "qdq_int8": 5e-2}
RANDOM_CASES = int(os.environ.get("MAPTOOLS_RANDOM_CASES", "120"))

TILES = {"resnet18": 48, "resnet50": 242, "vgg16": 53, "squeezenet1_1": 78}
SEVERAL_SEGMENTS = {"efficientnet_b0", "mobilenet_v3_small"}


def compile_and_compare(path, **options):
    artifact = maptools.compile(path, **options)
    inputs, expected = reference(path)
    assert_close(maptools.run(artifact, inputs), expected, TOLERANCES.get(path.stem, 1e-4))
    return artifact


@pytest.mark.parametrize("xbar", [None, "16x4"])
@pytest.mark.parametrize("path", EDGE_CASES, ids=lambda path: path.stem)
def test_edge_cases(path, xbar):
    assert compile_and_compare(path, xbar=xbar, effort="low").summary.device_conv_share == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_networks(name):
    xbar = "576x128" if name == "squeezenet1_1" else None
    summary = compile_and_compare(network(name), xbar=xbar, effort="low").summary
    assert summary.device_conv_share == 1
    assert (summary.device_segments > 1) == (name in SEVERAL_SEGMENTS)
    assert summary.tiles == TILES.get(name, summary.tiles)
    assert not (name.startswith("yolo") and summary.host_operators)


@pytest.mark.slow
def test_more_streams_fill_the_crossbars():
    artifact = compile_and_compare(network("resnet50"), streams_per_tile=4, effort="low")
    assert artifact.summary.tiles <= 141
    assert artifact.mapping.required_features == ["multi_stream"]


@pytest.mark.parametrize("seed", range(RANDOM_CASES))
def test_random_graphs_on_random_chips(tmp_path, seed):
    path = tmp_path / "random.onnx"
    onnx.save(random_model(seed), path)
    artifact = compile_and_compare(
        path,
        chip=random_chip(seed),
        fc=["host", "device"][seed % 2],
        place=["anneal", "reverse-s", "reverse-s"][seed % 3],
        route=["negotiated", "xy", "dyxy", "rpm", "ocr"][seed % 5],
        effort="low",
        seed=seed,
    )
    assert "Conv" not in [op.op_type for op in artifact.host_graph.operators]


def test_a_model_that_the_device_runs_whole_has_an_empty_host_graph():
    artifact = maptools.compile(EDGE / "conv_only.onnx")
    assert artifact.mapping.HasField("host_graph")
    assert artifact.host_graph.to_bytes() == b""


@pytest.mark.parametrize("path", [DIGITS / "digits.onnx", EDGE / "host_op_between_convs.onnx"])
def test_a_runtime_needs_only_the_deployment_the_host_graph_and_the_params(path):
    artifact = maptools.compile(path, xbar="64x16", effort="low")
    whole = artifact.to_message()
    kept = ("format_version", "deployment", "host_graph", "params")
    stripped = Artifact.from_message(Mapping(**{name: getattr(whole, name) for name in kept}))
    inputs, _ = reference(path, batch=3)
    np.testing.assert_equal(maptools.run(stripped, inputs), maptools.run(artifact, inputs))


def test_a_dynamic_batch_takes_any_number_of_frames():
    inputs, expected = reference(DIGITS / "digits.onnx", batch=5)
    assert_close(maptools.run(maptools.compile(DIGITS / "digits.onnx"), inputs), expected)
