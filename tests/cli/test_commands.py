import json
import os
import pty
import re
import shutil
import subprocess
import termios

import numpy as np
import onnx
import pytest

import maptools as library
from maptools.v1.summary_pb2 import Summary
from tests.command import BIN, maptools
from tests.networks import DIGITS, EDGE
from tests.onnx_models import Model, assert_close, reference

MODEL = DIGITS / "digits.onnx"


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    path = tmp_path_factory.mktemp("mein ordner ü") / "ziffern ü.pb"
    done = maptools("compile", MODEL, "-o", path, "--xbar", "144×16", "--place", "Reverse-S")
    for word in ("tiles", "utilization", "hop load", "its bound", "on the host", "1 Gemm"):
        assert word in done.stdout
    return path


def test_compile_gives_the_librarys_bytes(artifact):
    expected = library.compile(MODEL, xbar=(144, 16), place="reverse-s")
    assert artifact.read_bytes() == expected.to_bytes()


def test_verify_and_run(artifact, tmp_path):
    assert "matches" in maptools("verify", artifact, "--against", MODEL).stdout
    inputs, expected = reference(MODEL, batch=2)
    np.savez(tmp_path / "in.npz", **inputs)
    maptools("run", artifact, "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz")
    assert_close(dict(np.load(tmp_path / "out.npz")), expected)
    assert_close(library.run(artifact, inputs), expected)


def test_a_damaged_artifact_fails_verify_and_run_says_so(artifact, tmp_path):
    damaged = library.load(artifact)
    damaged.mapping.deployment.tiles[0].config.op.act.mode = 6
    damaged.save(tmp_path / "bad.pb")
    assert "(0, 0, 0, 0)" in maptools("verify", tmp_path / "bad.pb", status=1).stderr
    np.savez(tmp_path / "in.npz", **reference(MODEL)[0])
    done = maptools("run", "bad.pb", "--input", "in.npz", "--output", "out.npz", cwd=tmp_path)
    assert "does not verify" in done.stderr


def test_inspect_json_is_the_summary_with_its_zeros(tmp_path):
    library.compile(EDGE / "conv_only.onnx").save(tmp_path / "a.pb")
    summary = json.loads(maptools("inspect", tmp_path / "a.pb", "--json").stdout)
    # A float mapping has no measured signal, and 0 dB would be a result.
    assert set(summary) == {f for f in Summary.DESCRIPTOR.fields_by_name if "snr_db" not in f}
    assert (summary["tiles"], summary["hop_load"], summary["host_operators"]) == (1, 0, 0)
    assert all(isinstance(value, int | float) for value in summary.values())


def test_inspect_shows_host_operators_and_tiles(artifact):
    assert "--fc device" in maptools("inspect", artifact).stdout
    assert "packet_table" in maptools("inspect", artifact, "--tile", "0,0,0,0").stdout
    shown = json.loads(maptools("inspect", artifact, "--tile", "1,0,0,0", "--json").stdout)
    assert shown["tile"]["position"] == shown["router"]["position"]
    assert (
        "no tile (9, 9, 9, 9)"
        in maptools("inspect", artifact, "--tile", "9,9,9,9", status=1).stderr
    )


def test_convert_goes_round(artifact, tmp_path):
    source = artifact
    for name in ("a.json", "a.txtpb", "a.pb"):
        maptools("convert", source, "-o", tmp_path / name)
        source = tmp_path / name
    assert source.read_bytes() == artifact.read_bytes()


def test_a_host_segment_exports_as_a_model_that_runs(artifact, tmp_path):
    (path,) = maptools("export-host", artifact, "-o", tmp_path).stdout.splitlines()
    onnx.checker.check_model(path, full_check=True)
    assert reference(path)[1]["logits"].shape == (1, 10)


def test_chip_prints_a_chip_file(tmp_path):
    (tmp_path / "basic.json").write_text(maptools("chip", "basic").stdout)
    assert library.load_chip(tmp_path / "basic.json") == library.load_chip("basic")


def test_the_error_for_a_dynamic_size_shows_the_flag_that_works(tmp_path):
    model = Model()
    model.save(tmp_path / "m.onnx", model.conv(model.input(["n", 3, "h", "w"], "a=b"), 3, 2))
    refused = maptools("compile", "m.onnx", "-o", "m.pb", cwd=tmp_path, status=1)
    assert "--input-shape a=b=1x3x" in refused.stderr
    maptools("compile", "m.onnx", "-o", "m.pb", "--input-shape", "a=b=1x3x9x7", cwd=tmp_path)
    assert library.load(tmp_path / "m.pb").mapping.deployment.outputs[0].shape.sizes == [1, 2, 9, 7]


