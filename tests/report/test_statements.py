"""What the page says is true."""

import io

import pytest
from PIL import Image, ImageColor

from maptools.core import to_dict
from tests.onnx_models import Model
from tests.report.mappings import SLOW_LINKS, chain, compiled

pytestmark = pytest.mark.browser


def test_the_headline_and_the_plan_name_all_tiles_that_tie(show):
    page = show(chain(7))
    assert "the tile at (0, 0), tied with 6 more tiles" in page.inner_text("#verdict")
    assert page.locator("#bottleneck > *").count() == 7
    page.click("#verdict >> text=6 more tiles")
    assert page.locator("#panel [data-tile]").count() == page.locator("#tiles .chosen").count() == 7


def test_a_single_bottleneck_has_no_tie(show):
    page = show(chain(1))
    assert "The bottleneck is the tile at (0, 0), which works" in page.inner_text("#verdict")
    assert page.locator("#bottleneck > *").count() == 1


def test_links_that_tie_are_all_named(show):
    page = show(chain(4, chip=SLOW_LINKS))
    assert "tied with 2 more links and 6 local ports" in page.inner_text("#verdict")
    page.click("#busiest >> text=2 more links")
    assert page.locator("#links .chosen").count() == 3


def test_with_a_fixed_batch_loads_are_an_images(show):
    page = show(chain(2, images=4))
    assert "Values on a link, for each image" in page.inner_text("#legend")
    page.click('#plan [data-link="0"]')
    assert "256 values an image" in page.inner_text("#panel")
    page.click("#panel [data-connection]")
    assert "256 values an image" in page.inner_text("#panel")
    assert "values a frame" not in page.content()


@pytest.mark.parametrize("layers", [2, 7, 20])
def test_the_legend_has_each_layers_colour(show, layers):
    page = show(chain(layers, stop_after="place"))
    scale = Image.open(io.BytesIO(page.locator("#legend .scale").first.screenshot())).convert("RGB")
    for layer in range(layers):
        drawn = ImageColor.getrgb(page.get_attribute(f'#plan [data-tile="{layer}"] rect', "fill"))
        assert scale.getpixel((int(scale.width * (layer + 0.5) / layers), 5)) == drawn


def test_an_unrouted_connection_has_no_links_and_no_channel(show):
    page = show(chain(2, stop_after="place"))
    page.click('#connections [data-connection="0"] td')
    facts = page.inner_text("#panel table")
    assert ("not routed" in facts, "links" in facts, "channel" in facts) == (True, False, False)
    page.click('#plan [data-tile="0"]')
    cells = page.locator("#panel tr:has([data-connection]) td").all_inner_texts()
    assert cells[2:] == ["not routed", ""]


def test_a_long_config_line_opens_in_full(show):
    model = Model()
    y = model.conv(model.input((1, 2, 8, 8)), 2, 2, kernel=(7, 7))
    artifact = compiled(model, y)
    whole = str(to_dict(artifact.mapping.ctg.tiles[0].config)["xbar_icfg"])
    assert len(whole) > 400
    page = show(artifact)
    page.click('#plan [data-tile="0"]')
    assert whole not in page.inner_text("#panel")
    page.click('#panel tr:has-text("xbar_icfg") summary')
    assert whole in page.inner_text("#panel")


def test_a_small_area_is_not_shown_as_zero(show):
    artifact = chain(1)
    areas = artifact.mapping.analysis.areas_mm2
    assert 0 < areas.crossbars < 1e-4
    cells = show(artifact).locator('table:has-text("Area in use") td:nth-child(2)')
    shown = [float(text.removesuffix(" mm²")) for text in cells.all_inner_texts()]
    stored = [getattr(areas, field.name) for field in areas.DESCRIPTOR.fields]
    assert shown == pytest.approx(stored, rel=5e-3)
