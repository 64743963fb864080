"""A page stays small, and a plan of many cells works although few of its shapes are on the page."""

import io

import pytest
from PIL import Image, ImageColor

import maptools
from maptools.report import columns
from maptools.report.index import Index
from maptools.report.templates import ASSETS
from tests.onnx_models import Model
from tests.report.mappings import compiled
from tests.report.pages import is_on_screen, wait_for_panel

SIDE = 56


def two_layers(channels, **options):
    model = Model()
    x = model.input((1, channels, 1, 1))
    for _ in range(2):
        x = model.op("Relu", model.conv(x, channels, channels, kernel=(1, 1)))
    return compiled(model, x, xbar="4x4", **options)


@pytest.fixture(scope="module")
def wide():
    """2,312 tiles, in the first 42 rows of the mesh."""
    return two_layers(136, mesh=f"{SIDE}x{SIDE}")


def on_screen(page, x, y):
    """Return the middle of a position on the plan."""
    page.locator("#plan .viewport").scroll_into_view_if_needed()
    box = page.locator("#plan svg > rect[fill^=url]").bounding_box()
    return box["x"] + (x + 0.5) * box["width"] / SIDE, box["y"] + (y + 0.5) * box["height"] / SIDE


def colour_at(page, x, y):
    point = tuple(map(int, on_screen(page, x, y)))
    return Image.open(io.BytesIO(page.screenshot())).convert("RGB").getpixel(point)


def test_a_tile_adds_few_bytes(wide, tmp_path):
    sizes, fewer = [], two_layers(68)
    for artifact in (fewer, wide):
        maptools.report(artifact, tmp_path / "r.html")
        sizes.append((tmp_path / "r.html").stat().st_size)
    assert sizes[1] - sizes[0] < 200 * (wide.summary.tiles - fewer.summary.tiles)


def test_each_long_step_reports_progress(artifact, tmp_path):
    tasks = []
    maptools.report(artifact, tmp_path / "r.html", progress=lambda task, *_: tasks.append(task))
    assert list(dict.fromkeys(tasks)) == ["verify", "report", "floor plan", "graphs", "page"]


@pytest.mark.browser
def test_the_script_reads_every_kind_of_column_back(browser):
    stored = {
        "bytes": (columns.numbers, [0, 255, 7]),
        "pairs": (columns.numbers, [256, 65_535, 0]),
        "words": (columns.numbers, [2**32 - 1, 65_536, 1]),
        "repeated": (columns.repeated, [2**40, None, 2**40]),
        "lists": (columns.lists, [[1, 300], [], [2]]),
        "texts": (columns.texts, ["007 of 12345678901234567890", "", "(0, 10) ٣ 1.50"]),
    }
    table = columns.table(**{name: store(values) for name, (store, values) in stored.items()})
    page = browser.new_page()
    page.add_script_tag(path=ASSETS / "scripts" / "columns.js")
    rows = page.evaluate("table => withRows('', table)", table)
    page.close()
    for name, (_, values) in stored.items():
        assert [row[name] for row in rows] == values


@pytest.mark.browser
def test_from_afar_tiles_have_their_colours_and_answer_a_click(show, wide):
    page, index = show(wide), Index(wide.mapping)
    assert page.locator("#tiles > g").count() == 1
    first, last = (index.tile_numbers[0, at] for at in ((20, 5), (30, 35)))
    for number, layer in ((first, 0), (last, 1)):
        wanted = ImageColor.getrgb(index.colour(layer))
        assert colour_at(page, *index.positions[number]) == pytest.approx(wanted, abs=8)
    page.mouse.click(*on_screen(page, 30, 35))
    assert wait_for_panel(page) == f"Tile {index.names[last]} at (30, 35)"
    mark = page.locator("#marks").bounding_box()
    centre = mark["x"] + mark["width"] / 2, mark["y"] + mark["height"] / 2
    assert centre == pytest.approx(on_screen(page, 30, 35), abs=1)
    assert min(colour_at(page, 20, 5)) > min(ImageColor.getrgb(index.colour(0))) + 30
    page.keyboard.press("Escape")
    page.select_option("#colouring", "used")
    assert colour_at(page, 20, 5) == pytest.approx(ImageColor.getrgb("#1d52b0"), abs=16)


@pytest.mark.browser
def test_shapes_follow_the_view_with_the_selection_and_the_colouring(show, wide):
    page, index = show(wide), Index(wide.mapping)
    page.select_option("#colouring", "used")
    page.click('#layers tr[data-layer="1"] td')
    wait_for_panel(page)
    for _ in range(4):
        page.click('#plan [aria-label="Zoom in"]')
    for corner, (x, y), lit in ((0, (1, 1), False), (9999, (54, 40), True)):
        page.eval_on_selector("#plan .viewport", f"e => e.scrollTo({corner}, {corner and 1800})")
        tile = page.locator(f'#tiles [data-tile="{index.tile_numbers[0, (x, y)]}"]')
        assert tile.locator("text").text_content() == "100%"
        assert ("chosen" in tile.get_attribute("class")) == lit
        assert page.locator("#tiles > g").count() < wide.summary.tiles
    assert page.locator(f'#tiles [data-tile="{index.tile_numbers[0, (1, 1)]}"]').count() == 0


@pytest.mark.browser
@pytest.mark.parametrize("zooms", [0, 5])
def test_the_keys_reach_tiles_that_were_not_on_the_page(show, wide, zooms):
    page = show(wide)
    page.focus("#tiles > g")
    for key in ["+"] * zooms + ["ArrowRight"] * 50 + ["ArrowDown"] * 3 + ["Enter"]:
        page.keyboard.press(key)
    assert wait_for_panel(page).endswith("at (50, 3)")
    page.keyboard.press("Escape")
    assert is_on_screen(page, "#tiles > g:focus")


@pytest.mark.browser
def test_a_very_long_table_grows_in_steps_and_sorts_all_its_rows(show, wide):
    page, links = show(wide), Index(wide.mapping).links
    page.click('#link-table th:has-text("From")')
    last = max(link.edge.source for link in links)
    assert page.inner_text("#link-table tbody td >> nth=1") == str(last)
    page.click(f"text=Show 2,000 more of {len(links):,} rows")
    assert page.locator("#link-table tbody tr").count() == 2500
