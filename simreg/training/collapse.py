"""Notices a model that has stopped telling examples apart, while there is still time to restart."""

import torch
from torch import Tensor

from simreg.training import world

_WINDOW_STEPS = 50
_LEAST_SPREAD = 1e-4
# With one class this common, predicting only it is a normal phase of training.
_MOST_COMMON_CLASS = 0.8


class CollapseWatch:
    def __init__(self, warmup_steps: int) -> None:
        self._warmup_steps = warmup_steps
        self._logits: list[Tensor] = []
        self._labels: list[Tensor] = []

    def symptom(self, step: int, logits: Tensor, labels: Tensor) -> str | None:
        """What is wrong with the last window of steps, if this step ends one and anything is."""
        if step <= self._warmup_steps:
            return None
        self._logits.append(logits.double().cpu())
        self._labels.append(labels.cpu())
        if len(self._logits) < _WINDOW_STEPS:
            return None
        classes = logits.shape[1]
        predicted = world.total(torch.cat(self._logits).argmax(1).bincount(minlength=classes))
        gold = world.total(torch.cat(self._labels).bincount(minlength=classes))
        # Within a step, since the weights move between steps.
        spreads = [(each - each.mean(0)).abs().max() for each in self._logits if len(each) > 1]
        varies = world.anywhere(not spreads or bool(torch.stack(spreads).max() > _LEAST_SPREAD))
        self._logits, self._labels = [], []
        if not varies:
            return f"has given every example the same output for {_WINDOW_STEPS} steps"
        if predicted.count_nonzero() == 1 and gold.max() < _MOST_COMMON_CLASS * gold.sum():
            return f"has predicted one class for {_WINDOW_STEPS} steps"
        return None
