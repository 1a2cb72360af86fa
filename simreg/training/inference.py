"""A model's logits for a data set. Each rank takes its share, and each row is counted once."""

import numpy as np
import torch
from torch import nn

from simreg.regularizer.device import without_cudnn_attention
from simreg.training import world
from simreg.training.learner import Feed
from simreg.training.progress import progress_bar

_CPU_TOKENS_AT_ONCE = 2048
_GPU_TOKENS_AT_ONCE = 32768


def predict_logits(
    model: nn.Module,
    feed: Feed,
    classes: int,
    title: str,
    rows: np.ndarray | None = None,
    token_budget: int | None = None,
) -> np.ndarray:
    """One row of logits for each of `rows`, by default the whole data set."""
    device = world.device()
    model.to(device).eval()
    rows = np.arange(len(feed.lengths)) if rows is None else rows
    budget = _CPU_TOKENS_AT_ONCE if device.type == "cpu" else _GPU_TOKENS_AT_ONCE
    budget = min(budget, token_budget or budget)
    batches = batches_by_length(feed.lengths[rows], budget)[world.rank() :: world.size()]
    logits = torch.zeros(len(rows), classes)
    with torch.no_grad(), without_cudnn_attention(), progress_bar(title, len(batches), keep=False) as advance:
        for places in batches:
            output = model(**{name: value.to(device) for name, value in feed(rows[places]).items()})
            logits[places] = getattr(output, "logits", output).float().cpu()
            advance("scoring")
    return world.total(logits).numpy()


def batches_by_length(lengths: np.ndarray, token_budget: int) -> list[np.ndarray]:
    order = np.argsort(-lengths, kind="stable")
    batches, start = [], 0
    while start < len(order):
        size = max(token_budget // max(int(lengths[order[start]]), 1), 1)
        batches.append(order[start : start + size])
        start += size
    return batches
