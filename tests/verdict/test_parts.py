"""The table of parts and the rule that reads it, on answers that are written out by count."""

import json
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

from bench.verdict import copies
from simreg.data.groups import WORD_ATTRIBUTES
from simreg.data.labels import NO_CLASS
from simreg.runs.migration import upgraded_verdict
from simreg.verdict.answers import Answers, Evaluation
from simreg.verdict.finding import measure
from simreg.verdict.gap import Pair
from simreg.verdict.goal import Goal
from simreg.verdict.parts import parts_of, rows_to_label
from simreg.verdict.rule import Verdict
from simreg.verdict.sentences import summary, to_json
from tests.verdict.findings import finding, verdict_of

CLASSES = ("calm", "rude", "spam")
# A label, a listed word, the rows, and the percentage of them that each model gets right.
CALM = ("calm", "", 3000, 95, 95)


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr("simreg.verdict.gap.RESAMPLES", 20)


def scripted(*kinds, is_named=False):
    rows = pd.DataFrame(
        (CLASSES.index(label), word, n < count * before / 100, n < count * after / 100)
        for label, word, count, before, after in kinds
        for n in range(count)
    )
    gold, classes, listed = rows[0].to_numpy(), CLASSES[: rows[0].max() + 1], (rows[1] != "").to_numpy()
    logits = (np.eye(len(classes))[np.where(rows[at], gold, gold == 0)] for at in (2, 3))
    groups = (listed.astype(int), WORD_ATTRIBUTES) if is_named else (0 * gold, ())
    words = np.array([{word} - {""} for word in rows[1]], object) if listed.any() else None
    return Evaluation("dev", [Answers(*logits, gold, np.arange(len(classes)), classes, *groups)], words=words)


def judged(evaluation, metric="closing", limit=3):
    evaluation = replace(evaluation, copies=copies(0, True) if metric == "closing" else {})
    return Verdict("dev", {"dev": measure(evaluation, Goal(metric, limit))}, limit)


def test_the_counts_are_those_of_a_plain_table():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({name: random.integers(3, size=600) for name in ("gold", "before", "after")})
    rows["words"] = [{*random.choice(["a", "b", "c"], random.integers(3))} for _ in range(600)]
    logits = (np.eye(3)[rows[name]] for name in ("before", "after"))
    answers = Answers(*logits, rows.gold.to_numpy(), np.arange(3), CLASSES, np.zeros(600, int))
    parts = parts_of(Evaluation("dev", [answers], words=rows.words.to_numpy()), Goal())
    assert len(parts) == 3 * 6
    for part in parts:
        tests = {"": lambda _: True, "with words": bool, "without words": lambda words: not words}
        own = rows[rows.words.map(tests.get(part.texts, {part.texts}.issubset))]
        own = own[own.gold == CLASSES.index(part.label)]
        was, now = own.before == own.gold, own.after == own.gold
        wanted = len(own), was.sum(), (now & ~was).sum(), (was & ~now).sum()
        assert (part.rows, part.right, part.fixed, part.broken) == wanted


@pytest.mark.parametrize(
    ("kinds", "outcome", "words"),
    [
        ([("rude", "phone", 100, 100, 45), ("rude", "", 500, 40, 40)], "helped", "the shortcut's gift"),
        ([("rude", "phone", 100, 100, 15), ("rude", "", 500, 60, 60)], "hurt", "from 100.0% to 15.0%"),
        ([("rude", "not", 100, 100, 50), ("rude", "", 500, 100, 100)], "hurt", "'rude' texts with a listed"),
        ([("spam", "scam", 30, 100, 0), ("rude", "", 500, 90, 90)], "hurt", "30 'spam' texts"),
        ([("spam", "scam", 30, 100, 0), ("spam", "", 9, 0, 0), ("rude", "", 500, 90, 90)], "hurt", "'spam'"),
        ([("rude", "phone", 100, 0, 90), ("rude", "", 100, 90, 40)], "hurt", "without a listed word"),
        ([("spam", "scam", 4, 100, 0), ("rude", "", 500, 90, 90)], "unclear", ""),
        ([("spam", "scam", 2, 100, 0), ("rude", "", 500, 90, 90)], "helped", ""),
    ],
)
def test_a_part_falls_only_to_where_its_class_stood_without_the_words(kinds, outcome, words):
    verdict = judged(scripted(CALM, *kinds))
    assert verdict.outcome == outcome and words in summary(verdict)
    assert verdict.is_accepted == (outcome == "helped") == (verdict.gate("hurt") == "passed")


def test_harmless_words_do_not_thin_out_the_harm_of_one():
    harmless = [("rude", f"w{number}", 20, 95, 100) for number in range(150)]
    verdict = judged(scripted(CALM, ("rude", "", 500, 95, 95), ("rude", "not", 30, 100, 40), *harmless))
    assert verdict.outcome == "hurt" and "texts with 'not' went from 100.0% to 40.0%" in summary(verdict)
    assert "'not'" not in summary(verdict, is_public=True)


