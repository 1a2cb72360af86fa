"""A batch that can be reordered and cut into chunks without their padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from simreg.errors import InputError

UNLABELLED = -100


class Budget(NamedTuple):
    """The most that one chunk may hold."""

    tokens: float
    examples: float


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, Any]
    labels: Tensor
    weights: Tensor | None
    loss_inputs: dict[str, Tensor]
    # The attention mask on the host, so that planning chunks never waits for the device.
    live: Tensor | None
    # For each example, the number of leading positions that can affect its loss.
    lengths: list[int]

    @classmethod
    def parse(cls, entries: Mapping[str, Any], device: torch.device) -> Self:
        """Split a Transformers dict. Nested dicts are for guides and the criterion, not for the model."""
        inputs = {
            name: value.to(device) if isinstance(value, Tensor) else value
            for name, value in entries.items()
            if not isinstance(value, Mapping)
        }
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
        loss_inputs = {name: value.to(device) for name, value in entries.get("loss_inputs", {}).items()}
        return cls(inputs, labels.long(), weights, loss_inputs, live, _lengths(inputs, labels, live))

    def __len__(self) -> int:
        return len(self.lengths)

    def longest_first(self) -> list[int]:
        return sorted(range(len(self)), key=lambda row: -self.lengths[row])

    def take(self, rows: Sequence[int]) -> "Batch":
        """These examples, less the trailing columns that all of them pad.

        Leading padding stays: cutting it would move the tokens' positions.
        """
        index = torch.tensor(rows)
        lengths = [self.lengths[row] for row in rows]
        width = None if self.live is None else self.live.shape[1]

        def cut(value: Any) -> Any:
            if not isinstance(value, Tensor) or value.ndim == 0:
                return value
            if value.ndim > 1 and value.shape[1] == width:
                value = value[:, : max(lengths)]
            return value[index] if len(value) == len(self) else value

        inputs = {name: cut(value) for name, value in self.inputs.items()}
        loss_inputs = {name: value[index] for name, value in self.loss_inputs.items()}
        return Batch(inputs, cut(self.labels), cut(self.weights), loss_inputs, cut(self.live), lengths)

    def chunks(self, budget: Budget) -> list["Batch"]:
        """Consecutive runs of examples, each within the budget once padded, or else a single example."""
        runs: list[list[int]] = [[]]
        longest = 0
        for row, length in enumerate(self.lengths):
            longest = max(longest, length)
            examples = len(runs[-1]) + 1
            if runs[-1] and (examples * longest > budget.tokens or examples > budget.examples):
                runs.append([])
                longest = length
            runs[-1].append(row)
        return [self.take(run) for run in runs]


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
