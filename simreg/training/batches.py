"""This rank's share of a step's rows, as the dict that the `Regularizer` takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from simreg.models.learner import Feed
from simreg.ranks import world
from simreg.training.plan import Plan
from simreg.training.schedule import Draw

GUIDE_INPUTS = "guide_inputs"


@dataclass(frozen=True)
class Batches:
    feed: Feed
    gold: np.ndarray
    plan: Plan

    def __call__(self, draw: Draw, dtype: torch.dtype, state: np.ndarray | None = None) -> dict[str, Any]:
        plan, places = self.plan, self._own_places(draw)
        rows = draw.rows[places]
        batch: dict[str, Any] = {
            **cast(_read(self.feed, rows), dtype),
            "labels": torch.from_numpy(self.gold[rows]),
        }
        if plan.weights is not None:
            batch["weights"] = torch.from_numpy(plan.weights[rows]).float()
        if plan.state:
            shares = plan.state.weights(plan.state.initial if state is None else state, draw.rows)
            batch["weights"] = batch.get("weights", 1) * torch.from_numpy(shares[places]).float()
        tables = {name: torch.from_numpy(table[rows]) for name, table in plan.loss_inputs.items()}
        batch["loss_inputs"] = cast(tables, torch.float32)
        if draw.regularized and plan.regularization and plan.regularization.guide_feed:
            batch[GUIDE_INPUTS] = cast(_read(plan.regularization.guide_feed, rows), dtype)
        return batch

    def next_state(self, state: np.ndarray, draw: Draw, logits: torch.Tensor | None) -> np.ndarray:
        """`logits` are this rank's."""
        if self.plan.state is None:
            return state
        losses, places = torch.zeros(len(draw.rows)), self._own_places(draw)
        if logits is not None and len(places):
            gold = torch.from_numpy(self.gold[draw.rows[places]])
            losses[places] = F.cross_entropy(logits, gold, reduction="none")
        return self.plan.state.updated(state, draw.rows, world.total(losses).double().numpy())

    def _own_places(self, draw: Draw) -> np.ndarray:
        """Dealt out by length, so that the ranks have about equally many tokens."""
        return np.argsort(-self.feed.lengths[draw.rows], kind="stable")[world.rank() :: world.size()]


def _read(feed: Feed, rows: np.ndarray) -> dict[str, torch.Tensor]:
    """A batch smaller than the number of ranks leaves some with no rows, and those need no inputs."""
    return feed(rows) if len(rows) else {}


def cast(tensors: dict[str, torch.Tensor], dtype: torch.dtype) -> dict[str, torch.Tensor]:
    return {name: value.to(dtype) if value.is_floating_point() else value for name, value in tensors.items()}
