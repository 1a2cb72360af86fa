"""A quick part of bench/verdict.py. Its runs are few, so the bounds leave room for their noise."""

import numpy as np
import pytest

from bench import verdict as bench
from simreg.verdict.goal import Goal


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(bench, "POPULATION", 100_000)
    monkeypatch.setattr("simreg.verdict.net_gain.RESAMPLES", 60)


@pytest.mark.parametrize("metric", ["accuracy", "worst_group"])
def test_the_best_of_eight_repairs_that_do_nothing_has_not_helped(metric):
    assert bench.share_helped(25, 2000, Goal(metric, 1.5), [(0.55, 0.3)] * 8) <= 0.05


def test_a_true_gain_is_found_and_keeps_to_its_limit():
    assert bench.share_helped(20, 4000, Goal("accuracy", 1.5), [(0.4, 0.1)]) >= 0.8
    over, helped = bench.share_over_limit(30, 4000, "accuracy")
    assert helped >= 15 and over <= 0.1


@pytest.mark.parametrize(("groups", "skew"), [(4, 1), (16, 10)])
def test_the_worst_group_s_interval_covers_the_truth(groups, skew):
    found = bench.coverage(50, 600, "worst_group", 0.2, groups=groups, skew=skew)
    assert min(found["gain"], found["net gain"]) >= 0.92


@pytest.mark.parametrize(("rows", "labelled"), [(50, 1), (120, 0), (200, 0.5)])
def test_a_repair_that_gains_nothing_or_costs_too_much_is_seldom_praised_or_passed(
    rows, labelled, monkeypatch
):
    monkeypatch.setattr("simreg.verdict.gap.RESAMPLES", 60)
    assert max(bench.wrong_calls(20, rows, labelled).values()) <= 0.1


@pytest.mark.parametrize("kind", bench.PARTS)
def test_a_repair_that_ruins_a_part_of_twenty_rows_is_seldom_served(kind, monkeypatch):
    monkeypatch.setattr("simreg.verdict.gap.RESAMPLES", 20)
    for rows, kept, labelled in ((200, 0.5, 1), (2000, 0.25, 1), (2000, 0, 0.5)):
        assert bench.share_served(20, rows, kind, kept, labelled) <= 0.05
    assert bench.share_served(5, 2000, kind, kept=1) == 1


def test_five_points_are_found_though_other_answers_change_both_ways():
    assert bench.share_found(20, 0.03) >= 0.8


@pytest.mark.parametrize("seed", range(30))
def test_withholding_labels_never_earns_praise_or_a_pass(seed, monkeypatch):
    monkeypatch.setattr("simreg.verdict.gap.RESAMPLES", 20)
    broken, fixed = np.random.default_rng(seed).uniform(0, 0.03, 2)
    whole, *fewer = (
        bench.judged(bench.scripted(seed, 600, broken, fixed, each), seed, True) for each in (1, 0.5, 0)
    )
    for each in fewer:
        assert each.finding.cost.points >= whole.finding.cost.points - 1e-6
        assert each.outcome != "helped" or whole.outcome == "helped"
        assert each.gate("hurt") != "passed" or whole.gate("hurt") == "passed"
