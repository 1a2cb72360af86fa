"""The rows of each step, and each rank's batch. The seed alone decides, so ranks and restarts agree."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F

from simreg.models.spec import Collator
from simreg.support.ranks import world
from simreg.support.settings import Train
from simreg.training.plan import Plan
from simreg_kernels.peers import send

GUIDE_INPUTS = "guide_inputs"


class Draw(NamedTuple):
    rows: np.ndarray
    regularized: bool


class Schedule:
    """Each batch is regularized or not as a whole, and an epoch has as many batches as the baseline's."""

    def __init__(
        self,
        used: np.ndarray,
        regularized: np.ndarray,
        settings: Train,
        sampling: np.ndarray | None = None,
    ) -> None:
        self._used, self._regularized = np.flatnonzero(used), regularized
        self._settings, self._sampling = settings, sampling
        self._is_open_ended = bool(settings.max_steps)
        kinds = len(np.unique(regularized[used]))
        self.epoch_steps = max(self._batches_in(len(self._used)), kinds)
        self.steps = settings.max_steps or settings.epochs * self.epoch_steps

    @classmethod
    def of(cls, plan: Plan, rows: int, settings: Train) -> Self:
        used = np.ones(rows, dtype=bool) if plan.rows is None else plan.rows
        term = plan.regularization
        if term is None:
            return cls(used, np.zeros(rows, dtype=bool), settings, plan.sampling)
        return cls(used, term.rows, settings, plan.sampling)

    def __iter__(self) -> Iterator[Draw]:
        return islice((draw for epoch in count() for draw in self._epoch(epoch)), self.steps)

    def _batches_in(self, rows: int) -> int:
        return math.ceil(rows / self._settings.batch_size)

    def _epoch(self, epoch: int) -> list[Draw]:
        random = np.random.default_rng([self._settings.seed, epoch])
        used = self._used
        if self._sampling is not None:
            used = random.choice(used, len(used), p=self._sampling[used] / self._sampling[used].sum())
        kinds = self._regularized[used]
        parts = {bool(kind): random.permutation(used[kinds == kind]) for kind in np.unique(kinds)}
        if (
            not self._is_open_ended
            and sum(self._batches_in(len(rows)) for rows in parts.values()) > self.epoch_steps
        ):
            # The two parts' remainders fit in one batch, so the larger part hands its own over.
            larger = max(parts, key=lambda kind: len(parts[kind]))
            spare, parts[larger] = np.split(parts[larger], [len(parts[larger]) % self._settings.batch_size])
            parts[not larger] = random.permutation(np.append(parts[not larger], spare))
        # Even batches, rather than a short last one whose similarity would be mostly noise.
        draws = [
            Draw(batch, kind)
            for kind, rows in parts.items()
            for batch in np.array_split(rows, self._batches_in(len(rows)))
        ]
        return [draws[index] for index in random.permutation(len(draws))]


def seed_step(seed: int, step: int, rank: int) -> None:
    """A step's dropout follows from its number, so a checkpoint needs no generator state."""
    drawn = int(np.random.SeedSequence([seed, step, rank]).generate_state(1)[0])
    # `torch.manual_seed` would record a traceback for each kind of device that is not in use.
    torch.default_generator.manual_seed(drawn)
    if world.device().type == "cuda":
        torch.cuda.manual_seed(drawn)


def learning_rate_factor(step: int, steps: int, warmup: float) -> float:
    """Linear warm-up, then linear decay; no step is wasted on a rate of zero."""
    rising = int(warmup * steps)
    return (step + 1) / (rising + 1) if step < rising else (steps - step) / max(steps - rising, 1)


@dataclass(frozen=True)
class Batches:
    collator: Collator
    gold: np.ndarray
    plan: Plan

    def __call__(self, draw: Draw, dtype: torch.dtype, state: torch.Tensor | None = None) -> dict[str, Any]:
        plan, places = self.plan, self._own_places(draw)
        rows = draw.rows[places]
        batch: dict[str, Any] = {
            **cast(_read(self.collator, rows), dtype),
            "labels": torch.from_numpy(self.gold[rows]),
        }
        if plan.weights is not None:
            batch["weights"] = torch.from_numpy(plan.weights[rows]).float()
        if plan.state:
            found = plan.state.weights(self.initial_state if state is None else state, draw.rows)
            own = found[_sent(places)].float()
            batch["weights"] = own * send(batch["weights"], own.device) if "weights" in batch else own
        tables = {name: torch.from_numpy(table[rows]) for name, table in plan.loss_inputs.items()}
        batch["loss_inputs"] = cast(tables, torch.float32)
        if draw.regularized and plan.regularization and plan.regularization.guide_collator:
            batch[GUIDE_INPUTS] = cast(_read(plan.regularization.guide_collator, rows), dtype)
        return batch

    def largest(self, draws: Iterable[Draw]) -> dict[bool, Draw]:
        """The plain and the regularized draw that give this rank the most tokens."""
        guide = self.plan.regularization and self.plan.regularization.guide_collator

        def tokens(draw: Draw) -> int:
            rows, readers = draw.rows[self._own_places(draw)], [self.collator, draw.regularized and guide]
            return max(each.lengths[rows].sum() for each in readers if each)

        most: dict[bool, tuple[int, Draw]] = {}
        for draw in draws:
            if (count := tokens(draw)) >= most.get(draw.regularized, (0,))[0]:
                most[draw.regularized] = count, draw
        return {kind: draw for kind, (_, draw) in most.items()}

    @property
    def initial_state(self) -> torch.Tensor:
        return _sent(self.plan.state.initial if self.plan.state else np.zeros(0))

    def next_state(self, state: torch.Tensor, draw: Draw, logits: torch.Tensor | None) -> torch.Tensor:
        """`logits` are this rank's."""
        if self.plan.state is None:
            return state
        losses, places = torch.zeros(len(draw.rows), device=state.device), self._own_places(draw)
        if logits is not None and len(places):
            gold = _sent(self.gold[draw.rows[places]])
            losses.index_copy_(0, _sent(places), F.cross_entropy(logits.float(), gold, reduction="none"))
        return self.plan.state.updated(state, draw.rows, world.total(losses).double())

    def _own_places(self, draw: Draw) -> np.ndarray:
        """Dealt out by length, so that the ranks have about equally many tokens."""
        return np.argsort(-self.collator.lengths[draw.rows], kind="stable")[world.rank() :: world.size()]


def _sent(values: np.ndarray) -> torch.Tensor:
    return send(torch.from_numpy(np.ascontiguousarray(values)), world.device())


def _read(collator: Collator, rows: np.ndarray) -> dict[str, torch.Tensor]:
    """A batch smaller than the number of ranks leaves some with no rows, and those need no inputs."""
    return collator(rows) if len(rows) else {}


def cast(tensors: dict[str, torch.Tensor], dtype: torch.dtype) -> dict[str, torch.Tensor]:
    return {name: value.to(dtype) if value.is_floating_point() else value for name, value in tensors.items()}
