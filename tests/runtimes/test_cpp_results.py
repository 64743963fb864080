"""The C++ software chip gives Python's integers."""

from collections import defaultdict

import numpy as np
import onnx
import pytest

import maptools
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_DEVICE
from runtimes.conformance.make import with_host_tensors_as_outputs
from tests.compatibility.test_version_1 import V1_1, arrays, each_release
from tests.networks import DIGITS, EDGE_CASES, network
from tests.onnx_models import Model, reference
from tests.random_graphs import random_chip, random_model, random_precision
from tests.replicated import compile_with_random_plan
from tests.runtimes.builds import call
from tests.runtimes.vectors import FOLDER, artifact_path, content, each_vector

pytestmark = pytest.mark.runtimes
QUICK = {"place": "reverse-s", "route": "xy", "stop_after": "deploy"}


def assert_gives(tool, verb, artifact, given, expected, folder):
    """`given` and `expected` map names to bytes."""
    words = []
    for at, (name, data) in enumerate(given.items()):
        (folder / f"in{at}").write_bytes(data)
        words += ["--input", name, folder / f"in{at}"]
    for at, name in enumerate(expected):
        words += ["--output", name, folder / f"out{at}"]
    tool(verb, artifact, *words)
    found = {name: (folder / f"out{at}").read_bytes() for at, name in enumerate(expected)}
    assert [name for name in expected if found[name] != expected[name]] == []


@each_vector
def test_vector_on_the_bridges(tool, vector, tmp_path):
    given, expected = (
        {bridge["id"]: content(bridge) for bridge in vector["bridges"] if bridge["to"] == side}
        for side in ("device", "host")
    )
    assert_gives(tool, "run-device", FOLDER / vector["artifact"], given, expected, tmp_path)


@each_vector
def test_vector_from_inputs_to_outputs(tool, vector, tmp_path):
    def files(own, of_host):
        hosts = [entry for segment in vector["host_segments"] for entry in segment[of_host]]
        return {entry["name"]: content(entry) for entry in vector[own] + hosts}

    given, expected = files("inputs", "outputs"), files("outputs", "inputs")
    assert_gives(tool, "run", FOLDER / vector["artifact"], given, expected, tmp_path)


def assert_matches_python(tool, artifact, inputs, folder):
    """Compare every bridge, then every tensor that the host sees. Return the bridges to it."""
    artifact.save(folder / "artifact.pb")
    deployment, segments = artifact.mapping.deployment, artifact.mapping.host_graph.segments
    tensors, streams = maptools.Simulator(with_host_tensors_as_outputs(artifact)).trace(inputs)
    sent, received = {}, {}
    for bridge in deployment.bridges:
        side = sent if bridge.direction == BRIDGE_DIRECTION_TO_DEVICE else received
        side[bridge.id] = streams[f"bridge/{bridge.id}"].tobytes()
    assert_gives(tool, "run-device", folder / "artifact.pb", sent, received, folder)

    made = [*deployment.inputs, *(info for segment in segments for info in segment.outputs)]
    read = [*deployment.outputs, *(info for segment in segments for info in segment.inputs)]
    given, expected = (
        {info.name: {**inputs, **tensors}[info.name].tobytes() for info in infos}
        for infos in (made, read)
    )
    assert_gives(tool, "run", folder / "artifact.pb", given, expected, folder)
    return received


@each_release
def test_stored_artifact(tool, release, tmp_path):
    tool("inspect", release / "artifacts/float.pb")
    artifact = maptools.load(release / "artifacts/quantized.pb")
    assert assert_matches_python(tool, artifact, arrays(release, "inputs"), tmp_path)


def test_stored_unsigned_artifact(tool, tmp_path):
    artifact = maptools.load(V1_1 / "artifacts/unsigned.pb")
    assert assert_matches_python(tool, artifact, arrays(V1_1, "inputs"), tmp_path)


@pytest.mark.parametrize("name", ["resnet18", "googlenet", "mobilenet_v2", "yolov3_tiny"])
def test_network(tool, name, tmp_path):
    inputs, _ = reference(network(name))
    artifact = maptools.compile(network(name), quantize=8, calibration=inputs, **QUICK)
    received = assert_matches_python(tool, artifact, inputs, tmp_path)
    assert received
    assert all(len(set(values)) > 20 for values in received.values())


@pytest.mark.parametrize("options", [{}, {"xbar": "32x8", "fc": "device", "streams_per_tile": 2}])
def test_digits(tool, options, tmp_path):
    artifact = maptools.compile(
        DIGITS / "digits.onnx", quantize=8, calibration=DIGITS / "calibration.npz", **options
    )
    name = artifact.mapping.deployment.inputs[0].name
    for image in np.load(DIGITS / "test.npz")["x"][:3]:
        assert assert_matches_python(tool, artifact, {name: image[None]}, tmp_path)


