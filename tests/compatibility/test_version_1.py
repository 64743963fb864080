"""What versions 1.0 and 1.1 stored and offered. Their files never change, and these tests stay."""

from pathlib import Path

import numpy as np
import pytest

import maptools
from maptools.sweep.plan import make_plan
from maptools.v1.array_pb2 import DEVICE_MODEL_PCM_HERMES, WEIGHT_SIGN_DIFFERENTIAL
from tests.compatibility.public_api import public_api
from tests.networks import DIGITS
from tests.onnx_models import assert_close
from tests.sim.subjects import with_errors

V1, V1_1 = Path(__file__).parent / "v1", Path(__file__).parent / "v1.1"
RELEASES = [V1, V1_1]
OWN_INPUTS = {f"{name}.pb": f"{name}-inputs" for name in ("tokens", "qdq", "hosted")}
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def arrays(release, name):
    return dict(np.load(release / "artifacts" / f"{name}.npz"))


@pytest.mark.parametrize(
    ("release", "name", "outputs"),
    [
        (V1, "float.pb", "float-outputs"),
        (V1, "float.json", "float-outputs"),
        (V1, "side-file.pb", "float-outputs"),
        (V1, "quantized.pb", "quantized-outputs"),
        (V1_1, "float.pb", "float-outputs"),
        (V1_1, "float.json", "float-outputs"),
        (V1_1, "side-file.pb", "float-outputs"),
        (V1_1, "relocated.pb", "quantized-outputs"),
        (V1_1, "stripped.pb", "quantized-outputs"),
        (V1_1, "tokens.pb", "tokens-outputs"),
        (V1_1, "qdq.pb", "qdq-outputs"),
        (V1_1, "hosted.pb", "hosted-outputs"),
        (V1_1, "quantized.txtpb", "quantized-outputs"),
        (V1_1, "quantized.pb", "quantized-outputs"),
        (V1_1, "unsigned.pb", "unsigned-outputs"),
        (V1_1, "chips.pb", "quantized-outputs"),
        (V1_1, "phases.pb", "quantized-outputs"),
    ],
    ids=lambda value: Path(value).name,
)
def test_a_stored_artifact_opens_verifies_and_runs(release, name, outputs):
    artifact = maptools.load(release / "artifacts" / name)
    maptools.verify(artifact)
    inputs = OWN_INPUTS.get(name, "inputs")
    assert_close(maptools.run(artifact, arrays(release, inputs)), arrays(release, outputs))


@each_release
@pytest.mark.parametrize("name", ["float.pb", "quantized.pb", "partial.pb"])
def test_a_stored_artifact_is_rewritten_whole(release, name):
    path = release / "artifacts" / name
    assert maptools.load(path).to_bytes() == path.read_bytes()


@each_release
def test_a_stored_partial_artifact_resumes_with_its_layout(release):
    partial = maptools.load(release / "artifacts" / "partial.pb")
    done = maptools.compile(partial)
    assert done.mapping.layout == partial.mapping.layout
    assert_close(maptools.run(done, arrays(release, "inputs")), arrays(release, "float-outputs"))


@pytest.mark.parametrize("name", ["float.pb", "quantized.pb"])
def test_the_artifacts_of_1_1_have_copies_and_packs(name):
    features = maptools.load(V1_1 / "artifacts" / name).mapping.required_features
    assert {"replication", "window_packing"} <= set(features)


def test_the_artifacts_of_1_1_have_programs_and_partial_sums():
    chips, phases = (maptools.load(V1_1 / f"artifacts/{name}.pb") for name in ("chips", "phases"))
    assert {"programs", "replication"} <= set(chips.mapping.required_features)
    assert {"programs", "partial_sums"} <= set(phases.mapping.required_features)


def test_stored_column_steps_and_unsigned_inputs_give_the_stored_analog_outputs():
    artifact = maptools.load(V1_1 / "artifacts/unsigned.pb")
    assert "unsigned_activations" in artifact.mapping.required_features
    found = maptools.run(artifact, arrays(V1_1, "inputs"), analog=True)
    np.testing.assert_equal(found, arrays(V1_1, "unsigned-analog-outputs"))


@pytest.mark.filterwarnings("ignore:the age has no effect")
@pytest.mark.parametrize("name", ["sliced", "pcm"])
def test_a_stored_physical_array_gives_the_stored_outputs(name):
    artifact, inputs = maptools.load(V1_1 / f"artifacts/{name}.pb"), arrays(V1_1, "inputs")
    assert "physical_array" in artifact.mapping.required_features
    maptools.verify(artifact)
    np.testing.assert_equal(maptools.run(artifact, inputs), arrays(V1_1, "quantized-outputs"))
    [found] = maptools.run(artifact, inputs, age="1d").values()
    [stored] = arrays(V1_1, f"{name}-analog-outputs").values()
    # A device's logarithms differ between processors in their last bit, which can move a code.
    assert np.mean(found != stored) <= (0.02 if name == "pcm" else 0)


