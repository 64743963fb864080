"""The example firmware builds for Cortex-M, and on an emulator writes what the C++ runtime does."""

import hashlib
import re
import shutil

import pytest

import maptools
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_DEVICE
from maptools.v1.mapping_pb2 import Mapping
from tests.compatibility.test_version_1 import V1_1
from tests.networks import ROOT, network
from tests.onnx_models import reference
from tests.runtimes.builds import call
from tests.runtimes.c_loader import (
    QUICK,
    SOURCE,
    assert_same_writes,
    emulate,
    firmware,
    memory,
    reported,
)
from tests.runtimes.vectors import FOLDER, artifact_path, each_vector

pytestmark = pytest.mark.runtimes
STACK = 8192  # as in memory.ld


@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m4"])
def test_the_image_has_no_heap_and_the_library_no_state(cpu):
    symbols = call("arm-none-eabi-nm", firmware(cpu)).stdout
    assert "mtl_write_program" in symbols
    assert re.findall(r"\w*(?:alloc|sbrk|free|printf|aeabi_[fd])\w*", symbols) == []
    assert memory(firmware(cpu).parent / "loader/libmaptools_loader.a")[1] == 0
    lines = emulate(artifact_path("packed_copies").parent, cpu=cpu)
    assert reported(lines, "checksum") == assert_same_writes(artifact_path("packed_copies"))


@each_vector
def test_vector(vector):
    path = FOLDER / vector["artifact"]
    lines = emulate(path.parent)
    assert reported(lines, "checksum") == assert_same_writes(path)
    assert reported(lines, "stack used")[0] < STACK
    bridges = Mapping.FromString(path.read_bytes()).deployment.bridges
    sent = [bridge.id for bridge in bridges if bridge.direction == BRIDGE_DIRECTION_TO_DEVICE]
    assert sorted(reported(lines, "send")) == sent


def test_a_refusal_is_printed(tmp_path):
    shutil.copy(FOLDER / "refused/altered_weights.pb", tmp_path / "artifact.pb")
    assert emulate(tmp_path, status=1)[0] == "MTL_ERROR_WEIGHTS at params.sha256"


@pytest.mark.parametrize("size", [128, 183, 184, 191])
def test_the_examples_sha256_pads_rightly(size, tmp_path):
    mapping = Mapping.FromString(artifact_path("stripped").read_bytes())
    blob = mapping.params.inline_data = mapping.params.inline_data.ljust(size, b"\1")
    mapping.params.size, mapping.params.sha256 = size, hashlib.sha256(blob).hexdigest()
    (tmp_path / "artifact.pb").write_bytes(mapping.SerializeToString())
    assert reported(emulate(tmp_path), "checksum") == assert_same_writes(artifact_path("stripped"))


def test_resnet18_in_under_64_kb(tmp_path):
    inputs, _ = reference(network("resnet18"))
    options = {"quantize": 8, "calibration": inputs, **QUICK}
    maptools.compile(network("resnet18"), **options).save(tmp_path / "artifact.pb")
    lines = emulate(tmp_path)
    assert reported(lines, "checksum") == assert_same_writes(tmp_path / "artifact.pb")
    assert reported(lines, "stack used")[0] < STACK
    assert STACK < memory(firmware())[1] < 64_000


def test_the_manuals_code_compiles(tmp_path):
    page = (ROOT / "docs/firmware.md").read_text()
    (tmp_path / "manual.c").write_text("".join(re.findall(r"```c\n(.*?)```", page, re.DOTALL)))
    folders = SOURCE / "include", SOURCE / "example", firmware().parent / "loader/generated"
    flags = "-std=c99", "-pedantic", "-Wall", "-Werror", *(f"-I{folder}" for folder in folders)
    call("arm-none-eabi-gcc", *flags, "-c", "manual.c", cwd=tmp_path)
    call("arm-none-eabi-gcc", *flags, "-c", *(V1_1 / "programs").glob("*.c"), cwd=tmp_path)
    assert "mtl_open" in call("arm-none-eabi-nm", tmp_path / "manual.o").stdout
