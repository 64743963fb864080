"""Under AddressSanitizer and UBSan, the C loader refuses what is wrong before it writes."""

import os
import shutil
from collections import Counter

import pytest
from google.protobuf.message import DecodeError

import maptools
from maptools.v1.mapping_pb2 import Mapping
from tests.compatibility.test_version_1 import V1_1
from tests.mutation import byte_mutants, field_mutants
from tests.networks import DIGITS
from tests.runtimes.c_loader import compare, load
from tests.runtimes.reencode import entry, varint
from tests.runtimes.test_cpp_damage import DAMAGES, PIXEL_DAMAGES, change
from tests.runtimes.vectors import FOLDER, artifact_path, each_refusal, each_vector

pytestmark = pytest.mark.runtimes
SEED = int(os.environ.get("MAPTOOLS_MUTATION_SEED", "0"))
# In the order of their bits.
FEATURES = [
    *["quantized", "input_dilation", "multi_stream", "replication", "window_packing"],
    *["unsigned_activations", "physical_array", "programs", "partial_sums"],
]


def refusal_of(path, **settings):
    found = load(path, **settings)
    return found["status"].removeprefix("MTL_ERROR_"), found["field"]


def read(name):
    return Mapping.FromString(artifact_path(name).read_bytes())


def saved(mapping, folder):
    (folder / "a.pb").write_bytes(mapping.SerializeToString())
    return folder / "a.pb"


@each_refusal
def test_refused_vector(refusal):
    assert load(FOLDER / refusal["artifact"])["status"] != "MTL_OK"


@each_vector
def test_a_chip_must_list_each_required_feature(vector):
    path = FOLDER / vector["artifact"]
    names = list(Mapping.FromString(path.read_bytes()).required_features)
    bits = {name: 1 << FEATURES.index(name) for name in names}
    assert refusal_of(path, features=sum(bits.values())) == ("MTL_OK", "")
    later = [("FEATURE", f"required_features.{name}") for name in names if bits[name] > 4]
    assert refusal_of(path, features=0) == [*later, ("MTL_OK", "")][0]
    lacking = 2 ** len(FEATURES) - 1 - bits[names[-1]]
    assert refusal_of(path, features=lacking) == ("FEATURE", f"required_features.{names[-1]}")


def has_params(data):
    try:
        return Mapping.FromString(data).HasField("params")
    except DecodeError:
        return False


@each_vector
def test_every_truncation_is_refused(vector):
    """Only a file with unknown fields after its params has a whole artifact as a part."""
    data = (FOLDER / vector["artifact"]).read_bytes()
    params = Mapping(params=Mapping.FromString(data).params).SerializeToString()
    params_end = data.index(params) + len(params)
    whole = sum(has_params(data[:end]) for end in range(params_end, len(data)))
    counts = Counter(compare("cut", FOLDER / vector["artifact"])[0])
    assert counts["MTL_OK"] == whole
    assert counts["MTL_ERROR_MALFORMED"] + counts["MTL_ERROR_MISSING"] == len(data) - whole


@each_vector
def test_a_mutant_is_refused_or_written_as_in_cpp(vector, tmp_path):
    original = FOLDER / vector["artifact"]
    folder = shutil.copytree(original.parent, tmp_path / "vector")
    full = Mapping.FromString(original.read_bytes())
    kept = ["format_version", "required_features", "host_graph", "deployment", "params"]
    mapping = Mapping(**{name: getattr(full, name) for name in kept})
    seed = f"{SEED} {vector['name']}"
    mutants = [(*pair, True) for pair in byte_mutants(mapping.SerializeToString(), 30, seed)]
    for count, parts, changes in [
        (20, ["params", "required_features", "format_version", "host_graph.segments"], 1),
        (75, ["deployment"], 1),
        (15, ["deployment"], 2),
    ]:
        for note, mutant in field_mutants(mapping, count, seed, parts, changes):
            mutants.append((note, mutant.SerializeToString(), False))
    paths = [folder / f"{at}.pb" for at in range(len(mutants))]
    for path, (_, data, _) in zip(paths, mutants, strict=True):
        path.write_bytes(data)

    loaded = 0
    for (note, _, is_raw), found in zip(mutants, compare("load", *paths), strict=True):
        if found["status"] != "MTL_OK":
            continue
        loaded += 1
        # C++ also checks UTF-8, for which it names no field, and the host's operators.
        is_unread = (is_raw and found["cpp"] == "") or str(found["cpp"]).startswith("host_graph")
        assert found["cpp"] is None or is_unread, (note, found)
        assert found["differs"] == "", (note, found)
    assert 0 < loaded < len(mutants) / 2


@pytest.mark.parametrize("name", ["stripped", "weights_file"])
def test_with_the_artifacts_digest_a_change_in_any_byte_is_refused(name):
    (counts,) = compare("flip", artifact_path(name))
    assert "MTL_OK" not in counts
    assert counts["MTL_ERROR_DIGEST"] > 0
    assert sum(counts.values()) == artifact_path(name).stat().st_size


