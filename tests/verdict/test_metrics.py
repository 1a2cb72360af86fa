"""Gains in the other metrics, against scikit-learn and a plain bootstrap over rows."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score

from simreg.data.groups import Groups
from simreg.data.labels import LabelMatch
from simreg.verdict.bootstrap import Answers, gain
from simreg.verdict.finding import measure
from simreg.verdict.rule import outcome_of

ORACLES = {
    "balanced_accuracy": lambda gold, said, _: balanced_accuracy_score(gold, said),
    "macro_f1": lambda gold, said, _: f1_score(gold, said, average="macro"),
    "worst_group": lambda gold, said, ids: min((said == gold)[ids == each].mean() for each in set(ids)),
}


def answers(gold, attribute, before, after):
    names = tuple("abc"[: gold.max() + 1])
    logits = (np.eye(len(names))[said] for said in (before, after))
    match = LabelMatch(names, names, np.arange(len(names)), gold)
    return Answers.of(*logits, match, Groups(attribute, ("x", "y"), gold, names))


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
    assert (found.low, found.high) == pytest.approx(ends, abs=0.2 * np.ptp(ends))


def test_guessing_lifts_the_worst_group_and_is_not_called_a_help():
    random = np.random.default_rng(0)
    gold, attribute = random.integers(2, size=(2, 4000))
    before = np.where((gold == 0) & (attribute == 1) & (random.random(4000) < 0.9), 1, gold)
    noisy = np.where(random.random(4000) < 0.5, before, random.integers(2, size=4000))
    mended = np.where(random.random(4000) < 0.5, before, gold)
    for after, outcome in ((noisy, "unclear"), (mended, "helped")):
        found = measure("dev", {"dev": answers(gold, attribute, before, after)}, None, None, "worst_group")
        assert found.gain.low > 10 and outcome_of(found, None) == outcome
