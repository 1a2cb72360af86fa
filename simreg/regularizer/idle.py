"""A rank with no rows still has to run the model, or the others would wait for its gradients."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from simreg.regularizer.ranks import Ranks


def has_no_rows(entries: Mapping[str, Any]) -> bool:
    labels = entries.get("labels")
    return isinstance(labels, Tensor) and labels.shape[:1] == (0,)


def own_or_borrowed(entries: Mapping[str, Any], ranks: Ranks, device: torch.device) -> Mapping[str, Any]:
    """For an empty batch, another rank's example: a made-up one might not suit the model."""
    idle = [flag for (flag,) in ranks.gather([int(has_no_rows(entries))], device)]
    if all(idle) or not any(idle):
        return entries
    example = ranks.from_rank(idle.index(0), lambda: _first_example(entries, len(entries["labels"])))
    return example if has_no_rows(entries) else entries


def _first_example(value: Any, examples: int) -> Any:
    if isinstance(value, Mapping):
        return {name: _first_example(inner, examples) for name, inner in value.items()}
    if not isinstance(value, Tensor):
        return value
    return (value[:1] if value.shape[:1] == (examples,) else value).detach().to("cpu", copy=True)
