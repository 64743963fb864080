"""The system's rate, latency and writing, worked out on paper.

The model is two 1x1 Convs of 2 to 4 to 3 channels on 6 pixels. A window takes 8 us, the host and
the bus take 1 us for a value, a link takes 0.5 us for one, and a row is written in 100 us.
"""

import pytest

import maptools
from maptools.v1.system_pb2 import SystemPart
from tests.analysis.small_chips import US, chain

approx = pytest.approx
CHIP = {
    "crossbar": "64x8",
    "timing": {"array_read_seconds": US, "ideal_links": True},
    "host": {
        "macs_per_second": 1e6,
        "values_per_second": 1e6,
        "bus_bytes_per_second": 1e6,
        "bus_latency_seconds": 5 * US,
    },
    "chip_links": {"bytes_per_second": 2e6, "latency_seconds": 3 * US, "joules_per_bit": 1},
    "writing": {"row_seconds": 100 * US, "cell_joules": 1},
}


def system(tmp_path, model=None, **keys):
    model, *outputs = model or chain(2, 4, 3)
    artifact = maptools.compile(model.save(tmp_path / "m.onnx", *outputs), chip=CHIP, **keys)
    result, summary = artifact.mapping.analysis.system, artifact.summary
    assert summary.system_frames_per_second == result.frames_per_second
    assert summary.system_latency_seconds == result.latency_seconds
    return result


def spans(result):
    return [
        (
            SystemPart.Name(one.part).split("_", 2)[2],
            round((one.end_seconds - one.start_seconds) / US),
        )
        for one in result.timeline
    ]


def test_one_chip(tmp_path):
    result = system(tmp_path)
    assert spans(result) == [("HOST", 12), ("BUS", 17), ("COMPUTE", 56), ("BUS", 23), ("HOST", 18)]
    assert result.latency_seconds == approx(126 * US)
    assert result.frames_per_second == approx(1 / (48 * US))
    assert result.limit == SystemPart.SYSTEM_PART_COMPUTE
    assert (result.writing_joules, result.batch_memory_bytes) == (0, 0)


def test_the_host_or_the_bus_can_set_the_rate(tmp_path):
    model, y = chain(2, 4, 3)
    scores = model.op("Gemm", model.op("Flatten", y), model.random(18, 5))
    result = system(tmp_path, (model, scores))
    # The Gemm has 90 multiply-adds, and 18 + 5 values.
    assert list(result.host_segment_seconds) == approx([113 * US])
    assert result.frames_per_second == approx(1 / ((30 + 113) * US))
    assert result.limit == SystemPart.SYSTEM_PART_HOST
    result = system(tmp_path, set={"host.bus_bytes_per_second": 5e5})
    assert result.frames_per_second == approx(1 / (60 * US))
    assert result.limit == SystemPart.SYSTEM_PART_BUS


def test_two_chips(tmp_path):
    result = system(tmp_path, mesh="1x1", chips=2)
    middle = [("COMPUTE", 48), ("CHIP_LINK", 12 + 3), ("COMPUTE", 48)]
    assert spans(result) == [("HOST", 12), ("BUS", 17), *middle, ("BUS", 23), ("HOST", 18)]
    assert result.frames_per_second == approx(1 / (48 * US))
    assert (result.chip_link_joules, result.writing_joules) == (24 * 8, 0)
    result = system(tmp_path, mesh="1x1", chips=2, set={"chip_links.bytes_per_second": 2e5})
    assert result.frames_per_second == approx(1 / (120 * US))
    assert result.limit == SystemPart.SYSTEM_PART_CHIP_LINK


@pytest.mark.parametrize("batch", [1, 10])
def test_two_phases(tmp_path, batch):
    result = system(tmp_path, mesh="1x1", reprogram=True, batch=batch)
    first, second = 200 + 12 + 17 + 48 + 29, 400 + 29 + 48 + 23 + 18
    cycle = (first + second + 2 * (batch - 1) * 48) * US
    assert (result.latency_seconds, result.frames_per_second) == approx((cycle, batch / cycle))
    assert result.writing_joules == (2 * 4 + 4 * 3) / batch
    assert (result.writes_per_cell_and_frame, result.batch_memory_bytes) == (2 / batch, 24 * batch)
    limit = SystemPart.SYSTEM_PART_WRITING if batch == 1 else SystemPart.SYSTEM_PART_COMPUTE
    assert result.limit == limit


