"""The choice of cuts, against trying every one."""

from itertools import accumulate, combinations, pairwise

import numpy as np
import pytest

from maptools.core import load_chip
from maptools.core.programs import ClusterLoad, Room, room_of
from maptools.partition.cuts import best_cuts


def chain(sizes, values):
    return [
        ClusterLoad(n, 0, size, value, 1000, frozenset({n - 1} - {-1}))
        for n, (size, value) in enumerate(zip(sizes, values, strict=True))
    ]


@pytest.mark.parametrize("seed", range(40))
def test_the_cuts_are_the_fewest_and_spare_every_cluster_that_fits(seed):
    rng = np.random.default_rng(seed)
    sizes, capacity = rng.integers(1, 7, 6).tolist(), int(rng.integers(4, 9))
    starts = [0, *accumulate(sizes)]
    allowed = {
        place
        for start, size in zip(starts, sizes, strict=False)
        for place in range(start, start + (size if size > capacity else 1))
    } - {0}

    def fits(cuts):
        return all(0 < b - a <= capacity for a, b in pairwise((0, *cuts, starts[-1])))

    fewest = next(n for n in range(99) if any(map(fits, combinations(sorted(allowed), n))))
    cuts = best_cuts(chain(sizes, rng.integers(1, 99, 6).tolist()), capacity, 8, 32)
    assert (len(cuts), fits(cuts), set(cuts) <= allowed) == (fewest, True, True)


def test_equal_traffic_gives_balance_and_a_narrow_waist_draws_the_cut():
    assert best_cuts(chain([1] * 12, [9] * 12), 10, 8, 32) == [6]
    assert best_cuts(chain([1] * 12, [9] * 7 + [1] + [9] * 4), 10, 8, 32) == [8]


def test_a_skip_connection_counts_where_it_passes():
    clusters = chain([1] * 8, [9] * 8)
    clusters[4] = clusters[4]._replace(sources=frozenset({1, 3}))
    assert best_cuts(clusters, 6, 8, 32) == [5]


def test_many_places_for_a_cut_still_give_the_fewest_programs():
    values = [9] * 3000
    values[1400] = 1
    assert best_cuts(chain([1] * 3000, values), 2000, 8, 32) == [1401]
    assert len(best_cuts(chain([1] * 3000, values), 1001, 8, 32)) == 2


def test_a_chip_has_room_for_the_tiles_that_can_reach_each_other():
    assert room_of(load_chip({"mesh": "5x1"})) == Room(5, 5)
    assert room_of(load_chip({"mesh": "5x1", "dead_tiles": [[1, 0]]})) == Room(4, 3)
    assert room_of(load_chip({"mesh": "5x1", "dead_links": [[[1, 0], [2, 0]]]})) == Room(3, 3)
