"""A page as Chromium shows it."""

import io
import os
import shutil

import matplotlib.image
import numpy as np
import pytest

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
DRIVER = shutil.which("chromedriver")
OFFLINE = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


BROKEN_WORDS = """
const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
while (walker.nextNode()) {
  if (walker.currentNode.parentElement.closest('code, pre, style')) continue;
  for (const word of walker.currentNode.data.matchAll(/\\b[a-z]{2,20}\\b/gi)) {
    const range = document.createRange();
    range.setStart(walker.currentNode, word.index);
    range.setEnd(walker.currentNode, word.index + word[0].length);
    if (range.getClientRects().length > 1) broken.push(word[0]);
  }
}
return broken;
"""


@pytest.fixture(scope="module")
def browser():
    if not (BROWSER and DRIVER):
        pytest.skip("needs Chromium and its driver: apt-get install chromium chromium-driver")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    # Chromium's sandbox does not start as root.
    for flag in ("--headless", "--disable-gpu", *OFFLINE, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


def show(browser, page, width):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(page.as_uri())


def each(browser, selector, expression):
    return browser.execute_script(
        f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})", selector
    )


def fits(browser, page, width):
    """With everything unfolded: no wider than the screen, no word broken, and no white in the dark theme."""
    for theme, is_dark in (("dark", True), ("light", False)):
        features = [{"name": "prefers-color-scheme", "value": theme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        show(browser, page, width)
        for element in browser.find_elements("css selector", "header, img")[:2]:
            pixels = matplotlib.image.imread(io.BytesIO(element.screenshot_as_png))
            assert (np.median(pixels[..., :3]) < 0.3) == is_dark
    browser.execute_script("scrollTo(0, 0)")
    each(browser, "details", "e.open = true")
    assert each(browser, "html", "e.scrollWidth - e.clientWidth") == [0]
    assert browser.execute_script(BROKEN_WORDS) == []
