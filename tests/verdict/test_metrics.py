"""Gains in the other metrics, against scikit-learn and a plain bootstrap over rows."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score

from simreg.verdict import thresholds
from simreg.verdict.advice import advice
from simreg.verdict.answers import Evaluation
from simreg.verdict.finding import measure
from simreg.verdict.goal import Goal
from simreg.verdict.intervals import gain
from simreg.verdict.rule import outcome_of
from simreg.verdict.sentences import notes, summary
from tests.verdict.findings import answers, verdict_of

ORACLES = {
    "balanced_accuracy": lambda gold, said, _: balanced_accuracy_score(gold, said),
    "macro_f1": lambda gold, said, _: f1_score(gold, said, average="macro"),
    "worst_group": lambda gold, said, ids: min((said == gold)[ids == each].mean() for each in set(ids)),
}


@pytest.mark.parametrize("metric", ORACLES)
def test_a_gain_and_its_interval(metric):
    random = np.random.default_rng(0)
    gold, attribute = random.choice(3, 900, p=[0.7, 0.2, 0.1]), random.integers(2, size=900)
    before, after = (np.where(random.random(900) < p, gold, random.integers(3, size=900)) for p in (0.3, 0.6))

    def change(rows):
        scores = (
            ORACLES[metric](gold[rows], said[rows], (2 * gold + attribute)[rows]) for said in (after, before)
        )
        return 100 * np.subtract(*scores)

    found = gain(answers(gold, attribute, before, after), metric)
    assert found.points == pytest.approx(change(np.arange(900)), abs=1e-5)
    ends = np.quantile([change(random.integers(900, size=900)) for _ in range(200)], [0.025, 0.975])
    if metric == "worst_group":
        # That bootstrap is too narrow here. test_calibration.py has the oracle.
        assert found.low < ends[0] and found.high > ends[1]
    else:
        assert (found.low, found.high) == pytest.approx(ends, abs=0.2 * np.ptp(ends))


def test_guessing_lifts_the_worst_group_and_is_not_called_a_help():
    random = np.random.default_rng(0)
    gold, attribute = random.integers(2, size=(2, 4000))
    before = np.where((gold == 0) & (attribute == 1) & (random.random(4000) < 0.9), 1, gold)
    noisy = np.where(random.random(4000) < 0.5, before, random.integers(2, size=4000))
    mended = np.where(random.random(4000) < 0.5, before, gold)
    for after, outcome in ((noisy, "hurt"), (mended, "helped")):
        found = by_worst_group(gold, attribute, before, after)
        assert found.gain.low > 10 and outcome_of(found, None) == outcome


def by_worst_group(*rows, **goal):
    return measure(Evaluation("dev", [answers(*rows)]), Goal("worst_group", **goal))


def rare_class(rows=6000):
    """A tenth of the rows are positive, and the baseline is slow to say so."""
    random = np.random.default_rng(0)
    gold, attribute = (random.random(rows) < 0.1).astype(int), random.integers(2, size=rows)
    return gold, attribute, 2.0 * gold + random.normal(size=rows) - 2


@pytest.mark.parametrize("metric", ["worst_group", "balanced_accuracy"])
def test_a_gain_that_a_moved_threshold_would_give_is_named(metric):
    gold, attribute, lead = rare_class()
    found = measure(Evaluation("dev", [answers(gold, attribute, lead, lead + 1)]), Goal(metric, None, True))
    verdict = verdict_of(found)
    assert found.gain.low > 5 and found.over_threshold.points == 0
    assert "with its threshold moved as far, the gain is +0.0" in " ".join(notes(verdict))


def test_the_limit_binds_the_whole_model_and_the_verdict_names_who_lost():
    gold, attribute, lead = rare_class()
    # Better on the rare class for real, and far worse on one common group.
    after = lead + 1.5 * gold + 1.4 * ((gold == 0) & (attribute == 1))
    found = by_worst_group(gold, attribute, lead, after)
    lost = 100 * np.mean(((lead > 0) == gold).astype(int) - ((after > 0) == gold))
    assert found.gain.low > 0 and found.cost.points == pytest.approx(lost) and lost > 5
    verdict = verdict_of(found, 1.5)
    assert verdict.outcome == "hurt"
    assert f"{((gold == 0) & (attribute == 1)).sum():,} 'a' texts with y went from" in summary(verdict)
    balanced = verdict_of(by_worst_group(gold, attribute, lead, after, is_balanced=True))
    assert balanced.finding.cost.points < 0 and "Plain accuracy" in notes(balanced)[0]


def test_a_group_of_one_row_decides_nothing():
    gold, attribute = np.arange(2000) % 2, (np.arange(2000) == 0).astype(int)
    wrong_there = np.where(attribute, 1, gold)
    for before, after in ((wrong_there, gold), (gold, wrong_there)):
        found = by_worst_group(gold, attribute, before, after)
        assert abs(found.gain.points) == 100 and outcome_of(found, 1.5) == "unclear"
        assert "1 row" in advice(verdict_of(found))


def test_a_threshold_at_a_rate_holds_on_new_rows():
    logits = np.random.default_rng(0).normal(size=(300, 2, 400, 2))
    rates = [((new + thresholds.at_rate(old, 0, 0.02)).argmax(axis=1) == 0).mean() for old, new in logits]
    assert np.mean(rates) == pytest.approx(0.02, abs=0.002)
