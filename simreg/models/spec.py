"""What training asks of any kind of model, and the one loop that runs a model over a data set."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from simreg.data.examples import Examples
from simreg.data.logits import leads
from simreg.errors import InputError
from simreg.models.fast_paths import FastPaths
from simreg.models.head import has_sigmoids
from simreg.models.lower_states import Frozen
from simreg.step import Scorer, Unsupported, without_cudnn_attention
from simreg.support.console import progress_bar, say_once
from simreg.support.ranks import world
from simreg_kernels.peers import send

_TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 16384}
# A row is scored again in float32 within this distance of a tie, or so many times the largest error seen.
_NEAR_TIE, _SAFETY = 0.1, 8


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
    """One row of logits for each of `rows`, by default the whole data set. Each rank takes its share.

    A GPU scores in float16 where it can, and again in float32 where that may have changed the answer.
    """
    model.to(world.device()).eval()
    rows = np.arange(len(collator.lengths)) if rows is None else rows

    def scored(places: np.ndarray, scorer: Scorer | None) -> np.ndarray:
        logits, chosen = torch.zeros(len(places), classes, device=world.device()), rows[places]
        fast_paths = None if scorer else fast_paths_for(model, collator, frozen)
        padded = fast_paths is None or fast_paths.ignores_padding
        with fast_paths.applied() if fast_paths else nullcontext():
            for part in each_batch(collator.lengths[chosen], title, token_budget, shared=True, padded=padded):
                inputs, found = collator(chosen[part]), None
                with suppress(Unsupported):
                    found = scorer(inputs) if scorer else None
                logits[send(torch.from_numpy(part), logits.device)] = (
                    logits_of(model, inputs) if found is None else found
                )
        return world.total(logits).cpu().numpy()

    scorer = _packed_scorer(model, collator)
    found, is_rough, margin = scored(np.arange(len(rows)), scorer), np.ones(len(rows), bool), _NEAR_TIE
    if world.anywhere(scorer is not None):
        margins = leads(np.nan_to_num(found), has_sigmoids(model.config)) * np.isfinite(found).all(axis=1)
        while len(doubtful := np.flatnonzero(is_rough & (margins < margin))):
            exact = scored(doubtful, None)
            # These rows show how far float16 strays in this model.
            margin = max(margin, _SAFETY * np.nan_to_num(abs(exact - found[doubtful]), posinf=0).max())
            found[doubtful], is_rough[doubtful] = exact, False
    if not np.isfinite(found).all():
        raise InputError(f"The {title}'s answers are not numbers: its weights hold NaN, or it has diverged.")
    return found


def _packed_scorer(model: nn.Module, collator: Collator) -> Scorer | None:
    if world.device().type != "cuda" or not hasattr(model, "config"):
        return None
    try:
        return Scorer(model, collator(_sample_rows(collator)))
    except Unsupported as reason:
        say_once(f"Scoring is in float32 and without the packed encoder, because {reason}.")
        return None


def fast_paths_for(model: nn.Module, collator: Collator, frozen: Frozen | None = None) -> FastPaths:
    return FastPaths(model, sample_of(collator), frozen)


def sample_of(collator: Collator) -> dict[str, Tensor]:
    return on_device(collator(_sample_rows(collator)))


def _sample_rows(collator: Collator) -> np.ndarray:
    """The shortest row, and a short one that is longer if any is."""
    order = np.argsort(lengths := collator.lengths, kind="stable")
    other = max(int((lengths == lengths.min()).sum()), len(order) // 8)
    return order[[min(other, len(order) - 1), 0]]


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
