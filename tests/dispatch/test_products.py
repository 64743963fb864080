"""Gemm and MatMul on tiles, in every form. Each case is compared with onnxruntime."""

import numpy as np
import onnx
import pytest

import maptools
from tests.onnx_models import Model, assert_close, reference
from tests.quantized_models import quantize_statically
from tests.verify.faults import assert_named
from tests.verify.test_element_order import flipped

QUICK = {"place": "reverse-s", "route": "xy", "fc": "device"}


def compared(tmp_path, model, tolerance=1e-4, **options):
    onnx.save(model, path := tmp_path / "m.onnx")
    artifact = maptools.compile(path, **{**QUICK, "stop_after": "deploy", **options})
    inputs, expected = reference(path)
    assert_close(maptools.run(artifact, inputs), expected, tolerance)
    maptools.verify(artifact, path)
    return artifact


def on_host(artifact):
    return [entry.op.op_type for entry in artifact.mapping.host_graph.operators]


def seen_as(artifact):
    """Return the images, channels, height and width that the first layer reads."""
    graph = artifact.mapping.device_graph
    view = graph.bridges[graph.operators[0].inputs[0].bridge].view
    return view.images, view.shape.channels, view.shape.height, view.shape.width


def product(left, right, weights_first=False, bias=None, dtype=np.float32, **attributes):
    m = Model(seed=1)  # with the inputs' seed, the weights would be the inputs
    shape, weights = (right, left) if weights_first else (left, right)
    x = m.input(shape, data_type=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    operands = [x, m.random(*weights).astype(dtype)][:: -1 if weights_first else 1]
    operands += [] if bias is None else [m.random(*bias).astype(dtype)]
    return m.build(m.op("Gemm" if attributes else "MatMul", *operands, **attributes))


LEFT = {"weights_first": True}
# The two shapes, further settings, the input as images, and the multiply-adds.
FORMS = {
    "tokens": ((1, 5, 6), (6, 4), {}, (1, 6, 1, 5), 120),
    "pixels": ((1, 3, 5, 6), (6, 4), {}, (1, 6, 3, 5), 360),
    "five axes": ((1, 2, 3, 5, 6), (6, 4), {}, (1, 6, 6, 5), 720),
    "batch": ((3, 5, 6), (6, 4), {}, (3, 6, 1, 5), 360),
    "leading ones": ((5, 6), (1, 1, 6, 4), {}, (5, 6, 1, 1), 120),
    "vector input": ((6,), (6, 4), {}, (1, 6, 1, 1), 24),
    "vector weights": ((1, 5, 6), (6,), {}, (1, 6, 1, 5), 30),
    "two vectors": ((6,), (6,), {}, (1, 6, 1, 1), 6),
    "left": ((4, 6), (2, 6, 5), LEFT, (2, 6, 1, 5), 240),
    "left vector": ((6,), (1, 6, 5), LEFT, (1, 6, 1, 5), 30),
    "left of a vector": ((4, 6), (6,), LEFT, (1, 6, 1, 1), 24),
    "left stack": ((3, 4, 6), (2, 3, 6, 5), LEFT, (2, 18, 1, 5), 720),
    "left stack, one input": ((3, 4, 6), (1, 6, 5), LEFT, (1, 6, 1, 5), 360),
    "left stack, in part shared": ((2, 3, 4, 6), (2, 1, 6, 5), LEFT, (1, 12, 1, 5), 720),
    "stack for one token": ((2, 3, 1, 6), (3, 6, 4), {}, (2, 18, 1, 1), 144),
    "transA": ((6, 5), (6, 4), {"transA": 1, "bias": (4,)}, (1, 6, 1, 5), 120),
    "transB": ((5, 6), (4, 6), {"transB": 1, "bias": (1, 4)}, (5, 6, 1, 1), 120),
    "left Gemm": ((4, 6), (6, 4), {**LEFT, "beta": 2.0, "bias": (4, 1)}, (1, 6, 1, 4), 96),
    "left transA": ((6, 4), (6, 5), {**LEFT, "transA": 1, "alpha": 0.5}, (1, 6, 1, 5), 120),
    "left transB": ((4, 6), (5, 6), {**LEFT, "transB": 1, "bias": ()}, (1, 6, 1, 5), 120),
}
each_form = pytest.mark.parametrize("form", FORMS)


@each_form
@pytest.mark.parametrize(
    ("dtype", "tolerance", "options"),
    [
        (np.float32, 1e-5, {"xbar": "7x3"}),
        (np.float16, 5e-3, {}),
        (np.float32, 0.05, {"quantize": 8, "random_calibration": True}),
    ],
    ids=["float", "float16", "quantized"],
)
def test_each_form_runs_on_tiles(tmp_path, form, dtype, tolerance, options):
    left, right, settings, image, _ = FORMS[form]
    model = product(left, right, dtype=dtype, **settings)
    artifact = compared(tmp_path, model, tolerance, **options)
    assert (on_host(artifact), seen_as(artifact)) == ([], image)
    assert artifact.summary.device_mac_share == 1


@each_form
def test_tiles_do_just_the_multiply_adds_of_the_model(form):
    left, right, settings, _, work = FORMS[form]
    summary = maptools.compile(product(left, right, **settings), **QUICK).summary
    assert summary.tops * 1e12 / summary.frames_per_second == pytest.approx(2 * work)


@each_form
def test_the_verifier_finds_each_bridge_in_the_wrong_order(form):
    left, right, settings, *_ = FORMS[form]
    artifact = maptools.compile(product(left, right, **settings), stop_after="deploy", **QUICK)
    for bridge in artifact.mapping.deployment.bridges:
        shape = bridge.view.shape
        if shape.channels > 1 and shape.height * shape.width > 1:
            assert_named(flipped(artifact, bridge), "wrong_bridge", ["with its channels"])


def two_inputs(op_type, shape, weights=None, **attributes):
    m = Model()
    operands = [m.input((5, 5)), *([m.random(*weights)] if weights else []), m.input(shape, "y")]
    return m.build(m.op(op_type, *operands, **attributes))


@pytest.mark.parametrize("fc", ["host", "device"])
@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (two_inputs("MatMul", (5, 4)), "neither of its factors is constant"),
        (two_inputs("Gemm", (4,), (5, 4)), "broadcasts an addend"),
        (two_inputs("Gemm", (5, 4), (5, 4), beta=2.0), "scales or broadcasts an addend"),
        (product((1, 3, 5, 6), (3, 6, 4)), "stack of weights, whose results"),
        (product((3, 1, 4, 6), (3, 2, 6, 5), **LEFT), "broadcasts a stack"),
        (product((5, 6), (6, 4), bias=(5, 1), beta=1.0), "from row to row"),
        (product((4, 6), (6, 4), bias=(4,), beta=1.0, **LEFT), "from column to column"),
    ],
)
def test_what_tiles_cannot_do_has_its_reason_with_or_without_the_flag(tmp_path, model, reason, fc):
    mapping = compared(tmp_path, model, fc=fc).mapping
    (entry,) = mapping.host_graph.operators
    assert reason in entry.reason
    assert not any("--fc" in warning.message for warning in mapping.warnings)


