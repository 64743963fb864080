"""Installing the package outside the checkout, as a new user would."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import version

import pytest

from tests.bindings.trees import contents
from tests.networks import DIGITS, ROOT

pytestmark = pytest.mark.packaging

UV = os.path.abspath(shutil.which(os.environ.get("UV", "uv")) or ROOT / ".tools/bin/uv")  # noqa: PTH100


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def try_the_commands(bin_folder, folder, **options):
    demo = run(bin_folder / "maptools", "demo", cwd=folder, **options)
    assert "98.83%" in demo.stdout
    assert "building kernels" in demo.stderr
    model = shutil.copy(DIGITS / "digits.onnx", folder)
    words = [bin_folder / "maptools", "compile", model, "--xbar", "64x16", "-o"]
    assert "building kernels" not in run(*words, "local.pb", cwd=folder, **options).stderr
    serving = [bin_folder / "maptools-server", "--data", "data", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(
        serving, cwd=folder, stdout=subprocess.PIPE, text=True, **options
    ) as server:
        try:
            address = server.stdout.readline().split()[-1]
            run(*words, "remote.pb", "--server", address, cwd=folder, **options)
        finally:
            server.terminate()
    assert (folder / "remote.pb").read_bytes() == (folder / "local.pb").read_bytes()


def test_the_wheel_works_from_a_read_only_install(tmp_path):
    run(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    schemas = {f"maptools/{path.relative_to(ROOT)}" for path in ROOT.glob("proto/**/*.proto")}
    carried = {"maptools/py.typed", "maptools_server/py.typed", "maptools/demo_data/README.md"}
    assert schemas | carried <= set(zipfile.ZipFile(wheel).namelist())

    environment = tmp_path / "environment"
    run(UV, "venv", "--python", sys.executable, environment)
    run(UV, "pip", "install", "--python", environment / "bin" / "python", wheel)
    # Permissions do not bind root, so a file stands where each cache folder would go.
    (package,) = environment.glob("lib/*/site-packages/maptools")
    for folder in {path.parent for path in package.rglob("*.py")}:
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        (folder / "__pycache__").touch()
    before = set(package.rglob("*"))
    home = tmp_path / "home"
    home.mkdir()
    env = {key: value for key, value in os.environ.items() if not key.startswith(("XDG", "NUMBA"))}
    try_the_commands(environment / "bin", home, env={**env, "HOME": str(home)})
    assert set(package.rglob("*")) == before


def test_the_wheel_generates_code_from_its_own_schemas(tmp_path):
    run(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    python = tmp_path / "environment" / "bin" / "python"
    run(UV, "venv", "--python", sys.executable, python.parents[1])
    run(UV, "pip", "install", "--python", python, wheel, f"grpcio-tools=={version('grpcio-tools')}")
    (package,) = python.parents[1].glob("lib/*/site-packages/maptools")
    assert contents(package / "proto") == contents(ROOT / "proto")
    templates = "bindings/templates"
    assert contents(package / templates) == contents(ROOT / "maptools" / templates)

    # A change to the installed copy shows that the command reads that one, and no checkout.
    text = (schema := package / "proto/maptools/v1/blob.proto").read_text()
    schema.unlink()  # It is a hard link into uv's cache.
    schema.write_text(text + "message OnlyInstalled {}\n")
    words = [python.with_name("maptools"), "codegen", "--lang", "python", "-o", "out"]
    run(*words, cwd=tmp_path, env={"PATH": ""})
    run(python, "-c", "from maptools.v1.blob_pb2 import OnlyInstalled", cwd=tmp_path / "out")


def test_pip_installs_from_the_repository(tmp_path):
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", environment)
    run(environment / "bin" / "pip", "install", "--no-compile", f"git+{ROOT.as_uri()}")
    try_the_commands(environment / "bin", tmp_path)
