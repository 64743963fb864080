import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from maptools.core import Artifact
from maptools.core.errors import ArtifactError, DataError, LimitError
from maptools.sim import Simulator, run
from maptools.v1.mapping_pb2 import Mapping
from tests.networks import EDGE
from tests.onnx_models import Model, assert_close, reference
from tests.sim.subjects import compiled, same


@pytest.mark.parametrize(
    "keywords", [{}, {"xbar": "16x4"}, {"xbar": "5x3"}, {"xbar": "32x2", "streams_per_tile": 3}]
)
def test_every_step_matches_onnxruntime(model, keywords):
    inputs, expected = reference(model, batch=3)
    assert_close(run(compiled(model, **keywords), inputs), expected)


@pytest.mark.parametrize(
    ("shape", "kernel"),
    [((1, 16, 3, 1500), (3, 9)), ((1, 64, 40, 30), (3, 3)), ((300, 2, 3, 2), (3, 3))],
)
def test_images_of_any_proportion_are_cut_into_pieces(tmp_path, shape, kernel):
    m = Model()
    x = m.input(["n", *shape[1:]])
    path = m.save(tmp_path / "m.onnx", m.conv(x, shape[1], 3, kernel))
    inputs, expected = reference(path, batch=shape[0])
    assert_close(run(compiled(path), inputs), expected)


@pytest.mark.parametrize("shape", [(1, 1, 6, 5), (2, 1, 6, 1), (1, 3, 4, 1)])
def test_axes_of_size_one_without_padding(tmp_path, shape):
    m = Model()
    path = m.save(tmp_path / "m.onnx", m.conv(m.input(shape), shape[1], 2, (4, 1), pads=[0] * 4))
    inputs, expected = reference(path)
    assert_close(run(compiled(path), inputs), expected)


def test_a_fixed_batch_and_conv_transpose(tmp_path):
    m = Model()
    x = m.conv(m.input([2, 3, 4, 5]), 3, 4)
    y = m.op("ConvTranspose", x, m.random(4, 3, 3, 2), strides=[2, 3], pads=[1, 0, 0, 1])
    path = m.save(tmp_path / "m.onnx", y)
    inputs, expected = reference(path)
    assert_close(run(compiled(path, xbar="8x2"), inputs), expected)


def test_only_the_deployment_host_graph_and_params_are_needed(exact, quantized, inputs):
    for artifact in (exact, quantized):
        whole = artifact.mapping
        bare = Mapping(deployment=whole.deployment, host_graph=whole.host_graph)
        for tile in bare.deployment.tiles:
            tile.ClearField("id")
        assert same(run(Artifact(bare, artifact.params), inputs), run(artifact, inputs))


def test_a_simulator_keeps_nothing_between_runs_and_leaves_inputs_alone(exact, inputs):
    simulator, before = Simulator(exact), inputs["x"].copy()
    first = simulator.run(inputs)
    simulator.run(inputs["x"] * 2)
    assert same(simulator.run(inputs), first)
    assert np.array_equal(inputs["x"], before)


def test_streams_are_freed_and_frames_run_in_bounded_batches(tmp_path):
    m = Model()
    x = m.input(["n", 1, 64, 64])
    y = m.conv(x, 1, 32, (1, 1))
    for _ in range(24):
        y = m.op("Relu", m.conv(y, 32, 32, (1, 1)))
    simulator = Simulator(compiled(m.save(tmp_path / "m.onnx", m.conv(y, 32, 1, (1, 1)))))
    frames = np.ones((24, 1, 64, 64), np.float32)
    tracemalloc.start()
    simulator.run(frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    one_stream_of_all_frames = frames.nbytes * 32
    assert peak < one_stream_of_all_frames


def test_progress_runs_from_nothing_to_all(exact, inputs):
    calls = []
    run(exact, inputs, progress=lambda task, done, total: calls.append((done, total)))
    assert calls == [(done, calls[0][1]) for done in range(calls[0][1] + 1)]


def test_an_output_without_a_batch_axis_takes_one_frame(exact, inputs):
    artifact = exact.copy()
    artifact.mapping.deployment.outputs[0].ClearField("batch_axis")
    with pytest.raises(DataError, match="no batch axis"):
        run(artifact, inputs)


def test_a_partial_artifact_says_how_to_finish_it(model, inputs):
    with pytest.raises(ArtifactError, match="needs the deploy stage"):
        run(compiled(model, stop_after="route"), inputs)


def test_a_model_wholly_on_the_device_runs_without_heavy_imports(tmp_path):
    compiled(EDGE / "conv_only.onnx").save(tmp_path / "a.pb")
    script = (
        "import sys, numpy, maptools; a = maptools.load(sys.argv[1]);"
        "maptools.run(a, numpy.ones(a.mapping.deployment.inputs[0].shape.sizes));"
        "print(sorted({'onnx', 'onnxruntime', 'numba'} & sys.modules.keys()))"
    )
    command = [sys.executable, "-c", script, tmp_path / "a.pb"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "[]\n"


def test_a_trace_joins_up_along_the_connections(exact, inputs):
    outputs, trace = Simulator(exact).trace(inputs)
    assert same(outputs, run(exact, inputs))
    assert np.array_equal(trace["bridge/0"], inputs["x"].transpose(0, 2, 3, 1))
    ctg = exact.ctg
    keys = ["tile/" + ",".join(map(str, tile)) for tile in ctg.tiles]
    assert all(f"{key}/sums" in trace for key in keys)
    seen = set()
    for source, target, kind in ctg.graph.edges(data="kind"):
        if kind != "merge":
            sent, arrived = (keys[ctg.tiles.index(tile)] for tile in (source, target))
            port = "gather" if kind == "gather" else "cast0"
            assert np.array_equal(trace[f"{sent}/output"], trace[f"{arrived}/{port}"])
            seen.add(kind)
    assert seen == {"cast", "gather"}


def test_a_trace_refuses_tiles_that_would_share_a_key(exact, inputs):
    artifact = exact.copy()
    artifact.mapping.deployment.tiles[1].ClearField("id")
    with pytest.raises(ArtifactError, match="one id"):
        Simulator(artifact).trace(inputs)


def test_a_trace_of_bridges_alone_and_one_too_large(exact, inputs):
    simulator = Simulator(exact)
    bridges = {f"bridge/{bridge.id}" for bridge in exact.mapping.deployment.bridges}
    assert simulator.trace(inputs, tiles=False)[1].keys() == bridges
    with pytest.raises(LimitError, match="trace of 200000 frames"):
        simulator.trace(np.broadcast_to(inputs["x"][:1], (200_000, 3, 7, 6)))
