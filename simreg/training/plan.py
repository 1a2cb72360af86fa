"""How one stage departs from plain cross-entropy training on every row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor, nn

    from simreg.models.spec import Collator

# `weight: auto` makes the term's gradient this many times the cross-entropy's, at even odds of a biased row.
GRADIENT_RATIO = 25.0


@dataclass(frozen=True)
class Regularization:
    guide: Callable[[], nn.Module]
    # None when the guide reads the model's own inputs.
    guide_collator: Collator | None
    # Which training rows are regularized.
    rows: np.ndarray
    # None sets it so that the term's gradient is `gradient_ratio` times the cross-entropy's.
    weight: float | None
    # Further arguments of `Regularizer`.
    options: dict[str, Any]
    gradient_ratio: float = GRADIENT_RATIO
    # Whether the model starts from the guide's head.
    copy_head: bool = False
    guide_key: str = ""

    def identity(self) -> Any:
        options = {key: value for key, value in self.options.items() if key != "cache_bytes"}
        weight = ["auto", self.gradient_ratio] if self.weight is None else self.weight
        return [self.guide_key, self.rows, weight, options, self.copy_head]


class State(Protocol):
    """Weights that change from step to step. The loop holds the values on the device, and saves them."""

    @property
    def initial(self) -> np.ndarray: ...

    def weights(self, values: Tensor, rows: np.ndarray) -> Tensor:
        """One for each of a step's rows, those of all ranks."""

    def updated(self, values: Tensor, rows: np.ndarray, losses: Tensor) -> Tensor:
        """Called once after each step, with each row's cross-entropy."""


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
    state: State | None = None
    # With these odds an epoch's rows are drawn, in place of taking each once.
    sampling: np.ndarray | None = None
    # False where the criterion reads no label, so that a cross-entropy would mean nothing.
    has_labels: bool = True
    # Rows that it does not train on. Their loss stops it, in place of the development set's score.
    held_out: np.ndarray | None = None

    def identity(self) -> Any:
        """What decides the weights, but for `start`, `train` and the code of the loss."""
        term = self.regularization and self.regularization.identity()
        rows = None if self.rows is None or self.rows.all() else self.rows
        return [rows, self.weights, self.loss_inputs, term, self.sampling]
