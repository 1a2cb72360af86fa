"""The choice of a share, on repairs whose best share is known."""

import numpy as np
import pytest

from bench.verdict import World
from simreg.verdict.choice import choosing_rows, search
from simreg.verdict.goal import Goal
from simreg.verdict.intervals import gain
from simreg.verdict.thresholds import against_drift

WORLD = World.draw(0, 20_000)


@pytest.mark.parametrize("metric", ["accuracy", "worst_group"])
def test_the_share_stops_short_of_the_reverse_shortcut_whatever_the_limit_allows(metric):
    # The cue counts for nothing at share 1/2, and for the opposite beyond.
    found = search(lambda share: WORLD.evaluation(-0.55, 0, share), Goal(metric, 100))
    assert found.best.share == pytest.approx(0.5, abs=0.13)


def test_the_share_leaves_a_margin_under_the_limit():
    def cost(share):
        return -gain(WORLD.evaluation(0, 0, share).whole).points

    share = search(lambda share: WORLD.evaluation(0, 0, share), Goal("accuracy", 1.5)).best.share
    assert cost(share) < 1.4 < cost(share + 0.13)


@pytest.mark.parametrize("seed", range(5))
def test_no_part_is_kept_of_a_repair_that_only_does_harm(seed):
    world = World.draw(seed, 2000)
    assert gain(world.evaluation(0.55, 1.5).whole).points < -8
    assert search(lambda share: world.evaluation(0.55, 1.5, share), Goal("accuracy", 1.5)).best.share == 0


def test_half_of_each_group_chooses_and_no_more_than_is_needed():
    groups = np.repeat(np.arange(4), [1, 7, 100, 900])
    assert abs(np.bincount(groups[choosing_rows(groups)], minlength=4) - np.bincount(groups) / 2).max() <= 0.5
    assert choosing_rows(np.zeros(50_000, int)).sum() == 5000


@pytest.mark.parametrize("sigmoids", [True, False])
def test_a_drift_of_most_rows_is_taken_back_and_a_repair_of_a_few_stays(sigmoids):
    before = np.random.default_rng(0).normal(size=(400, 3))
    repaired = before - np.outer(np.arange(400) < 60, [3, 0, 0])
    assert not against_drift(before, repaired, sigmoids).any()
    assert against_drift(before, repaired + np.array([-1, 0.25, 0.75]), sigmoids) == pytest.approx(
        [1, -0.25, -0.75]
    )
