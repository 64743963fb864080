"""Mutated artifacts, chip files and models through the commands give only our own errors."""

import os

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from google.protobuf.json_format import MessageToJson

import maptools
from maptools.cli.app import group
from tests.mutation import byte_mutants, field_mutants
from tests.networks import DIGITS, EDGE
from tests.onnx_models import reference

MUTANTS = int(os.environ.get("MAPTOOLS_MUTANTS", "40"))
MODEL = EDGE / "pool_after_add.onnx"
QUICK = ["--effort", "low"]


def statuses(files, commands):
    """Run each command on each mutant, and return the exit statuses seen."""
    seen = set()
    for description in files:
        for words in commands:
            result = CliRunner().invoke(group, list(map(str, words)))
            if not isinstance(result.exception, maptools.MaptoolsError | SystemExit | None):
                raise AssertionError(f"{words[0]} on {description}") from result.exception
            seen.add(result.exit_code)
    return seen


def written(path, message, parts=None):
    for description, mutant in field_mutants(message, MUTANTS, parts=parts):
        path.write_bytes(mutant.SerializeToString())
        yield description
    for description, mutant in byte_mutants(message.SerializeToString(), MUTANTS // 4):
        path.write_bytes(mutant)
        yield description


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (MODEL, {}),
        (MODEL, {"quantize": 8, "random_calibration": True}),
        (EDGE / "host_op_between_convs.onnx", {"stop_after": "import"}),
        (EDGE / "concat_then_add.onnx", {"stop_after": "dispatch"}),
        (MODEL, {"stop_after": "place"}),
    ],
    ids=["float", "quantized", "imported", "dispatched", "placed"],
)
def test_mutated_artifacts(tmp_path, model, options):
    path, inputs, out = tmp_path / "a.pb", tmp_path / "in.npz", tmp_path / "out"
    np.savez(inputs, **reference(model)[0])
    message = maptools.compile(model, xbar="32x4", effort="low", **options).to_message()
    commands = [
        ["verify", path],
        ["inspect", path],
        ["inspect", path, "--json"],
        ["inspect", path, "--tile", "0,0,0,0"],
        ["run", path, "-i", inputs, "-o", out.with_suffix(".npz")],
        ["compile", path, "-o", out.with_suffix(".pb")],
        ["convert", path, "-o", out.with_suffix(".json")],
        ["report", path, "-o", out.with_suffix(".html")],
    ]
    assert statuses(written(path, message), commands) == {0, 1}


@pytest.mark.parametrize("model", [DIGITS / "digits.onnx", EDGE / "resize_scales.onnx"], ids=str)
def test_mutated_models(tmp_path, model):
    path = tmp_path / "m.onnx"
    commands = [["compile", path, "-o", tmp_path / "out.pb", "--fc", "device", *QUICK]]
    assert statuses(written(path, onnx.load(model)), commands) == {0, 1}


def test_mutated_chips(tmp_path):
    path = tmp_path / "chip.json"
    chip = maptools.load_chip({"mesh": "5x5", "crossbar": "32x4", "dead_tiles": [[1, 1]]})

    def files():
        for description, mutant in field_mutants(chip, MUTANTS):
            path.write_text(MessageToJson(mutant))
            yield description

    commands = [["compile", MODEL, "-o", tmp_path / "out.pb", "--chip", path, *QUICK]]
    assert statuses(files(), commands) == {0, 1}