@pytest.mark.parametrize("path", EDGE_CASES, ids=lambda path: path.stem)
def test_edge_case(tool, path, tmp_path):
    inputs, _ = reference(path)
    artifact = maptools.compile(path, quantize=8, calibration=inputs, xbar="20x5", **QUICK)
    assert_matches_python(tool, artifact, inputs, tmp_path)


def outputs_that_no_tile_makes(m):
    x = m.input([1, 2, 4, 4])
    return [m.conv(x, 2, 3), x, m.op("Identity", m.random(2, 2))]


def batches_of_two_sizes(m):
    return [m.conv(m.input([2, 2, 4, 4]), 2, 3), m.conv(m.input([3, 2, 4, 4], "z"), 2, 3)]


def a_branch_on_the_host(m):
    y = m.conv(m.input([1, 2, 4, 4]), 2, 3)
    branches = {
        key: onnx.helper.make_graph(
            [onnx.helper.make_node(op_type, [y], [key])], key, [], [onnx.ValueInfoProto(name=key)]
        )
        for key, op_type in [("then_branch", "Neg"), ("else_branch", "Abs")]
    }
    condition = m.op("Greater", m.op("ReduceSum", y, keepdims=0), np.float32(0))
    return [m.op("If", condition, **branches)]


@pytest.mark.parametrize(
    "build", [outputs_that_no_tile_makes, batches_of_two_sizes, a_branch_on_the_host]
)
def test_unusual_model(tool, build, tmp_path):
    model = Model()
    path = model.save(tmp_path / "model.onnx", *build(model))
    inputs, _ = reference(path)
    artifact = maptools.compile(path, quantize=8, random_calibration=True, **QUICK)
    assert assert_matches_python(tool, artifact, inputs, tmp_path)


def test_values_without_a_fixed_size_stay_with_the_host(cpp, tmp_path):
    m = Model()
    y = m.conv(m.input(["N", 2, 4, 4]), 2, 3)
    parts = m.op("SplitToSequence", y, axis=1)
    z = m.conv(m.op("Softmax", y, axis=1), 3, 1)
    joined = m.op("ConcatFromSequence", m.op("SequenceInsert", parts, z), axis=1)
    path = m.save(tmp_path / "model.onnx", joined, m.op("NonZero", z))
    artifact = tmp_path / "a.pb"
    maptools.compile(path, quantize=8, random_calibration=True, **QUICK).save(artifact)
    assert call(cpp / "survive", artifact, artifact).stdout == "ran ran\n"