def test_names_from_a_model_cannot_steer_the_terminal(tmp_path):
    model = Model()
    model.save(tmp_path / "m.onnx", model.op("Abs", model.input([1, 3]), name="\x1b[2Jü\n"))
    library.compile(tmp_path / "m.onnx").save(tmp_path / "m.pb")
    assert "\\x1b[2Jü\\n" in maptools("inspect", tmp_path / "m.pb").stdout
    narrow = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert "Abs" in maptools("inspect", tmp_path / "m.pb", env=narrow).stdout


@pytest.mark.parametrize(
    ("content", "name", "flags", "said"),
    [
        (b"not a model", "m.onnx", [], "ONNX"),
        (b"", "m.pb", [], "empty"),
        (None, "m.onnx", [], "No such file"),
        (MODEL.read_bytes(), "m.onnx", ["--mesh", "1x2"], "tiles"),
        (MODEL.read_bytes(), "m.onnx", ["--xbar", "0x4"], "crossbar.rows"),
        (MODEL.read_bytes(), "m.onnx", ["--quantize", "8"], "--calibration"),
    ],
    ids=["not onnx", "empty", "missing", "mesh", "crossbar", "no data"],
)
def test_a_refusal_names_the_cause_and_leaves_the_output(tmp_path, content, name, flags, said):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    (tmp_path / "out.pb").write_bytes(b"earlier")
    assert said in maptools("compile", name, "-o", "out.pb", *flags, cwd=tmp_path, status=1).stderr
    assert (tmp_path / "out.pb").read_bytes() == b"earlier"


def test_the_model_is_never_overwritten(tmp_path):
    (tmp_path / "m.onnx").write_bytes(MODEL.read_bytes())
    maptools("compile", "m.onnx", "-o", "./m.onnx", cwd=tmp_path, status=1)
    assert (tmp_path / "m.onnx").read_bytes() == MODEL.read_bytes()


@pytest.mark.parametrize(
    "words", [["compile"], ["fly"], ["compile", "m", "-o", "o", "--xbar", "4"]]
)
def test_wrong_usage_exits_with_2(words):
    assert "Usage:" in maptools(*words, status=2).stderr


def test_a_terminal_gets_progress_on_stderr(tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    words = [BIN / "maptools", "compile", MODEL, "-o", tmp_path / "a.pb", "--stop-after", "tile"]
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    shown = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"dispatch" in shown


def test_demo(tmp_path):
    shown = maptools("demo", cwd=tmp_path).stdout
    assert "98.83%" in shown
    rates = re.findall(r"^with.* ([\d,.]+)$", shown, re.MULTILINE)
    plain, same_mesh, larger_mesh = (float(rate.replace(",", "")) for rate in rates)
    assert plain < same_mesh < larger_mesh
    for name in ("digits.pb", "digits.html", "digits-replicated.pb", "digits-replicated.html"):
        assert f"maptools-demo/{name}" in shown
        assert (tmp_path / "maptools-demo" / name).stat().st_size


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ("chip.json", "also an input"),
        ("external_data.onnx.data", "also an input"),
        ("other.onnx", "not an ONNX model"),
        ("chip.json/out.pb", "not a folder"),
        ("x" * 300, "too long"),
    ],
    ids=["chip", "weights", "a model", "under a file", "long"],
)
def test_a_bad_output_is_refused_before_the_work(tmp_path, output, said):
    for name in ("external_data.onnx", "external_data.onnx.data"):
        shutil.copy(EDGE / name, tmp_path)
    shutil.copy(MODEL, tmp_path / "other.onnx")
    # Compiling would be refused too, in other words.
    (tmp_path / "chip.json").write_text('{"mesh": "1x1", "crossbar": "4x1"}')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    words = ["compile", "external_data.onnx", "--chip", "chip.json", "-o", output]
    assert said in maptools(*words, cwd=tmp_path, status=1).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_trace_that_cannot_be_written_leaves_the_output(artifact, tmp_path):
    np.savez(tmp_path / "in.npz", **reference(MODEL)[0])
    (tmp_path / "out.npz").write_bytes(b"earlier")
    maptools(
        "run", artifact, "-i", "in.npz", "-o", "out.npz", "--trace", ".", cwd=tmp_path, status=1
    )
    assert (tmp_path / "out.npz").read_bytes() == b"earlier"


