"""The page without a mouse, in Chromium and Firefox. Playwright cannot drive a stock Firefox."""

import os

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.report.pages import IS_ON_SCREEN, OFFLINE, chromium, program

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def driver(request):
    if request.param == "chromium":
        options = webdriver.ChromeOptions()
        options.binary_location = chromium()
        # Chromium has no sandbox for root.
        for flag in ("--headless", *OFFLINE, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
            options.add_argument(flag)
        started = webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))
    else:
        options = webdriver.FirefoxOptions()
        options.binary_location = program("firefox", "firefox-esr")
        options.add_argument("-headless")
        started = webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))
    with started:
        started.set_window_size(1280, 900)
        yield started


class Keyboard:
    def __init__(self, driver, address):
        self.driver = driver
        driver.get("about:blank")
        driver.get(address)

    def press(self, *keys, shift=False):
        actions = ActionChains(self.driver, duration=0)
        if shift:
            actions.key_down(Keys.SHIFT).send_keys(*keys).key_up(Keys.SHIFT).perform()
        else:
            actions.send_keys(*keys).perform()

    def ask(self, expression):
        return self.driver.execute_script(
            f"const focus = document.activeElement, $ = s => document.querySelector(s);"
            f"return {expression}"
        )

    def is_on(self, selector):
        return self.ask(f"focus.matches({selector!r})")

    def sees_focus(self):
        return self.ask(f"({IS_ON_SCREEN})(focus)")

    def tab_to(self, selector, most=40):
        for count in range(1, most + 1):
            self.press(Keys.TAB)
            if self.is_on(selector):
                return count
        pytest.fail(f"{most} Tabs do not reach {selector}")

    @property
    def title(self):
        return self.ask("$('#panel h3')?.textContent")


@pytest.fixture
def keys(driver, address_of):
    return lambda artifact: Keyboard(driver, address_of(artifact))


def test_the_graphs_are_few_tabs_away_however_long_the_tables(keys, large):
    keys(large).tab_to("[data-graph]", most=30)
    page = keys(large)
    page.tab_to("nav a:last-child", most=9)
    page.press(Keys.ENTER)
    assert (page.ask("focus.textContent"), page.sees_focus()) == ("Graphs", True)
    page.press(Keys.TAB, Keys.RIGHT, Keys.ENTER)
    assert page.ask("$('[aria-selected=true]').textContent") == "CTG"


def test_a_graphs_frame_scrolls_and_zooms(keys, large):
    page = keys(large)
    page.tab_to("#graphs .viewport")
    width = "$('#graphs .viewport svg').getBoundingClientRect().width"
    before = page.ask(width)
    page.press("+")
    assert page.ask(width) == pytest.approx(1.5 * before, abs=1)
    top = page.ask("focus.scrollTop")
    page.press(Keys.DOWN)
    WebDriverWait(page.driver, 20).until(lambda _: page.ask("focus.scrollTop") > top)
    page.press("0")
    assert page.ask("focus.scrollHeight - focus.clientHeight") == 0


def test_a_columns_heading_sorts(keys, artifact):
    page = keys(artifact)
    page.tab_to("#layers th *")
    page.press(Keys.ENTER)
    assert page.ask("$('#layers tbody tr').dataset.layer") == "2"
    page.press(Keys.RIGHT, Keys.SPACE)
    assert page.ask("$('#layers [aria-sort]').textContent") == "Name"


def test_arrows_reach_tiles_routers_links_and_dead_parts(keys, faulty):
    page = keys(faulty)
    page.tab_to("#tiles > g")
    for key, shift, title in [
        (Keys.DOWN, True, "Link (0, 0) → (0, 1)"),
        (Keys.RIGHT, True, "Dead link between (0, 0) and (1, 0)"),
        (Keys.RIGHT, False, "Dead tile at (1, 0)"),
        (Keys.RIGHT, False, "Tile (1, 0, 0, 0) at (2, 0)"),
        (Keys.DOWN, False, "Router at (2, 1)"),
    ]:
        page.press(key, shift=shift)
        outline = "getComputedStyle(focus.querySelector('rect') ?? focus).stroke"
        assert page.ask(outline) == "rgb(36, 86, 199)"
        page.press(Keys.ENTER)
        assert page.title == title
        page.press(Keys.ESCAPE)


def test_arrows_go_on_into_the_next_program(keys, two_chips):
    page = keys(two_chips)
    page.tab_to("#tiles > g")
    for key, shift, title in [
        (Keys.DOWN, False, "Tile (2, 0, 0, 0) at (0, 0) in program 1"),
        (Keys.RIGHT, True, "Link (0, 0) → (1, 0) in program 1"),
        (Keys.RIGHT, False, "Tile (3, 0, 0, 0) at (1, 0) in program 1"),
        (Keys.RIGHT, True, "Dead link between (1, 0) and (2, 0) in program 1"),
        (Keys.RIGHT, False, "Dead tile at (2, 0) in program 1"),
        (Keys.UP, False, "Dead tile at (2, 0) in program 0"),
    ]:
        page.press(key, shift=shift)
        page.press(Keys.ENTER)
        assert page.title == title
        page.press(Keys.ESCAPE)


def test_programs_and_cuts_open_from_their_tables(keys, two_chips):
    page = keys(two_chips)
    page.tab_to("#programs tbody tr")
    page.press(Keys.DOWN, Keys.ENTER)
    assert page.title == "Program 1"
    page.press(Keys.ESCAPE)
    page.tab_to("#cuts tbody tr", most=2)
    page.press(Keys.ENTER)
    assert page.ask("$('#tree .cut').getTotalLength()") > 64


def test_shift_and_an_arrow_reach_a_merge_link(keys, large):
    page = keys(large)
    page.tab_to("#tiles > g")
    page.press(Keys.RIGHT)
    # The packet link comes first.
    page.press(Keys.LEFT, Keys.LEFT, shift=True)
    page.press(Keys.ENTER)
    assert page.title == "Merge link (1, 0) → (0, 0)"


def test_the_focus_stays_in_view_on_a_zoomed_plan(keys, large):
    page = keys(large)
    page.tab_to("#tiles > g")
    page.press("+++", *[Keys.RIGHT] * 15, *[Keys.DOWN] * 12)
    assert page.is_on("#tiles > g:not(:first-child)")
    assert page.sees_focus()


def test_the_focus_follows_into_the_panel_and_back(keys, artifact):
    page = keys(artifact)
    page.tab_to("#connections tbody tr")
    page.press(Keys.DOWN, Keys.ENTER)
    assert page.title.startswith("Connection 1")
    assert (page.is_on("#panel h3"), page.sees_focus()) == (True, True)
    page.press(Keys.TAB, Keys.ENTER)
    assert page.title.startswith("Tile")
    assert page.is_on("#panel h3")
    page.press(Keys.ESCAPE)
    assert page.title.startswith("Connection 1")
    assert page.is_on("#panel [data-tile]")
    page.press(Keys.ESCAPE)
    assert (page.is_on('tr[data-connection="1"]'), page.sees_focus()) == (True, True)
    page.press(Keys.RIGHT, Keys.ENTER)
    assert page.title.startswith("Tile")


def test_a_row_in_focus_is_not_under_the_headings(keys, large):
    page = keys(large)
    page.tab_to("#connections tbody tr")
    page.press(Keys.END, *[Keys.UP] * 25)
    top, under = "focus.getBoundingClientRect().top", "$('#connections thead')"
    assert page.ask(f"{top} - {under}.getBoundingClientRect().bottom") > -1
    assert page.sees_focus()
