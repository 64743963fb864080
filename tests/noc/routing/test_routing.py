import random

import networkx as nx
import pytest

from maptools.core import DLEMethod, DREMethod
from maptools.core.errors import FitError
from maptools.noc import place, route
from maptools.noc.routing import congestion, pathfinder
from tests.noc.cases import check, chip_of, edges_of, faulty_chip, layout_of, make_ctg, random_ctg

SEARCHING = DREMethod.OCR, DREMethod.NEGOTIATED


def routed(mesh, nets, method=DREMethod.NEGOTIATED, seed=0, **fields):
    """Route nets of (source position, target positions, load). Return the trees and the Summary."""
    at = sorted({end for source, targets, _ in nets for end in (source, *targets)})
    numbered = [(at.index(a), sorted(map(at.index, ends)), load) for a, ends, load in nets]
    ctg, chip = make_ctg([1] * len(at), numbered), chip_of(mesh, **fields)
    layout = layout_of(ctg, chip.mesh.width, chip.mesh.height, at)
    routing = route(ctg, layout, chip, method, seed=seed)
    return [set(edges_of(tree)) for tree in routing.routes], check(ctg, chip, layout, routing)


def links(*paths):
    return {link for path in paths for link in nx.utils.pairwise(path)}


def test_xy_goes_along_x_first():
    [tree], _ = routed("3x3", [((0, 0), [(2, 1), (1, 2)], 1)], DREMethod.XY)
    assert tree == links([(0, 0), (1, 0), (2, 0), (2, 1)], [(1, 0), (1, 1), (1, 2)])


def test_rpm_follows_the_example_of_the_docs():
    [tree], _ = routed(
        "4x4", [((1, 2), [(0, 0), (2, 0), (3, 0), (1, 3), (3, 3)], 1)], DREMethod.RPM
    )
    assert tree == links(
        [(1, 2), (1, 1), (1, 0), (0, 0)], [(1, 0), (2, 0), (3, 0)], [(1, 2), (1, 3), (2, 3), (3, 3)]
    )


def test_dyxy_breaks_ties_by_its_seed():
    nets = [((0, 0), [(1, 1)], 1)]
    trees = {frozenset(routed("2x2", nets, DREMethod.DyXY, seed)[0][0]) for seed in range(12)}
    assert len(trees) == 2


@pytest.mark.parametrize("method", [DREMethod.DyXY, *SEARCHING])
@pytest.mark.parametrize("seed", range(4))
def test_adaptive_methods_take_the_less_loaded_way(method, seed):
    trees, _ = routed("2x2", [((1, 0), [(1, 1)], 9), ((0, 0), [(1, 1)], 1)], method, seed)
    assert trees[1] == links([(0, 0), (0, 1), (1, 1)])


def test_negotiation_finds_the_shortest_tree():
    _, summary = routed("5x5", [((0, 2), [(2, 0), (4, 2), (2, 4)], 1)])
    assert summary.hop_load == 8


def test_negotiation_sends_the_light_net_around_a_full_link():
    nets = [((1, 0), [(2, 0)], 1000), ((0, 0), [(3, 0)], 1), ((0, 2), [(3, 2)], 1000)]
    assert routed("4x3", nets, DREMethod.XY)[1].peak_load == 1001
    _, summary = routed("4x3", nets)
    assert (summary.hop_load, summary.peak_load, summary.virtual_channels) == (4005, 1000, 1)


@pytest.mark.parametrize(("rows", "peak"), [(2, 1500), (12, 1000)])
def test_a_lower_peak_is_worth_only_a_small_share_of_the_traffic(rows, peak):
    """The detour adds 1,000 to a traffic of 22,500, or of 122,500."""
    nets = [((1, 1), [(2, 1)], 1000), ((0, 1), [(3, 1)], 500)]
    nets += [((0, 2 + row), [(10, 2 + row)], 1000) for row in range(rows)]
    assert routed("11x14", nets)[1].peak_load == peak


# Three nets along the top row, and a heavy one that keeps their peak from mattering.
CROWD = [((x, 0), [(5 - x, 0)], 10) for x in range(3)] + [((0, 3), [(1, 3)], 30)]


@pytest.mark.parametrize("limit", [1, 2])
def test_negotiation_takes_detours_to_meet_a_limit_on_channels(limit):
    free = routed("6x4", CROWD)[1]
    limited = routed("6x4", CROWD, virtual_channels=limit)[1]
    assert (free.virtual_channels, limited.virtual_channels) == (3, limit)
    assert limited.hop_load > free.hop_load


def test_a_limit_that_is_missed_is_explained():
    said = r"needs 3 virtual channels, but the chip has 2: connections 0, 1, 2 share the link "
    with pytest.raises(FitError, match=said + r"\(2, 0\)-\(3, 0\).*route=.negotiated"):
        routed("6x4", CROWD, DREMethod.XY, virtual_channels=2)
    with pytest.raises(FitError, match=said + r".*virtual_channels = 3"):
        routed("6x1", CROWD[:3], virtual_channels=2)
    with pytest.raises(FitError, match=r"needs 2 .* 0, 1 all enter the tile at \(1, 0\)"):
        routed("3x3", [((0, 0), [(1, 0)], 1), ((2, 0), [(1, 0)], 1)], virtual_channels=1)


