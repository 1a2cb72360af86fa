"""What training asks of any kind of model, and the one loop that runs a model over a data set."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from simreg.console import progress_bar
from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.models.fast_paths import FastPaths
from simreg.models.lower_states import Frozen
from simreg.ranks import world
from simreg.regularizer.device import without_cudnn_attention
from simreg_kernels.peers import send

_TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 16384}


class Collator(Protocol):
    """A data set as one model reads it."""

    lengths: np.ndarray

    def __call__(self, rows: np.ndarray) -> dict[str, Tensor]:
        """The keyword arguments of the model's forward pass, for these rows."""


class ModelSpec(Protocol):
    def identity(self) -> Any:
        """JSON that differs whenever training would."""

    def collator(self, examples: Examples) -> Collator: ...

    def build(self, dropout: float | None, start: Path | None = None) -> nn.Module:
        """An untrained module, or the one that `save` left in `start`."""

    def save(self, module: nn.Module, weights: dict[str, Tensor], folder: Path) -> None: ...

    def has_saved(self, folder: Path) -> bool:
        """Whether the model there has its classes, in its order, and reads a row as it does."""


def predict_logits(
    model: nn.Module,
    collator: Collator,
    classes: int,
    title: str,
    rows: np.ndarray | None = None,
    token_budget: int | None = None,
    frozen: Frozen | None = None,
) -> np.ndarray:
    """One row of logits for each of `rows`, by default the whole data set. Each rank takes its share."""
    model.to(world.device()).eval()
    rows = np.arange(len(collator.lengths)) if rows is None else rows
    logits = torch.zeros(len(rows), classes, device=world.device())
    fast_paths = fast_paths_for(model, collator, frozen)
    padded = fast_paths.ignores_padding
    with fast_paths.applied():
        for places in each_batch(collator.lengths[rows], title, token_budget, shared=True, padded=padded):
            logits[send(torch.from_numpy(places), logits.device)] = logits_of(model, collator(rows[places]))
    found = world.total(logits).cpu().numpy()
    if not np.isfinite(found).all():
        raise InputError(f"The {title}'s answers are not numbers: its weights hold NaN, or it has diverged.")
    return found


def fast_paths_for(model: nn.Module, collator: Collator, frozen: Frozen | None = None) -> FastPaths:
    return FastPaths(model, sample_of(collator), frozen)


def sample_of(collator: Collator) -> dict[str, Tensor]:
    """The shortest row, and a short one that is longer if any is."""
    order = np.argsort(lengths := collator.lengths, kind="stable")
    other = max(int((lengths == lengths.min()).sum()), len(order) // 8)
    return on_device(collator(order[[min(other, len(order) - 1), 0]]))


def logits_of(model: nn.Module, inputs: dict[str, Tensor]) -> Tensor:
    with torch.no_grad(), without_cudnn_attention():
        output = model(**on_device(inputs))
    return getattr(output, "logits", output).float()


def on_device(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: send(value, world.device()) for name, value in inputs.items()}


def each_batch(
    lengths: np.ndarray,
    title: str | None,
    token_budget: int | None = None,
    shared: bool = False,
    padded: bool = True,
) -> Iterator[np.ndarray]:
    """Places in `lengths`, longest first. A `title` shows progress; `shared` deals them out to the ranks.

    Unless `padded`, a batch's rows are equally long.
    """
    budget = _TOKENS_AT_ONCE[world.device().type]
    budget = min(budget, token_budget or budget)
    order = np.argsort(-lengths, kind="stable")
    batches, start = [], 0
    while start < len(order):
        size = max(budget // max(int(lengths[order[start]]), 1), 1)
        if not padded:
            size = int((lengths[order[start : start + size]] == lengths[order[start]]).sum())
        batches.append(order[start : start + size])
        start += size
    if shared:
        batches = batches[world.rank() :: world.size()]
    with progress_bar(title, len(batches), keep=False) if title else nullcontext(str) as advance:
        for places in batches:
            yield places
            advance("scoring")
