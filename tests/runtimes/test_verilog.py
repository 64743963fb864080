"""The Verilog tile, programmed from an export, gives its golden streams."""

import shutil

import pytest

import maptools
from runtimes.conformance.make import stored_frame
from tests.export.subjects import CASES, case, records
from tests.networks import ROOT
from tests.runtimes import builds
from tests.runtimes.vectors import ADC_VECTORS, FOLDER, each

pytestmark = pytest.mark.runtimes

SOURCES = ROOT / "runtimes" / "verilog"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    artifact, inputs = case("plain")
    maptools.export(artifact, folder := tmp_path_factory.mktemp("export"), inputs=inputs)
    return folder


@pytest.fixture(scope="module")
def testbench(tmp_path_factory, exported):
    """Runs one tile of an export, and returns what that prints."""
    builds.require({"iverilog": "iverilog"})
    program = tmp_path_factory.mktemp("verilog") / "testbench"
    sizes = "-Ptestbench.ROWS=64", "-Ptestbench.COLUMNS=32", "-Ptestbench.VALUES=16384"
    includes = "-I", SOURCES, "-I", exported
    builds.call("iverilog", "-g2012", *sizes, *includes, "-o", program, *SOURCES.glob("*.sv"))
    return lambda folder, place, status=0: (
        builds.call("vvp", program, f"+export={folder}", f"+place={place}", status=status).stdout
    )


@pytest.mark.parametrize("name", CASES)
def test_every_tile_gives_its_golden_streams(tmp_path, testbench, name):
    artifact, inputs = case(name)
    manifest = maptools.export(artifact, tmp_path, inputs=inputs)
    for place in manifest["tiles"]:
        codes = manifest["files"][f"golden/{place}/codes.hex"]
        passed = f"PASS {place}: {codes['lines'] * codes['words']} codes"
        assert testbench(tmp_path, place).startswith(passed)


@pytest.mark.filterwarnings("ignore::maptools.core.errors.DataWarning")
@each("vector", ADC_VECTORS)
def test_every_tile_of_an_adc_vector_gives_its_golden_streams(tmp_path, testbench, vector):
    artifact = maptools.load(FOLDER / vector["artifact"])
    manifest = maptools.export(artifact, tmp_path, inputs=stored_frame(artifact, vector, FOLDER))
    for place in manifest["tiles"]:
        assert testbench(tmp_path, place).startswith(f"PASS {place}")


@pytest.mark.parametrize(
    ("file", "word", "change", "first_wrong"),
    [
        ("cells/{}/a0_r0_c0", 0, 0x40, "code"),
        ("config/{}/steps", 0, 0x10, "code"),
        ("config/{}/runs", 3, 1, "code"),
        ("config/{}/channels", 0, 0x4000, "output"),
        ("config/{}/channels", 1, 1 << 27, "output"),
        ("config/{}/channels", 2, 1, "output"),
        ("config/{}/channels", 3, 1 << 27, "output"),
        ("config/{}/table", None, 1, "output"),
        ("golden/{}/sums", 5, 1, "sum"),
    ],
)
def test_a_changed_image_makes_it_fail(
    tmp_path, testbench, exported, file, word, change, first_wrong
):
    shutil.copytree(exported, tmp_path, dirs_exist_ok=True)
    tiles = sorted((tmp_path / "config").glob("*/table.hex"))
    place = next(path.parent.name for path in tiles if records(path.parent, "tile")[0]["adds"])
    path = tmp_path / f"{file.format(place)}.hex"
    words = [int(text, 16) for text in path.read_text().split()]
    path.write_text(
        " ".join(f"{w ^ change * (word in (at, None)):x}" for at, w in enumerate(words))
    )
    assert f"FAIL {place}: {first_wrong} " in testbench(tmp_path, place, status=1)


def test_a_missing_image_or_an_extra_golden_value_makes_it_fail(tmp_path, testbench, exported):
    shutil.copytree(exported, tmp_path, dirs_exist_ok=True)
    with (tmp_path / "golden/p0_x0_y0/codes.hex").open("a") as file:
        file.write("00\n")
    assert "too few" in testbench(tmp_path, "p0_x0_y0", status=1)
    (tmp_path / "cells/p0_x0_y0/a0_r0_c0.hex").unlink()
    assert "missing or short" in testbench(tmp_path, "p0_x0_y0", status=1)