def test_an_artifact_of_1_0_gives_the_analog_outputs_that_1_0_gave():
    artifact, inputs = maptools.load(V1 / "artifacts/quantized.pb"), arrays(V1, "inputs")
    errors = {"programming_noise": 0.02, "read_noise": 0.01, "seed": 3}
    noisy = with_errors(artifact, **errors, stuck_at_zero=0.01, stuck_at_max=0.01)
    for name, each in {"ideal": artifact, "noisy": noisy}.items():
        [found] = maptools.run(each, inputs, analog=True).values()
        np.testing.assert_equal(found, arrays(V1_1, "analog-outputs-of-1.0")[name])


def test_an_artifact_of_1_0_gets_true_costs_without_samples():
    stored = maptools.load(V1 / "artifacts/quantized.pb")
    kept, mended = (maptools.compile(stored, set={"precision.cell_bits": n}) for n in (2, 8))
    assert kept.mapping.analysis.energy_joules == stored.mapping.analysis.energy_joules
    assert [each.code for each in kept.mapping.warnings] == ["cells_not_simulated"]
    assert not mended.mapping.warnings
    energies = [each.mapping.analysis.energy_joules.crossbars for each in (mended, kept)]
    assert 4 * energies[0] == pytest.approx(energies[1], abs=0)


def test_an_artifact_of_1_0_resumes_with_its_adc_steps_and_needs_no_samples():
    stored = maptools.load(V1 / "artifacts/quantized.pb")
    resumed = maptools.compile(stored, set={"timing.link_bits": 64})
    assert resumed.mapping.deployment.precision == stored.mapping.deployment.precision
    inputs = arrays(V1, "inputs")
    np.testing.assert_equal(
        *(maptools.run(each, inputs, analog=True) for each in (stored, resumed))
    )


def test_an_artifact_of_1_0_moves_to_a_chip_of_a_few_keys_without_samples():
    stored = maptools.load(V1 / "artifacts/quantized.pb")
    old = stored.mapping.chip
    chip = {
        "crossbar": [old.crossbar.rows, old.crossbar.cols],
        "streams_per_tile": old.streams_per_tile,
        "timing": {"link_bits": 64},
    }
    resumed = maptools.compile(maptools.compile(stored, chip=chip), chip=chip)
    assert resumed.mapping.chip.timing.link_bits == 64
    stored.mapping.deployment.precision.cell_bits = 8  # the default's, which only the costs read
    assert resumed.mapping.deployment == stored.mapping.deployment
    assert [each.code for each in resumed.mapping.warnings].count("adc_ranges_kept") == 1


def test_stored_settings_files_open():
    chip = maptools.load_chip(V1 / "chip.toml")
    assert (chip.mesh.width, chip.crossbar.cols, chip.dead_tiles[0].x) == (8, 32, 3)
    assert (chip.precision.adc_bits, chip.analog.programming_noise) == (6, 0.01)
    assert len(list(make_plan(V1 / "sweep.toml", {}).points())) == 8


def test_stored_settings_files_of_1_1_open():
    chip = maptools.load_chip(V1_1 / "chip.toml")
    array = chip.array
    assert (array.sign, array.device.model) == (WEIGHT_SIGN_DIFFERENTIAL, DEVICE_MODEL_PCM_HERMES)
    assert (array.subarray.cols, array.wires.on_ohms, array.device.drift_scale) == (32, 50e3, 2)
    assert (chip.host.macs_per_second, chip.chip_links.latency_seconds) == (1e9, 6e-7)
    assert (chip.writing.tiles_at_once, chip.costs.tiles_per_router) == (2, 4)
    assert len(list(make_plan(V1_1 / "sweep.toml", {}).points())) == 32


def test_a_sweep_s_columns_keep_their_places(tmp_path):
    model, data = DIGITS / "digits.onnx", DIGITS / "test.npz"
    maptools.sweep(tmp_path / "out.csv", models=[str(model)], data=str(data), jobs=1)
    header = (tmp_path / "out.csv").read_text().splitlines()[0].split(",")
    figures = header[header.index("tiles") :]
    assert figures[19:24] == ["buffer_values", "top1", "top5", "warnings", "reason"]
    released = (V1_1 / "sweep-columns.txt").read_text().split()
    assert header[: len(released)] == released


def test_the_fields_of_an_export_keep_their_places(tmp_path):
    maptools.export(V1_1 / "artifacts/quantized.pb", tmp_path / "out", parts=["routers", "tiles"])
    [layout] = (tmp_path / "out").rglob("maptools_layout.vh")
    stored, found = (
        {line for line in path.read_text().splitlines() if "MT_" in line}
        for path in (V1_1 / layout.name, layout)
    )
    assert len(stored) > 100
    assert stored <= found


def test_public_names_arguments_and_flags_are_the_listed_ones():
    lists = [(release / "public-api.txt").read_text() for release in RELEASES]
    promised, offered = {line for text in lists for line in text.splitlines()}, set(public_api())
    assert not promised - offered, "these were released, so they must stay"
    assert not offered - promised, "list these in the next release's folder; they become promises"