def test_a_gemm_adds_a_tensor_on_the_tile(tmp_path):
    m = Model()
    x, y = m.input((4, 4)), m.input((4, 4), "y")
    model = m.build(m.op("Relu", m.op("Gemm", m.random(4, 4), x, y)))
    artifact = compared(tmp_path, model)
    (layer,) = artifact.mapping.device_graph.operators
    assert layer.addends
    assert not on_host(artifact)
    for bridge in artifact.mapping.deployment.bridges:
        assert_named(flipped(artifact, bridge), "wrong_bridge", ["with its channels"])


def linear(m, x, inputs, outputs):
    weights = m.random(inputs, outputs, scale=inputs**-0.5)
    return m.op("Add", m.random(outputs, scale=0.3), m.op("MatMul", x, weights))


def reshape(m, x, *shape):
    return m.op("Reshape", x, np.array(shape))


def normalized(m, x):
    return m.op("LayerNormalization", x, 1 + m.random(8, scale=0.1), m.random(8, scale=0.1))


@pytest.mark.parametrize("shape", [(12, 8), (12, 1, 8), (3, 4, 8), (1, 2, 2, 3, 8)])
def test_tokens_are_pixels_of_one_image_however_they_are_grouped(tmp_path, shape):
    m = Model()
    x = reshape(m, m.op("Sin", m.input((1, 12, 8))), *shape)
    hidden = m.op("Relu", linear(m, x, 8, 8))
    output = m.op("Add", linear(m, hidden, 8, 8), hidden)
    artifact = compared(tmp_path, m.build(output), stop_after="analyze")
    assert on_host(artifact) == ["Sin", "Reshape"]
    assert len(artifact.mapping.device_graph.operators) == 2
    assert (artifact.summary.reads_per_frame, artifact.summary.bridge_load) == (12, 2 * 12 * 8)


def test_pixels_become_tokens_and_pixels_again_without_leaving_the_chip(tmp_path):
    m = Model()
    rows = reshape(m, m.conv(m.input((2, 3, 4, 5)), 3, 8), 2, 8, 20)
    mixed = m.op("Add", m.op("MatMul", m.random(6, 8), rows), m.random(6, 1))
    tokens = linear(m, m.op("Transpose", mixed, perm=[0, 2, 1]), 6, 4)
    image = reshape(m, m.op("Transpose", tokens, perm=[0, 2, 1]), 2, 4, 4, 5)
    artifact = compared(tmp_path, m.build(m.conv(image, 4, 2)))
    assert (on_host(artifact), artifact.summary.bridges, artifact.summary.tiles) == ([], 2, 4)


