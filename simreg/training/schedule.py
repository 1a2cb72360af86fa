"""Which rows each step trains on. It depends on the seed alone, so every rank and every restart agree."""

import math
from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple, Self

import numpy as np
import torch

from simreg.settings import Train
from simreg.training.plan import Plan


class Draw(NamedTuple):
    rows: np.ndarray
    regularized: bool


class Schedule:
    """Each batch comes wholly from the regularized rows or from the rest."""

    def __init__(self, used: np.ndarray, regularized: np.ndarray, settings: Train) -> None:
        parts = {False: np.flatnonzero(used & ~regularized), True: np.flatnonzero(used & regularized)}
        self._parts = {kind: rows for kind, rows in parts.items() if len(rows)}
        self._settings = settings
        # Counted as if there were one part, so that the main model gets no more steps than its baseline.
        self.steps = settings.max_steps or settings.epochs * self._batches_in(int(used.sum()))

    @classmethod
    def of(cls, plan: Plan, rows: int, settings: Train) -> Self:
        everything = np.ones(rows, dtype=bool)
        regularized = plan.regularization.rows if plan.regularization else ~everything
        return cls(everything if plan.rows is None else plan.rows, regularized, settings)

    def __iter__(self) -> Iterator[Draw]:
        return islice((draw for epoch in count() for draw in self._epoch(epoch)), self.steps)

    def _batches_in(self, rows: int) -> int:
        return math.ceil(rows / self._settings.batch_size)

    def _epoch(self, epoch: int) -> list[Draw]:
        random = np.random.default_rng([self._settings.seed, epoch])
        # Even batches, rather than a short last one whose similarity would be mostly noise.
        draws = [
            Draw(batch, kind)
            for kind, rows in self._parts.items()
            for batch in np.array_split(random.permutation(rows), self._batches_in(len(rows)))
        ]
        return [draws[index] for index in random.permutation(len(draws))]


def seed_step(seed: int, step: int, rank: int) -> None:
    """A step's dropout follows from its number, so a checkpoint needs no generator state."""
    torch.manual_seed(int(np.random.SeedSequence([seed, step, rank]).generate_state(1)[0]))


def learning_rate_factor(step: int, steps: int, warmup: float) -> float:
    """Linear warm-up, then linear decay; no step is wasted on a rate of zero."""
    rising = int(warmup * steps)
    return (step + 1) / (rising + 1) if step < rising else (steps - step) / max(steps - rising, 1)
