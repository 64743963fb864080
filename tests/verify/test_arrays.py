"""Edits of a physical array, or of what follows from it."""

import pytest

import maptools
from maptools.verify import find_problems
from tests.sim.subjects import digits
from tests.verify.subjects import stripped


@pytest.fixture(scope="module")
def sound():
    return digits(quantize=8, chip="isaac", set={"precision.adc_range": "column"}, xbar="144x32")


def scale(message, name, factor):
    setattr(message, name, type(getattr(message, name))(getattr(message, name) * factor))


def far_too_large(m):
    m.adc_calibration.ClearField("tiles")
    m.deployment.tiles[0].adc_column_steps[0] = 10**6


EDITS = [
    ("deployment.array", lambda m: m.deployment.ClearField("array")),
    ("deployment.array.cell_bits", lambda m: scale(m.deployment.array, "cell_bits", 8)),
    ("deployment.array", lambda m: scale(m.chip.array.subarray, "rows", 2)),
    ("deployment.array", lambda m: m.deployment.array.device.SetInParent()),
    ("required_features", lambda m: m.required_features.remove("physical_array")),
    ("adc_slice_steps", lambda m: m.deployment.tiles[1].adc_slice_steps.pop()),
    ("adc_slice_steps", lambda m: m.deployment.tiles[1].adc_slice_steps.__setitem__(0, 0)),
    ("adc_column_steps", lambda m: m.deployment.tiles[1].adc_column_steps.pop()),
    ("adc_column_steps", far_too_large),
    ("adc_calibration.tiles", lambda m: m.adc_calibration.tiles[1].slice_least.pop()),
    ("adc_step_shift", lambda m: setattr(m.deployment.tiles[0], "adc_step_shift", 1)),
    ("analysis", lambda m: scale(m.chip.costs, "digital_joules", 1.1)),
    ("analysis", lambda m: scale(m.chip.costs, "tiles_per_router", 2)),
    ("analysis", lambda m: scale(m.chip.costs, "tile_memory_bytes", 2)),
    ("summary.tops", lambda m: scale(m.summary, "tops", 1.01)),
    ("summary.tops_per_watt", lambda m: scale(m.summary, "tops_per_watt", 1.01)),
]


def test_the_subject_is_sound(sound):
    maptools.verify(sound)
    maptools.verify(stripped(sound))


@pytest.mark.parametrize(("field", "edit"), EDITS)
def test_an_edit_is_named(sound, field, edit):
    artifact = sound.copy()
    edit(artifact.mapping)
    assert field in find_problems(artifact)[0].field