def transformer_block():
    """Six tokens of 8 channels, with two heads."""
    m = Model(20)
    x = m.input((1, 6, 8))
    parts = m.op("Split", linear(m, normalized(m, x), 8, 24), outputs=3, axis=2, num_outputs=3)
    queries, keys, values = (
        m.op("Transpose", reshape(m, part, 1, 6, 2, 4), perm=order)
        for part, order in zip(parts, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
    )
    scores = m.op("Softmax", m.op("Mul", m.op("MatMul", queries, keys), np.float32(0.5)))
    heads = m.op("Transpose", m.op("MatMul", scores, values), perm=[0, 2, 1, 3])
    x = m.op("Add", x, linear(m, reshape(m, heads, 1, 6, 8), 8, 8))
    hidden = m.op("Gelu", linear(m, normalized(m, x), 8, 32))
    return m.build(m.op("Add", x, linear(m, hidden, 32, 8)))


def convnext_block():
    """An image of 5x5 pixels and 8 channels."""
    m = Model(20)
    x = m.input((1, 8, 5, 5))
    last = m.op("Transpose", m.conv(x, 8, 8, group=8), perm=[0, 2, 3, 1])
    hidden = m.op("Gelu", linear(m, normalized(m, last), 8, 32))
    scaled = m.op("Mul", m.random(8), linear(m, hidden, 32, 8))
    return m.build(m.op("Add", x, m.op("Transpose", scaled, perm=[0, 3, 1, 2])))


def token_mixer():
    m = Model(20)
    hidden = m.op("Relu", m.op("MatMul", m.random(9, 6, scale=0.4), m.input((1, 6, 8))))
    return m.build(m.op("MatMul", m.random(6, 9, scale=0.3), hidden))


# The share on tiles, and the layers. The transformer has 6 * 8 * (24 + 8 + 32 + 32) multiply-adds
# with weights, and 2 * 6 * 6 * 8 without.
BLOCKS = [(transformer_block, 4608 / (4608 + 576), 4), (convnext_block, 1, 3), (token_mixer, 1, 2)]
each_block = pytest.mark.parametrize(("block", "share", "layers"), BLOCKS)


def samples(model, count=64):
    shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
    return np.random.default_rng(1).standard_normal((count, *shape[1:]), np.float32)


@each_block
@pytest.mark.parametrize("bits", [None, 8])
def test_blocks(tmp_path, block, share, layers, bits):
    model = block()
    options = {"quantize": bits, "calibration": samples(model), "tolerance": 0.05} if bits else {}
    artifact = compared(tmp_path, model, stop_after="analyze", xbar="16x12", **options)
    assert artifact.summary.device_mac_share == pytest.approx(share)
    assert len(artifact.mapping.device_graph.operators) == layers
    assert not {"Gelu", "Relu"} & set(on_host(artifact))
    assert not artifact.mapping.warnings


@each_block
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_blocks_that_are_quantized_already_keep_their_weights(tmp_path, block, share, layers, form):
    onnx.save(model := block(), source := tmp_path / "float.onnx")
    data, path = samples(model), tmp_path / "quantized.onnx"
    quantize_statically(source, path, data, form, symmetric=True)
    artifact = maptools.compile(path, quantize=8, calibration=data, **QUICK)
    assert artifact.summary.device_mac_share == pytest.approx(share)
    assert not any("got new scales" in warning.message for warning in artifact.mapping.warnings)
    inputs, expected = reference(path, {"x": data[:1]})
    assert_close(maptools.run(artifact, inputs), expected, 0.05)
    maptools.verify(artifact, path)


def dequantized(m, integers, scales, axis):
    return m.op("DequantizeLinear", integers, scales, np.zeros(len(scales), np.int8), axis=axis)


@pytest.mark.parametrize("axis", [0, 1])
def test_weights_on_the_left_keep_scales_that_run_along_their_outputs(tmp_path, axis):
    m = Model()
    integers = m.rng.integers(-50, 50, (4, 6), np.int8)
    scales = np.linspace(0.01, 0.02, integers.shape[axis], dtype=np.float32)
    grid = np.float32(0.04), np.int8(0)
    x = m.op("DequantizeLinear", m.op("QuantizeLinear", m.input((1, 6, 5)), *grid), *grid)
    model = m.build(m.op("MatMul", dequantized(m, integers, scales, axis), x))
    artifact = compared(tmp_path, model, 0.05, quantize=8, calibration=samples(model))
    layer = artifact.mapping.device_graph.operators[-1]
    kept = np.array_equal(artifact.params[layer.config.conv.weights][..., 0, 0], integers)
    warned = any("got new scales" in warning.message for warning in artifact.mapping.warnings)
    assert (kept, warned) == (axis == 0, axis == 1)
