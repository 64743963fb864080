"""The bounded run, with buffers that are just right and with ones that are too small."""

import pytest

from maptools.analysis import analyze, sustained_rate
from maptools.core.errors import ArtifactError, FitError
from maptools.v1.analysis_pb2 import BUFFER_KIND_GATHER, BufferShortfall
from tests.analysis.small_chips import analyzed, chain, deployed, residual

# Two 3x3 Convs on rows of 5 lag 6 pixels each, of 4 channels.
LEAST_GATHER = 2 * 6 * 4


@pytest.fixture(scope="module")
def block(tmp_path_factory):
    return deployed(tmp_path_factory.mktemp("block"), *residual())


def with_chip_buffers(mapping, **sizes):
    changed = type(mapping)()
    changed.CopyFrom(mapping)
    for kind, size in sizes.items():
        setattr(changed.chip.buffers, kind, size)
    return changed


def test_a_gather_buffer_below_its_minimum_deadlocks(block):
    mapping = analyzed(block)
    mapping.deployment.tiles[2].buffers.gather = LEAST_GATHER - 1
    with pytest.raises(
        FitError, match=r"deadlocks: the gather buffer of tile \(2, 0, 0, 0\) at \(2, 0\) .* 47 val"
    ):
        sustained_rate(mapping)


def test_the_least_gather_buffer_works_but_slowly(block):
    mapping = analyzed(block)
    full_rate = mapping.analysis.bound_frames_per_second
    assert sustained_rate(mapping) == pytest.approx(full_rate)
    mapping.deployment.tiles[2].buffers.gather = LEAST_GATHER
    assert 0.1 * full_rate < sustained_rate(mapping) < 0.6 * full_rate


def test_a_window_buffer_smaller_than_its_window_deadlocks(block):
    mapping = analyzed(block)
    mapping.deployment.tiles[1].buffers.window = 13 * 4
    assert sustained_rate(mapping) > 0
    mapping.deployment.tiles[1].buffers.window -= 1
    with pytest.raises(FitError, match=r"the window buffer of tile \(1, 0, 0, 0\)"):
        sustained_rate(mapping)


def test_a_deadlock_in_a_later_segment_is_found(tmp_path):
    model, x = chain(2, 4)
    y = model.op("GlobalMaxPool", model.conv(model.op("Softmax", x, axis=1), 4, 4))
    mapping = deployed(tmp_path, model, y, buffers={"pool": 23})
    with pytest.raises(FitError, match=r"pool buffer of tile \(1, 0, 0, 0\).* to 24 values \(1 m"):
        analyze(mapping)


def test_a_chip_whose_buffers_deadlock_is_refused_with_the_remedy(block):
    needed = analyze(block).deployment.tiles[2].buffers.gather
    with pytest.raises(FitError) as refusal:
        analyze(with_chip_buffers(block, gather=40))
    assert refusal.value.field == "chip.buffers"
    assert f"buffers.gather from 40 to {needed} values ({needed - 40} more" in str(refusal.value)
    assert analyze(with_chip_buffers(block, gather=needed)).warnings == []


def test_a_chip_whose_buffers_only_slow_it_reports_its_true_rate(block):
    needed = analyze(block).deployment.tiles[2].buffers.gather
    mapping = analyzed(with_chip_buffers(block, gather=LEAST_GATHER))
    analysis = mapping.analysis
    assert list(analysis.shortfalls) == [
        BufferShortfall(tile=2, buffer=BUFFER_KIND_GATHER, needed=needed, available=LEAST_GATHER)
    ]
    assert [warning.code for warning in mapping.warnings] == ["buffers_too_small"]
    assert mapping.deployment.tiles[2].buffers.gather == LEAST_GATHER
    assert analysis.frames_per_second == sustained_rate(mapping)
    assert analysis.frames_per_second < 0.6 * analysis.bound_frames_per_second


def test_pixels_wait_upstream_where_the_chip_has_room(tmp_path):
    model, x = chain(4, 4, size=(6, 5))
    y = model.op("Add", model.conv(x, 4, 4), model.conv(x, 4, 4, (1, 1)))
    roomy = analyze(deployed(tmp_path, model, y))
    tight = analyze(deployed(tmp_path, model, y, buffers={"gather": 4, "merge": 4}))
    assert tight.analysis.shortfalls
    assert tight.analysis.frames_per_second == roomy.analysis.frames_per_second
    windows = [sum(t.buffers.window for t in run.deployment.tiles) for run in (roomy, tight)]
    assert windows[0] < windows[1]


def test_a_tight_window_buffer_is_shared_out_among_streams(tmp_path):
    model, x = chain(2, 3, size=(6, 5))
    y = model.conv(model.op("Concat", x, model.conv(x, 3, 2, (3, 1)), axis=1), 5, 4)
    mapping = deployed(tmp_path, model, y, streams_per_tile=2)
    # One window of 13 pixels each, and five more for the stream that is a row early.
    least = analyze(with_chip_buffers(mapping, window=18 * 3 + 13 * 2))
    assert least.deployment.tiles[2].buffers.window_parts == [18 * 3, 13 * 2]
    with pytest.raises(FitError, match="window buffer"):
        analyze(with_chip_buffers(mapping, window=18 * 3 + 13 * 2 - 1))


def test_missing_or_contradictory_sizes_are_refused(block):
    with pytest.raises(ArtifactError, match="run the analyze stage"):
        sustained_rate(block)
    mapping = analyzed(block)
    mapping.deployment.tiles[0].buffers.window_parts.extend([1, 2])
    with pytest.raises(ArtifactError, match="window_parts"):
        sustained_rate(mapping)