@pytest.mark.parametrize(
    ("metric", "rude", "outcome"),
    [
        ("accuracy", (40, 90), "hurt"),
        ("balanced_accuracy", (40, 90), "helped"),
        ("false-negatives", (40, 90), "helped"),
        ("false-positives", (40, 90), "hurt"),
        # The baseline says "calm" to everything.
        ("accuracy", (2, 90), "helped"),
    ],
)
def test_one_class_pays_for_another_only_by_a_trade_that_the_goal_names(metric, rude, outcome):
    assert judged(scripted(("calm", "", 1000, 98, 85), ("rude", "", 1000, *rude)), metric).outcome == outcome


def test_reduce_does_not_give_up_the_class_that_pays():
    verdict = judged(scripted(("calm", "", 3000, 94, 98), ("rude", "", 60, 90, 20)), "false-positives")
    assert verdict.outcome == "hurt"


def test_reduce_does_not_move_the_error_to_the_texts_without_the_words():
    kinds = ("calm", "", 2000, 98, 92), ("calm", "she", 200, 60, 85), ("rude", "", 800, 80, 85)
    assert judged(scripted(*kinds, is_named=True), "false-positives").outcome == "hurt"
    assert judged(scripted(*kinds, is_named=True), "worst_group").outcome == "helped"


def test_what_has_helped_passes_the_gate_for_the_same_words():
    helped = 0
    for seed in range(60):
        random = np.random.default_rng(seed)
        levels = random.integers(30, 100, size=2)
        kinds = [
            (
                label,
                word,
                int(random.integers(*sizes)),
                np.clip(level + gift, 0, 100),
                level + random.normal(0, 2),
            )
            for label, level in zip(CLASSES, levels, strict=False)
            for word, sizes, gift in (("", (500, 2000), 0), ("x", (10, 200), random.integers(-40, 60)))
        ]
        if judged(scripted(*kinds)).outcome == "helped":
            helped += 1
            assert judged(scripted(*kinds, is_named=True), "worst_group").gate("hurt") == "passed"
    assert helped > 20


@pytest.mark.parametrize(("elsewhere", "outcome"), [(45, "helped"), (100, "hurt")])
def test_two_hundred_labels_tell_a_gift_from_a_word_that_matters(elsewhere, outcome):
    kinds = ("calm", "", 700, 95, 95), ("rude", "", 600, elsewhere, elsewhere), ("rude", "x", 150, 100, 45)
    whole = scripted(*kinds)
    gold = np.full(len(whole.whole), NO_CLASS)
    known = replace(whole, outputs=[replace(whole.whole, gold=gold)])
    assert judged(known, limit=8).wants_labels
    wanted = rows_to_label(known, Goal("closing"), 8, 200)
    gold[whole.whole.changed] = whole.whole.gold[whole.whole.changed]
    assert judged(known, limit=8).outcome == "unclear" and len(wanted) <= 200
    gold[wanted] = whole.whole.gold[wanted]
    assert judged(known, limit=8).outcome == outcome


def test_every_output_is_judged_and_the_cost_is_that_of_the_worst():
    outputs = {"toxic": (90, 100), "threat": (100, 70), "spam": (90, 90)}
    answers = [
        replace(scripted(("calm", "", 900, 95, 95), ("rude", "", 100, *each)).whole, output=name)
        for name, each in outputs.items()
    ]
    verdict = judged(Evaluation("dev", answers), limit=5)
    assert (verdict.outcome, verdict.finding.cost_output) == ("hurt", "threat")
    assert verdict.finding.cost.points == pytest.approx(3)


@pytest.mark.parametrize(
    ("left", "outcome"),
    [
        (Pair(["", "b"], [4, 3], [5, 4], [12, 9]), "helped"),
        (Pair(["", "b"], [20, 12], [10, 8], [30, 14]), "unclear"),
        (Pair(["", "b"], [90, 20], [99, 16], [99, 30]), "unclear"),
        (Pair(["", "b"], [0.4, 0.3], [0, 0], [60, 50]), "unclear"),
    ],
)
def test_a_list_is_as_bad_as_its_worst_entry(left, outcome):
    pairs = [Pair(["", "a"], [95, 0], [99, 0], [99, 0]), left]
    assert verdict_of(finding(95, 95, 0, metric="closing", pairs=pairs), 1.5).outcome == outcome


def test_a_stored_verdict_keeps_its_outcome_and_its_groups_become_its_parts():
    verdict = judged(scripted(CALM, ("rude", "", 300, 50, 70), ("spam", "", 40, 100, 0)), "accuracy")
    stored = json.loads(json.dumps(to_json(verdict))) | {"outcome": "helped", "accepted": True}
    del stored["threshold"], stored["findings"]["dev"]["parts"]
    opened = Verdict.from_json(upgraded_verdict(stored), {})
    assert [*map(asdict, opened.finding.parts)] == [*map(asdict, verdict.finding.parts)]
    assert (opened.outcome, opened.is_accepted, opened.gate("hurt")) == ("helped", True, "failed")
