"""Cases small enough to work out by hand. small_chips.py gives the chip."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

import maptools
from maptools.analysis import analyze, costs, sustained_rate
from maptools.v1.chip_pb2 import AdcCost, TileBuffers
from tests.analysis.small_chips import TIMING, US, analyzed, chain, deployed, residual
from tests.onnx_models import Model

IDEAL = {"ideal_links": True}
COSTS = {
    "cell_read_joules": 1,
    "dac_joules": 10,
    "buffer_joules_per_bit": 2,
    "router_joules_per_bit": 5,
    "cell_area_mm2": 1,
    "dac_area_mm2": 3,
    "buffer_mm2_per_bit": 0.5,
    "router_area_mm2": 1000,
    "adcs": [{"bits": 8, "joules_per_conversion": 100, "area_mm2": 7}],
}


def expect(mapping, period, latency, bottleneck):
    """Check times in microseconds. The simulated rate is checked on its own, from both sides."""
    mapping = analyzed(mapping)
    analysis = mapping.analysis
    assert 1 / sustained_rate(mapping) == approx(period * US)
    assert 1 / analysis.frames_per_second == approx(period * US)
    assert analysis.bottleneck.busy_seconds == approx(period * US)
    assert analysis.latency_seconds == approx(latency * US)
    assert analysis.bottleneck.WhichOneof("resource") == bottleneck
    return mapping


def buffers(mapping):
    return [
        (tile.buffers.window, tile.buffers.pool, tile.buffers.merge, tile.buffers.gather)
        for tile in mapping.deployment.tiles
    ]


def test_two_tiles_in_a_row(tmp_path):
    # Six windows; the last pixel's 4 bytes pass two ports and a link; one more window.
    mapping = expect(deployed(tmp_path, *chain(2, 4, 3)), 6 * 8, 6 * 8 + (4 + 2) + 8, "tile")
    assert buffers(mapping) == [(2, 0, 0, 0), (4, 0, 0, 0)]
    assert mapping.analysis.buffer_values == 6
    for figures in (mapping.analysis.tiles, mapping.analysis.layers):
        times = [time / US for f in figures for time in (f.start_seconds, f.end_seconds)]
        assert times == approx([0, 48, 14, 62])
        assert [f.busy_share for f in figures] == approx([1, 1])


def test_a_slow_link_sets_the_rate(tmp_path):
    # A cycle is 4 us, so a pixel takes 16, and two are under way at once.
    mapping = deployed(tmp_path, *chain(2, 4, 3), timing={"link_hertz": 0.25e6})
    mapping = expect(mapping, 6 * 16, 8 + 6 * 16 + 2 * 4 + 8, "link")
    assert buffers(mapping)[1] == (8, 0, 0, 0)
    assert mapping.analysis.tiles[0].busy_share == approx(0.5)
    assert mapping.analysis.bottleneck.description == "the link from (0, 0) to (1, 0)"


def test_a_pixel_takes_whole_cycles(tmp_path):
    mapping = deployed(tmp_path, *chain(2, 4, 3), timing={"link_bits": 3})
    expect(mapping, 6 * 11, 8 + 6 * 11 + 2 + 8, "link")


def test_a_cast_and_a_gather_share_a_link(tmp_path):
    mapping = deployed(tmp_path, *residual((1, 1)), timing={"link_hertz": 0.5e6})
    mapping = analyzed(mapping)
    assert 1 / sustained_rate(mapping) == approx(30 * 2 * 8 * US)
    assert mapping.analysis.bottleneck.link.target.x == 1
    kinds = [part.WhichOneof("resource") for part in mapping.analysis.busiest]
    assert kinds == ["link", "send_port", "receive_port", "tile"]


@pytest.mark.parametrize(("bits", "pixel"), [(32, 16), (24, 12)])
def test_merge_links_carry_sums_at_accumulator_width(tmp_path, bits, pixel):
    chip = {"crossbar": "2x2", "precision": {"accumulator_bits": bits}}
    mapping = deployed(tmp_path, *chain(4, 2), timing={"link_bits": 4}, **chip)
    mapping = expect(mapping, 6 * pixel, 8 + 6 * pixel, "merge_link")
    # Each tile stores its own two channels, and the root one pixel of sums that wait.
    assert buffers(mapping) == [(2, 0, 2, 0), (2, 0, 0, 0)]


@pytest.mark.parametrize(("columns_per_adc", "plane"), [(8, 6), (4, 3), (3, 2), (1, 1)])
def test_shared_adcs_slow_a_bit_plane(tmp_path, columns_per_adc, plane):
    timing = {"adc_samples_per_second": 1e6, "columns_per_adc": columns_per_adc}
    mapping = deployed(tmp_path, *chain(2, 6), timing=timing, precision={"activation_bits": 4})
    expect(mapping, 6 * 4 * plane, 6 * 4 * plane, "tile")


def test_a_window_waits_for_a_row_and_a_pixel(tmp_path):
    mapping = deployed(tmp_path, *chain(2, 4, 3, size=(4, 5), kernel=(3, 3)), timing=IDEAL)
    mapping = expect(mapping, 20 * 8, (7 + 20) * 8, "tile")
    assert buffers(mapping) == [(13 * 2, 0, 0, 0), (13 * 4, 0, 0, 0)]


def test_a_slow_bridge_sets_the_rate(tmp_path):
    mapping = deployed(tmp_path, *chain(2, 4), timing={"bridge_pixels_per_second": 1e5})
    assert expect(mapping, 60, 50 + 8, "bridge").analysis.bottleneck.layers == [0]


def test_a_frame_is_all_images_of_a_fixed_batch(tmp_path):
    one, three = (deployed(tmp_path, *chain(2, 4, 3, images=images)) for images in (1, 3))
    energy = expect(three, 3 * 48, 3 * 48 + 14, "tile").analysis.energy_joules_per_frame
    assert energy == approx(3 * analyze(one).analysis.energy_joules_per_frame)


def test_segments_overlap_for_the_rate_and_add_up_for_the_latency(tmp_path):
    model, x = chain(2, 4)
    y = model.conv(model.op("Softmax", x, axis=1), 4, 4, (1, 1), strides=[2, 1])
    analysis = expect(deployed(tmp_path, model, y), 48, 48 + 24, "tile").analysis
    assert list(analysis.segment_latency_seconds) == approx([48 * US, 24 * US])
    assert analysis.tiles[1].start_seconds == approx(48 * US)


def test_pixels_that_a_stride_skips_are_not_stored_or_waited_for(tmp_path):
    model, x = chain(2, 4, size=(4, 4))
    y = model.conv(x, 4, 4, (1, 1), strides=[2, 2])
    # The last window reads pixel 10 of 16.
    mapping = expect(deployed(tmp_path, model, y, timing=IDEAL), 16 * 8, (11 + 1) * 8, "tile")
    assert buffers(mapping)[1] == (4, 0, 0, 0)


def test_a_global_pool_holds_its_whole_input(tmp_path):
    model, x = chain(2, 4)
    y = model.conv(model.op("GlobalAveragePool", x), 4, 4, (1, 1))
    mapping = expect(deployed(tmp_path, model, y, timing=IDEAL), 48, 48 + 8, "tile")
    assert buffers(mapping)[0] == (2, 6 * 4, 0, 0)


def test_resize_keeps_a_row_to_repeat(tmp_path):
    model, x = chain(2, 4)
    x = model.op("Resize", x, "", np.array([1, 1, 2, 2], np.float32), mode="nearest")
    mapping = deployed(tmp_path, model, model.conv(x, 4, 4, (1, 1)), timing=IDEAL)
    assert buffers(expect(mapping, 24 * 8, 8 + 24 * 8, "tile"))[0] == (2, 3 * 4, 0, 0)


def test_a_burst_queues_for_its_link(tmp_path):
    model, x = chain(2, 4)
    scales = np.array([1, 1, 30, 30], np.float32)
    x = model.op("Resize", model.op("GlobalMaxPool", x), "", scales, mode="nearest")
    mapping = deployed(tmp_path, model, model.conv(x, 4, 4, (1, 1)))
    expect(mapping, 900 * 8, 48 + (4 + 2) + 900 * 8, "tile")


def test_a_quantized_mapping_is_timed_at_its_own_width(tmp_path):
    model, x = chain(2, 4)
    path = model.save(tmp_path / "model.onnx", x)
    artifact = maptools.compile(path, chip={"timing": TIMING}, quantize=4, random_calibration=True)
    analysis = artifact.mapping.analysis
    assert (analysis.weight_bits, analysis.activation_bits) == (4, 4)
    assert artifact.summary.latency_seconds == approx(6 * 4 * US)


def test_a_transposed_conv_fires_once_for_each_output_pixel(tmp_path):
    model = Model()
    y = model.op(
        "ConvTranspose", model.input([1, 2, 2, 3]), model.random(2, 4, 2, 2), strides=[2, 2]
    )
    expect(deployed(tmp_path, model, y), 24 * 8, 24 * 8, "tile")


def test_an_early_stream_queues_behind_the_window(tmp_path):
    model, x = chain(2, 3, size=(6, 5))
    both = model.op("Concat", x, model.conv(x, 3, 2), axis=1)
    y = model.conv(both, 5, 4, (1, 1))
    mapping = analyzed(deployed(tmp_path, model, y, timing=IDEAL, streams_per_tile=2))
    # The 3x3 Conv lags six pixels and takes one more to compute; the eighth then arrives.
    assert mapping.deployment.tiles[2].buffers == TileBuffers(
        window=8 * 3 + 2, pool=0, merge=0, gather=0, window_parts=[8 * 3, 2]
    )


def test_a_grouped_conv_stores_only_the_channels_that_its_rows_read(tmp_path):
    model, x = chain(2, 8, size=(4, 5))
    y = model.conv(x, 8, 16, group=2)
    mapping = analyzed(deployed(tmp_path, model, y, timing=IDEAL))
    assert [sizes[0] for sizes in buffers(mapping)] == [2, 13 * 4, 13 * 4]


def test_energy_and_area_of_two_tiles(tmp_path):
    analysis = analyze(deployed(tmp_path, *chain(2, 4, 3), costs=COSTS)).analysis
    planes, energy, area = 6 * 8, analysis.energy_joules, analysis.areas_mm2
    assert energy.crossbars == planes * (2 * 4 + 4 * 3)
    assert energy.dacs == planes * (2 + 4) * 10
    assert energy.adcs == planes * (4 + 3) * 100
    assert energy.buffers == 6 * (2 + 4) * 2 * 8 * 2
    assert energy.routers == 6 * 4 * 8 * 5
    assert analysis.energy_joules_per_frame == 960 + 2880 + 33600 + 1152 + 960
    assert [layer.energy_joules_per_frame for layer in analysis.layers] == [21888, 17664]
    assert (area.crossbars, area.dacs, area.adcs) == (2 * 64 * 8, 2 * 64 * 3, 2 * 7)
    assert (area.buffers, area.routers) == (6 * 8 * 0.5, 2000)
    assert analysis.area_mm2 == 1024 + 384 + 14 + 24 + 2000
    assert analysis.mesh_area_mm2 == 4 * (512 + 192 + 7 + 4 * 8 * 0.5 + 1000)


def test_energy_of_merging_adding_and_pooling(tmp_path):
    model = Model()
    x, addend = model.input([1, 4, 2, 2]), model.input([1, 2, 2, 2], "addend")
    y = model.op("Add", model.conv(x, 4, 2, (1, 1)), addend)
    y = model.op("MaxPool", y, kernel_shape=[2, 2])
    precision = {"weight_bits": 5, "activation_bits": 4, "accumulator_bits": 16, "cell_bits": 2}
    mapping = deployed(tmp_path, model, y, crossbar="2x2", costs=COSTS, precision=precision)
    energy = analyze(mapping).analysis.energy_joules
    assert energy.crossbars == 4 * 4 * 8 * 3
    window, gather, pool, merge = 2 * 4 * 4, 2 * 4 * 2, 4 * 2 + 4 * 2, 2 * 4 * 2
    assert energy.buffers == ((window + gather + pool) * 4 + merge * 16) * 2
    assert energy.routers == 4 * 2 * 16 * 5


def test_a_router_that_only_forwards_takes_area(tmp_path):
    chip = {"costs": COSTS, "dead_tiles": [{"x": 1, "y": 0}]}
    analysis = analyze(deployed(tmp_path, *chain(2, 4, 3), **chip)).analysis
    assert (analysis.areas_mm2.routers, analysis.energy_joules.routers) == (3000, 2 * 960)
    assert analysis.latency_seconds == approx(63 * US)


@pytest.mark.parametrize(("bits", "joules"), [(2, 0.25), (4, 1), (5, 2), (8, 36), (9, 108)])
def test_adc_costs_change_by_a_factor_for_each_bit(bits, joules):
    listed = [AdcCost(bits=b, joules_per_conversion=j) for b, j in ((8, 36), (4, 1), (6, 4))]
    cost = costs.adc_cost(listed, bits)
    assert (cost.joules_per_conversion, cost.area_mm2) == (approx(joules), 0)


def test_an_adc_beyond_the_listed_widths_gets_a_warning(tmp_path):
    result = analyze(deployed(tmp_path, *chain(2, 4), precision={"adc_bits": 12}))
    assert [warning.code for warning in result.warnings] == ["adc_cost_extrapolated"]
