"""Mutants of artifacts get our own errors, and those that verify compute the same.

MUTANTS=3000 pytest tests/verify/test_mutation.py tries more of them. Each test also asserts how
many mutants got as far as what it checks, since one that is refused proves nothing about that.
"""

import os
from collections import Counter
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from click.testing import CliRunner

import maptools
from maptools.cli.inspect import command as inspect_command
from maptools.core.artifact import Artifact
from maptools.core.errors import FitError, MaptoolsError, OptionError
from maptools.deploy import deploy
from maptools.verify import find_problems
from tests.mutation import byte_mutants, field_mutants
from tests.verify import edits
from tests.verify.subjects import INPUTS, compiled, in_programs, stripped

COUNT = int(os.environ.get("MUTANTS", 50))

both_kinds = pytest.mark.parametrize("quantized", [False, True], ids=["float", "quantized"])


@contextmanager
def noting(change):
    try:
        yield
    except Exception as error:
        error.add_note(f"mutant: {change}")
        raise


def survivors(mutants, read=Artifact.from_message, figures=False):
    """Return the mutants that load and verify."""
    sound = []
    for change, mutant in mutants:
        with noting(change):
            try:
                artifact = read(mutant)
            except MaptoolsError:
                continue
            problems = find_problems(artifact, figures=figures)
            assert all(found.code and found.message and found.field for found in problems)
        if not problems:
            sound.append((change, artifact))
    return sound


def count_runs(sound, prepare=lambda artifact: artifact):
    """Return how many of the mutants run. The others must get one of our errors."""
    ran = 0
    for change, artifact in sound:
        with noting(change), suppress(MaptoolsError):
            ran += bool(maptools.run(prepare(artifact), INPUTS))
    return ran


def deployed(artifact):
    return maptools.compile(artifact, stop_after="deploy")


@both_kinds
def test_mutated_bytes_get_our_own_errors(quantized):
    mutants = byte_mutants(compiled(quantized).to_bytes(), COUNT * 24)
    sound = survivors(mutants, Artifact.from_bytes, figures=True)
    assert len(sound) < COUNT
    assert count_runs(sound) > COUNT // 8


@both_kinds
@pytest.mark.parametrize("strip", [False, True], ids=["whole", "stripped"])
def test_mutated_fields_get_our_own_errors(quantized, strip):
    artifact = stripped(compiled(quantized)) if strip else compiled(quantized)
    sound = survivors(field_mutants(artifact.to_message(), COUNT * 5), figures=True)
    assert len(sound) < COUNT
    assert count_runs(sound) > COUNT // 8
    # Three changes at once are for the verifier, which nearly always refuses them.
    sound = survivors(field_mutants(artifact.to_message(), COUNT, changes=3), figures=True)
    assert len(sound) < COUNT // 5
    count_runs(sound)


