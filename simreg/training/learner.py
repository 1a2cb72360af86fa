"""What the training loop asks of any kind of model."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from simreg.data.examples import Examples


class Feed(Protocol):
    """A data set as one model reads it."""

    lengths: np.ndarray

    def __call__(self, rows: np.ndarray) -> dict[str, Tensor]:
        """The keyword arguments of the model's forward pass, for these rows."""


class Learner(Protocol):
    def identity(self) -> Any:
        """JSON that differs whenever training would."""

    def feed(self, examples: Examples) -> Feed: ...

    def build(self, dropout: float | None, start: Path | None = None) -> nn.Module:
        """An untrained module, or the one that `save` left in `start`."""

    def save(self, module: nn.Module, weights: dict[str, Tensor], folder: Path) -> None: ...