def test_a_larger_batch_raises_the_rate_and_the_latency(tmp_path):
    small, large = (system(tmp_path, mesh="1x1", reprogram=True, batch=n) for n in (2, 3))
    assert small.frames_per_second < large.frames_per_second
    assert small.latency_seconds < large.latency_seconds


def test_a_chip_with_one_program_is_not_written_again(tmp_path):
    result = system(tmp_path, chain(2, 4, 3, 5), mesh="1x1", chips=2, reprogram=True)
    assert [phase.writing_seconds for phase in result.phases] == approx([200 * US, 300 * US])
    assert result.writing_joules == 2 * 4 + 3 * 5


def test_writing_waits_for_the_bus_or_for_other_tiles_and_counts_every_cell(tmp_path):
    def writing(**keys):
        result = system(tmp_path, chain(2, 4, 3, 5, 2), mesh="2x1", reprogram=True, set=keys)
        return [round(phase.writing_seconds / US) for phase in result.phases], result.writing_joules

    assert writing() == ([400, 500], 45)
    assert writing(**{"writing.tiles_at_once": 1}) == ([600, 800], 45)
    assert writing(**{"writing.row_seconds": 0}) == ([20, 25], 45)
    sliced = {"sign": "differential", "cell_bits": 4, "subarray": "3x99"}
    assert writing(array=sliced) == ([300, 300], 45 * 4)


def test_partial_sums_cross_at_the_accumulators_width(tmp_path):
    result = system(tmp_path, chain(100, 4), mesh="1x1", reprogram=True)
    # The input waits as floats for the second piece.
    assert result.batch_memory_bytes == 6 * 4 * 4 + 6 * 100 * 4
    assert [phase.bus_seconds for phase in result.phases] == approx([696 * US, (696 + 24) * US])


def test_a_model_without_tiles_has_the_hosts_rate(tmp_path):
    model, x = chain(2)
    result = system(tmp_path, (model, model.op("Softmax", x)))
    assert result.frames_per_second == approx(1 / (24 * US))


def test_work_that_depends_on_the_data_gets_a_warning(tmp_path):
    model, y = chain(2, 4)
    found = model.op("Cast", model.op("NonZero", y), to=1)
    artifact = maptools.compile(model.save(tmp_path / "m.onnx", found))
    assert [warning.code for warning in artifact.mapping.warnings] == ["host_time_unknown"]


def test_a_chip_has_the_largest_buffer_of_each_kind_over_its_phases(tmp_path):
    """The first layer needs the larger window buffer, and only the second has a Pool."""
    model, x = chain(4, 2, size=(8, 8), kernel=(3, 3))
    y = model.op("MaxPool", model.conv(x, 2, 8, (1, 1)), kernel_shape=[2, 2], strides=[2, 2])
    path, keys = model.save(tmp_path / "m.onnx", y), {"mesh": "1x1", "reprogram": True}
    artifact = maptools.compile(path, chip=CHIP, set={"costs.buffer_mm2_per_bit": 1}, **keys)
    first, second = (tile.buffers for tile in artifact.mapping.deployment.tiles)
    assert first.window > second.window
    assert second.pool > first.pool
    analysis = artifact.mapping.analysis
    merge_bits = max(first.merge, second.merge) * artifact.mapping.chip.precision.accumulator_bits
    assert analysis.areas_mm2.buffers == 8 * (first.window + second.pool) + merge_bits
    assert analysis.mesh_area_mm2 == approx(analysis.area_mm2)


def test_the_systems_energy_counts_links_and_writing(tmp_path):
    model, y = chain(2, 4, 3)
    path = model.save(tmp_path / "m.onnx", y)
    # The cut carries 24 values of 8 bits, and the layers have 8 and 12 cells.
    for keys, more in (({"chips": 2}, 192), ({"reprogram": True}, 20)):
        summary = maptools.compile(path, chip=CHIP, mesh="1x1", **keys).summary
        assert summary.system_energy_joules_per_frame == summary.energy_joules_per_frame + more
