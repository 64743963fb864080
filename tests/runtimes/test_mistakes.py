"""A second runtime passes the vectors, and fails one as soon as a mistake is planted in it."""

import pytest

from tests.runtimes.reference.mistakes import catalogue, planted
from tests.runtimes.reference.runner import ENTRIES, passes, reaching, run
from tests.runtimes.vectors import ADC_VECTORS, REFUSED, UNSOUND, VECTORS, each, stored_tile_values

_PLACES = {name: at for at, name in enumerate(ENTRIES)}


def tile_values(vector):
    seen = {}
    wrong_files = run(vector, seen)
    return wrong_files, {
        place: {name: values.tolist() for name, values in streams.items()}
        for place, streams in seen.items()
    }


@each("vector", VECTORS + ADC_VECTORS)
def test_without_a_mistake_it_gives_every_file_and_every_value_of_each_tile(vector):
    expected = stored_tile_values(vector)
    for streams in expected.values():
        del streams["id"]
    assert tile_values(vector) == ([], expected)


@each("refusal", REFUSED + UNSOUND)
def test_without_a_mistake_it_refuses(refusal):
    assert passes(refusal["name"])


@pytest.mark.parametrize("mistake", catalogue())
def test_a_vector_catches(mistake):
    # The later vectors are the sharper ones.
    names = sorted(reaching(mistake), key=lambda name: name.startswith("adc_") or -_PLACES[name])
    with planted(mistake):
        assert not all(passes(name) for name in names)


def test_tile_values_show_the_first_wrong_tile():
    vector = ENTRIES["all_steps"]
    expected = stored_tile_values(vector)
    with planted("tables ignore xbar_ocfg.first"):
        _, found = tile_values(vector)
    differing = [
        (streams["id"], name)
        for place, streams in expected.items()
        for name in found[place]
        if found[place][name] != streams[name]
    ]
    # The first table that starts past channel 0 is that of layer 1's second root.
    assert differing[0] == ([1, 1, 0, 0], "output")
    assert {tile[0] for tile, _ in differing[1:]} == {2}