def test_a_model_may_come_through_a_pipe(tmp_path):
    words = [BIN / "maptools", "compile", "/dev/stdin", "-o", tmp_path / "a.pb"]
    subprocess.run([*words, "--stop-after", "import"], input=MODEL.read_bytes(), check=True)
    assert library.load(tmp_path / "a.pb") == library.compile(MODEL, stop_after="import")


def test_a_device_is_not_read():
    assert "a device" in maptools("verify", "/dev/zero", status=1).stderr


def test_a_full_or_closed_stream_gives_no_traceback(artifact):
    def shell(line):
        words = ["sh", "-c", f'"$0" {line}', BIN / "maptools", artifact]
        return subprocess.run(words, capture_output=True, text=True, check=False)

    full = shell('inspect "$1" >/dev/full')
    assert (full.returncode, full.stderr) == (1, "error: [Errno 28] No space left on device\n")
    assert "is sound" in shell('verify "$1" 2>&-').stdout


def test_inspect_warns_of_a_summary_that_an_edit_outdated(artifact, tmp_path):
    assert not maptools("inspect", artifact).stderr
    edited = library.load(artifact)
    assert library.inspect(edited) == library.inspect(artifact)
    edited.mapping.layout.mesh.width += 1
    edited.save(tmp_path / "a.pb")
    assert "was edited" in maptools("inspect", tmp_path / "a.pb", "--json").stderr


def test_a_text_artifact_may_be_utf16(artifact, tmp_path):
    library.convert(library.load(artifact), tmp_path / "a.json")
    (tmp_path / "a.json").write_text((tmp_path / "a.json").read_text(), "utf-16")
    assert library.load(tmp_path / "a.json") == library.load(artifact)


def test_a_slow_rate_and_a_fixed_batch_are_spelt_out(tmp_path):
    model = Model()
    model.save(tmp_path / "m.onnx", model.conv(model.input([4, 2, 5, 5]), 2, 2))
    chip = {"timing": {"array_read_seconds": 1}}
    library.compile(tmp_path / "m.onnx", chip=chip).save(tmp_path / "m.pb")
    shown = maptools("inspect", tmp_path / "m.pb").stdout
    assert f"{1 / (4 * 25 * 8)} frames/s" in shown
    assert "4 images a frame" in shown
    assert "100 values an image" in shown
    library.report(tmp_path / "m.pb", tmp_path / "m.html")
    assert "A frame is 4 images" in (tmp_path / "m.html").read_text()


def test_a_default_compile_says_what_replication_would_reach(tmp_path):
    model = Model()
    path = model.save(tmp_path / "m.onnx", model.conv(model.input([1, 2, 5, 8]), 2, 2))
    words = "compile", path, "-o", tmp_path / "m.pb", "--xbar", "32x2", "--mesh", "2x2"
    words += "--set", "timing.array_read_seconds=1e-4"
    # 40 pixels on four tiles, at 0.8 ms each.
    assert "--replicate would reach up to 125.0 frames/s" in maptools(*words).stdout
    shown = maptools(*words, "--replicate").stdout
    assert "would reach" not in shown
    for text in (
        "125.0 frames/s",
        "10 an image on the busiest crossbar",
        "1 layer copied, 0 packed",
    ):
        assert text in shown


def test_an_analog_run_says_that_a_stripped_artifact_has_no_noise(tmp_path):
    model = EDGE / "conv_only.onnx"
    stripped = library.compile(model, quantize=8, random_calibration=True)
    stripped.mapping.ClearField("chip")
    stripped.save(tmp_path / "a.pb")
    np.savez(tmp_path / "in.npz", **reference(model)[0])
    done = maptools("run", "a.pb", "-i", "in.npz", "-o", "out.npz", "--analog", cwd=tmp_path)
    assert "none of its cells' errors" in done.stderr


def test_a_weights_file_is_never_overwritten(artifact, tmp_path):
    library.load(artifact).save(tmp_path / "a.pb", inline_limit=0)
    (weights,) = tmp_path.glob("*.weights")
    for words in (["run", "a.pb", "-i", "in.npz"], ["compile", "a.pb"]):
        assert "also an input" in maptools(*words, "-o", weights, cwd=tmp_path, status=1).stderr


def test_errors_name_the_file_and_a_model_in_an_artifacts_place(artifact, tmp_path):
    with pytest.raises(library.MaptoolsError, match=r"ONNX model.*compile it first"):
        library.verify(MODEL)
    damaged = library.load(artifact)
    damaged.mapping.ctg.tiles.pop()
    damaged.save(tmp_path / "bad.pb")
    for verb in (library.verify, library.compile):
        with pytest.raises(library.MaptoolsError, match=r"bad\.pb: verification failed"):
            verb(tmp_path / "bad.pb")