def test_the_damages_that_cpp_refuses(tmp_path):
    """Random changes seldom reach these."""
    cases = [(name, damage) for name, damages in DAMAGES.items() for damage, _ in damages]
    for name, index, damage, _ in PIXEL_DAMAGES.values():
        cases.append((name, lambda d, index=index, damage=damage: damage(d.tiles[index])))
    paths = [tmp_path / f"{at}.pb" for at in range(len(cases))]
    for path, (name, damage) in zip(paths, cases, strict=True):
        mapping = read(name)
        damage(mapping.deployment)
        path.write_bytes(mapping.SerializeToString())
    found = compare("load", *paths)
    # The loader does not read the DeviceGraph, to which `origin` points.
    missed = [each["cpp"] for each in found if each["status"] != "MTL_ERROR_INVALID"]
    assert missed == ["deployment.bridges[0].origin"]


def ring(deployment):
    """A tile waits on packets that only go round."""
    deployment.mesh.width = 2
    deployment.tiles[0].cast_inputs[0].virtual_channel = 0
    deployment.routers.add().packet_table.add(
        input="PORT_EAST", outputs=["PORT_EAST", "PORT_LOCAL"]
    )
    east = deployment.routers.add(position={"x": 1})
    east.packet_table.add(input="PORT_WEST", outputs=["PORT_WEST"])


@pytest.mark.parametrize(
    ("name", "damage", "field"),
    [
        ("residual", lambda d: change(d.tiles[10].position, x=99), "tiles[10].position.x"),
        ("stripped", ring, "tiles[0].cast_inputs[0]"),
        ("stripped", lambda d: change(d.tiles[0], adc_step=0), "tiles[0].adc_step"),
        (
            "stripped",
            lambda d: change(d.tiles[0].config.xbar_icfg.runs[2], offset=9),
            "tiles[0].config.xbar_icfg.runs[2].offset",
        ),
        (
            "stripped",
            lambda d: change(d.tiles[0].config.tqc.rescales[1], shift=62),
            "tiles[0].config.tqc.rescales[1]",
        ),
        ("stripped", lambda d: change(d.bridges[1], segment=5), "bridges[1].segment"),
        ("sliced", lambda d: change(d.array, sign=9), "array.sign"),
    ],
)
def test_an_error_names_its_field(name, damage, field, tmp_path):
    mapping = read(name)
    damage(mapping.deployment)
    assert refusal_of(saved(mapping, tmp_path)) == ("INVALID", f"deployment.{field}")


@pytest.mark.parametrize("feature", FEATURES[3:])
def test_a_feature_in_use_must_be_listed(feature, tmp_path):
    users = {"physical_array": "sliced", "programs": "chips", "partial_sums": "partial_sums"}
    mapping = read(users.get(feature, "unsigned_narrow"))
    mapping.required_features.remove(feature)
    assert refusal_of(saved(mapping, tmp_path)) == ("INVALID", f"required_features.{feature}")


@pytest.mark.parametrize("width", [entry(1, 0, varint(2**32 + 1)), entry(1, 5, bytes(4))])
def test_a_value_of_another_type_is_refused(width, tmp_path):
    data = artifact_path("stripped").read_bytes() + entry(17, 2, entry(1, 2, width))
    (tmp_path / "a.pb").write_bytes(data)
    found = load(tmp_path / "a.pb")
    assert (found["status"], found["field"]) == ("MTL_ERROR_MALFORMED", "deployment.mesh.width")
    assert len(data) - len(width) <= found["offset"] < len(data)


def test_a_weights_file_must_be_whole_and_unchanged(tmp_path):
    folder = shutil.copytree(FOLDER / "weights_file", tmp_path / "vector")
    (weights,) = folder.glob("*.weights")
    data = weights.read_bytes()
    for changed, field in [(data[:-1], "size"), (data + b"\0", "size"), (data[::-1], "sha256")]:
        weights.write_bytes(changed)
        assert refusal_of(folder / "artifact.pb") == ("WEIGHTS", f"params.{field}")
    weights.unlink()
    assert refusal_of(folder / "artifact.pb") == ("READ", "params.file_name")


def test_an_artifact_without_integer_tiles_is_refused(tmp_path):
    assert refusal_of(V1_1 / "artifacts/float.pb") == (
        "MISSING",
        "deployment.precision",
    )
    maptools.compile(DIGITS / "digits.onnx", stop_after="tile").save(tmp_path / "a.pb")
    assert refusal_of(tmp_path / "a.pb") == ("MISSING", "deployment")


@pytest.mark.parametrize("name", ["weights_file", "copied_programs", "sliced", "unsigned_narrow"])
def test_each_failing_callback_is_reported(name):
    (counts,) = compare("fail", artifact_path(name))
    assert set(counts) == {"MTL_ERROR_READ", "MTL_ERROR_HASH", "MTL_ERROR_DRIVER"}


def test_a_file_that_changes_after_the_checks_gives_no_write_out_of_range():
    (counts,) = compare("change", artifact_path("packs"))
    assert {"MTL_ERROR_INVALID", "MTL_ERROR_MALFORMED"} <= set(counts)


def test_wrong_calls_are_refused():
    assert compare("misuse", artifact_path("sliced")) == [
        {
            "MTL_ERROR_ARGUMENT artifact.read": 1,
            "MTL_ERROR_ARGUMENT driver": 1,
            "MTL_ERROR_ARGUMENT id": 1,
            "MTL_ERROR_ARGUMENT program": 1,
            "MTL_ERROR_ARGUMENT size": 2,
            "MTL_ERROR_LIMIT artifact.size": 1,
            "MTL_ERROR_WORKSPACE workspace_size": 2,
        }
    ]
