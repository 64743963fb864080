import resource
import subprocess
import sys

import numpy as np
import pytest

import maptools
from maptools.core import Artifact, Mapping, ModelParams
from maptools.core.errors import ArtifactError, FileError, LimitError
from tests.networks import DIGITS, EDGE

UNKNOWN_FIELD = b"\xa2\x1f\x05later"  # field 500


@pytest.fixture(scope="module")
def artifact():
    return maptools.compile(DIGITS / "digits.onnx")


@pytest.mark.parametrize("suffix", [".pb", ".json", ".txtpb"])
@pytest.mark.parametrize("inline_limit", [0, 2**30])
def test_every_format_gives_the_same_artifact_back(artifact, tmp_path, suffix, inline_limit):
    path = tmp_path / "größer ordner" / f"mein netz{suffix}"
    artifact.save(path, inline_limit)
    assert maptools.load(path).to_bytes() == artifact.to_bytes()
    beside = [file.name for file in path.parent.iterdir() if file != path]
    assert beside == ([] if inline_limit else [f"{artifact.params.table().sha256}.weights"])


@pytest.mark.parametrize("size", [0, 1, 127, 128, 16_384, 2**21])
@pytest.mark.parametrize("later", [b"", UNKNOWN_FIELD])
def test_a_saved_file_is_what_protobuf_would_write(artifact, tmp_path, size, later):
    mapping = Mapping.FromString(artifact.mapping.SerializeToString() + later)
    sized = Artifact(mapping, ModelParams({"w": np.ones(size, np.int8)}))
    sized.save(tmp_path / "a.pb")
    assert (tmp_path / "a.pb").read_bytes() == sized.to_bytes()


def test_params_are_aligned_and_stored_once():
    weights = np.arange(10, dtype=np.float32)
    arrays = {"a": np.int8(3), "b": weights, "c": weights.reshape(2, 5).copy(), "d": weights[::-1]}
    params = ModelParams({**arrays, "e": weights.astype(">f4"), "f": np.zeros((0, 3))})
    message = params.to_message()
    assert [entry.offset for entry in message.tensors] == [0, 64, 64, 128, 64, 192]
    back = ModelParams.from_message(message)
    assert all(np.array_equal(back[name], array) for name, array in arrays.items())
    with pytest.raises(ValueError, match="read-only"):
        params["b"][0] = 1


@pytest.mark.parametrize("shape", [[2**40], [2**62, 2**62, 0], [1] * 100])
def test_an_enormous_param_is_refused_before_it_is_read(shape):
    message = ModelParams({"w": np.ones(4, np.float32)}).to_message()
    message.tensors[0].shape[:] = shape
    with pytest.raises(LimitError, match="param 'w'"):
        ModelParams.from_message(message)


def test_a_file_cut_anywhere_is_refused():
    data = maptools.compile(EDGE / "conv_only.onnx").to_bytes()
    for length in range(len(data)):
        with pytest.raises(ArtifactError, match=r"empty|truncated"):
            Artifact.from_bytes(data[:length])


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "bytes, not"),
        (lambda path: path.write_bytes(b""), "0 bytes, not"),
        (lambda path: path.write_bytes(path.read_bytes()[::-1]), "altered"),
    ],
)
def test_a_damaged_weights_file_is_named(artifact, tmp_path, damage, said):
    artifact.save(tmp_path / "a.pb", inline_limit=0)
    (weights,) = tmp_path.glob("*.weights")
    damage(weights)
    with pytest.raises(ArtifactError, match=f"{weights.name}.*{said}"):
        maptools.load(tmp_path / "a.pb")


def test_a_weights_file_name_cannot_lead_elsewhere(artifact, tmp_path):
    message = artifact.to_message()
    (tmp_path / "elsewhere").write_bytes(message.params.inline_data)
    message.params.file_name = "../elsewhere"
    with pytest.raises(ArtifactError, match="must be named"):
        Artifact.from_message(message, tmp_path / "folder")


def test_an_unknown_major_version_or_feature_is_refused(artifact):
    message = artifact.to_message()
    message.format_version.minor = 7
    assert Artifact.from_message(message).summary == artifact.summary
    message.required_features.append("multi_chip")
    with pytest.raises(ArtifactError, match="'multi_chip'"):
        Artifact.from_message(message)
    message.format_version.major = 2
    with pytest.raises(ArtifactError, match="format version 2"):
        Artifact.from_message(message)


@pytest.mark.parametrize(
    "part", [lambda m: m, lambda m: m.deployment.tiles[0], lambda m: m.params.tensors[0]]
)
def test_unknown_fields_are_kept_or_the_conversion_is_refused(artifact, tmp_path, part):
    message = artifact.to_message()
    part(message).MergeFromString(UNKNOWN_FIELD)
    later = Artifact.from_bytes(message.SerializeToString())
    later.save(tmp_path / "again.pb")
    assert Mapping.FromString((tmp_path / "again.pb").read_bytes()) == message
    with pytest.raises(ArtifactError, match="would lose"):
        later.save(tmp_path / "again.json")
    assert not (tmp_path / "again.json").exists()


@pytest.mark.parametrize("inline_limit", [0, 2**30])
def test_a_full_disk_leaves_the_earlier_artifact_whole(artifact, tmp_path, inline_limit):
    path = tmp_path / "out.pb"
    earlier = maptools.compile(EDGE / "conv_only.onnx")
    earlier.save(path, inline_limit)
    files = set(tmp_path.iterdir())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(FileError, match="cannot write"):
            artifact.save(path, inline_limit)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert maptools.load(path) == earlier
    assert set(tmp_path.iterdir()) == files


def test_loading_imports_nothing_heavy(artifact, tmp_path):
    artifact.save(tmp_path / "a.pb")
    program = "import sys, maptools; maptools.load(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program, tmp_path / "a.pb"], text=True)
    heavy = {"onnx", "onnxruntime", "numba", "grpc", "networkx", "matplotlib", "jinja2", "PIL"}
    assert "maptools.core" in loaded.split()
    assert not heavy & set(loaded.split())
