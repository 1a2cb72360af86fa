"""How one stage departs from plain cross-entropy training on every row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor, nn

    from simreg.models.learner import Feed

# `weight: auto` makes the term's gradient this many times the cross-entropy's, at even odds of a biased row.
GRADIENT_RATIO = 25.0


@dataclass(frozen=True)
class Regularization:
    guide: Callable[[], nn.Module]
    # None when the guide reads the model's own inputs.
    guide_feed: Feed | None
    # Which training rows are regularized.
    rows: np.ndarray
    # None sets it so that the term's gradient is `gradient_ratio` times the cross-entropy's.
    weight: float | None
    # Further arguments of `Regularizer`.
    options: dict[str, Any]
    gradient_ratio: float = GRADIENT_RATIO
    # Whether the model starts from the guide's head.
    copy_head: bool = False
    # What decides the weights, and does not follow from the method's keys in every format.
    key_parts: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    """Arrays have one entry for each row of the training set."""

    # Which rows to train on.
    rows: np.ndarray | None = None
    weights: np.ndarray | None = None
    # (logits, labels, **a batch of loss_inputs) -> one loss per example.
    criterion: Callable[..., Tensor] | None = None
    loss_inputs: dict[str, np.ndarray] = field(default_factory=dict)
    regularization: Regularization | None = None
    # A trained model to go on from.
    start: Path | None = None
    # Keys of the recipe's `train` to override.
    train: dict[str, Any] = field(default_factory=dict)
