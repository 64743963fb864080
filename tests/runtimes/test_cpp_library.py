"""The C++ loader, its API, its command and its installed package."""

import os
import shutil

import pytest

import maptools
from tests.compatibility.test_version_1 import V1_1
from tests.networks import DIGITS, ROOT
from tests.runtimes.builds import call, documented
from tests.runtimes.vectors import ADC_VECTORS, FOLDER, UNSOUND, artifact_path, each, each_refusal

pytestmark = pytest.mark.runtimes
RELEASED = sorted((V1_1 / "programs").glob("*.cc"))
CASES = [
    "accessors",
    "from_bytes",
    "frames",
    "bad_inputs",
    "host",
    "bus",
    "chip_order",
    "budget",
    "features",
    "pixels",
    "arrays",
    "old_drivers",
    "wrong_drivers",
    "batches",
    "failures",
    "sums",
]


@pytest.mark.parametrize("case", CASES)
def test_api(cpp, case):
    call(cpp / "api_test", FOLDER, case)


def test_a_project_outside_links_the_installed_library(cpp, tmp_path):
    call("cmake", "--install", cpp, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    assert not [path for path in prefix.rglob("*.cmake") if str(ROOT) in path.read_text()]
    project = shutil.copytree(ROOT / "runtimes/cpp/example", tmp_path / "project")
    (project / "main.cc").write_text(documented("cpp"))
    with (project / "CMakeLists.txt").open("a") as lists:
        lists.write(documented("cmake"))
        for source in RELEASED:
            lists.write(f'add_executable({source.stem} "{source}")\n')
            lists.write(f"target_link_libraries({source.stem} PRIVATE maptools::runtime)\n")
    call("cmake", "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", project / "build")

    lines = call(project / "build/logging_driver", artifact_path("residual")).stdout.splitlines()

    steps = list(dict.fromkeys(line.split()[0] for line in lines))
    assert steps == ["reset", "tile", "router", "crossbar", "send", "receive"]
    tiles = maptools.load(artifact_path("residual")).summary.tiles
    for program in ("logging_driver", "driver", "driver_of_1_0"):
        shown = call(project / "build" / program, artifact_path("residual")).stdout
        assert shown.count("\ncrossbar") == tiles
    assert call(project / "build/app", artifact_path("single_tile")).stdout.endswith(
        ": 360 bytes\n"
    )
    for program in ("app", "logging_driver"):
        call(project / "build" / program, artifact_path("packed_copies"))
    call(project / "build/app", artifact_path("gather_cut"))
    lines = call(project / "build/logging_driver", artifact_path("partial_sums")).stdout.split("\n")
    assert [line[:6] for line in lines if "reset" in line] == ["chip 0", "chip 1", "chip 0"]
    assert "chip 1: send 3: 96 partial sums" in lines
    call(prefix / "bin/maptools-runtime", "inspect", artifact_path("residual"))


@pytest.mark.parametrize("quantize", [None, 8])
def test_every_stage_loads(tool, quantize, tmp_path):
    stages = ["import", "dispatch", "quantize", "tile", "place", "route", "deploy", "analyze"]
    options = {"quantize": quantize, "random_calibration": bool(quantize), "place": "reverse-s"}
    for stage in stages if quantize else stages[:2] + stages[3:]:
        maptools.compile(DIGITS / "digits.onnx", stop_after=stage, **options).save(
            tmp_path / "a.pb"
        )
        shown = tool("inspect", tmp_path / "a.pb").stdout
        assert ("layer 0" in shown) == (stage != "import")
        assert ("tile 0,0,0,0" in shown) == (stage in stages[-2:])
        remedy = (
            "finish it" if stage not in stages[-2:] else "--input" if quantize else "--quantize"
        )
        assert remedy in tool("run", tmp_path / "a.pb", status=1).stderr


@each_refusal
def test_refuses(tool, refusal):
    cause = {
        "later_major": "format version 999",
        "unknown_feature": "'never_defined'",
        "altered_weights": "altered",
        "cut_short": "truncated",
        "param_out_of_bounds": "params.tensors[0]",
        "foreign_weights_file": "params.file_name must be",
        "no_version": "no format version",
        "longer_feature": "'quantized_v2'",
        "param_size_wraps": "params.tensors[1].shape",
        "missing_file": "No such file",
        "misnamed_file": "params.file_name must be",
        **dict.fromkeys(["altered_digest", "altered_file"], "altered"),
        **dict.fromkeys(
            ["param_past_the_end", "param_end_wraps", "param_beyond_32_bits"], "reaches past"
        ),
        **dict.fromkeys(["wrong_inline_size", "short_file", "long_file"], "params.size"),
        **dict.fromkeys(["file_size_too_large", "file_size_too_small"], "params.size"),
    }[refusal["name"]]
    message = tool("inspect", FOLDER / refusal["artifact"], status=1).stderr
    assert refusal["artifact"] in message
    assert cause in message


@each("flaw", UNSOUND)
def test_refuses_an_unsound_artifact(tool, flaw):
    message = tool("inspect", FOLDER / flaw["artifact"], status=1).stderr
    assert ": deployment." in message or ": params.tensors[" in message


@each("vector", ADC_VECTORS)
def test_loads_a_vector_for_real_adcs(tool, vector):
    assert "tile" in tool("inspect", FOLDER / vector["artifact"]).stdout


def test_a_weights_file_must_be_there_and_whole(tool, tmp_path):
    folder = shutil.copytree(FOLDER / "weights_file", tmp_path / "copy")
    (weights,) = folder.glob("*.weights")
    (tmp_path / "link.pb").symlink_to(folder / "artifact.pb")
    assert "memory-mapped" in tool("inspect", tmp_path / "link.pb").stdout
    data = weights.read_bytes()
    for spoil, cause in [
        (lambda: weights.write_bytes(data[::-1]), "altered"),
        (lambda: weights.write_bytes(data[:-1]), f"have {len(data) - 1} bytes"),
        (lambda: weights.write_bytes(b""), "have 0 bytes"),
        (weights.unlink, "keep that file beside"),
        (lambda: os.mkfifo(weights), "not a regular file"),
    ]:
        spoil()
        assert cause in tool("inspect", folder / "artifact.pb", status=1).stderr


def test_other_files_are_refused(tool, tmp_path):
    (tmp_path / "empty.pb").touch()
    for path, cause in [
        (tmp_path / "empty.pb", "it is empty"),
        (tmp_path / "absent.pb", "No such file"),
        (tmp_path, "not a regular file"),
        (DIGITS / "digits.onnx", "Maptools artifact"),
    ]:
        assert cause in tool("inspect", path, status=1).stderr


def test_inspect_prints_no_control_characters(tool, tmp_path):
    artifact = maptools.load(artifact_path("segments"))
    artifact.mapping.host_graph.operators[0].op.name = "a\x1b[2J\x9b\nü"
    artifact.save(tmp_path / "a.pb")
    shown = tool("inspect", tmp_path / "a.pb").stdout.splitlines()
    assert "host operator a?[2J??ü: Gather, segment 0" in shown
    assert "schedule: device/0 host/0 device/1" in shown
    assert "input x: FLOAT32 1x2x4x4" in shown


def test_inspect_shows_regions_and_packs(tool):
    shown = tool("inspect", artifact_path("packed_copies")).stdout
    assert ", region 6x8 from row 4 and column 7, pack 2x3\n" in shown


def test_inspect_shows_programs_and_cuts(tool):
    shown = tool("inspect", artifact_path("partial_sums")).stdout
    assert "program 2: chip 0, phase 1\nbatch: 1\n" in shown
    assert " of cut/0/0/sums2, cut PARTIAL_SUMS\n" in shown
    assert " in program 1: 4 to 3 channels, CONV, sums from bridge 3, sums to bridge 4\n" in shown


def test_the_command_names_what_is_wrong_and_keeps_old_output(tool, tmp_path):
    artifact, folder, old = artifact_path("single_tile"), FOLDER / "single_tile", tmp_path / "old"
    old.write_text("old")
    given = ["--input", "0", folder / "bridge0.bin"]
    for words, cause in [
        ([], "'0' is missing"),
        (["--input", "0", folder / "input0.bin"], "has 240 bytes, and '0' needs 60"),
        (["--input", "0", tmp_path / "absent"], "cannot read"),
        ([*given, "--input", "7", old], "'7' is not an input"),
        ([*given, "--output", "7", old], "'7' is not an output"),
    ]:
        assert cause in tool("run-device", artifact, *words, "--output", 1, old, status=1).stderr
    failed = tool("run-device", artifact, *given, "--output", 1, tmp_path / "no/out", status=1)
    assert "cannot write" in failed.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    for words in [[], ["run"], ["fly", artifact], ["run", artifact, "--input", "x"]]:
        assert "Usage" in tool(*words, status=2).stderr
    assert "Usage" in tool("--help").stdout
