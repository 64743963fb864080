"""The printed summary names every part that ties as the bottleneck."""

import re

import pytest

from maptools.report.overview import overview
from maptools.report.ties import bottleneck_tie, find_ties
from tests import command
from tests.report.mappings import SLOW_LINKS, chain


@pytest.mark.parametrize(
    ("layers", "chip", "said"),
    [
        (1, {}, r"the tile at \(0, 0\), for Conv_0"),
        (7, {}, r"the tile at \(0, 0\), tied with 6 more tiles, for 7 layers"),
        (4, SLOW_LINKS, r"the link .*, tied with 2 more links and 6 local ports, for 3 layers"),
        # The bridge brings a pixel every 800 ns.
        (2, {"timing": {"bridge_pixels_per_second": 1.25e6}}, ".*1 more tile and 1 bridge, .*"),
    ],
)
def test_inspect_counts_the_parts_that_tie(tmp_path, layers, chip, said):
    chain(layers, chip=chip).save(tmp_path / "a.pb")
    shown = command.maptools("inspect", tmp_path / "a.pb").stdout
    assert re.search(rf"^bottleneck +{said}$", shown, re.MULTILINE), shown


@pytest.mark.parametrize("name", ["artifact", "replicated", "phased", "two_chips", "large"])
def test_the_stored_shares_give_the_ties_of_the_workload(request, name):
    mapping = request.getfixturevalue(name).mapping
    tie = find_ties(mapping).bottleneck
    assert bottleneck_tie(mapping) == (tie.others_text, tie.layers)


def test_without_its_ctg_an_artifact_does_not_claim_a_single_bottleneck():
    mapping = chain(3).mapping
    mapping.ClearField("ctg")
    assert dict(overview(mapping))["bottleneck"].endswith("and any part that ties with it")


def test_a_route_edited_into_a_loop_can_still_be_inspected():
    mapping = chain(4, chip=SLOW_LINKS).mapping
    edges = mapping.routing.routes[0].edges
    edges.add(source=edges[0].target, target=edges[0].source)
    assert re.search(r"tied with \d more links", dict(overview(mapping))["bottleneck"])
