"""Under AddressSanitizer and UBSan, the C loader writes what the C++ runtime writes."""

import random
import re
import shutil

import onnx
import pytest

import maptools
from maptools.core import limits
from maptools.v1.mapping_pb2 import Mapping
from tests.compatibility.test_version_1 import each_release
from tests.onnx_models import Model, reference
from tests.random_graphs import random_chip, random_model, random_precision
from tests.replicated import compile_with_random_plan
from tests.runtimes.c_loader import QUICK, SOURCE, assert_same_writes
from tests.runtimes.reencode import reencode
from tests.runtimes.vectors import FOLDER, artifact_path, each_vector

pytestmark = pytest.mark.runtimes
CALIBRATED = QUICK | {"stop_after": "calibrate"}


@each_vector
def test_vector_in_small_and_large_pieces(vector):
    path = FOLDER / vector["artifact"]
    assert assert_same_writes(path) == assert_same_writes(path, workspace=1 << 20)


@each_vector
def test_vector_in_another_encoding(vector, tmp_path):
    original = FOLDER / vector["artifact"]
    path = shutil.copytree(original.parent, tmp_path / "vector") / "other.pb"
    mapping = Mapping.FromString(original.read_bytes())
    path.write_bytes(reencode(mapping, random.Random(vector["name"])))
    assert assert_same_writes(path) == assert_same_writes(original)


@each_release
def test_stored_artifact(release):
    assert_same_writes(release / "artifacts/quantized.pb")


@pytest.mark.parametrize("seed", range(24))
def test_random_graph(seed, tmp_path):
    """A third each are plain, have copies and packs, and have several programs."""
    path, chip = tmp_path / "model.onnx", random_chip(seed) | {"precision": random_precision(seed)}
    onnx.save(random_model(seed), path)
    options = {"chip": chip, "fc": "device", "quantize": 8 - seed % 7, **QUICK}
    options["calibration"], _ = reference(path)
    if seed % 3 == 1:
        chip["crossbar"] = [chip["crossbar"][0] * 3, chip["crossbar"][1] * 8]
        artifact = compile_with_random_plan(path, seed, **options)
    else:
        small = {"mesh": ["1x1", "2x1", "2x2", "3x2"][seed % 4], "chips": 2, "reprogram": True}
        artifact = maptools.compile(path, **options, **(small if seed % 3 else {}))
    artifact.save(tmp_path / "a.pb")
    assert len(assert_same_writes(tmp_path / "a.pb")) == max(
        len(artifact.mapping.deployment.programs), 1
    )


def test_memories_that_take_several_pieces(tmp_path):
    m = Model()
    x = m.input([1, 3, 4, 4])
    y = m.op("PRelu", m.op("Add", m.conv(x, 3, 200), m.conv(x, 3, 200)), m.random(200, 1, 1))
    chip = {"crossbar": [16, 128], "precision": {"adc_bits": 4, "adc_range": "column"}}
    path = m.save(tmp_path / "model.onnx", y)
    artifact = maptools.compile(path, chip=chip, quantize=8, random_calibration=True, **CALIBRATED)
    assert any(
        len(tile.config.tqc.gather_multipliers) == len(tile.adc_column_steps) == 128
        and tile.config.tqc.HasField("table")
        for tile in artifact.mapping.deployment.tiles
    )
    artifact.save(tmp_path / "a.pb")
    assert_same_writes(tmp_path / "a.pb")


def test_a_packet_table_that_takes_several_pieces(tmp_path):
    """The rows pass each channel to and fro, and no tile sends on them."""
    mapping = Mapping.FromString(artifact_path("stripped").read_bytes())
    mapping.deployment.mesh.width = 2
    for x, port in enumerate(["PORT_EAST", "PORT_WEST"]):
        rows = [{"input": port, "virtual_channel": at, "outputs": [port]} for at in range(70)]
        mapping.deployment.routers.add(position={"x": x}, packet_table=rows)
    (tmp_path / "a.pb").write_bytes(mapping.SerializeToString())
    assert_same_writes(tmp_path / "a.pb")


@pytest.mark.parametrize("chip", ["isaac", "hermes", "sonos"])
def test_physical_array(chip, tmp_path):
    m = Model()
    path = m.save(tmp_path / "model.onnx", m.conv(m.input([1, 3, 4, 4]), 3, 20))
    artifact = maptools.compile(path, chip=chip, quantize=8, random_calibration=True, **CALIBRATED)
    assert artifact.mapping.deployment.HasField("array")
    artifact.save(tmp_path / "a.pb")
    assert_same_writes(tmp_path / "a.pb")


def test_the_loader_repeats_the_limits_rightly():
    found = re.findall(r"#define MTL_(MAX_\w+) (\d+)", (SOURCE / "src/shapes.h").read_text())
    assert found
    assert [(name, str(getattr(limits, name))) for name, _ in found] == found
