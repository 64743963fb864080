"""Netlists that are too large to melt at exact prices."""

import itertools

import numpy as np
import pytest

from maptools.core import DLEMethod
from maptools.noc import place, route
from maptools.noc.placement import global_placement
from maptools.noc.placement.moments import MOMENTS, _length
from maptools.v1.options_pb2 import EFFORT_LOW
from tests.noc.cases import chain, check, chip_of, faulty_chip, make_ctg


def dense_layers(layers, side):
    """Each layer has `side` clusters of `side` tiles, and each root feeds one tile of each."""
    roots = range(0, (layers - 1) * side**2, side)
    starts = [(root // side**2 + 1) * side**2 + root // side % side for root in roots]
    nets = [(r, range(s, s + side**2, side), 100) for r, s in zip(roots, starts, strict=True)]
    return make_ctg([side] * side * layers, nets)


def mapped(ctg, chip, **options):
    layout = place(ctg, chip, **options)
    return check(ctg, chip, layout, route(ctg, layout, chip, effort=EFFORT_LOW))


def estimate(points):
    group, count = np.zeros(1, MOMENTS).view(np.recarray)[0], len(points)
    group.x, group.y = np.sum(points, 0)
    group.xx, group.yy = np.sum(np.square(points), 0)
    group.share, group.links, group.area_factor = 1 / count, count - 1, count - 1
    group.span_factor = 12 * (count - 1) / (count + 1)
    return _length(group, False)


def test_the_estimate_is_exact_for_pairs_and_even_lines_and_small_for_rectangles():
    assert estimate([(2, 3), (7, 1)]) == pytest.approx(6)
    assert estimate([(4, y) for y in range(9)]) == pytest.approx(0, abs=1e-9)
    assert estimate([(3 * x, 4) for x in range(5)]) == pytest.approx(8)
    assert estimate(list(itertools.product(range(6), range(6)))) < 0.3 * 35


@pytest.mark.parametrize("tiles_per_strip", [2000, 150])
def test_dense_layers_come_out_as_grids(monkeypatch, tiles_per_strip):
    """Reverse-S keeps clusters in lines too, but its nets do not cross them."""
    monkeypatch.setattr(global_placement, "_TILES_PER_STRIP", tiles_per_strip)
    ctg, chip = dense_layers(9, 8), chip_of("25x25")
    summary, baseline = mapped(ctg, chip), mapped(ctg, chip, method=DLEMethod.REVERSE_S)
    assert summary.hop_load < 1.7 * summary.hop_load_bound < baseline.hop_load / 1.5


@pytest.mark.parametrize("mesh", ["24x24", "192x3", "100x100"])
def test_any_mesh_that_holds_them_is_filled_better_than_by_reverse_s(mesh):
    ctg, chip = dense_layers(9, 8), chip_of(mesh)
    summary = mapped(ctg, chip, effort=EFFORT_LOW)
    assert summary.tiles == 576
    assert summary.hop_load < mapped(ctg, chip, method=DLEMethod.REVERSE_S).hop_load


def test_the_last_bit_of_a_power_does_not_change_the_layout(monkeypatch):
    """Processors differ in it."""
    ctg, chip = dense_layers(9, 8), chip_of("25x25")
    layout, between = place(ctg, chip, effort=EFFORT_LOW), global_placement.between
    monkeypatch.setattr(global_placement, "between", lambda *ends: np.nextafter(between(*ends), 0))
    assert place(ctg, chip, effort=EFFORT_LOW) == layout


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sizes", [[6, 4, 10] * 30, [200, 1, 150, 9, 240]], ids=["small", "huge"])
def test_clusters_form_between_faults(sizes, seed):
    chip = faulty_chip(26, 25, 0.05, 0.02, seed)
    assert mapped(chain(sizes, skip=2), chip, effort=EFFORT_LOW).tiles == 600


def test_strips_give_one_result_on_any_number_of_cores(monkeypatch):
    monkeypatch.setattr(global_placement, "_TILES_PER_STRIP", 150)
    ctg, chip, layouts = dense_layers(9, 8), chip_of("25x25"), []
    for cores, seed in (1, 7), (3, 7), (3, 8):
        monkeypatch.setattr(global_placement, "available_cores", lambda cores=cores: cores)
        layouts.append(place(ctg, chip, effort=EFFORT_LOW, seed=seed))
    assert layouts[0] == layouts[1] != layouts[2]
    check(ctg, chip, layouts[0], route(ctg, layouts[0], chip))
