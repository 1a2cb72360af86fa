"""The page as Chromium shows it."""

import re
from pathlib import Path

import pytest

from simreg.cli.main import main
from simreg.verdict.parts import Part
from tests.groups.posts import posts, write_posts
from tests.report.browser import each, fits, show
from tests.report.runs import CHALLENGE, GROUP, LABELS, SCRIPT, variant
from tests.trainer.small import read_json, write_csv
from tests.verdict.findings import finding


@pytest.mark.parametrize(("width", "across"), [(1280, 2), (390, 1), (360, 1)])
def test_the_page_fits_and_opens_with_the_answer(browser, reported, width, across):
    fits(browser, reported / "full.html", width)
    assert all(0 < bottom < 800 for bottom in each(browser, ".outcome", "e.getBoundingClientRect().bottom"))
    assert set(each(browser, ".card", "e.scrollWidth - e.clientWidth")) == {0}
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
    assert each(browser, "#examples-1", "e.getBoundingClientRect().top < 600") == [True]
    folded = browser.find_element("css selector", "#examples-1 details:not([open])")
    assert SCRIPT not in folded.text
    folded.find_element("tag name", "summary").click()
    assert SCRIPT in folded.text


def fits_and_answers_first(browser, page):
    for width in (390, 1280):
        fits(browser, page, width)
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
    fits(browser, tmp_path / "swap.html", 390)
    assert "'<b>=1+1'" in each(browser, "h1", "e.innerText")[0] and each(browser, "mark", "e.innerText")


def test_plain_training_a_rejected_phrase_and_a_reduced_error(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_posts(tmp_path)
    write_csv("dev.csv", posts(600, 1)), write_csv("texts.csv", [{"text": x["text"]} for x in posts(400, 2)])
    assert main(["train", "posts.yaml", "train.max_steps=40"]) == 0
    text = (
        fits_and_answers_first(browser, tmp_path / "run/report.html")
        + Path("run/model/README.md").read_text()
    )
    assert "plain training" in text and not re.search("Unclear|Do not ship|not accepted|repaired", text)

    mend = ["mend", "run/model", "texts.csv", "--ignore", "awful", "method=consistency", "train.max_steps=30"]
    assert main([*mend, "train.lr=1e-2", "-o", "ignored"]) == 0
    text = fits_and_answers_first(browser, tmp_path / "ignored/report.html")
    (top,), verdict = each(browser, ".outcome", "e.innerText"), read_json("ignored/verdict.json")
    assert all(part in top for part in ("Do not ship", "'awful'", "holds the baseline", "ignored/main"))
    # Without labels the cost is one range, and no accuracy is known.
    assert {*re.findall(r"−\d+\.\d (?:and|to) \+\d+\.\d", text)} == {
        f"−{verdict['cost']:.1f} {word} +{verdict['cost']:.1f}" for word in ("and", "to")
    }
    assert "changed, no label" in text and "baseline (%)" not in text and "max_loss" not in text
    assert "awful" in " ".join(each(browser, "#changed-1 .text", "e.innerText"))

    reduce = ["--words", "tabby", "--reduce", "false-negatives", "method=threshold", "--max-loss", "20"]
    assert main(["mend", "run/model", "train.csv", "--eval", "dev.csv", *reduce, "-o", "reduced"]) == 0
    text = fits_and_answers_first(browser, tmp_path / "reduced/report.html")
    assert "the 'rude' texts with a listed word that are called 'civil'" in text
    assert "all 'civil' texts that are called 'rude'" in text
    assert f"The new threshold is {read_json('reduced/verdict.json')['threshold']:.4g}" in text
    assert each(browser, "#errors-1 img", "e.naturalWidth > 0") == [True]


def test_the_table_of_parts_shows_a_rise_as_a_rise_and_the_worst_seed_s_fall(browser, copy):
    for seed, broken in enumerate((0, 60)):
        parts = [
            Part("", "rare", "", False, 100, 1, 92, 0),
            Part("", "common", "", False, 100, 99, 0, broken),
        ]
        variant(f"seed-{seed}", seed=seed, found=finding(9, 8, 1, parts=parts))
    assert main(["report", "seed-0", "seed-1", "--quick", "-o", "all.html"]) == 0
    text = fits_and_answers_first(browser, copy / "all.html")
    assert each(browser, "[aria-label=Parts] tbody tr", "[...e.cells].map(c => c.innerText)") == [
        ["'common' texts", "100", "99.0", "39.0", "0", "60", "clearly fell"],
        ["'rare' texts", "100", "1.0", "93.0", "92", "0", ""],
    ]
    assert "Hurt:" in text and "worst class" not in text


def test_several_seeds_and_settings(browser, copy):
    for name, seed, weight in (("a", 0, 1), ("b", 1, 1), ("c", 0, 2), ("d", 1, 2)):
        variant(name, seed=seed, found=finding(9 + seed / 10, 8, 1), weight=weight)
    assert main(["report", *"abcd", "--quick", "-o", "all.html"]) == 0
    assert "means of 2 seeds" in fits_and_answers_first(browser, copy / "all.html")


def test_every_number_of_the_first_screen_is_in_a_table_and_quoted_texts_start_folded(browser, reported):
    show(browser, reported / "full.html", 1280)
    said, tabled = (
        " ".join(each(browser, part, "e.innerText")) for part in (".advice, .card, header li", "table")
    )
    numbers = {*re.findall(r"\d+\.\d\b", said)}
    assert (
        len(numbers) > 8
        and numbers <= {*re.findall(r"\d+\.\d\b", tabled)}
        and not re.search("[-−]0\\.0\\b", said)
    )
    (visible,) = each(browser, "body", "e.innerText")
    assert "quotes your data" in visible[:600] and SCRIPT not in visible