@pytest.mark.parametrize("method", DREMethod)
def test_a_dead_link_is_avoided_or_named(method):
    case = "2x2", [((1, 0), [(0, 0)], 1)], method
    dead = [[[0, 0], [1, 0]]]
    if method in (DREMethod.XY, DREMethod.RPM):
        with pytest.raises(FitError, match=r"dead link \(1, 0\)-\(0, 0\).*route=.negotiated"):
            routed(*case, dead_links=dead)
    else:
        assert routed(*case, dead_links=dead)[1].hop_load == 3
    with pytest.raises(FitError, match=r"no live links lead from \(1, 0\) to \(0, 0\)"):
        routed(*case, dead_links=[*dead, [[0, 1], [1, 1]]])


def test_a_merge_tree_is_as_shallow_as_its_live_links_allow():
    ctg, chip = make_ctg([9]), chip_of("3x3", dead_links=[[[1, 1], [1, 0]]])
    around = [(x, y) for x in range(3) for y in range(3) if (x, y) != (1, 1)]
    layout = layout_of(ctg, 3, 3, [(1, 1), *around])
    routing = route(ctg, layout, chip)
    check(ctg, chip, layout, routing)
    depths = nx.shortest_path_length(nx.DiGraph(edges_of(routing.routes[0])), target=(1, 1))
    assert sorted(depths.values()) == [0, 1, 1, 1, 2, 2, 2, 2, 3]


@pytest.mark.parametrize("method", DREMethod)
def test_scattered_layouts_route_legally_and_repeatably(method):
    link_share = 0.04 if method in (DREMethod.DyXY, *SEARCHING) else 0
    for seed in range(12):
        rng = random.Random(seed)
        ctg, chip = random_ctg(rng, 14, 1), faulty_chip(6, 5, 0, link_share, seed)
        at = rng.sample([(x, y) for x in range(6) for y in range(5)], 14)
        layout = layout_of(ctg, 6, 5, at)
        routing = route(ctg, layout, chip, method, seed=2**64 - 1)
        check(ctg, chip, layout, routing)
        assert routing == route(ctg, layout, chip, method, seed=2**64 - 1)


def test_shortening_brings_no_overload_back_however_slight():
    nets = [(1, [2], 1000), (0, [3], 1000), (4, [5], 1), (6, [5], 1)]
    ctg, chip = make_ctg([1] * 7, nets), chip_of("4x3")
    layout = layout_of(ctg, 4, 3, [(x, 0) for x in range(4)] + [(x, 2) for x in range(3)])
    assert check(ctg, chip, layout, route(ctg, layout, chip, capacity=1999.99)).peak_load == 1000


def long_trees():
    """Return 40 nets that each reach 100 tiles all over the mesh, with a chip and a layout."""
    rng = random.Random(0)
    ctg = make_ctg([1] * 4040, [(net, range(40 + net, 4040, 40), 10) for net in range(40)])
    at = rng.sample([(x, y) for x in range(64) for y in range(64)], 4040)
    return ctg, chip_of("64x64"), layout_of(ctg, 64, 64, at)


def test_long_trees_share_few_channels_and_any_number_of_cores_finds_the_same(monkeypatch):
    (ctg, chip, layout), routings = long_trees(), []
    for cores in 1, 4:
        monkeypatch.setattr(congestion, "available_cores", lambda cores=cores: cores)
        routings.append(route(ctg, layout, chip))
    assert routings[0] == routings[1]
    summary = check(ctg, chip, layout, routings[0])
    coloured = check(ctg, chip, layout, route(ctg, layout, chip, DREMethod.OCR))
    assert summary.virtual_channels <= coloured.virtual_channels / 4
    assert summary.hop_load < 1.1 * coloured.hop_load


def test_only_a_limit_on_channels_outlasts_the_budget_of_reroutes(monkeypatch):
    ctg, chip, layout = long_trees()
    fewest = check(ctg, chip, layout, route(ctg, layout, chip)).virtual_channels
    monkeypatch.setattr(pathfinder, "_ALL_REROUTES", 1)
    monkeypatch.setattr(pathfinder, "_ALL_REROUTES_PER_NODE", 0)
    assert check(ctg, chip, layout, route(ctg, layout, chip)).virtual_channels > fewest + 1
    chip.virtual_channels = fewest + 1
    assert check(ctg, chip, layout, route(ctg, layout, chip)).virtual_channels == fewest + 1


def test_progress_can_cancel():
    def cancel(task, done, total):
        if task == "routing":
            raise KeyboardInterrupt

    ctg, chip = random_ctg(random.Random(1), 8, 2), chip_of()
    with pytest.raises(KeyboardInterrupt):
        route(ctg, place(ctg, chip, DLEMethod.REVERSE_S), chip, progress=cancel)


def test_a_link_s_capacity_is_worth_a_detour():
    # Two nets share the one middle link of a row. The way round the wall is long.
    wall = [{"source": [2, y], "target": [3, y]} for y in range(1, 7)]
    chip, ctg = chip_of("6x8", dead_links=wall), make_ctg([1] * 4, [(0, [2], 10), (1, [3], 1)])
    layout = layout_of(ctg, 6, 8, [(2, 0), (1, 0), (3, 0), (4, 0)])
    free, tight = (
        check(ctg, chip, layout, route(ctg, layout, chip, capacity=capacity))
        for capacity in (100, 10)
    )
    assert (free.peak_load, tight.peak_load) == (11, 10)
    assert free.hop_load < tight.hop_load
