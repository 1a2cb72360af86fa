"""Notices a model that has stopped telling examples apart, while there is still time to change a setting."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from simreg.errors import InputError
from simreg.models.spec import Collator, each_batch, logits_of
from simreg.step import Network
from simreg.support.ranks import world
from simreg.training.schedule import Batches, cast

_EVERY_STEPS = 50
_SAMPLE_ROWS = 64
_LEAST_SPREAD = 1e-4
# With one class this common, predicting only it is a normal phase of training.
_MOST_COMMON_CLASS = 0.8
# A model may sit on a plateau for a while, so a collapse must last this many steps and this share of all.
_LASTING_STEPS, _LASTING_SHARE = 200, 0.1


class Collapsed(InputError):
    """A regularized model has stayed at chance for so long that the rest of its stage would be wasted."""


@dataclass(frozen=True)
class Collapse:
    symptom: str
    steps: int
    # True once, when it has gone on for too long.
    is_lasting: bool


class CollapseWatch:
    """Looks at a fixed sample with dropout off, whose noise would make a constant model seem to vary."""

    def __init__(self, batches: Batches, dtype: torch.dtype, warmup_steps: int, steps: int) -> None:
        used = (
            np.arange(len(batches.gold)) if batches.plan.rows is None else np.flatnonzero(batches.plan.rows)
        )
        self._rows = np.random.default_rng(0).choice(used, min(len(used), _SAMPLE_ROWS), replace=False)
        gold = batches.gold[used]
        # Of several labels, one may well be the likeliest in every row.
        self._is_lopsided = gold.ndim > 1 or np.bincount(gold).max() >= _MOST_COMMON_CLASS * len(used)
        self._feed, self._dtype, self._warmup_steps = batches.collator, dtype, warmup_steps
        self._patience = max(_LASTING_STEPS, _LASTING_SHARE * steps)
        self._since: int | None = None

    def is_due(self, step: int) -> bool:
        return (step - self._warmup_steps) % _EVERY_STEPS == 0

    def check(self, step: int, model: nn.Module) -> Collapse | None:
        if step <= self._warmup_steps or not self.is_due(step) or len(self._rows) < 2:
            return None
        logits = logits_in_training(model, self._feed, self._rows, self._dtype)
        margins = logits - logits.mean(1, keepdim=True)
        if world.anywhere(bool((margins - margins.mean(0)).abs().max() < _LEAST_SPREAD)):
            symptom = "gives every example the same output"
        elif world.anywhere(len(logits.argmax(1).unique()) == 1 and not self._is_lopsided):
            symptom = "predicts one class for every example"
        else:
            self._since = None
            return None
        self._since = self._since or step
        steps = step - self._since
        return Collapse(symptom, steps, self._patience <= steps < self._patience + _EVERY_STEPS)


def logits_in_training(
    model: nn.Module, collator: Collator, rows: np.ndarray, dtype: torch.dtype
) -> torch.Tensor:
    """Every rank runs all the rows, since under ZeRO-3 they must make the same passes."""
    parts = [*each_batch(collator.lengths[rows], None)]
    with Network(model, "model").evaluating():
        logits = torch.cat([logits_of(model, cast(collator(rows[each]), dtype)) for each in parts]).cpu()
    return logits[np.concatenate(parts).argsort()]
