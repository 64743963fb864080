"""A frame that is spilled, run in stages and judged in pieces gets the verdict of a small one."""

import errno
import tempfile

import numpy as np
import onnx
import pytest
from onnx import helper

from maptools.core.errors import DataError
from maptools.sim import compare
from maptools.sim.accuracy import reference, shelf
from tests.networks import EDGE
from tests.onnx_models import Model
from tests.random_graphs import random_chip, random_model
from tests.sim.accuracy.test_compare import altered, scaling, weights_of
from tests.sim.accuracy.test_float_error import HEADS, head, scaled
from tests.sim.subjects import compiled


def shrink(patch):
    patch.setattr(shelf, "_MEMORY_BYTES", 0)
    patch.setattr(shelf, "_PIECE_VALUES", 17)
    patch.setattr(reference, "_VALUES_A_RUN", 1)


def same_when_large(artifact, path):
    small = compare(artifact, path)
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        large = compare(artifact, path)
    assert (large.passed, large.message) == (small.passed, small.message)
    for one, other in zip(large.outputs, small.outputs, strict=True):
        assert (one.error, one.tolerance) == pytest.approx((other.error, other.tolerance))
    return large.passed


@pytest.mark.parametrize("bits", [None, 8])
def test_every_step_is_judged_alike(model, tmp_path, bits):
    artifact = compiled(model, bits)
    assert same_when_large(artifact, model)
    wrong = altered(model, tmp_path, scaling(weights_of(model, 3)[0], 1.5))
    assert not same_when_large(artifact, wrong)


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_are_judged_alike(tmp_path, seed):
    onnx.save(random_model(seed), path := tmp_path / "m.onnx")
    assert same_when_large(compiled(path, [None, 8][seed % 2], chip=random_chip(seed)), path)


@pytest.mark.parametrize("name", ["qdq_int8", "external_data", "nhwc_transposes"])
def test_edge_cases_are_judged_alike(name):
    assert same_when_large(compiled(EDGE / f"{name}.onnx"), EDGE / f"{name}.onnx")


def test_float16_may_round_between_stages(tmp_path, monkeypatch):
    shrink(monkeypatch)
    artifact = compiled(path := EDGE / "float16.onnx")
    assert compare(artifact, path).passed
    wrong = altered(path, tmp_path, scaling(weights_of(path, 0)[0], 1.05))
    assert not compare(artifact, wrong).passed


def test_the_error_of_floats_excuses_the_same(tmp_path):
    path = head(tmp_path / "m.onnx", *HEADS["gelu by erf"])
    artifact = compiled(path)
    assert same_when_large(artifact, path)
    assert not same_when_large(scaled(artifact, "w0", 1.005), path)


@pytest.mark.parametrize("bits", [None, 8])
def test_a_branch_may_read_a_tensor_of_an_earlier_stage(tmp_path, bits):
    m = Model()
    y = m.conv(m.input([1, 2, 4, 4]), 2, 3)
    bodies = {
        name: helper.make_graph(
            [helper.make_node(kind, [y], [name])], name, [], [onnx.ValueInfoProto(name=name)]
        )
        for name, kind in (("then_branch", "Neg"), ("else_branch", "Abs"))
    }
    is_large = m.op("Greater", m.op("ReduceMax", m.conv(y, 3, 3), keepdims=0), np.float32(0))
    path = m.save(tmp_path / "m.onnx", m.op("If", is_large, **bodies))
    assert same_when_large(compiled(path, bits), path)


def test_a_full_disk_is_named(exact, model, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    shrink(monkeypatch)
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(DataError, match="No space left on device; set TMPDIR"):
        compare(exact, model)
