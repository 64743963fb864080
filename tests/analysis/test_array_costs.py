"""The time, energy and area of physical arrays: on paper, and beside published chips."""

import pytest

import maptools
from maptools.core.errors import FitError
from tests.analysis.small_chips import US, analyzed, chain, deployed
from tests.full_chips import busy_tiles, compiled, one_isaac_array

approx = pytest.approx
ONES = {
    **dict.fromkeys(("cell_read_joules", "cell_area_mm2", "dac_joules", "dac_area_mm2"), 1),
    "adcs": [{"bits": 8, "joules_per_conversion": 1, "area_mm2": 1}],
    "digital_joules": 2,
}
SLOW_ADCS = {"adc_samples_per_second": 1e6, "columns_per_adc": 4, "ideal_links": True}
PAIR = {"sign": "differential"}


# A window has 20 rows and 3 columns of a 64x8 crossbar. Each triple is cells, DACs and ADCs.
@pytest.mark.parametrize(
    ("array", "microseconds", "operations", "parts"),
    [
        ({}, 8 * 2, (8 * 60, 8 * 20, 8 * 3), (512, 64, 2)),
        (PAIR, 8 * 2, (8 * 120, 8 * 20, 8 * 3), (1024, 64, 2)),
        (PAIR | {"subtract": "digital"}, 8 * 2, (8 * 120, 8 * 20, 8 * 6), (1024, 64, 4)),
        (PAIR | {"input_bits": 3}, 3 * 2, (3 * 120, 3 * 20, 3 * 3), (1024, 64, 2)),
        (PAIR | {"accumulate": "analog"}, 8, (8 * 120, 8 * 20, 3), (1024, 64, 2)),
        (PAIR | {"cell_bits": 7}, 8 * 2, (8 * 120, 8 * 20, 8 * 3), (1024, 64, 2)),
        ({"sign": "offset", "cell_bits": 7}, 8 * 2, (8 * 120, 8 * 20, 8 * 6), (1024, 64, 4)),
        (
            {"sign": "offset", "cell_bits": 2, "subarray": "12x10"},
            8 * 4,  # 10 columns on 3 ADCs
            (8 * 240, 8 * 20 * 2, 8 * 12 * 2),
            (24 * 120, 24 * 12, 24 * 3),  # 6 down and 4 across
        ),
    ],
)
def test_everything_is_counted_from_the_array(tmp_path, array, microseconds, operations, parts):
    mapping = deployed(tmp_path, *chain(20, 3), timing=SLOW_ADCS, costs=ONES, array=array)
    analysis = analyzed(mapping).analysis
    energy, area = analysis.energy_joules, analysis.areas_mm2
    assert analysis.latency_seconds == approx(6 * microseconds * US)
    assert (energy.crossbars / 6, energy.dacs / 6, energy.adcs / 6) == operations
    assert energy.digital == 2 * energy.adcs
    assert (area.crossbars, area.dacs, area.adcs) == parts
    # The verifier counts them again.
    maptools.compile(tmp_path / "model.onnx", chip=mapping.chip)


def test_tiles_share_routers_and_have_a_memory_of_a_fixed_size(tmp_path):
    costs = {"router_area_mm2": 8, "tiles_per_router": 4, "buffer_mm2_per_bit": 1}
    for size, bits, warnings in ((100, 2 * 800, []), (3, 24 + 32, ["tile_memory_too_small"])):
        chip = {"costs": costs | {"tile_memory_bytes": size, "digital_area_mm2": 5}}
        mapping = analyzed(deployed(tmp_path, *chain(2, 4, 3), **chip))
        area = mapping.analysis.areas_mm2
        assert (area.routers, area.digital, area.buffers) == (4, 10, bits)
        assert [warning.code for warning in mapping.warnings] == warnings
        maptools.compile(tmp_path / "model.onnx", chip=mapping.chip)


def test_wide_reads_at_the_price_of_one_bit_get_a_warning(tmp_path):
    mapping = analyzed(deployed(tmp_path, *chain(2, 4), array={"input_bits": 4}))
    assert [warning.code for warning in mapping.warnings] == ["read_cost_of_other_width"]


def test_the_planner_counts_the_arrays_time(tmp_path):
    model, y = chain(4, 4, size=(8, 8))
    path, timing = model.save(tmp_path / "m.onnx", y), {"ideal_links": True}
    tiles = [
        maptools.compile(
            path, chip={"array": {"input_bits": bits}, "timing": timing}, xbar="4x4", fps=150_000
        ).summary.tiles
        for bits in (1, 2, 8)
    ]
    assert tiles == [8, 4, 1]  # 64 pixels take 51.2, 25.6 and 6.4 us, and may take 6.7


def test_tops_count_all_images_of_a_frame(tmp_path):
    model, y = chain(2, 4, 3, images=5)
    summary = maptools.compile(model.save(tmp_path / "m.onnx", y)).summary
    operations = 2 * 5 * 6 * (2 * 4 + 4 * 3) / 1e12
    assert summary.tops == approx(operations * summary.frames_per_second)
    assert summary.tops_per_watt == approx(operations / summary.energy_joules_per_frame)


def test_isaac_has_its_published_costs(tmp_path):
    seconds, energy = one_isaac_array(tmp_path)
    assert seconds * 1e9 == approx(100)
    picojoules = [round(part * 1e12) for part in (energy.crossbars, energy.dacs, energy.adcs)]
    assert picojoules == [30, 50, 214]
    analysis = busy_tiles(tmp_path, "isaac", 1).mapping.analysis
    assert analysis.areas_mm2.adcs / analysis.area_mm2 == approx(0.31, abs=0.05)


@pytest.mark.parametrize("channels", [[256] * 65, [512] * 17, [2048] * 2], ids=len)
def test_a_full_hermes_has_its_published_throughput(tmp_path, channels):
    summary = compiled(tmp_path, "hermes", *channels).summary
    assert summary.tiles == 64
    assert (summary.tops, summary.tops_per_watt) == approx((63.1, 9.76), rel=0.1)


def test_a_layer_that_a_preset_cannot_hold_is_named(tmp_path):
    model, y = chain(4, 2304, 2048, size=(1, 1))
    with pytest.raises(FitError, match="has 64, which is too few even for layer 1 alone, of 72"):
        maptools.compile(model.save(tmp_path / "m.onnx", y), chip="hermes")
