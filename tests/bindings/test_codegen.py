"""The command's refusals, and what it does to a folder. None of this needs a toolchain."""

import hashlib
import json
import tomllib
from pathlib import Path

import pytest

import maptools
from maptools.bindings.folder import RECORD, write_folder
from maptools.core.errors import FileError, OptionError, ToolError
from tests.bindings.trees import contents
from tests.command import maptools as command
from tests.networks import ROOT


def test_python_code_is_the_packages_own(tmp_path):
    files = maptools.codegen("python", tmp_path)
    modules = {path.name: path.read_bytes() for path in files if "_pb2" in path.name}
    for path in (ROOT / "maptools/v1").glob("*_pb2*.py"):
        assert modules[path.name] == path.read_bytes()
    project = tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]
    assert [each.split(">=")[0] for each in project["dependencies"]] == ["protobuf", "grpcio"]


def test_an_unknown_language_gets_a_hint(tmp_path):
    with pytest.raises(OptionError, match="did you mean 'rust'"):
        maptools.codegen("Rust", tmp_path)


def test_every_missing_generator_is_named_with_its_remedy(tmp_path):
    words = ["codegen", "--lang", "go", "-o", tmp_path / "out"]
    said = command(*words, status=1, env={"PATH": ""}).stderr
    for tool in ("protoc", "protoc-gen-go", "protoc-gen-go-grpc"):
        assert f"{tool} is missing; to get it, apt-get install" in said
    assert not contents(tmp_path)


def fake_protoc(folder, monkeypatch, script):
    (folder / "protoc").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "protoc").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))


def test_a_missing_grpc_generator_offers_the_messages_alone(tmp_path, monkeypatch):
    fake_protoc(tmp_path, monkeypatch, "")
    with pytest.raises(ToolError, match=r"(?s)grpc_cpp_plugin is missing.*grpc=False"):
        maptools.codegen("cpp", tmp_path / "out")


def test_a_generator_that_fails_leaves_nothing(tmp_path, monkeypatch):
    fake_protoc(tmp_path, monkeypatch, "echo > half.cc; echo broken >&2; exit 3")
    with pytest.raises(ToolError, match="status 3: broken"):
        maptools.codegen("cpp", tmp_path / "out", grpc=False)
    assert list(contents(tmp_path)) == ["protoc"]


@pytest.mark.parametrize(
    ("protoc", "java", "csharp"),
    [("3.21.12", "3.21.12", "3.21.12"), ("25.1", "3.25.1", "3.25.1"), ("33.0", "4.33.0", "3.33.0")],
)
def test_libraries_have_the_release_of_protoc(protoc, java, csharp, tmp_path, monkeypatch):
    fake_protoc(tmp_path, monkeypatch, f"echo libprotoc {protoc}")
    for lang, wanted in (("java", f">{java}<"), ("csharp", f'"{csharp}"')):
        (build_file,) = maptools.codegen(lang, tmp_path / lang, grpc=False)
        assert wanted in build_file.read_text()


def files_in(folder):
    return {name: data for name, data in contents(folder).items() if data and name != RECORD}


def test_a_second_run_replaces_and_removes_only_its_own_files(tmp_path):
    (tmp_path / "mine").write_bytes(b"mine")
    write_folder(tmp_path, {"a/new": b"1", "gone": b"1", "edited": b"1"}, force=False)
    (tmp_path / "edited").write_bytes(b"edit")
    write_folder(tmp_path, {"a/new": b"2"}, force=False)
    assert files_in(tmp_path) == {"mine": b"mine", "a/new": b"2", "edited": b"edit"}


def test_an_edit_stays_until_the_generated_file_changes(tmp_path):
    write_folder(tmp_path, {"go.mod": b"1", "code": b"1"}, force=False)
    (tmp_path / "go.mod").write_bytes(b"tidied")
    write_folder(tmp_path, {"go.mod": b"1", "code": b"2"}, force=False)
    assert files_in(tmp_path) == {"go.mod": b"tidied", "code": b"2"}
    before = contents(tmp_path)
    with pytest.raises(FileError, match=r"will not replace .*go.mod.*force=True"):
        write_folder(tmp_path, {"go.mod": b"3", "code": b"3"}, force=False)
    assert contents(tmp_path) == before


def test_only_force_replaces_a_users_file(tmp_path):
    (tmp_path / "pyproject.toml").write_text("mine")
    words = ["codegen", "--lang", "python", "-o", tmp_path]
    assert "use --force" in command(*words, status=1).stderr
    assert contents(tmp_path) == {"pyproject.toml": b"mine"}
    assert "pip install" in command(*words, "--force").stdout
    assert "maptools-schemas" in (tmp_path / "pyproject.toml").read_text()


@pytest.mark.parametrize("name", ["a", "a/b/c"])
def test_a_folder_or_file_in_the_way_is_never_removed(name, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/b").write_bytes(b"mine")
    with pytest.raises(FileError, match="cannot write"):
        write_folder(tmp_path, {"first": b"1", name: b"1"}, force=True)
    assert contents(tmp_path) == {"a": None, "a/b": b"mine"}


def test_a_record_cannot_remove_files_outside_its_folder(tmp_path):
    (outside := tmp_path / "outside").write_bytes(b"mine")
    (folder := tmp_path / "out").mkdir()
    (folder / "link").symlink_to(tmp_path)
    names = ["../outside", str(outside), "link/outside"]
    digest = hashlib.sha256(b"mine").hexdigest()
    (folder / RECORD).write_text(json.dumps(dict.fromkeys(names, digest)))
    write_folder(folder, {"a": b"1"}, force=True)
    assert outside.exists()


@pytest.mark.parametrize("record", ["", "[]", "\xff"])
def test_a_damaged_record_needs_force(record, tmp_path):
    (tmp_path / RECORD).write_text(record, "latin-1")
    with pytest.raises(FileError, match="will not replace"):
        write_folder(tmp_path, {"a": b"1"}, force=False)
    write_folder(tmp_path, {"a": b"1"}, force=True)


@pytest.mark.parametrize("error", [OSError(28, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("target", ["old", "new/deep"])
@pytest.mark.parametrize("step", range(3))
def test_a_failure_at_any_step_leaves_things_as_they_were(
    step, target, error, tmp_path, monkeypatch
):
    write_folder(tmp_path / "old", {"a": b"1", "gone": b"1"}, force=False)
    before, replace, steps = contents(tmp_path), Path.replace, iter(range(99))

    def failing(self, other):
        if next(steps) == step:
            raise error
        return replace(self, other)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises((FileError, KeyboardInterrupt)):
        write_folder(tmp_path / target, {"b/c": b"2", "a": b"2"}, force=False)
    assert contents(tmp_path) == before
