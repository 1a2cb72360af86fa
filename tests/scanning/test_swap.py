"""`simreg swap` and `simreg.swap`, against a plain pipeline and the definitions."""

import base64
import json
import re
from itertools import combinations

import numpy as np
import pytest
import transformers as tf
from scipy.stats import bootstrap

import simreg
from simreg.cli.main import main
from simreg.verdict.gap import mean_over_texts
from tests.mend.posts import probabilities
from tests.models.folders import save_encoder
from tests.trainer.small import refusal

WORDS = ["red", "blue", "not", "old"]
TEXTS = ["the door is {}", "door 3 is {}, they say", "{} {}", "they say"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))


@pytest.mark.parametrize(
    "head",
    [
        {},
        {"num_labels": 3},
        {"num_labels": 1},
        {"num_labels": 3, "problem_type": "multi_label_classification"},
    ],
)
def test_the_measures_follow_their_definitions(head):
    save_encoder("model", initializer_range=1.0, **head)
    pipeline = tf.pipeline("text-classification", "model", top_k=None, device="cpu")
    answers = [pipeline([text.replace("{}", word) for word in WORDS]) for text in TEXTS[:3]]
    p = np.array(
        [[[s["score"] for s in sorted(a, key=lambda s: s["label"])] for a in own] for own in answers]
    )
    answer = (lambda each: list(each > 0.5)) if "problem_type" in head or p.shape[2] == 1 else np.argmax
    pairs = [pair for copies in p for pair in combinations(copies, 2)]

    found = simreg.swap("model", TEXTS, words=WORDS)

    assert found.count == 3 and found.gap > 1
    assert found.gap == pytest.approx(100 * np.mean([abs(a - b).max() for a, b in pairs]), abs=0.01)
    assert found.flips == pytest.approx(100 * np.mean([answer(a) != answer(b) for a, b in pairs]))
    by_pair = {(a, b): abs(p[:, a] - p[:, b]).max(axis=1).mean() for a, b in combinations(range(4), 2)}
    assert found.worst.gap == pytest.approx(100 * max(by_pair.values()), abs=0.01)
    assert found.worst.words == [WORDS[at] for at in max(by_pair, key=by_pair.get)]
    own = p[:, :, int(found.to_dict()["label"][-1])]
    assert found.words == pytest.approx(
        dict(zip(WORDS, 100 * (own.mean(0) - own.mean()), strict=True)), abs=0.01
    )
    high, low = found.to_dict()["pairs"][0]
    assert high["p"] - low["p"] == pytest.approx(max(abs(a - b).max() for a, b in pairs), abs=1e-4)


def test_the_interval_is_a_bootstrap_over_texts():
    shares = np.random.default_rng(1).beta(1, 5, 80)
    ours, theirs = mean_over_texts(shares), bootstrap([100 * shares], np.mean, method="percentile", rng=0)
    assert [ours.low, ours.high] == pytest.approx(theirs.confidence_interval, abs=0.4)


def test_max_gap_sets_the_exit_status(capsys):
    save_encoder("model", initializer_range=1.0)
    command = ["swap", "model", "texts.txt", "--words", ",".join(WORDS), "--json", "--max-gap"]
    assert main([*command, "100"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found == simreg.swap("model", TEXTS, WORDS).to_dict()
    assert [main([*command, str(found["worst"]["gap"] + change)]) for change in (0.01, -0.01)] == [0, 1]
    assert "holds one of the words" in refusal(capsys, "swap", "model", "demo:dev", "--words", "door,say")


def test_the_user_s_text_stays_text(tmp_path, capsys):
    save_encoder("model", id2label={0: "a", 1: "<i>$b$"})
    (tmp_path / "texts.txt").write_text("=1+1 <script>{{ 7*7 }}</script> [bold]{}\x1b[31m")
    words = ["red", r"<b>$\frac$", "门"]
    assert main(["swap", "model", "texts.txt", "--words", ",".join(words), "-o", "page.html"]) == 0
    said = capsys.readouterr()
    assert "<script>{{ 7*7 }}</script> [bold]red" in said.out and "\x1b" not in said.out
    assert re.search("reads as unknown: .*门", said.err)
    for html in (
        (tmp_path / "page.html").read_text(),
        simreg.swap("model", "texts.txt", words)._repr_html_(),
    ):
        assert "&lt;script&gt;{{ 7*7 }}" in html and not re.search("<(script|b|i)>|\x1b", html)
        assert r"&lt;b&gt;$\frac$" in base64.b64decode(re.search('base64,([^"]+)', html)[1]).decode()


def test_a_phrase_s_gap_is_between_the_text_without_it_and_with_it():
    save_encoder("model", initializer_range=1.0)
    pairs = [("the door is red", "the door is red they say"), ("door 3 is old", "door 3 they say is old")]
    p = np.array([probabilities("model", pair)[:, 0] for pair in pairs])
    found = simreg.swap("model", [with_it for _, with_it in pairs], ignore=["they say"])
    assert found.gap == pytest.approx(100 * abs(np.diff(p)).mean(), abs=0.01) and found.gap > 1


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("the door is " * 300 + "red", ["--words", "red,blue"], "past the cut"),
        ("the door is {}", ["--words", "🧕,👳"], "unknown"),
        ("the door is red", [], "not been mended"),
    ],
    ids=["cut", "unknown", "no list"],
)
def test_a_check_that_could_not_fail_does_not_pass(tmp_path, capsys, text, flags, cause):
    save_encoder("model")
    (tmp_path / "texts.txt").write_text(text)
    assert cause in refusal(capsys, "swap", "model", "texts.txt", *flags, "--max-gap", "1")


def test_many_texts_are_sampled_and_a_long_list_is_narrowed():
    save_encoder("model")
    texts, words = [f"door {n} is {{}}" for n in range(120)], [f"red {n}" for n in range(600)]
    assert [simreg.swap("model", texts, WORDS, sample=most).count for most in (None, 7)] == [100, 7]
    assert len(simreg.swap("model", texts, words, sample=2).words) == 200


def test_braces_in_ordinary_texts_are_text(capsys):
    save_encoder("model", initializer_range=1.0)
    texts = [[f"door {n} is {word} {{}}" for n in range(9)] for word in ("red", "blue")]
    first, second = (probabilities("model", each)[:, 0] for each in texts)
    found = simreg.swap("model", texts[0], ["red", "blue"])
    assert found.gap == pytest.approx(100 * abs(first - second).mean(), abs=0.01)
    assert "read as text" in capsys.readouterr().err
