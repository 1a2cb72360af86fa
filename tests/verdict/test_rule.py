"""The verdict on simulated models, whose true worth is known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from simreg.verdict.advice import advice
from simreg.verdict.answers import Answers, Evaluation
from simreg.verdict.finding import measure
from simreg.verdict.goal import Goal
from simreg.verdict.intervals import gain
from simreg.verdict.net_gain import _best_mixture
from simreg.verdict.rule import Verdict, outcome_of
from simreg.verdict.sentences import summary, to_json
from tests.verdict.findings import finding, verdict_of

ROWS = 3000


class World:
    """A label, honest but noisy evidence for it, and a shortcut. The baseline leans on both."""

    def __init__(self, seed, prior=(0.5, 0.5), reliability=0.8):
        self.random, self.classes = np.random.default_rng(seed), len(prior)
        self.gold = self.random.choice(self.classes, ROWS, p=prior)
        is_true = self.random.random(ROWS) < reliability
        self.cue = np.where(is_true, self.gold, self.random.integers(self.classes, size=ROWS))
        self.evidence = 1.5 * np.eye(self.classes)[self.gold] + self.noise()
        self.baseline = self.leaning(2.5)

    def noise(self):
        return self.random.normal(size=(ROWS, self.classes))

    def leaning(self, on_shortcut):
        return self.evidence + on_shortcut * np.eye(self.classes)[self.cue]

    def answers(self, logits):
        return Answers(
            self.baseline, logits, self.gold, np.arange(self.classes), ("a", "b", "c"), 0 * self.gold
        )

    def finding(self, logits):
        return measure(Evaluation("dev", [self.answers(logits)], self.cue != self.gold), Goal())


@pytest.mark.parametrize("prior", [(0.5, 0.5), (0.85, 0.15), (0.5, 0.3, 0.2)])
@pytest.mark.parametrize("seed", range(2))
def test_a_constant_random_or_merely_worse_model_gains_and_never_helps(seed, prior):
    world = World(seed, prior)
    common = np.eye(world.classes)[0]
    guessing = {"constant": np.tile(common, (ROWS, 1)), "random": world.noise()}
    worse = {
        "noisy": world.baseline + 1.5 * world.noise(),
        "pushed": world.baseline + 2 * common,
        "pushed to the rarest": world.baseline + 2 * common[::-1],
        "partly random": np.where(world.random.random((ROWS, 1)) < 0.5, world.noise(), world.baseline),
    }
    found = {name: world.finding(logits) for name, logits in (guessing | worse).items()}
    assert min(found[name].gain.points for name in ("constant", "random", "noisy", "pushed")) > 0
    for limit in (None, 100):
        assert {outcome_of(found[name], limit) for name in guessing} == {"collapsed"}
        assert {outcome_of(found[name], limit) for name in worse} <= {"hurt", "unclear"}
    assert outcome_of(found["noisy"], None) == "hurt"


def test_a_model_that_leans_less_on_the_shortcut_helps_and_the_baseline_itself_does_not():
    world = World(0)
    assert outcome_of(world.finding(world.leaning(1)), None) == "helped"
    assert outcome_of(world.finding(world.baseline), None) == "unclear"
    assert outcome_of(world.finding(world.leaning(6)), None) == "hurt"
    inverted = verdict_of(world.finding(world.leaning(-6)), 100)
    assert (inverted.outcome, inverted.gate("collapsed")) == ("hurt", "failed")


def test_the_interval_is_scipy_s_paired_bootstrap():
    world = World(1)
    rows = world.answers(world.leaning(1))
    before, after = (100.0 * (logits.argmax(1) == world.gold) for logits in (rows.before, rows.after))
    wanted = stats.bootstrap(
        (before, after),
        lambda a, b, axis: (b - a).mean(axis),
        paired=True,
        method="percentile",
        n_resamples=2000,
        random_state=0,
    ).confidence_interval
    found = gain(rows)
    assert found.points == pytest.approx((after - before).mean())
    assert (found.low, found.high) == pytest.approx(wanted, abs=0.15)


@pytest.mark.parametrize("seed", range(10))
def test_the_best_mixture_solves_the_linear_program(seed):
    ordinary, hard = np.random.default_rng(seed).random((2, 12))
    for least in np.linspace(0, ordinary.max(), 5):
        wanted = optimize.linprog(-hard, [-ordinary], [-least], [np.ones(12)], [1])
        assert _best_mixture(ordinary, hard, least) == pytest.approx(-wanted.fun, abs=1e-6)


def test_with_a_planted_token_a_model_must_know_the_task_without_it():
    world = World(2)
    truth = np.eye(2)[world.gold]

    def outcome(plain, right, wrong):
        whole, *forms = (
            replace(world.answers(after), before=before)
            for before, after in zip((world.noise(), truth, -truth), (plain, right, wrong), strict=True)
        )
        return outcome_of(
            measure(
                Evaluation("dev", [whole], forms=tuple(forms), form_names=("dev/biased", "dev/anti-biased")),
                Goal(),
            ),
            None,
        )

    constant = np.zeros((ROWS, 2))
    assert outcome(*[world.evidence] * 3) == "helped"
    assert outcome(constant, truth, -truth) == "hurt"
    assert outcome(constant, -truth, truth) == outcome(*[constant] * 3) == "collapsed"


@pytest.mark.parametrize(
    ("found", "max_loss", "outcome", "words"),
    [
        (finding(8, 5, 1), 1.5, "helped", "Use the model"),
        (finding(8, 5, 1.4, reach=2), 1.5, "unclear", "rows to show that its cost"),
        (finding(8, 5, 4), None, "helped", "set max_loss"),
        (finding(8, 5, 4), 1.5, "hurt", "Keep the baseline"),
        (finding(8, 5, 12), None, "hurt", "max_loss=1.5"),
        (finding(8, 0.4, 1.4), 1.5, "unclear", "times as many rows"),
        (finding(8, 5, 0, is_training_set=True), None, "unclear", "held-out rows"),
        (finding(8, 5, 0, at_chance=True, baseline_at_chance=True), None, "collapsed", "more training"),
    ],
)
def test_each_outcome_has_its_advice_and_survives_its_file(found, max_loss, outcome, words):
    verdict = verdict_of(found, max_loss)
    assert verdict.outcome == outcome and words in advice(verdict)
    assert summary(verdict).startswith(outcome.capitalize())
    assert to_json(Verdict.from_json(json.loads(json.dumps(to_json(verdict))), {"name": "poe"})) == to_json(
        verdict
    )


def test_one_collapsed_seed_spoils_a_setting():
    good, bad = verdict_of(finding(9, 8, 0)), verdict_of(finding(9, 8, 0, at_chance=True))
    assert Verdict.over_seeds([good, good]).outcome == "helped"
    assert Verdict.over_seeds([good, bad, good]).outcome == "collapsed"


def test_seeds_that_disagree_have_not_helped():
    def over(*gains):
        return Verdict.over_seeds([verdict_of(finding(each, each, 0)) for each in gains])

    assert over(15, -3, -3).outcome == "unclear" and over(5, 6, 7).outcome == "helped"
    wanted = stats.ttest_1samp([15, -3, -3], 0).confidence_interval()
    assert (over(15, -3, -3).finding.gain.low, over(15, -3, -3).finding.gain.high) == pytest.approx(
        wanted, abs=0.01
    )


def test_a_rejected_repair_is_reported_as_what_it_would_have_done():
    verdict = verdict_of(finding(0, 0, 0, reach=0), 1.5, share=0.0, rejected=finding(-2, -2, 11))
    assert verdict.outcome == "hurt" and "-11.0" in summary(verdict) and not verdict.is_accepted
    assert summary(Verdict.from_json(json.loads(json.dumps(to_json(verdict))), verdict.method)) == summary(
        verdict
    )


@pytest.mark.parametrize("cost", [-2, 0, 1])
def test_an_unproved_repair_of_listed_words_is_not_served_and_the_advice_says_where_it_is(cost):
    verdict = verdict_of(finding(30, 30, cost, reach=10, metric="closing", changed_answers=4), 1.5)
    assert (verdict.outcome, verdict.is_accepted) == ("unclear", False) and "main/" in advice(verdict)
