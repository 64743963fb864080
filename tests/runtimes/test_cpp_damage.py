"""Under AddressSanitizer and UBSan, a damaged artifact gives an error or a result."""

import os
import shutil
import subprocess
from collections import Counter

import pytest

import maptools
from maptools.v1.mapping_pb2 import Mapping
from runtimes.conformance.models import RECIPES
from tests.mutation import byte_mutants, field_mutants
from tests.runtimes.vectors import FOLDER, VECTORS, artifact_path, each

pytestmark = pytest.mark.runtimes
# A wild allocation is a failure too.
SANITIZERS = {"ASAN_OPTIONS": "max_allocation_size_mb=64:quarantine_size_mb=16"}
SEED = int(os.environ.get("MAPTOOLS_MUTATION_SEED", "0"))
# The other vectors differ from these mostly in their numbers, which mutants change anyway.
MUTATED = {recipe.build.__name__ for recipe in RECIPES} | {
    "taps",
    "input_parts",
    "floats",
    "region_edges",
}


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


@each("vector", [vector for vector in VECTORS if vector["name"] in MUTATED])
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


def change(message, **fields):
    for name, value in fields.items():
        setattr(message, name, value)


def cast_parts(tile):
    return tile.cast_inputs[0].assembled.parts


# The vector, the index of a tile, what is done to that tile, and the words of the refusal.
PIXEL_DAMAGES = {
    "moved region": ("strips", 3, lambda t: change(t.config.region, left=2), "bring each pixel"),
    "empty region": ("strips", 3, lambda t: change(t.config.region, width=0), "is empty"),
    "region that wraps": (
        "strips",
        3,
        lambda t: change(t.config.region, left=2**32 - 1),
        "past the picture",
    ),
    "region unlike the root's": (
        "packed_copies",
        3,
        lambda t: change(t.config.region, top=1),
        "region differs",
    ),
    "pixel sent twice": (
        "strips",
        3,
        lambda t: t.bridge_taps.append(t.bridge_taps[0]),
        "once for each pixel",
    ),
    "pixel never sent": ("strips", 3, lambda t: t.bridge_taps.pop(), "once for each pixel"),
    "border not sent": ("strips", 0, lambda t: t.output_pixels.pop(), "one rectangle for each"),
    "border of a neighbour": (
        "strips",
        0,
        lambda t: change(t.output_pixels[0], left=3),
        "past the sent rectangle",
    ),
    "wrong border sent": (
        "strips",
        0,
        lambda t: change(t.output_pixels[0], left=1),
        "which brings",
    ),
    "border not taken": ("strips", 2, lambda t: cast_parts(t).pop(), "no free tile input"),
    "border taken twice": (
        "strips",
        2,
        lambda t: cast_parts(t).append(cast_parts(t)[1]),
        "exactly once",
    ),
    "no parts": ("strips", 0, lambda t: cast_parts(t).pop(), "without a source"),
    "bridge part without its border": (
        "strips",
        0,
        lambda t: change(cast_parts(t)[0].pixels, width=3),
        "bring each pixel",
    ),
    "part past its bridge": (
        "strips",
        1,
        lambda t: change(cast_parts(t)[0].pixels, width=6),
        "past its bridge",
    ),
    "bridge among parts": (
        "strips",
        2,
        lambda t: change(cast_parts(t)[1], bridge=0),
        "joins a bridge",
    ),
    "moved gather part": (
        "copied_adds",
        0,
        lambda t: change(t.gather_input.assembled.parts[0].pixels, top=1),
        "gather_input must bring each pixel",
    ),
    "empty pack": ("packs", 0, lambda t: change(t.config.pack, width=0), "pack comes to 0"),
    "enormous pack": (
        "packs",
        0,
        lambda t: change(t.config.pack, height=2**16, width=2**16),
        "pack comes to 4294967296",
    ),
    "pack past the crossbar": (
        "packs",
        0,
        lambda t: change(t.config.pack, width=5),
        "more columns than the crossbar",
    ),
    "pack unlike the root's": (
        "packs",
        1,
        lambda t: change(t.config.pack, width=4),
        "pack differs",
    ),
    "rows past the packed window": (
        "packed_copies",
        0,
        lambda t: t.config.ClearField("pack"),
        "].position is",
    ),
}


@pytest.mark.parametrize("name", PIXEL_DAMAGES)
def test_pixels_that_do_not_fit_together_are_refused(tool, name, tmp_path):
    vector, index, damage, cause = PIXEL_DAMAGES[name]
    artifact = maptools.load(artifact_path(vector))
    damage(artifact.mapping.deployment.tiles[index])
    artifact.save(tmp_path / "a.pb")
    assert cause in tool("inspect", tmp_path / "a.pb", status=1).stderr


def rename(bridges, name):
    for bridge in bridges:
        bridge.view.tensor.name = name


def skip_a_piece(deployment):
    rename([deployment.bridges[6]], deployment.bridges[1].view.tensor.name)


def list_one_program(deployment):
    deployment.programs.add()
    for bridge in deployment.bridges:
        bridge.origin = bridge.id


def narrow_the_cut(deployment):
    for bridge in deployment.bridges[1:4]:
        bridge.quant.max = 100


