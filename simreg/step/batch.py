"""A batch that can be reordered and cut into chunks without their padding."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import torch
from torch import Tensor

from simreg.errors import InputError
from simreg.step.chunking import Budget, cut
from simreg_kernels.peers import send

UNLABELLED = -100
# The inputs that `attention_mask` is known to describe. Any other of its width may be a second text.
_MASKED_INPUTS = ("input_ids", "inputs_embeds", "attention_mask", "token_type_ids", "position_ids")
# A signal or a table of features counts for as many tokens as it would fill at BERT's width.
_NUMBERS_PER_TOKEN = 768

Criterion = Callable[..., Tensor]


@dataclass(frozen=True)
class Batch:
    """Its tensors stay where the caller has them. Only a chunk that is about to run goes to the device."""

    inputs: dict[str, Any]
    # What each row of logits is scored against, and so shifted already for a language model.
    labels: Tensor
    weights: Tensor | None
    criterion: Criterion | None
    loss_inputs: dict[str, Any]
    # The inputs that follow their examples, and those that are trimmed. Decided once, from the whole batch:
    # a chunk's shape may match another input's by chance.
    per_example: frozenset[str]
    per_token: frozenset[str]
    # The attention mask on the host, so that planning chunks never waits for the device.
    live: Tensor | None
    # Where each text begins, if rows hold several. On the host too.
    text_starts: Tensor | None
    # For each example, the number of leading positions that can affect its loss.
    lengths: list[int]
    # What each example holds beside those, such as the patches of an image.
    other_tokens: int

    @classmethod
    def parse(
        cls, entries: Mapping[str, Any], labels: Tensor, inputs: dict[str, Any], criterion: Criterion | None,
        patch_size: int,
    ) -> Self:  # fmt: skip
        """`inputs` are those of the `entries` that the network is to get."""
        count, has_token_labels = len(labels), labels.ndim == 2 and criterion is None
        live = entries.get("attention_mask")
        if live is not None:
            live = _as_tensor(live, "attention_mask").cpu() != 0
            if live.ndim != 2 or len(live) != count:
                raise InputError(
                    f"attention_mask has shape {tuple(live.shape)}; it must be ({count} examples, tokens)."
                )
        weights = entries.get("weights")
        if weights is not None and (weights := _as_tensor(weights, "weights")).shape != (count,):
            raise InputError(f"batch['weights'] must have shape ({count},): one weight per example.")
        loss_inputs = dict(entries.get("loss_inputs", {}))
        for name, value in loss_inputs.items():
            if not is_per_example(value, count):
                raise InputError(f"loss_inputs['{name}'] must hold one value for each of {count} examples.")

        tensors = {name: each for name, each in inputs.items() if isinstance(each, Tensor) and each.ndim > 1}
        per_example = frozenset(name for name, value in inputs.items() if is_per_example(value, count))
        if live is None:
            texts = {name: each for name, each in tensors.items() if _is_sequence(name, each)}
            lengths = [max((each.shape[1] for each in texts.values()), default=1)] * count
        else:
            texts = {name: each for name, each in tensors.items() if each.shape[1] == live.shape[1]}
            is_labelled = has_token_labels and labels.shape == live.shape
            lengths = _lengths(texts, live | (labels.cpu() != UNLABELLED) if is_labelled else live)
        others = (each for name, each in tensors.items() if name in per_example and name not in texts)
        return cls(
            inputs=inputs,
            labels=labels,
            weights=weights,
            criterion=criterion,
            loss_inputs=loss_inputs,
            per_example=per_example,
            per_token=frozenset(() if live is None else texts),
            live=live,
            text_starts=_text_starts(inputs.get("position_ids"), labels, live) if has_token_labels else None,
            lengths=lengths,
            other_tokens=sum(
                _tokens_in(each.shape[1:], each.is_floating_point(), patch_size) for each in others
            ),
        )

    @classmethod
    def of_targets(cls, labels: Tensor, criterion: Criterion | None, loss_inputs: dict[str, Any]) -> Self:
        """All that a loss reads beside the logits."""
        none = frozenset[str]()
        return cls({}, labels, None, criterion, loss_inputs, none, none, None, None, [1] * len(labels), 0)

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def has_token_labels(self) -> bool:
        return self.labels.ndim == 2 and self.criterion is None

    @property
    def label_count(self) -> Tensor:
        """What the sum of its losses is divided by."""
        if self.labels.is_floating_point() or (self.labels.ndim > 1 and not self.has_token_labels):
            return torch.tensor(len(self))
        return (self.labels != UNLABELLED).sum()

    @property
    def text_input(self) -> str | None:
        """The name of the input that holds the tokens."""
        names = (name for name in ("input_ids", "inputs_embeds", *self.inputs) if "mask" not in name)
        return next((name for name in names if _is_sequence(name, self.inputs.get(name))), None)

    @property
    def width(self) -> int:
        if self.live is not None:
            return self.live.shape[1]
        name = self.text_input
        return 1 if name is None else self.inputs[name].shape[1]

    @property
    def sizes(self) -> list[int]:
        """Each example's tokens of all kinds."""
        return [length + self.other_tokens for length in self.lengths]

    def longest_first(self) -> list[int]:
        return sorted(range(len(self)), key=lambda row: -self.lengths[row])

    def with_length(self, length: int) -> "Batch":
        """`take` then cuts every example to this length."""
        return self if self.live is None else replace(self, lengths=[length] * len(self))

    def take(self, rows: Sequence[int]) -> "Batch":
        """These examples, less the trailing columns that all of them pad.

        Leading padding stays: cutting it would move the tokens' positions.
        """
        pick, lengths = picker(rows, len(self)), [self.lengths[row] for row in rows]

        def part(value: Any, is_per_example: bool, is_per_token: bool) -> Any:
            if value is not None and is_per_token and self.live is not None:
                value = value[:, : max(lengths)]
            return pick(value) if is_per_example else value

        return replace(
            self,
            inputs={
                name: part(value, name in self.per_example, name in self.per_token)
                for name, value in self.inputs.items()
            },
            labels=part(self.labels, True, self.has_token_labels and self.labels.shape[1] == self.width),
            weights=pick(self.weights),
            loss_inputs=pick(self.loss_inputs),
            live=part(self.live, True, True),
            text_starts=part(self.text_starts, True, True),
            lengths=lengths,
        )

    def chunks(self, budget: Budget) -> list["Batch"]:
        return [self.take(run) for run in cut(self.sizes, budget)]

    def to(self, device: torch.device) -> "Batch":
        names = ("inputs", "labels", "weights", "loss_inputs")
        return replace(self, **{name: moved(getattr(self, name), device) for name in names})


def moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, Mapping):
        return {name: moved(inner, device) for name, inner in value.items()}
    return send(value, device) if isinstance(value, Tensor) else value


def outside_inference(value: Any) -> Any:
    """Autograd refuses a tensor that was made in inference mode. Call it with that mode off."""
    if isinstance(value, Mapping):
        return {name: outside_inference(inner) for name, inner in value.items()}
    return value.clone() if isinstance(value, Tensor) and value.is_inference() else value


def has_no_rows(entries: Mapping[str, Any]) -> bool:
    return is_per_example(entries.get("labels"), 0)


def is_per_example(value: Any, count: int) -> bool:
    if isinstance(value, Mapping):
        return any(is_per_example(inner, count) for inner in value.values())
    if hasattr(value, "shape"):
        return tuple(value.shape[:1]) == (count,)
    return isinstance(value, list | tuple | range) and len(value) == count


def picker(rows: Sequence[int], count: int) -> Callable[[Any], Any]:
    """A function that takes these rows of whatever holds one value for each of `count` examples."""
    index = cache(partial(send, torch.tensor(rows)))
    is_whole = list(rows) == list(range(count))

    def pick(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: pick(inner) for name, inner in value.items()}
        if isinstance(value, Tensor) and is_per_example(value, count):
            return value[index(value.device)]
        if is_whole or not is_per_example(value, count):
            return value
        if hasattr(value, "shape"):
            return getattr(value, "iloc", value)[list(rows)]
        return (tuple if isinstance(value, tuple) else list)(value[row] for row in rows)

    return pick


def _as_tensor(value: Any, name: str) -> Tensor:
    if isinstance(value, Tensor):
        return value
    try:
        return torch.tensor(value.to_numpy() if hasattr(value, "to_numpy") else value)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"batch['{name}'] must be a tensor, an array or an even list of numbers.") from None


def labels_in(entries: Mapping[str, Any], name: str, criterion: Criterion | None) -> Tensor:
    labels = _as_tensor(entries.get(name), name)
    if labels.ndim == 0 or (criterion is None and (labels.is_floating_point() or labels.ndim > 2)):
        raise InputError(
            "batch['labels'] must hold class numbers, one per example or one per token. "
            "Multi-label, soft and regression targets need Regularizer(criterion=...)."
        )
    if len(labels) == 0:
        raise InputError("The batch has no examples.")
    return labels if labels.is_floating_point() else labels.long()


def _is_sequence(name: str, value: Any) -> bool:
    """Ids, a mask or embeddings, as opposed to an image or a vector of features."""
    if not isinstance(value, Tensor):
        return False
    return value.ndim == 3 or (value.ndim == 2 and ("mask" in name or not value.is_floating_point()))


def _lengths(texts: Mapping[str, Tensor], needed: Tensor) -> list[int]:
    count, width = needed.shape

    def last(marks: Tensor) -> list[int]:
        return (marks * torch.arange(1, width + 1)).amax(1).tolist()

    # With nothing to attend to, attention spreads over all of the padding.
    lengths = [length or width for length in last(needed)]
    for name, value in texts.items():
        if name not in _MASKED_INPUTS:
            if len(value) != count or not _is_sequence(name, value):
                return [width] * count
            lengths = list(map(max, lengths, last((value != 0).reshape(count, width, -1).any(2).cpu())))
    return lengths


def _tokens_in(shape: Sequence[int], is_float: bool, patch_size: int) -> int:
    numbers = math.prod(shape)
    if len(shape) >= 3:
        return math.ceil(numbers / max(shape[-3] * patch_size**2, 1))
    return numbers // _NUMBERS_PER_TOKEN if is_float else numbers


def _text_starts(positions: Any, labels: Tensor, live: Tensor | None) -> Tensor | None:
    """In a packed row, the positions start again with each text."""
    if not isinstance(positions, Tensor) or positions.ndim != 2 or positions.shape[1] != labels.shape[1]:
        return None
    positions = positions.cpu().expand(labels.shape)
    live = torch.ones_like(positions, dtype=torch.bool) if live is None else live
    starts = live & (positions == positions.gather(1, live.byte().argmax(1, keepdim=True)))
    return starts if (starts.sum(1) > 1).any() and (live & ~starts).any() else None
