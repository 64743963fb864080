import json

import pytest

from maptools.core import Chip, load_chip, preset_names
from maptools.core.errors import ChipError, MaptoolsError
from maptools.support.proto_json import as_json
from maptools.v1.chip_pb2 import AdcRange
from tests.mutation import byte_mutants

CLEAN = """name = "lab"
crossbar = "576x128"
mesh = { width = 4, height = 3 }
activations = ["Relu", "HardSwish"]
dead_tiles = [[1, 2]]
dead_links = [[[0, 0], [1, 0]]]
[precision]
adc_bits = 6
"""


def chip_from(tmp_path, content, name="chip.toml"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_chip(path)


def test_a_chip_file_changes_only_what_it_names(tmp_path):
    chip, default = chip_from(tmp_path, CLEAN), load_chip()
    assert (chip.crossbar.rows, chip.crossbar.cols, chip.mesh.height) == (576, 128, 3)
    assert (len(chip.activations.modes), chip.dead_tiles[0].y, chip.precision.adc_bits) == (2, 2, 6)
    assert (chip.precision.accumulator_bits, chip.costs) == (32, default.costs)


def test_presets():
    assert preset_names() == ["basic", "default", "hermes", "isaac", "sonos"]
    for name in preset_names():
        assert load_chip(as_json(load_chip(name))) == load_chip(name)
    assert len(load_chip("default").activations.modes) == 9
    assert load_chip("BASIC").activations.modes == load_chip().activations.modes[:3]
    with pytest.raises(ChipError, match="did you mean 'basic'"):
        load_chip("basik")


PAIR = {"sign": "differential"}
WIRES = {"ohms_per_cell": 1, "on_ohms": 1e4}


@pytest.mark.parametrize(
    ("array", "key"),
    [
        ({"sign": "unary"}, "sign"),
        ({"cell_bits": 0}, "cell_bits"),
        ({"input_bits": 9}, "input_bits"),
        ({"subarray": "0x4"}, "subarray"),
        ({"sign": "offset", "subtract": "digital"}, "subtract"),
        ({"on_off_ratio": 10}, "on_off_ratio"),
        (PAIR | {"on_off_ratio": 1}, "on_off_ratio"),
        ({"device": {"model": "pcm"}}, "device.model"),
        ({"device": {"programming_error": [0.1]}}, "device.programming_error"),
        (PAIR | {"device": {"programming_error": [0.1] * 17}}, "device.programming_error"),
        (PAIR | {"device": {"model": "rram", "drift_scale": 2}}, "device.drift_scale"),
        (PAIR | {"device": {"programming_scale": 2}}, "device.programming_scale"),
        ({"wires": WIRES}, "wires.ohms_per_cell"),
        (PAIR | {"wires": {"ohms_per_cell": 1}}, "wires.on_ohms"),
        (PAIR | {"wires": WIRES | {"gated": True}}, "wires.gated"),
        (PAIR | {"wires": WIRES | {"interleaved": True}}, "wires.interleaved"),
        (PAIR | {"subtract": "digital", "wires": {"interleaved": True}}, "wires.interleaved"),
    ],
)
def test_an_impossible_array_is_refused_by_key(array, key):
    with pytest.raises(ChipError, match=f"array.{key}") as caught:
        load_chip({"array": array})
    assert caught.value.field == f"array.{key}"


def test_an_array_refuses_cells_that_only_the_costs_would_count():
    with pytest.raises(ChipError, match=r"precision\.cell_bits .* array\.cell_bits"):
        load_chip({"array": PAIR, "precision": {"cell_bits": 2}})


def test_only_a_whole_chip_of_format_1_0_goes_without_an_adc_range():
    stored = load_chip({"mesh": "3x3"})
    assert stored.precision.adc_range == AdcRange.ADC_RANGE_COLUMN
    assert load_chip("basic").precision.adc_range == AdcRange.ADC_RANGE_TILE
    stored.precision.ClearField("adc_range")
    assert load_chip(stored) == stored == load_chip(as_json(stored))
    assert load_chip(stored, set={"precision.adc_range": "column"}) == load_chip({"mesh": "3x3"})
    with pytest.raises(ChipError, match=r"precision\.adc_range: unknown value 7"):
        load_chip(Chip(precision={"adc_range": 7}))


def test_a_whole_chip_loads_as_itself_even_with_no_activations():
    chip = load_chip({"activations": [], "input_dilation": False})
    assert not chip.activations.modes
    assert not chip.input_dilation
    assert load_chip(chip) == chip == load_chip(json.loads(json.dumps(as_json(chip))))
    assert load_chip(Chip()).crossbar == load_chip().crossbar


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("576x128", "576X128"),
        CLEAN.replace("576x128", "576 × 128"),
        CLEAN.replace('"576x128"', "[576, 128.0]"),
        CLEAN.replace("HardSwish", "hard_swish").replace("Relu", "ACTIVATION_MODE_RELU"),
        CLEAN.replace("dead_tiles", "Dead-Tiles").replace("[precision]", "[PRECISION]"),
    ],
)
def test_a_chip_file_as_people_save_it(tmp_path, content):
    assert chip_from(tmp_path, content, "mein Chip ü.TOML") == chip_from(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("crosbar = '4x4'", "unknown key 'crosbar'; did you mean 'crossbar'"),
        ("[precision]\nadc_bit = 4", "'precision.adc_bit'; did you mean 'adc_bits'"),
        ("crossbar = '0x0'", "crossbar.rows must be from 1"),
        ("[crossbar]\nrows = 4", "crossbar: cols is missing"),
        ("crossbar = '4by4'", "crossbar: expected two whole numbers"),
        ("streams_per_tile = -1", "streams_per_tile: -1 is out of range"),
        ("streams_per_tile = 0", "streams_per_tile must be from 1"),
        ("streams_per_tile = 1.5", "expected a whole number"),
        ("streams_per_tile = true", "expected a whole number"),
        ("mesh = '100000x2'", "mesh.width must be from 1 to 512"),
        ("mesh = '2x2'\nMesh = '3x3'", "'mesh' appears twice"),
        ("activations = ['Relu', 'Gleu']", "did you mean 'gelu'"),
        ("dead_tiles = [[1, 1]]", "dead_tiles needs a mesh"),
        ("mesh = '2x2'\ndead_tiles = [[2, 0]]", r"\(2, 0\) is outside the 2x2 mesh"),
        ("mesh = '3x3'\ndead_tiles = [{x = 1}]", "dead_tiles.0.: y is missing"),
        ("mesh = '3x3'\ndead_links = [[[0, 0], [2, 0]]]", "not mesh neighbours"),
        ("[analog]\nread_noise = nan", "analog.read_noise: expected a number"),
        ("[costs]\ndac_joules = -1.0", "costs.dac_joules must be 0 or more"),
        ("mesh = ", "is not valid TOML"),
        (b"name = '\xe9'", "not UTF-8"),
    ],
)
def test_a_wrong_chip_file_is_refused_by_name(tmp_path, content, said):
    with pytest.raises(ChipError, match=said) as raised:
        chip_from(tmp_path, content)
    assert "chip.toml" in str(raised.value)


def test_a_json_key_given_twice_is_refused(tmp_path):
    with pytest.raises(ChipError, match="'mesh' appears twice"):
        chip_from(tmp_path, '{"mesh": "2x2", "mesh": "3x3"}', "chip.json")


@pytest.mark.parametrize("name", ["chip.toml", "chip.json"])
def test_a_mutated_chip_file_gives_only_our_errors(tmp_path, name):
    as_text = json.dumps(as_json(chip_from(tmp_path, CLEAN))) if name.endswith("json") else CLEAN
    refused = 0
    for _, mutant in byte_mutants(as_text.encode(), 300):
        try:
            chip_from(tmp_path, mutant, name)
        except MaptoolsError:
            refused += 1
    assert 100 < refused < 300


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_a_file_may_have_any_line_ending(tmp_path, ending):
    lines = "# ours", "[precision]", 'adc_range = "tile"', "unsigned_activations = true"
    (tmp_path / "chip.toml").write_bytes(ending.join(lines).encode())
    keys = {"adc_range": "tile", "unsigned_activations": True}
    assert load_chip(tmp_path / "chip.toml") == load_chip({"precision": keys})