# For each vector, what is done to its deployment, and the words of the refusal.
DAMAGES = {
    "chips": [
        (lambda d: change(d.programs[2], chip=1), "programs[2].chip comes to 1"),
        (lambda d: change(d.programs[0], phase=1), "programs[0].phase comes to 1"),
        (lambda d: d.programs.add(chip=3), "programs[3] has no tile"),
        (lambda d: d.programs.pop(), "tiles[2].program is 2"),
        (lambda d: change(d, batch=2), "batch must be 0"),
        (lambda d: change(d.tiles[1], program=0), "holds another tile too"),
        (lambda d: d.schedule.reverse(), "returns to an earlier program"),
        (lambda d: d.schedule.add(device=9), "no tile, and so no program"),
        (lambda d: d.bridges[0].ClearField("origin"), "either an origin or a cut"),
        (lambda d: change(d.bridges[1], origin=0), "either an origin or a cut"),
        (lambda d: change(d.bridges[0], origin=9), "origin is 9"),
        (lambda d: change(d.bridges[1], cut=7), "cut is unknown"),
        (lambda d: change(d.bridges[2], cut=2), "bridge carries partial sums"),
        (lambda d: d.bridges[2].quant.scales.extend([2, 2]), "must be just 1"),
        (lambda d: change(d.bridges[2].quant, max=100), "differs from the other side"),
        (narrow_the_cut, "values of another range"),
        (lambda d: change(d.bridges[1].view, order=1), "channels last"),
        (lambda d: change(d.bridges[1].view.tensor, data_type="DATA_TYPE_FLOAT16"), "is wrong"),
        (lambda d: rename(d.bridges[2:3], "x"), "exactly when a cut to the host"),
        (lambda d: rename(d.bridges[4:6], "cut/0/0"), "filled by another cut"),
        (lambda d: d.outputs.append(d.bridges[1].view.tensor), "its cut alone"),
    ],
    "phases": [
        (lambda d: change(d, batch=0), "batch must be 0"),
        (lambda d: change(d.routers[0], program=3), "routers[0].program is 3"),
        (lambda d: change(d.routers[-1], program=1), "its neighbour does not send"),
    ],
    "single_tile": [
        (list_one_program, "empty if there is only one"),
        (lambda d: change(d.bridges[1], cut=1), "only several programs have"),
    ],
    "partial_sums": [
        (lambda d: d.tiles[4].ClearField("sums_input"), "no root gives or takes"),
        (lambda d: d.tiles[0].ClearField("sums_output"), "missing on a root"),
        (lambda d: change(d.tiles[5], sums_input=6), "has a root's work"),
        (lambda d: change(d.tiles[4], sums_output=8), "a last root's work"),
        (lambda d: change(d.tiles[4], sums_input=7), "carries no partial sums"),
        (lambda d: change(d.tiles[4], sums_input=3), "belongs to another segment"),
        (lambda d: change(d.tiles[2], sums_input=4), "goes the other way"),
        (lambda d: change(d.tiles[4].gather_input, bridge=6), "carries partial sums"),
        (lambda d: change(d.tiles[0].config.region, height=4, width=4), "a region or a pack"),
        (lambda d: change(d.bridges[1].view.shape, height=2, width=8), "another shape than its"),
        (lambda d: change(d.bridges[1].quant, bits=8), "quant must be absent"),
        (lambda d: rename(d.bridges[3:4], "cut/0/0/sums4"), "not come from an earlier piece"),
        (skip_a_piece, "return to the device exactly once"),
    ],
    "sliced": [
        (lambda d: d.tiles[0].adc_slice_steps.pop(), "adc_slice_steps comes to 3"),
        (lambda d: change(d.tiles[0], adc_step_shift=31), "adc_step_shift comes to 31"),
        (lambda d: change(d.array, cell_bits=0), "cell_bits comes to 0"),
        (lambda d: change(d.array, cell_bits=4), "and must be"),
    ],
}


@pytest.mark.parametrize("vector", DAMAGES)
def test_damaged_programs_and_arrays_are_refused(tool, vector, tmp_path):
    for damage, cause in DAMAGES[vector]:
        mapping = Mapping.FromString(artifact_path(vector).read_bytes())
        damage(mapping.deployment)
        (tmp_path / "a.pb").write_bytes(mapping.SerializeToString())
        assert cause in tool("inspect", tmp_path / "a.pb", status=1).stderr


def test_each_wrong_mark_of_an_input_is_refused(tool, tmp_path):
    artifact = maptools.load(artifact_path("unsigned"))
    for tile in artifact.mapping.deployment.tiles:
        for given in [*tile.cast_inputs, *[tile.gather_input] * tile.HasField("gather_input")]:
            given.is_unsigned ^= True
            artifact.save(tmp_path / "a.pb")
            assert "as unsigned, or the" in tool("inspect", tmp_path / "a.pb", status=1).stderr
            given.is_unsigned ^= True


USERS = {
    "partial_sums": "partial_sums",
    "physical_array": "sliced",
    "programs": "chips",
    **dict.fromkeys(["replication", "unsigned_activations", "window_packing"], "unsigned_narrow"),
}


@pytest.mark.parametrize("feature", USERS)
def test_a_feature_in_use_must_be_listed(tool, feature, tmp_path):
    mapping = Mapping.FromString(artifact_path(USERS[feature]).read_bytes())
    mapping.required_features.remove(feature)
    (tmp_path / "a.pb").write_bytes(mapping.SerializeToString())
    assert f"lacks '{feature}'" in tool("inspect", tmp_path / "a.pb", status=1).stderr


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
