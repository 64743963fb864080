"""Mutants of artifacts get our own errors, and those that verify compute the same.

MUTANTS=3000 pytest tests/verify/test_mutation.py tries that many in each test.
"""

import os
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import maptools
from maptools.core.artifact import Artifact
from maptools.core.errors import MaptoolsError
from maptools.verify import find_problems
from tests.mutation import byte_mutants, field_mutants
from tests.verify.subjects import INPUTS, compiled, stripped

COUNT = int(os.environ.get("MUTANTS", 50))

both_kinds = pytest.mark.parametrize("quantized", [False, True], ids=["float", "quantized"])


@contextmanager
def noting(change):
    try:
        yield
    except Exception as error:
        error.add_note(f"mutant: {change}")
        raise


def survivors(mutants, read, figures=False):
    """Yield the mutants that load and verify."""
    refused = 0
    for change, mutant in mutants:
        with noting(change):
            try:
                artifact = read(mutant)
            except MaptoolsError:
                refused += 1
                continue
            problems = find_problems(artifact, figures=figures)
            assert all(found.code and found.message and found.field for found in problems)
        refused += bool(problems)
        if not problems:
            yield change, artifact
    assert refused > COUNT // 4


def run_or_refuse(artifact):
    with suppress(MaptoolsError):
        maptools.run(artifact, INPUTS)


@both_kinds
def test_mutated_bytes_get_our_own_errors(quantized):
    mutants = byte_mutants(compiled(quantized).to_bytes(), COUNT)
    for change, artifact in survivors(mutants, Artifact.from_bytes, figures=True):
        with noting(change):
            run_or_refuse(artifact)


@both_kinds
@pytest.mark.parametrize("changes", [1, 3])
@pytest.mark.parametrize("strip", [False, True], ids=["whole", "stripped"])
def test_mutated_fields_get_our_own_errors(quantized, changes, strip):
    artifact = stripped(compiled(quantized)) if strip else compiled(quantized)
    mutants = field_mutants(artifact.to_message(), COUNT, changes=changes)
    for change, mutant in survivors(mutants, Artifact.from_message, figures=True):
        with noting(change):
            run_or_refuse(mutant)


@both_kinds
def test_a_mapping_that_verifies_computes_the_same(quantized):
    artifact = compiled(quantized, streams_per_tile=2)
    expected = maptools.run(artifact, INPUTS)
    parts = ["ctg", "layout", "routing", "deployment"]
    mutants = field_mutants(artifact.to_message(), COUNT * 2, parts=parts)
    for change, mutant in survivors(mutants, Artifact.from_message):
        with noting(change):
            np.testing.assert_equal(maptools.run(mutant, INPUTS), expected)


@both_kinds
@pytest.mark.parametrize(
    ("stage", "part"), [("tile", "ctg"), ("place", "layout"), ("route", "routing")]
)
def test_a_foreign_stage_that_verifies_compiles_and_computes_the_same(quantized, stage, part):
    expected = maptools.run(compiled(quantized), INPUTS)
    partial = compiled(quantized, stop_after=stage)
    mutants = field_mutants(partial.to_message(), COUNT // 2, parts=[part])
    for change, mutant in survivors(mutants, Artifact.from_message):
        with noting(change):
            outputs = maptools.run(maptools.compile(mutant, stop_after="deploy"), INPUTS)
            for name, values in expected.items():
                np.testing.assert_allclose(outputs[name], values, atol=1e-5)


@pytest.mark.parametrize(
    ("quantized", "stage", "parts"),
    [
        (False, "import", ["origin_graph"]),
        (False, "dispatch", None),
        (True, "quantize", ["device_graph", "quantization"]),
    ],
)
def test_a_graph_that_verifies_compiles_or_gets_our_own_error(quantized, stage, parts):
    mutants = field_mutants(compiled(quantized, stop_after=stage).to_message(), COUNT, parts=parts)
    for change, mutant in survivors(mutants, Artifact.from_message):
        with noting(change), suppress(MaptoolsError):
            maptools.run(maptools.compile(mutant, stop_after="deploy"), INPUTS)
