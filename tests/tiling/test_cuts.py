import pytest

import maptools
from maptools.core import to_dict
from maptools.core.errors import LimitError
from tests.onnx_models import Model


@pytest.fixture
def tiles(tmp_path):
    def tile(build, channels, **options):
        model = Model()
        path = model.save(tmp_path / "m.onnx", build(model, model.input((1, channels, 5, 4))))
        ctg = maptools.compile(path, stop_after="tile", **options).ctg
        last = ctg.tiles[-1].layer
        return {t[1:]: to_dict(config) for t, config in ctg.configs.items() if t.layer == last}

    return tile


def test_rows_are_shared_out_by_channel(tiles):
    cut = tiles(lambda m, x: m.op("Relu", m.conv(x, 3, 5, (1, 3))), 3, xbar="5x4")
    assert list(cut) == [(0, 0, 0), (0, 0, 1), (1, 0, 0), (1, 0, 1)]
    assert cut[0, 0, 0]["xbar_icfg"] == [(0, 0, 2), (1, 0, 2), (2, 0, 1)]
    assert cut[0, 0, 1]["xbar_icfg"] == [(0, 2, 3), (1, 2, 3), (2, 1, 3)]
    assert [config["xbar_ocfg"] for config in cut.values()] == [(0, 4), (0, 4), (4, 5), (4, 5)]
    assert [config["op_type"] for config in cut.values()] == ["Conv-Bias-Act", "Conv"] * 2


def concat_of(m, x, widths):
    return m.op("Concat", *(m.conv(x, 2, width, (1, 1)) for width in widths), axis=1)


@pytest.mark.parametrize(("streams", "boxes"), [(1, [0, 1, 2, 3]), (2, [0, 1, 3]), (4, [0, 0, 0])])
def test_blocks_follow_the_producers_and_fill_the_rows(tiles, streams, boxes):
    def build(m, x):
        return m.conv(concat_of(m, x, [7, 3, 4, 7]), 21, 2, (1, 1))

    cut = tiles(build, 2, xbar="7x8", streams_per_tile=streams)
    assert len(cut) == len(boxes)
    if streams < 4:
        assert [config["box_idx"] for config in cut.values()] == boxes


def test_slices_of_one_stream_share_a_block(tiles):
    assert len(tiles(lambda m, x: m.conv(m.op("Concat", x, x, x, axis=1), 6, 2), 2)) == 1


def test_a_layer_that_adds_is_cut_where_its_addend_is(tiles):
    def build(m, x):
        return m.op("Add", m.op("Relu", concat_of(m, x, [2, 5])), m.conv(x, 2, 7))

    cut = tiles(build, 2, xbar="64x4")
    assert [config["xbar_ocfg"] for config in cut.values()] == [(0, 2), (2, 6), (6, 7)]


def test_groups_are_packed_and_never_cut_without_need(tiles):
    cut = tiles(lambda m, x: m.conv(x, 10, 15, group=5), 10, xbar="36x8")
    assert [config["xbar_ocfg"] for config in cut.values()] == [(0, 6), (6, 12), (12, 15)]
    assert [config["xbar_num_ichan"] for config in cut.values()] == [4, 4, 2]


def test_too_many_tiles_are_refused_before_they_are_built(tiles):
    with pytest.raises(LimitError, match="100,000 tiles on a 1x1 crossbar"):
        tiles(lambda m, x: m.conv(x, 128, 128), 128, xbar="1x1")
