"""Recorded shapes are those that onnxruntime produces, also where ONNX infers others."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper

from maptools.core.errors import ModelError
from maptools.core.tensors import static_shape
from maptools.frontend import import_model
from tests.frontend.checks import check_import, ints, op_types, save
from tests.onnx_models import Model, reference

CASES = int(os.environ.get("MAPTOOLS_FUZZ_CASES", "150"))
MICROSOFT = "com.microsoft"


def output_shape(imported):
    return static_shape(imported.graph.outputs[0])


def random_window(rng):
    """Return a model of one Conv, pool or Resize with random settings, valid or not."""

    def some(low, high, count):
        return rng.integers(low, high + 1, count).tolist()

    def maybe(chance=0.5):
        return rng.random() < chance

    model, rank = Model(opset=int(rng.integers(7, 24))), int(rng.choice([1, 2, 2, 3]))
    x = model.input([1, 2, *some(1, 9, rank)])
    op_type = str(
        rng.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool", "Resize"])
    )
    if op_type == "Resize":
        scales = np.float32([1, 1, *rng.choice([0.3, 0.6, 0.7, 1, 1.1, 4 / 3, 5 / 3, 2, 3], rank)])
        mode = str(rng.choice(["nearest", "linear"]))
        if model.opset < 9:
            return model, model.op("Upsample", x, scales=scales.tolist(), mode=mode)
        if model.opset < 11:
            return model, model.op(
                "Upsample" if model.opset == 9 else op_type, x, scales, mode=mode
            )
        if model.opset < 18 or maybe():
            return model, model.op(op_type, x, np.float32([]), scales, mode=mode)
        policy = str(rng.choice(["stretch", "not_larger", "not_smaller"]))
        settings = {"axes": list(range(2, 2 + rank)), "keep_aspect_ratio_policy": policy}
        return model, model.op(op_type, x, "", "", ints(*some(1, 12, rank)), **settings)
    kernel = some(1, 4, rank)
    settings = {"kernel_shape": kernel, "strides": some(1, 4, rank)}
    if maybe(0.3):
        settings["dilations"] = some(1, 3, rank)
    if maybe(0.4):
        settings["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
    if maybe(0.1 if "auto_pad" in settings else 0.7):
        settings["pads"] = some(0, 2 if maybe() else 1, 2 * rank)
    if "Pool" in op_type:
        return model, model.op(op_type, x, **settings, **({"ceil_mode": 1} if maybe() else {}))
    if op_type == "ConvTranspose" and maybe(0.4):
        settings["output_padding"] = some(0, 2, rank)
    if op_type == "ConvTranspose" and maybe(0.3):
        settings["output_shape"] = [1, 2][: 2 * maybe(0.2)] + some(1, 14, rank)
    return model, model.op(op_type, x, model.random(2, 2, *kernel), **settings)


@pytest.mark.parametrize("first_seed", [0, 1_000_000])
def test_random_windows_import_exactly_when_onnxruntime_runs_them(tmp_path, first_seed):
    ran = 0
    for seed in range(first_seed, first_seed + CASES):
        model, y = random_window(np.random.default_rng(seed))
        path = save(model, tmp_path, y)
        try:
            reference(path)
        except Exception:
            with pytest.raises(ModelError, match=f"operator '{model.nodes[0].name}'"):
                import_model(path)
        else:
            check_import(path)
            ran += 1
    assert CASES / 3 < ran < CASES


@pytest.mark.parametrize("opset", [10, 13, 19, 22])
def test_a_last_window_that_would_start_in_the_padding_is_dropped(tmp_path, opset):
    model = Model(opset)
    x = model.input([1, 2, 5, 5])
    pool = model.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    imported = check_import(save(model, tmp_path, model.conv(pool, 2, 3)))
    assert output_shape(imported) == (1, 3, 3, 3)


def test_a_pool_too_large_to_try_still_gets_its_true_shape(tmp_path):
    model = Model(13)
    x = model.input([1, 64, 2001, 2001])
    y = model.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    assert output_shape(import_model(save(model, tmp_path, y))) == (1, 64, 1001, 1001)


def test_a_resize_too_large_to_try_still_gets_its_true_shape(tmp_path):
    model = Model(13)
    y = model.op("Resize", model.input([1, 64, 1000, 2000]), "", np.float32([1, 1, 0.7, 1.5]))
    assert output_shape(import_model(save(model, tmp_path, y))) == (1, 64, 700, 3000)


def test_a_conv_transpose_too_large_to_try_still_gets_its_true_shape(tmp_path):
    model = Model(13)
    x, weights = model.input([1, 64, 1000, 1000]), model.random(64, 16, 3, 3)
    y = model.op("ConvTranspose", x, weights, strides=[2, 2], auto_pad="SAME_UPPER", group=2)
    assert output_shape(import_model(save(model, tmp_path, y))) == (1, 32, 2000, 2000)


def test_stored_shapes_are_not_believed(tmp_path):
    model = Model()
    hidden = model.conv(model.input([1, 3, "h", "w"]), 3, 4)

    def add_stale_shapes(message):
        stale = [1, 4, 99, 99]
        message.graph.value_info.append(helper.make_tensor_value_info(hidden, 1, stale))
        output = message.graph.output[0]
        output.CopyFrom(helper.make_tensor_value_info(output.name, 1, stale))

    path = save(model, tmp_path, model.op("Relu", hidden), edit=add_stale_shapes)
    graph = import_model(path, {"x": [1, 3, 6, 7]}).graph
    assert {static_shape(info) for info in (*graph.tensors, *graph.outputs)} == {(1, 4, 6, 7)}


def test_convs_after_contrib_operators_have_shapes(tmp_path):
    model = Model(13)
    x = model.input(["N", 4, 8, 8])
    x = model.op("FusedConv", x, model.random(6, 4, 3, 3), activation="Relu", domain=MICROSOFT)
    x = model.op("QuickGelu", x, domain=MICROSOFT)
    imported = check_import(save(model, tmp_path, model.conv(x, 6, 2), domains=[MICROSOFT]))
    assert output_shape(imported) == (1, 2, 6, 6)


def test_a_conv_after_max_unpool_has_a_shape(tmp_path):
    model = Model(13)
    x, window = model.input([1, 2, 7, 7]), {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled, indices = model.op("MaxPool", x, outputs=2, **window)
    y = model.op("MaxUnpool", pooled, indices, model.op("Shape", x), **window)
    assert output_shape(check_import(save(model, tmp_path, model.conv(y, 2, 3)))) == (1, 3, 7, 7)


@pytest.mark.parametrize("contrib", [False, True])
def test_sizes_that_depend_on_data_stay_unknown(tmp_path, contrib):
    model = Model()
    flat = model.op("Reshape", model.op("Round", model.input([1, 2, 4, 4])), ints(-1))
    if contrib:
        y = model.op("Unique", flat, outputs=3, domain=MICROSOFT)[0]
    else:
        y = model.op("NonZero", flat)
    path = save(model, tmp_path, model.op("Abs", y), domains=[MICROSOFT])
    assert output_shape(check_import(path, static=False)) is None


def test_a_reshape_to_sizes_from_data_stays_unknown(tmp_path):
    model = Model()
    x, sizes = model.input([2, 6]), model.input([2], "sizes", onnx.TensorProto.INT64)
    path = save(model, tmp_path, model.op("Reshape", x, sizes))
    feeds = {"x": model.random(2, 6), "sizes": ints(3, 4)}
    assert output_shape(check_import(path, feeds=feeds, static=False)) is None


def test_an_unused_output_of_a_pool_is_dropped(tmp_path):
    model = Model()
    y, _ = model.op("MaxPool", model.input([1, 2, 4, 4]), outputs=2, kernel_shape=[2, 2])
    imported = check_import(save(model, tmp_path, y))
    assert (op_types(imported), imported.graph.operators[0].outputs) == (["MaxPool"], [y])
