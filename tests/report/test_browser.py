"""The page as Chromium shows it."""

import os
import shutil

import pytest

from simreg.cli.main import main
from tests.groups.posts import write_posts
from tests.report.runs import CHALLENGE, GROUP, LABELS, SCRIPT, variant
from tests.verdict.findings import finding

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
DRIVER = shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(
    not (BROWSER and DRIVER), reason="needs Chromium and its driver: apt-get install chromium chromium-driver"
)
OFFLINE = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


@pytest.fixture(scope="module")
def browser():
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


@pytest.mark.parametrize(("width", "across"), [(1280, 2), (390, 1), (360, 1)])
def test_the_page_fits_and_opens_with_the_answer(browser, reported, width, across):
    show(browser, reported / "full.html", width)
    each(browser, "details", "e.open = true")
    assert each(browser, "html", "e.scrollWidth - e.clientWidth") == [0]
    assert all(0 < bottom < 800 for bottom in each(browser, ".outcome", "e.getBoundingClientRect().bottom"))
    assert set(each(browser, ".card", "e.scrollWidth - e.clientWidth")) == {0}
    # On a wide screen the cards share one row, and their figures one line.
    tops = each(browser, ".big", "e.getBoundingClientRect().top")
    assert len(set(tops)) == (1 if across > 1 else len(tops))
    assert max(each(browser, ".big", "e.offsetHeight")) < 70
    pictures = each(browser, "img", "[e.naturalWidth, e.width, e.alt]")
    assert len(pictures) == 9
    assert all(drawn > 0 and 300 < shown < 600 and alt for drawn, shown, alt in pictures)
    assert len(set(each(browser, "#heatmaps-1 img", "e.x"))) == across


def test_users_text_is_text_and_nothing_is_fetched(browser, reported):
    show(browser, reported / "full.html", 1280)
    (text,) = each(browser, "body", "e.textContent")
    for given in (SCRIPT, CHALLENGE, GROUP, *LABELS.values(), "\\x07"):
        assert given in text
    assert not each(browser, "script, hr, h1 *, [onerror], img:not([src^='data:'])", "e.outerHTML")
    assert browser.title.endswith("SimReg report")
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []


def test_links_and_folded_examples_work(browser, reported):
    show(browser, reported / "full.html", 360)
    assert each(browser, ".contents a", "e.hash.slice(1)") == each(browser, "section", "e.id")
    browser.find_element("link text", "Fixed and broken").click()
    assert each(browser, "#examples-1", "Math.abs(e.getBoundingClientRect().top) < 2") == [True]
    folded = browser.find_element("css selector", "#examples-1 details:not([open])")
    assert SCRIPT not in folded.text
    folded.find_element("tag name", "summary").click()
    assert SCRIPT in folded.text


def fits_and_answers_first(browser, page):
    for width in (390, 1280):
        show(browser, page, width)
        assert each(browser, "html", "e.scrollWidth - e.clientWidth") == [0]
        assert set(each(browser, ".card, .scroll:has(.wraps)", "e.scrollWidth - e.clientWidth")) == {0}
        assert each(browser, ".outcome .load", "e.getBoundingClientRect().bottom < 800") == [True]
    return each(browser, "header", "e.innerText")[0]


OUTCOMES = {
    "Helped": finding(9, 8, 1),
    "Unclear": finding(1, 0, 0),
    "Hurt": finding(1, 0, 9),
    "Collapsed": finding(9, 0, 9, at_chance=True),
}


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_each_outcome_says_whether_to_ship(browser, copy, outcome):
    variant("judged", found=OUTCOMES[outcome])
    assert main(["report", "judged", "--quick"]) == 0
    text = fits_and_answers_first(browser, copy / "judged/report.html")
    assert f"{outcome}:" in text and ("Do not ship" in text) == (outcome != "Helped")


def test_named_words_auto_swaps_and_the_dark_theme(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_posts(tmp_path)
    assert main(["train", "posts.yaml", "method=auto", "train.max_steps=20"]) == 0
    text = fits_and_answers_first(browser, tmp_path / "run/report.html")
    assert all(part in text for part in ("The worst group", "Accuracy", "What was tried", "group-dro"))
    words = ["tabby,garden,<b>=1+1"]
    assert (
        main(["mend", "run/model", "train.csv", "--swap", *words, "train.max_steps=2", "-o", "swapped"]) == 0
    )
    assert "one-embedding" in fits_and_answers_first(browser, tmp_path / "swapped/report.html")
    assert main(["swap", "run/model", "dev.csv", "--words", *words, "--output", "swap.html"]) == 0
    show(browser, tmp_path / "swap.html", 390)
    assert each(browser, "html", "[e.scrollWidth - e.clientWidth, e.innerText.includes('<b>=1+1')]") == [
        [0, True]
    ]

    def paper(theme):
        features = [{"name": "prefers-color-scheme", "value": theme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        return each(browser, "body", "getComputedStyle(e).backgroundColor")

    assert paper("dark") != paper("light") == ["rgb(255, 255, 255)"]
