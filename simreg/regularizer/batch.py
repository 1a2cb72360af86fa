"""A batch that can be reordered and cut into chunks without their padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import torch
from torch import Tensor

from simreg.errors import InputError
from simreg.regularizer.chunking import Budget, cut
from simreg.regularizer.device import send

UNLABELLED = -100


@dataclass(frozen=True)
class Batch:
    """Its tensors stay where the caller has them. Only a chunk that is about to run goes to the device."""

    inputs: dict[str, Any]
    labels: Tensor
    weights: Tensor | None
    loss_inputs: dict[str, Tensor]
    # The attention mask on the host, so that planning chunks never waits for the device.
    live: Tensor | None
    # For each example, the number of leading positions that can affect its loss.
    lengths: list[int]

    @classmethod
    def parse(cls, entries: Mapping[str, Any]) -> Self:
        """Split a Transformers dict. Nested dicts are for guides and the criterion, not for the model."""
        inputs = {name: value for name, value in entries.items() if not isinstance(value, Mapping)}
        labels, weights = inputs.pop("labels", None), inputs.pop("weights", None)
        if not isinstance(labels, Tensor) or labels.is_floating_point() or labels.ndim not in (1, 2):
            raise InputError(
                "batch['labels'] must be a tensor of class numbers, one per example or one per token."
            )
        if len(labels) == 0:
            raise InputError("The batch has no examples.")
        if weights is not None and weights.shape != labels.shape[:1]:
            raise InputError(f"batch['weights'] must have shape ({len(labels)},): one weight per example.")
        mask = entries.get("attention_mask")
        if mask is not None and (mask.ndim != 2 or len(mask) != len(labels)):
            raise InputError(
                f"attention_mask has shape {tuple(mask.shape)}; it must be ({len(labels)} examples, tokens)."
            )
        live = None if mask is None else mask.cpu() != 0
        loss_inputs = dict(entries.get("loss_inputs", {}))
        return cls(inputs, labels.long(), weights, loss_inputs, live, _lengths(inputs, labels, live))

    def __len__(self) -> int:
        return len(self.lengths)

    def longest_first(self) -> list[int]:
        return sorted(range(len(self)), key=lambda row: -self.lengths[row])

    def take(self, rows: Sequence[int]) -> "Batch":
        """These examples, less the trailing columns that all of them pad.

        Leading padding stays: cutting it would move the tokens' positions.
        """
        index = cache(partial(send, torch.tensor(rows)))
        lengths = [self.lengths[row] for row in rows]
        width = None if self.live is None else self.live.shape[1]

        def part(value: Any) -> Any:
            if not isinstance(value, Tensor) or value.ndim == 0:
                return value
            if value.ndim > 1 and value.shape[1] == width:
                value = value[:, : max(lengths)]
            return value[index(value.device)] if len(value) == len(self) else value

        inputs = {name: part(value) for name, value in self.inputs.items()}
        loss_inputs = {name: value[index(value.device)] for name, value in self.loss_inputs.items()}
        return Batch(inputs, part(self.labels), part(self.weights), loss_inputs, part(self.live), lengths)

    def chunks(self, budget: Budget) -> list["Batch"]:
        return [self.take(run) for run in cut(self.lengths, budget)]

    def to(self, device: torch.device) -> "Batch":
        def moved(value: Any) -> Any:
            return send(value, device) if isinstance(value, Tensor) else value

        return replace(
            self,
            inputs={name: moved(value) for name, value in self.inputs.items()},
            labels=moved(self.labels),
            weights=moved(self.weights),
            loss_inputs={name: moved(value) for name, value in self.loss_inputs.items()},
        )


def has_no_rows(entries: Mapping[str, Any]) -> bool:
    labels = entries.get("labels")
    return isinstance(labels, Tensor) and labels.shape[:1] == (0,)


def _lengths(inputs: Mapping[str, Any], labels: Tensor, live: Tensor | None) -> list[int]:
    tensors = {name: value for name, value in inputs.items() if isinstance(value, Tensor) and value.ndim > 1}
    features = [
        v for name, v in tensors.items() if v.ndim == 2 and v.is_floating_point() and "mask" not in name
    ]
    if live is None:
        widths = [value.shape[1] for value in tensors.values() if not any(value is f for f in features)]
        return [max(widths, default=1)] * len(labels)
    width = live.shape[1]
    if any(value.shape[1] == width for value in features):
        # A feature vector that happens to be as long as the text cannot be told from per-token values.
        return [width] * len(labels)
    needed = live | (labels.cpu() != UNLABELLED) if labels.shape == live.shape else live
    return (needed * torch.arange(1, width + 1)).amax(1).clamp(min=1).tolist()
