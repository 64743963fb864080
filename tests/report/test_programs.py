"""Tables, drawings and the page keep programs apart, although they use the same positions."""

from xml.etree import ElementTree

import pygraphviz
import pytest

import maptools
from maptools.report import graphs
from maptools.report.copies import divisions
from maptools.report.index import Index
from tests.report.mappings import SLOW_LINKS, chain
from tests.report.pages import is_marked, is_on_screen, middle, wait_for_panel
from tests.report.test_exports import table


def columns(artifact, folder, part, *names):
    rows = table(artifact, folder / "t.csv", part)
    return [tuple(row[name] for name in names) for row in rows]


def cells(page, rows):
    return [row.locator("th, td:not(.track)").all_inner_texts() for row in page.locator(rows).all()]


def test_tables_name_the_program_last(phased, tmp_path):
    assert list(table(phased, tmp_path / "t.csv", "tiles")[0])[-5:] == [
        *("reads_per_frame", "program", "chip", "phase", "segment")
    ]
    assert columns(phased, tmp_path, "tiles", "x", "program", "chip", "phase", "segment") == [
        (x, program, "0", program, program) for program in "01" for x in "01"
    ]
    assert columns(phased, tmp_path, "links", "from_x", "to_x", "load", "program") == [
        ("0", "1", "256", program) for program in "01"
    ]
    assert columns(phased, tmp_path, "connections", "program") == [("0",), ("1",)]


def test_the_pieces_of_a_cluster_are_no_copies(pieces, tmp_path):
    assert columns(pieces, tmp_path, "layers", "tiles", "copies", "programs") == [("3", "1", "0 1")]
    (division,) = divisions(Index(pieces.mapping), 0)
    assert division.outlines == "M0 0h4v4h-4z"


def test_drawings_give_each_tile_a_place_of_its_own(two_chips, tmp_path):
    maptools.report(two_chips, tmp_path / "a.svg")
    svg = ElementTree.parse(tmp_path / "a.svg")
    for kind, count in (("tile", 4), ("site", 2), ("dead-link", 2), ("program", 2)):
        assert len({e.get("transform") for e in svg.findall(f".//*[@data-{kind}]")}) == count
    maptools.report(two_chips, tmp_path / "a.dot")
    graph = pygraphviz.AGraph(str(tmp_path / "a.dot"))
    assert len({node.attr["pos"] for node in graph.nodes()}) == 4 + 2
    assert sorted(graph.edges()) == [
        ("p0_0_in0", "p1_0_in0"),
        ("p0_0_in1", "p1_0_in1"),
        ("p1_0_in0", "p0_0_in1"),
    ]


def test_the_ctg_joins_the_ends_of_a_cut(pieces):
    by_tile = next(graphs.ctg(Index(pieces.mapping)))
    # Partial sums cross before the Pool.
    assert by_tile.edges["n0_0_0_0", "n0_1_0_0", "cut"]["tooltip"] == "cut of 256 values an image"


def test_a_notebook_shows_every_program(phased):
    shown = phased._repr_html_()
    assert (shown.count("data-tile="), shown.count("data-program=")) == (4, 2)
    assert shown.index("<th>system") < shown.index("<th>device only")