@both_kinds
@pytest.mark.parametrize("form", ["partition", "tile", "analyze", "stripped"])
def test_mutated_programs_are_refused_or_compute_the_same(quantized, form):
    expected = maptools.run(in_programs(quantized), INPUTS)
    owner = "ctg" if form == "tile" else "deployment"
    parts = [f"{owner}.{name}" for name in ("programs", "bridges", "schedule", "batch", "routers")]
    names = "program", "segment", "sums_input", "sums_output", "bridge_taps", "cast_inputs"
    parts += [f"{owner}.tiles.{name}" for name in names]
    if form == "stripped":
        artifact = stripped(in_programs(quantized), ["chip", "analysis", "summary"])
    else:
        artifact = in_programs(quantized, stop_after=form)
    message = artifact.to_message()
    for changes in (1, 3):
        survivors(field_mutants(message, COUNT // 2, quantized, None, changes), figures=True)
    parts = ["partition"] if form == "partition" else parts
    sound = survivors(field_mutants(message, COUNT, quantized, parts))
    assert len(sound) < COUNT // 2
    for change, mutant in sound:
        # Without the DeviceGraph, nothing says what the model's own bridges should be.
        if form == "stripped" and (".quant" in change or ".view" in change):
            continue
        # Only the tiler knows where it cuts a layer, and only the placer what fits.
        with noting(change), suppress(*([OptionError, FitError] if form == "partition" else [])):
            assert_computes(mutant if form == "stripped" else deployed(mutant), expected, quantized)


def with_new_tables(mutants):
    """Bring each deployment in line with its routes. `deploy` trusts them, right or wrong."""
    for change, mapping in mutants:
        mapping.deployment.CopyFrom(deploy(mapping))
        yield change, mapping


@both_kinds
def test_a_mapping_that_verifies_computes_the_same(quantized):
    artifact = compiled(quantized, streams_per_tile=2, stop_after="deploy")
    message, expected = artifact.to_message(), maptools.run(artifact, INPUTS)
    rerouted = edits.edited(message, [edits.change_a_channel, edits.take_a_detour], COUNT)
    finished = compiled(quantized, streams_per_tile=2).to_message()
    damaged = field_mutants(finished, COUNT * 2, parts=["ctg", "layout", "routing", "deployment"])
    compared = 0
    for change, mutant in survivors([*with_new_tables(rerouted), *damaged]):
        with noting(change):
            np.testing.assert_equal(maptools.run(mutant, INPUTS), expected)
        compared += mutant.mapping.deployment.routers != message.deployment.routers
    assert COUNT // 4 < compared < COUNT


@both_kinds
@pytest.mark.parametrize(
    ("stage", "part", "kinds"),
    [
        ("tile", "ctg", [edits.shuffle_rows, edits.swap_connection_ids]),
        ("place", "layout", [edits.move_a_tile]),
        ("route", "routing", [edits.change_a_channel, edits.take_a_detour]),
    ],
    ids=["tile", "place", "route"],
)
def test_a_foreign_stage_that_verifies_compiles_and_computes_the_same(
    quantized, stage, part, kinds
):
    expected = maptools.run(compiled(quantized), INPUTS)
    message = compiled(quantized, stop_after=stage).to_message()
    damaged = field_mutants(message, COUNT // 2, parts=[part])
    sound, compared = survivors([*edits.edited(message, kinds, COUNT // 2), *damaged]), 0
    assert len(sound) < COUNT * 3 // 4
    for change, mutant in sound:
        with noting(change):
            finished = deployed(mutant)
            outputs = maptools.run(finished, INPUTS)
            for name, values in expected.items():
                np.testing.assert_allclose(outputs[name], values, atol=1e-5)
        # A mutant whose stage was simply run again does not count.
        compared += getattr(finished.mapping, part) != getattr(message, part)
    assert compared > COUNT // 8


@pytest.mark.parametrize(
    ("quantized", "stage", "parts"),
    [
        (False, "import", ["origin_graph"]),
        (False, "dispatch", None),
        (True, "quantize", ["device_graph", "quantization"]),
    ],
)
def test_a_graph_that_verifies_compiles_or_gets_our_own_error(quantized, stage, parts):
    mutants = field_mutants(
        compiled(quantized, stop_after=stage).to_message(), COUNT * 2, parts=parts
    )
    sound = survivors(mutants)
    assert len(sound) < COUNT
    assert count_runs(sound, deployed) > COUNT // 10


def rectangle_fields(*stages):
    """Return the fields of these stages that say which pixels go where."""
    fields = ["config.region", "config.pack", "cast_inputs", "gather_input", "bridge_taps"]
    tiles = [f"{stage}.tiles.{field}" for stage in stages for field in fields]
    others = {"ctg": "ctg.connections.pixels", "deployment": "deployment.tiles.output_pixels"}
    return [*tiles, *(others[stage] for stage in stages)]


def assert_computes(artifact, expected, quantized):
    outputs = maptools.run(artifact, INPUTS)
    assert outputs.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(outputs[name], values, rtol=0, atol=0 if quantized else 1e-5)


@both_kinds
def test_edited_copies_that_verify_compute_the_same(quantized):
    artifact = compiled(quantized, replicated=True, stop_after="deploy")
    expected, compared, refused = maptools.run(artifact, INPUTS), Counter(), Counter()
    kinds = [edits.move_a_cut, edits.turn_a_pack, edits.shuffle_parts, edits.resize_a_connection]
    each = COUNT // 8
    for change, mapping in with_new_tables(edits.edited(artifact.to_message(), kinds, each * 4)):
        with noting(change):
            mutant = Artifact.from_message(mapping)
            is_sound = not find_problems(mutant, figures=False)
            assert is_sound == (not find_problems(stripped(mutant)))
            if is_sound:
                assert_computes(mutant, expected, quantized)
        (compared if is_sound else refused)[change.split()[0]] += 1
    assert refused["resize_a_connection"] == each
    assert compared["turn_a_pack"] == compared["shuffle_parts"] == each
    assert compared["move_a_cut"] > each // 3


@both_kinds
def test_a_stripped_artifact_with_other_rectangles_is_refused_or_computes_the_same(quantized):
    artifact = stripped(compiled(quantized, replicated=True))
    message, expected, codes = artifact.to_message(), maptools.run(artifact, INPUTS), Counter()
    damaged = field_mutants(message, COUNT * 2, quantized, rectangle_fields("deployment"))
    shuffled = edits.edited(message, [edits.shuffle_output_channels], COUNT // 8)
    for change, mapping in [*damaged, *shuffled]:
        with noting(change):
            mutant = Artifact.from_message(mapping)
            problems = find_problems(mutant, figures=False)
            if not problems:
                assert_computes(mutant, expected, quantized)
        codes[problems[0].code if problems else "sound"] += 1
    for code in ("out_of_range", "weight_cell", "wrong_table", "wrong_connection", "wrong_stream"):
        assert codes[code] > COUNT // 25, codes
    assert 0 < codes["sound"] < COUNT // 2


@both_kinds
def test_a_foreign_plan_that_verifies_compiles_and_computes_the_same(quantized):
    expected = maptools.run(compiled(quantized), INPUTS)
    message = compiled(quantized, replicated=True, stop_after="replicate").to_message()
    damaged = field_mutants(message, COUNT // 2, quantized, ["replication"])
    redrawn = edits.edited(message, [edits.redraw_a_plan], COUNT // 6)
    sound, compared = survivors([*redrawn, *damaged]), 0
    for change, mutant in sound:
        with noting(change):
            try:
                finished = deployed(mutant)
            except OptionError:  # only the tiler knows where it cuts a layer's channels
                continue
            assert_computes(finished, expected, quantized)
        compared += finished.mapping.replication == mutant.mapping.replication
    assert COUNT // 8 < compared <= len(sound) < COUNT // 2


def test_foreign_copies_that_verify_are_placed_analyzed_and_compute_the_same():
    expected = maptools.run(compiled(), INPUTS)
    message = compiled(replicated=True, stop_after="tile").to_message()
    kinds = [edits.move_a_cut, edits.turn_a_pack, edits.shuffle_parts, edits.swap_connection_ids]
    damaged = field_mutants(message, COUNT // 2, parts=["replication", *rectangle_fields("ctg")])
    sound, compared = survivors([*edits.edited(message, kinds, COUNT // 6), *damaged]), 0
    for change, mutant in sound:
        with noting(change):
            finished = maptools.compile(mutant)
            assert_computes(finished, expected, quantized=False)
        compared += finished.mapping.analysis.simulated and finished.mapping.ctg != message.ctg
    assert COUNT // 12 < compared <= len(sound) < COUNT // 3


def inspect_by_command(path, *arguments):
    result = CliRunner().invoke(inspect_command, [str(path), *arguments], catch_exceptions=False)
    assert result.exit_code == 0


@both_kinds
def test_readers_of_damaged_copies_give_our_own_errors(quantized, tmp_path):
    path, done = tmp_path / "m.pb", Counter()
    readers = {
        "run": lambda artifact: maptools.run(artifact, INPUTS),
        "inspect": lambda _: inspect_by_command(path),
        "tile": lambda _: inspect_by_command(path, "--tile", "5,0,0,0"),
        "summary": lambda artifact: maptools.inspect(without(artifact, "summary")),
        # The bare stage trusts its input. This is how a stored artifact is analyzed again.
        "analyze": maptools.compile,
    }
    parts = ["replication", "deployment.tiles.buffers", *rectangle_fields("ctg", "deployment")]
    parts += ["ctg.tiles.config.op.conv", "ctg.tiles.config.op.pool"]
    message = compiled(quantized, replicated=True).to_message()
    for changes in (1, 4):
        for change, mapping in field_mutants(message, COUNT // 2, quantized, parts, changes):
            artifact = Artifact.from_message(mapping)
            artifact.save(path)
            for name, read in readers.items():
                with noting(f"{change}, in {name}"), suppress(MaptoolsError):
                    read(artifact)
                    done[name] += 1
    assert min(done["inspect"], done["tile"], done["summary"]) > COUNT * 3 // 4
    assert COUNT // 4 < done["run"] < COUNT * 7 // 8
    # Hardly any damage is harmless, so the sound artifact shows that this reader can succeed.
    assert done["analyze"] < COUNT // 4
    assert readers["analyze"](Artifact.from_message(message)).mapping.analysis == message.analysis


def without(artifact, field):
    artifact = artifact.copy()
    artifact.mapping.ClearField(field)
    return artifact
