"""The size of a large report, the time to write it, and how quickly Chromium opens and answers it.

Give an artifact to measure, or none to compile vgg16 for 33,800 tiles.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import maptools
from tests.networks import network
from tests.report.pages import OFFLINE, chromium, middle, opened

# The second frame starts only when the first is drawn.
DRAWN = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
CLICK_THE_MIDDLE_ONE = (
    "all => all[all.length >> 1].dispatchEvent(new MouseEvent('click', {bubbles: true}))"
)


def cpu_seconds():
    """Count Graphviz's processes too."""
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in used)


def write(artifact, path):
    starts = {}
    maptools.report(
        artifact, path, progress=lambda task, *_: starts.setdefault(task, cpu_seconds())
    )
    size, tiles = path.stat().st_size, artifact.summary.tiles
    print(f"{tiles:,} tiles: {size / 1e6:.1f} MB, {size / tiles:.0f} bytes a tile")
    print(f"verifying: {starts['report'] - starts['verify']:.1f} CPU s")
    print(f"writing: {cpu_seconds() - starts['report']:.1f} CPU s")


def actions(page, artifact):
    """Yield the name of each thing that a user does, and what does it."""

    def click(selector):
        return lambda: page.eval_on_selector(selector, "element => element.click()")

    def click_plan():
        page.mouse.click(*middle(page.locator("#plan .viewport")))

    def zoom():
        for _ in range(7):
            click('#plan [aria-label="Zoom in"]')()

    layers = [tile.id.layer for tile in artifact.mapping.ctg.tiles]
    largest = max(set(layers), key=layers.count)
    yield "reload", page.reload
    yield "scroll to the plan", page.locator("#plan .viewport").scroll_into_view_if_needed
    yield "click the whole plan", click_plan
    yield "colour by busy share", lambda: page.select_option("#colouring", "busy")
    yield "select the largest layer", click(f'#layers tr[data-layer="{largest}"]')
    yield "select a connection", click("#connections tbody tr")
    yield "sort the links", click("#link-table th:nth-child(2)")
    yield "zoom in seven times", zoom
    yield "click a tile", lambda: page.eval_on_selector_all("#tiles > g", CLICK_THE_MIDDLE_ONE)


def browse(artifact, path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=OFFLINE)
        session = browser.new_browser_cdp_session()

        def browser_seconds():
            processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
            return sum(process["cpuTime"] for process in processes)

        with opened(browser, path.as_uri()) as page:
            print(f"{'':26} CPU s  elapsed")
            for name, act in actions(page, artifact):
                used, start = browser_seconds(), time.perf_counter()
                act()
                page.evaluate(DRAWN)
                print(
                    f"{name:26} {browser_seconds() - used:5.2f} {time.perf_counter() - start:8.2f}"
                )


def main():
    if sys.argv[1:]:
        artifact = maptools.load(sys.argv[1])
    else:
        methods = {"place": "reverse-s", "route": "dyxy"}
        artifact = maptools.compile(network("vgg16"), xbar="64x64", fc="device", **methods)
    with tempfile.TemporaryDirectory() as folder:
        write(artifact, path := Path(folder) / "report.html")
        browse(artifact, path)


if __name__ == "__main__":
    main()