@pytest.mark.parametrize("stage", ["partition", "tile", "place", "route", "deploy"])
def test_a_partial_artifact_has_a_page(tmp_path, stage):
    maptools.report(chain(4, mesh="2x1", chips=2, stop_after=stage), tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "on 2 chips in 1 phase" in page
    assert ("Cuts</h2>" in page, "Timeline</h2>" in page) == (stage != "partition", False)


@pytest.mark.browser
def test_the_headline_leads_with_the_system(show):
    chip = {"chip_links": {"bytes_per_second": 128e3}}
    page = show(chain(2, chip=chip, mesh="1x1", chips=2))
    said = " ".join(page.inner_text("#verdict").split())
    assert said.startswith("The system runs 500 frames a second, with a latency of 2.11 ms.")
    assert "limited by a link between chips, which takes 2 ms for each frame." in said
    assert "The device alone runs 19,531 frames a second" in said
    assert "limited by a link between chips" in page.inner_text("#curve")
    assert page.inner_text("#phases .slowest") == "2 ms"


@pytest.mark.browser
def test_parts_tie_across_programs(show):
    page = show(chain(4, chip=SLOW_LINKS, mesh="2x1", chips=2))
    assert "in program 0, tied with 4 local ports and 1 more link" in page.inner_text("#verdict")
    page.click("#busiest >> text=1 more link")
    assert page.locator("#links .chosen").count() == 2
    page.click("#panel a:has-text('in program 1')")
    assert page.inner_text("#panel h3") == "Link (0, 0) → (1, 0) in program 1"
    assert is_marked(page, '[data-link="1"]')


@pytest.mark.browser
def test_a_tile_shows_the_router_of_its_own_program(show):
    page = show(chain(3, mesh="2x1", chips=2))
    tiles = page.locator("#tiles > g")
    shown = []
    for number in range(3):
        tiles.nth(number).click()
        shown.append(cells(page, "#panel h4:text('Router tables') + table tbody tr"))
    assert sorted(shown) == [[], [["local", "0", "east"]], [["west", "0", "local"]]]


@pytest.mark.browser
def test_a_cut_shows_both_ends(show, pieces, phased, hostile):
    assert cells(show(phased), "#cuts tbody tr") == [
        ["1 Conv_2", "0 to 3", "output", "program 0", "program 1", "the host bus", "256"]
    ]
    page = show(pieces)
    (row,) = cells(page, "#cuts tbody tr")
    assert (row[0], row[2], row[5]) == (f"0 {hostile}", "partial sums", "a link between chips")
    page.click("#cuts tbody td >> nth=1")
    wait_for_panel(page)
    assert cells(page, "#panel > table >> nth=0 >> tbody tr") == [
        [
            "partial sums of layer 0, channels 0 to 3, over a link between chips",
            *("program 0", "program 1"),
        ]
    ]
    assert page.locator("#tiles .chosen").count() == page.locator("#tiles .lit").count() == 2
    line = page.locator("#tree .cut").bounding_box()
    ends = sorted(middle(shape)[1] for shape in page.locator("#tiles .chosen").all())
    assert [line["y"], line["y"] + line["height"]] == pytest.approx(ends, abs=10)
    assert page.locator("script").count() == 2


@pytest.mark.browser
def test_a_bridge_of_the_device_graph_selects_those_that_stand_for_it(show, pieces):
    page = show(pieces)
    page.click("#graphs .node:has-text('from the host')")
    assert page.inner_text("#panel").count("from the host") == 2
    assert page.locator("#tiles .lit").count() == 3


@pytest.mark.browser
def test_the_timeline_draws_each_span_in_its_place(show, phased):
    page, system = show(phased), phased.mapping.analysis.system
    lanes = {name: time for name, time, _ in cells(page, "#lanes tbody tr")}
    assert list(lanes) == ["Host", "Host bus", "Writing", "Compute"]
    # Four rows of 10 µs in each phase.
    assert lanes["Writing"] == "80 µs"
    track = page.locator("#lanes .compute .track").bounding_box()
    drawn = [bar.bounding_box() for bar in page.locator("#lanes .compute i").all()]
    scale = system.latency_seconds / track["width"]
    spans = [span for span in system.timeline if span.part == 5]
    for box, span in zip(drawn, spans, strict=True):
        ends = [(box["x"] + far - track["x"]) * scale for far in (0, box["width"])]
        assert ends == pytest.approx([span.start_seconds, span.end_seconds], abs=2 * scale)
    rest = page.get_attribute("#lanes .rest >> nth=1", "title")
    assert rest.startswith("3 more frames through phase 1: 154 µs from")
    page.click('#lanes .compute [data-program="1"]')
    assert page.inner_text("#panel h3") == "Program 1"


@pytest.mark.browser
def test_one_program_has_a_timeline_and_names_no_program(show):
    page = show(chain(1))
    assert [row[:2] for row in cells(page, "#lanes tbody tr")] == [
        ["Host", "32 ns"],
        ["Host bus", "4.13 µs"],
        ["Compute", "51.2 µs"],
    ]
    assert page.locator("[data-program], #programs, #cuts").count() == 0


@pytest.mark.browser
def test_the_curve_promises_nothing_for_phases(show, phased, two_chips):
    page = show(phased)
    assert page.locator("#curve :is(.here, .double, #doubling)").count() == 0
    assert "4 tiles on at least 2 chips" in page.inner_text("#unphased")
    assert "Fewest chips" in show(two_chips).inner_text("#curve table")


@pytest.mark.browser
@pytest.mark.parametrize("width", [1280, 600])
def test_forty_programs_fit_and_each_can_be_shown_large(show, width):
    page = show(chain(40, mesh="1x1", reprogram=True), width)
    assert len(page.content()) < 500_000
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.locator("#plan .viewport").scroll_into_view_if_needed()
    assert all(is_on_screen(page, f'#plan [data-tile="{n}"]') for n in (0, 39))
    page.select_option("#shown-program", "39")
    page.locator("#plan .viewport").scroll_into_view_if_needed()
    assert is_on_screen(page, '#plan [data-tile="39"]')
    assert page.locator('#plan [data-tile="39"] rect').bounding_box()["width"] >= 72
    page.click("#plan >> text=Fit")
    assert page.input_value("#shown-program") == ""
