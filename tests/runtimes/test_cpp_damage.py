"""Under AddressSanitizer and UBSan, a damaged artifact gives an error or a result."""

import os
import shutil
import subprocess
from collections import Counter

import pytest

import maptools
from maptools.v1.mapping_pb2 import Mapping
from tests.mutation import byte_mutants, field_mutants
from tests.runtimes.vectors import FOLDER, artifact_path, each_vector

pytestmark = pytest.mark.runtimes
# A wild allocation is a failure too.
SANITIZERS = {"ASAN_OPTIONS": "max_allocation_size_mb=64:quarantine_size_mb=16"}
SEED = int(os.environ.get("MAPTOOLS_MUTATION_SEED", "0"))


def mutants(data, seed):
    mapping = Mapping.FromString(data)
    for at in range(SEED % 7, len(data), len(data) // 30):
        yield f"cut at {at}", data[:at]
    yield from byte_mutants(data, 70, seed)
    for count, parts, changes in [
        (100, ["params", "host_graph", "device_graph", "required_features"], 1),
        (250, ["deployment"], 1),
        (50, ["deployment"], 3),
    ]:
        for note, mutant in field_mutants(mapping, count, seed, parts, changes):
            yield note, mutant.SerializeToString()


@each_vector
def test_mutants(cpp, vector, tmp_path, record_property):
    folder = shutil.copytree(FOLDER / vector["name"], tmp_path / "vector")
    original, notes = folder / "artifact.pb", {}
    for note, data in mutants(original.read_bytes(), f"{SEED} {vector['name']}"):
        path = folder / f"{len(notes)}.pb"
        path.write_bytes(data)
        notes[path] = note

    done = subprocess.run(
        [cpp / "survive", original, *notes],
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, **SANITIZERS},
        timeout=120,
        check=False,
    )

    outcomes = [line.split() for line in done.stdout.splitlines()]
    culprit = [*notes.values(), "at exit"][len(outcomes)]
    assert (done.returncode, done.stderr) == (0, ""), f"{culprit}\n{done.stderr[:4000]}"
    through_loader, into_chip = (Counter(column) for column in zip(*outcomes, strict=True))
    record_property("outcomes", (dict(through_loader), dict(into_chip)))
    for counts in (through_loader, into_chip):
        assert min(counts["refused"], counts["ran"]) > 20, counts


def test_a_small_file_cannot_ask_for_enormous_work(tool, tmp_path):
    """Padding makes 10^9 sums, which a pool takes in again. All its sizes agree."""
    artifact = maptools.load(artifact_path("stripped"))
    op = artifact.mapping.deployment.tiles[0].config.op
    extra = 18_900
    op.conv.pads.bottom += extra
    op.conv.pads.right += extra
    op.pool.output_size.CopyFrom(op.conv.output_size)
    op.conv.output_size.height += extra
    op.conv.output_size.width += extra
    op.steps.append("TILE_STEP_POOL")
    op.pool.mode = "POOL_MODE_MAX"
    op.pool.input_size.CopyFrom(op.conv.output_size)
    op.pool.kernel_size.height = op.pool.kernel_size.width = extra + 1
    op.pool.strides.height = op.pool.strides.width = 1
    artifact.save(tmp_path / "a.pb")
    assert "over its budget" in tool("run", tmp_path / "a.pb", status=1, timeout=60).stderr
