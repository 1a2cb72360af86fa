"""This rank's share of a step's rows, as the dict that the `Regularizer` takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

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

    def __call__(self, draw: Draw, dtype: torch.dtype) -> dict[str, Any]:
        # Dealt out by length, so that the ranks have about equally many tokens.
        by_length = draw.rows[np.argsort(-self.feed.lengths[draw.rows], kind="stable")]
        rows = by_length[world.rank() :: world.size()]
        plan = self.plan
        batch: dict[str, Any] = {
            **cast(_read(self.feed, rows), dtype),
            "labels": torch.from_numpy(self.gold[rows]),
        }
        if plan.weights is not None:
            batch["weights"] = torch.from_numpy(plan.weights[rows]).float()
        tables = {name: torch.from_numpy(table[rows]) for name, table in plan.loss_inputs.items()}
        batch["loss_inputs"] = cast(tables, torch.float32)
        if draw.regularized and plan.regularization and plan.regularization.guide_feed:
            batch[GUIDE_INPUTS] = cast(_read(plan.regularization.guide_feed, rows), dtype)
        return batch


def _read(feed: Feed, rows: np.ndarray) -> dict[str, torch.Tensor]:
    """A batch smaller than the number of ranks leaves some with no rows, and those need no inputs."""
    return feed(rows) if len(rows) else {}


def cast(tensors: dict[str, torch.Tensor], dtype: torch.dtype) -> dict[str, torch.Tensor]:
    return {name: value.to(dtype) if value.is_floating_point() else value for name, value in tensors.items()}
