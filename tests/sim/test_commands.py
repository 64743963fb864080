import json

import numpy as np
import pytest
from PIL import Image

from maptools.sim import run
from tests.command import maptools
from tests.networks import DIGITS
from tests.sim.subjects import digits, digits_test_set, same


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    artifact, path = digits(quantize=8), tmp_path_factory.mktemp("commands") / "digits.pb"
    artifact.save(path)
    return artifact, path


def test_run_writes_outputs_and_a_trace(saved, tmp_path):
    (artifact, path), x = saved, digits_test_set()[0][:3]
    source, output, trace = (tmp_path / name for name in ("in ü.npz", "out", "trace.npz"))
    np.savez(source, input=x.astype(np.float64))
    done = maptools(
        "run", path, "--input", source, "--output", output, "--analog", "--trace", trace
    )
    assert same(dict(np.load(output)), run(artifact, x, analog=True))
    assert "warning" not in done.stderr
    vectors = np.load(trace)
    assert (vectors["tile/0,0,0,0/cast0"].shape, vectors["bridge/0"].dtype) == (
        (3, 16, 16, 1),
        "i1",
    )


def test_a_damaged_artifact_runs_with_a_warning(saved, tmp_path):
    artifact, path = saved[0].copy(), tmp_path / "damaged.pb"
    artifact.mapping.deployment.tiles[0].config.xbar_icfg.runs.pop()
    artifact.save(path)
    np.save(source := tmp_path / "in.npy", digits_test_set()[0][0])
    done = maptools("run", path, "--input", source, "--output", tmp_path / "out.npz")
    assert "damaged.pb does not verify" in done.stderr


def test_run_refuses_wrong_input_and_loses_nothing(saved, tmp_path):
    source, output = tmp_path / "in.npz", tmp_path / "out.npz"
    np.savez(source, input=np.zeros((1, 16, 16, 1)))
    output.write_text("old")
    done = maptools("run", saved[1], "--input", source, "--output", output, status=1)
    assert all(words in done.stderr for words in ("in.npz", "[N, 1, 16, 16]", "channels-last"))
    assert output.read_text() == "old"
    done = maptools("run", saved[1], "--input", source, "--output", source, status=1)
    assert "also an input" in done.stderr


def test_eval_prints_json_and_wants_labels(saved):
    result = json.loads(maptools("eval", saved[1], "--data", DIGITS / "test.npz", "--json").stdout)
    assert result["samples"] == 600
    assert 0.983 <= result["top1"] <= result["top5"] <= 1
    done = maptools("eval", saved[1], "--data", DIGITS / "calibration.npz", status=1)
    assert "has no labels" in done.stderr


def test_eval_takes_a_folder_for_each_class(saved, tmp_path):
    x, y = (part[:100] for part in digits_test_set())
    least, span = x.min(), np.ptp(x)
    for index, (image, label) in enumerate(zip(x, y, strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        pixels = np.rint((image[0] - least) / span * 255).astype(np.uint8)
        Image.fromarray(pixels).save(tmp_path / str(label) / f"{index}.png")
    flags = "--mean", -least / span, "--std", 1 / span, "--against", DIGITS / "digits.onnx"
    lines = maptools("eval", saved[1], "--data", tmp_path, *flags).stdout.splitlines()
    assert float(lines[1].split()[1].rstrip("%")) >= 95
    assert "the model" in lines[1]
    assert " dB " in lines[-1]
