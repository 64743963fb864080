"""The command, its refusals, and what it does to a folder."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import maptools
from maptools.core.errors import (
    ArtifactError,
    DataError,
    FileError,
    OptionError,
    VerificationError,
)
from tests.command import maptools as command
from tests.export.subjects import HOSTILE_NAMES, case, contents, with_names
from tests.onnx_models import Model
from tests.verify.subjects import INPUTS, compiled, stripped


def test_the_command_writes_what_the_function_does(tmp_path):
    artifact, inputs = case("plain")
    stripped(artifact).save(tmp_path / "a.pb")
    np.savez(tmp_path / "x.npz", **inputs)
    (tmp_path / "out").mkdir()
    words = "export", "../a.pb", "-o", ".", "-i", "../x.npz", "--tile", "0,0,0,0"
    done = command(*words, cwd=tmp_path / "out")
    assert "warning: the part packets is left out" in done.stderr
    assert "golden/" in done.stdout
    assert "use --replace" in command(*words, cwd=tmp_path / "out", status=1).stderr
    again = command(*words, "--replace", "--chip", "default", cwd=tmp_path / "out")
    assert "left out" not in again.stderr
    maptools.export(artifact, tmp_path / "same", inputs=inputs, tiles=[(0, 0, 0, 0)])
    assert contents(tmp_path / "out") == contents(tmp_path / "same")


def test_a_float_artifact_gives_its_routers_and_packets(tmp_path):
    manifest = maptools.export(compiled(), tmp_path / "a")
    assert manifest["parts"] == ["routers", "packets"]
    assert [note.count("not quantized") for note in manifest["notes"]] == [1, 1]
    for keywords in ({"parts": "cells"}, {"parts": "tiles"}, {"inputs": INPUTS}):
        with pytest.raises(ArtifactError, match="not quantized"):
            maptools.export(compiled(), tmp_path / "b", **keywords)


def test_a_model_without_tiles_gives_empty_tables(tmp_path):
    m = Model()
    path = m.save(tmp_path / "m.onnx", m.op("Softmax", m.input([1, 4])))
    artifact = maptools.compile(path, quantize=8, random_calibration=True)
    manifest = maptools.export(artifact, tmp_path / "a", inputs=np.ones((1, 4)))
    assert (manifest["tiles"], manifest["packets"]["count"]) == ({}, 0)


def test_an_unsound_or_unfinished_artifact_is_refused(tmp_path):
    for artifact in (compiled(True), stripped(compiled(True))):
        artifact.mapping.deployment.routers[0].packet_table[0].virtual_channel += 9
        with pytest.raises(VerificationError):
            maptools.export(artifact, tmp_path / "a")
    with pytest.raises(ArtifactError, match="needs the deploy stage"):
        maptools.export(compiled(stop_after="route"), tmp_path / "a")
    uncalibrated = compiled(True, stop_after="deploy")
    with pytest.raises(ArtifactError, match="no steps yet"):
        maptools.export(uncalibrated, tmp_path / "a", inputs=INPUTS)
    assert not list(tmp_path.iterdir())
    manifest = maptools.export(uncalibrated, tmp_path, inputs=INPUTS, arithmetic="exact")
    assert manifest["parts"] == ["routers", "cells", "golden", "packets"]


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"parts": "cell"}, OptionError, "did you mean 'cells'"),
        ({"parts": []}, OptionError, "choose from"),
        ({"parts": 3}, OptionError, "choose from"),
        ({"parts": "codes"}, OptionError, "need `inputs`"),
        ({"parts": "cells", "inputs": INPUTS}, OptionError, "no other reads it"),
        ({"parts": "codes", "inputs": INPUTS, "arithmetic": "exact"}, OptionError, "no codes"),
        ({"arithmetic": "analog"}, OptionError, "no use without"),
        ({"parts": "routers", "tiles": [(0, 0, 0, 0)]}, OptionError, "no use for routers"),
        ({"arithmetic": "ideal"}, OptionError, "unknown"),
        ({"tiles": [(99, 0, 0, 0)]}, OptionError, "there is no tile"),
        ({"tiles": (0, 0, 0, 0)}, OptionError, "expected a list"),
        ({"inputs": np.zeros(3)}, DataError, "shape"),
        ({"inputs": INPUTS, "arithmetic": "analog"}, ArtifactError, "stripped of its chip"),
    ],
)
def test_wrong_arguments_are_refused(tmp_path, keywords, error, message):
    with pytest.raises(error, match=message):
        maptools.export(stripped(compiled(True)), tmp_path / "a", **keywords)
    assert not list(tmp_path.iterdir())


def test_only_an_earlier_export_is_replaced(tmp_path):
    artifact, out = compiled(True), tmp_path / "out"
    maptools.export(artifact, out, inputs=INPUTS)
    (out / "cells" / "mine.txt").write_text("kept")
    before = contents(out)
    with pytest.raises(FileError, match=r"'cells/mine\.txt', which no export wrote"):
        maptools.export(artifact, out, replace=True)
    with pytest.raises(FileError, match="not empty"):
        maptools.export(artifact, out / "cells", replace=True)
    with pytest.raises(FileError, match="not a folder"):
        maptools.export(artifact, out / "packets.csv", replace=True)
    with pytest.raises(FileError, match="cannot export to"):
        maptools.export(artifact, out / "packets.csv" / "below")
    assert contents(out) == before
    (out / "cells" / "mine.txt").unlink()
    maptools.export(artifact, out, parts="packets", replace=True)
    assert sorted(path.name for path in out.iterdir()) == ["manifest.json", "packets.csv"]


@pytest.mark.parametrize("text", ["", "[]", '{"files": {}}', '{"format": "other", "files": {}}'])
def test_another_tools_manifest_is_kept(tmp_path, text):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(FileError, match="not empty"):
        maptools.export(compiled(), tmp_path, replace=True)


def test_an_interrupted_export_leaves_things_as_they_were(tmp_path):
    def interrupt(task, done, total):
        if task == "writing golden streams" and done == 3:
            raise KeyboardInterrupt

    artifact = compiled(True)
    with pytest.raises(KeyboardInterrupt):
        maptools.export(artifact, tmp_path / "new" / "out", inputs=INPUTS, progress=interrupt)
    assert not list(tmp_path.iterdir())
    maptools.export(artifact, tmp_path)
    before = contents(tmp_path), sorted(tmp_path.iterdir())
    with pytest.raises(KeyboardInterrupt):
        maptools.export(artifact, tmp_path, inputs=INPUTS, progress=interrupt, replace=True)
    assert (contents(tmp_path), sorted(tmp_path.iterdir())) == before


@pytest.mark.parametrize("failing", [0, 1, 2, 5])
def test_a_failed_move_brings_the_earlier_export_back(tmp_path, monkeypatch, failing):
    artifact, rename, calls = compiled(), Path.rename, iter(range(99))
    maptools.export(artifact, tmp_path, parts="packets")
    before = contents(tmp_path)

    def flaky(path, target):
        if next(calls) == failing:
            raise OSError(28, "No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", flaky)
    with pytest.raises(FileError, match="No space left"):
        maptools.export(artifact, tmp_path, parts="routers", replace=True)
    assert contents(tmp_path) == before


def test_names_from_the_model_stay_text(tmp_path):
    artifact, inputs = with_names(tmp_path / "m.onnx", HOSTILE_NAMES)
    plain, same = with_names(tmp_path / "m.onnx", [f"n{n}" for n in range(len(HOSTILE_NAMES))])
    maptools.export(artifact, tmp_path / "deep" / "er" / "a", inputs=inputs)
    maptools.export(plain, tmp_path / "b", inputs=same)
    files, usual = contents(tmp_path / "deep"), contents(tmp_path / "b")
    assert all(re.fullmatch(r"er/a/[a-z0-9_/]+\.[a-z]+", name) for name in files)
    assert all(data.isascii() for data in files.values())
    changed = {name for name, data in usual.items() if files.pop(f"er/a/{name}") != data}
    assert (changed, files) == ({"manifest.json", "maptools_config.h"}, {})
    manifest = json.loads((tmp_path / "deep/er/a/manifest.json").read_text())
    assert set(HOSTILE_NAMES) <= {bridge["tensor"] for bridge in manifest["bridges"]}
