"""A model at chance is noticed early, dropout or not, and the message names the setting."""

import numpy as np
import pytest
import torch
from torch import nn

from simreg.models.overlap_network import FeatureFeed
from simreg.training.collapse import CollapseWatch
from simreg.training.plan import Plan
from simreg.training.schedule import Batches
from tests.scale.runs import Mishap, Run, assert_one_line

BALANCED, LOPSIDED = np.arange(90) % 3, np.arange(90) // 80


class Linear(nn.Module):
    def __init__(self, gain, offset):
        super().__init__()
        self.gain, self.offset, self.dropout = gain, torch.tensor([offset, 0, 0]), nn.Dropout(0.5)

    def forward(self, features):
        return self.dropout(features * self.gain + self.offset + 1)


def watching(gold, steps=1000):
    collator = FeatureFeed(np.eye(3, dtype=np.float32)[gold])
    return CollapseWatch(Batches(collator, gold, Plan()), torch.float32, warmup_steps=10, steps=steps)


@pytest.mark.parametrize(
    ("gain", "offset", "gold", "symptom"),
    [
        (1, 0.0, BALANCED, None),
        (0, 0.0, BALANCED, "gives every example the same output"),
        (1, 5.0, BALANCED, "predicts one class for every example"),
        (1, 5.0, LOPSIDED, None),
    ],
)
def test_symptoms_show_through_dropout(gain, offset, gold, symptom):
    model = Linear(gain, offset)
    collapse = watching(gold).check(60, model)
    assert (collapse and collapse.symptom) == symptom and model.training


@pytest.mark.parametrize(("steps", "lasting_from"), [(1000, 360), (5000, 660)])
def test_a_plateau_that_ends_is_forgiven(steps, lasting_from):
    watch = watching(BALANCED, steps)
    found = {step: watch.check(step, Linear(gain=step == 110, offset=0.0)) for step in range(1, 700)}
    assert min(step for step, collapse in found.items() if collapse) == 60
    assert min(step for step, collapse in found.items() if collapse and collapse.is_lasting) == lasting_from


def shorten_the_patience(*_, **__):
    from simreg.training import collapse

    collapse._EVERY_STEPS, collapse._LASTING_STEPS = 2, 8


def test_too_high_a_weight_stops_the_run_unless_told_to_go_on(tmp_path):
    """As in the paper's table 12: pushed hard away from the bias model, on all rows."""
    train = ("train.max_steps=40", "train.batch_size=32", "train.warmup=0.4", "train.token_budget=1000")
    settings = ("method.direction=away", "method.apply_to=all", "bias.train.max_steps=4", *train)
    run = Run(tmp_path, *settings, "train.save_steps=100", "method.weight=1e12")
    impatient = [Mishap("simreg.training.loop.Objective", 2, shorten_the_patience)]
    stopped = run.attempt(mishaps=impatient)
    assert "warning: at step 18" in stopped.output
    assert_one_line(stopped, 2, "At step 26 the main model", "method.weight", "train.on_collapse=warn")
    resumed = run.attempt("train.on_collapse=warn", mishaps=impatient)
    assert resumed.code == 0 and "main: going on from step 26" in resumed.output

    cured = Run(tmp_path / "cured", *settings, "train.save_steps=100", "method.weight=0.01")
    outcome = cured.attempt(mishaps=impatient)
    assert outcome.code == 0 and "warning: at step" not in outcome.output