@pytest.mark.parametrize("seed", range(60))
def test_random_graph(tool, seed, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(random_model(seed), path)
    inputs, _ = reference(path)
    options = {
        "chip": random_chip(seed) | {"precision": random_precision(seed)},
        "fc": "device",
        **QUICK,
    }
    maptools.compile(path, **options).save(tmp_path / "float.pb")
    tool("inspect", tmp_path / "float.pb")
    artifact = maptools.compile(path, quantize=8 - seed % 7, calibration=inputs, **options)
    assert_matches_python(tool, artifact, inputs, tmp_path)


def assert_matches_one_copy(tool, replicated, plain, inputs, folder):
    received = assert_matches_python(tool, replicated, inputs, folder)
    assert received == assert_matches_python(tool, plain, inputs, folder)


@pytest.mark.parametrize("seed", range(60))
def test_random_graph_with_a_random_plan(tool, seed, tmp_path):
    path, chip = tmp_path / "model.onnx", random_chip(seed)
    onnx.save(random_model(seed), path)
    inputs, _ = reference(path)
    chip["crossbar"][0] *= 3
    chip["crossbar"][1] *= [2, 4, 8][seed % 3]  # room for packs
    options = {"chip": chip | {"precision": random_precision(seed)}, "fc": "device", **QUICK}
    compile_with_random_plan(path, seed, **options).save(tmp_path / "float.pb")
    tool("inspect", tmp_path / "float.pb")
    options |= {"quantize": 8 - seed % 7, "calibration": inputs}
    replicated = compile_with_random_plan(path, seed, **options)
    assert_matches_one_copy(tool, replicated, maptools.compile(path, **options), inputs, tmp_path)


@pytest.mark.parametrize("path", EDGE_CASES, ids=lambda path: path.stem)
def test_edge_case_with_a_random_plan(tool, path, tmp_path):
    inputs, _ = reference(path)
    options = {"quantize": 8, "calibration": inputs, "xbar": "61x37", **QUICK}
    replicated = compile_with_random_plan(path, path.stem, **options)
    assert_matches_one_copy(tool, replicated, maptools.compile(path, **options), inputs, tmp_path)


@pytest.mark.parametrize(("name", "mesh"), [("digits", "4x4"), ("resnet18", "7x7")])
def test_the_planners_copies_and_packs(tool, name, mesh, tmp_path):
    path = DIGITS / "digits.onnx" if name == "digits" else network(name)
    inputs, _ = reference(path)
    options = {"quantize": 8, "calibration": inputs, "mesh": mesh, **QUICK}
    replicated = maptools.compile(path, replicate=True, **options)
    assert {"replication", "window_packing"} <= set(replicated.mapping.required_features)
    assert_matches_one_copy(tool, replicated, maptools.compile(path, **options), inputs, tmp_path)


def whole_bridges(artifact, received):
    """Return the bytes of the DeviceGraph's bridges to the host, joined from their parts."""
    parts = defaultdict(dict)
    for number, data in received.items():
        if not (bridge := artifact.mapping.deployment.bridges[number]).cut:
            origin = bridge.origin if bridge.HasField("origin") else number
            first, end = bridge.channels.first, bridge.channels.end
            parts[origin][first] = np.frombuffer(data, np.int8).reshape(-1, end - first)
    return {key: np.hstack([own[at] for at in sorted(own)]).tobytes() for key, own in parts.items()}


def assert_matches_one_chip(tool, cut, plain, inputs, folder):
    received = assert_matches_python(tool, cut, inputs, folder)
    assert whole_bridges(cut, received) == assert_matches_python(tool, plain, inputs, folder)


@pytest.mark.parametrize(
    "options",
    [{"mesh": "3x3", "chips": "auto"}, {"mesh": "2x3", "reprogram": True}],
    ids=["chips", "phases"],
)
def test_digits_in_programs(tool, options, tmp_path):
    shared = {"quantize": 8, "calibration": DIGITS / "calibration.npz", "xbar": "50x20"}
    plain = maptools.compile(DIGITS / "digits.onnx", **shared)
    cut = maptools.compile(DIGITS / "digits.onnx", **shared, **options)
    assert len(cut.mapping.deployment.programs) > 1
    name = plain.mapping.deployment.inputs[0].name
    for image in np.load(DIGITS / "test.npz")["x"][:3]:
        assert_matches_one_chip(tool, cut, plain, {name: image[None]}, tmp_path)


@pytest.mark.parametrize("seed", range(40))
def test_random_graph_in_programs(tool, seed, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(random_model(seed), path)
    inputs, _ = reference(path)
    chip = random_chip(seed) | {"precision": random_precision(seed)}
    options = {"chip": chip, "fc": "device", **QUICK}
    small = {
        "mesh": ["1x1", "2x1", "2x2", "3x2"][seed % 4],
        "chips": 1 + seed % 3,
        "reprogram": True,
    }
    maptools.compile(path, **options, **small).save(tmp_path / "float.pb")
    tool("inspect", tmp_path / "float.pb")
    options |= {"quantize": 8 - seed % 7, "calibration": inputs}
    cut, plain = maptools.compile(path, **options, **small), maptools.compile(path, **options)
    assert_matches_one_chip(tool, cut, plain, inputs, tmp_path)


@pytest.mark.parametrize("path", EDGE_CASES, ids=lambda path: path.stem)
def test_edge_case_in_phases(tool, path, tmp_path):
    inputs, _ = reference(path)
    options = {"quantize": 8, "calibration": inputs, "xbar": "20x5", **QUICK}
    cut = maptools.compile(path, mesh="2x2", reprogram=True, **options)
    assert_matches_one_chip(tool, cut, maptools.compile(path, **options), inputs, tmp_path)


@pytest.mark.parametrize("scale", [2.0**-26, 3e-7, 2.0**-14 * 1.5, 1 + 2.0**-11, 65520 / 64, 3e38])
@pytest.mark.filterwarnings("ignore:overflow")
def test_float16_rounds_as_numpy_does(tool, scale, tmp_path):
    """The scales reach subnormal numbers, ties and infinity."""
    artifact = maptools.load(artifact_path("float16"))
    sent, received = artifact.mapping.deployment.bridges
    sent.quant.scales[:] = [min(scale, 100)]
    received.quant.scales[:] = [scale]
    x = np.random.default_rng(0).uniform(-100, 100, (1, 2, 5, 5)) * sent.quant.scales[0]
    x.flat[:2] = [65504, -65504]
    assert_matches_python(tool, artifact, {"x": x.astype(np.float16)}, tmp_path)
