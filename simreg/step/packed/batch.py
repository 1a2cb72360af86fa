"""A batch as one buffer of bytes, which goes to the device in one copy and whose layout keys its graph."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from simreg.errors import InputError
from simreg.step.batch import Batch
from simreg_kernels.encoder import ROW_MULTIPLE
from simreg_kernels.peers import send

# Each field's group, name, dtype and shape.
Layout = tuple[tuple[Any, str, torch.dtype, tuple[int, ...]], ...]
Fields = Mapping[Any, Mapping[str, Tensor]]

_ALIGNMENT = 16
# Row counts have so many significant bits, so that large batches need few graphs too.
_ROW_BITS = 6
_LEAST_SPAN = 64
# From this many rows in sight, on average, attention takes its larger blocks.
_WIDE_SIGHT = 128
_NOTHING = torch.zeros(0, dtype=torch.uint8, device="cpu")
_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}


class Unsupported(Exception):
    """Says what the packed step does not cover, as a clause. `about` gives one its subject."""

    def refusal(self) -> InputError:
        return InputError(f"The packed step cannot run, because {self}. Set step to auto.")


@contextmanager
def about(role: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as reason:
        raise Unsupported(f"the {role} {reason}") from None


class Extent(NamedTuple):
    """What the kernels' launches must know of the lengths of the texts."""

    rows: int
    # At least the longest text, or else the greatest distance that a model tells apart.
    span: int
    is_wide: bool

    @classmethod
    def of(cls, texts: list[list[int]], reach: int) -> "Extent":
        """One for the model's own tokens and those of its guides."""
        count, longest = max(map(sum, texts)), max(map(max, texts))
        multiple = max(ROW_MULTIPLE, 2 ** (count.bit_length() - _ROW_BITS))
        seen = max(sum(n * n for n in each) / sum(each) for each in texts)
        span = min(max(power_of_two(longest), _LEAST_SPAN), reach)
        return cls(int(-(-count // multiple) * multiple), span, seen >= _WIDE_SIGHT)


class Tokens(NamedTuple):
    """One tokenizer's reading of a batch. The last rows are dead: each is a text of its own, unread."""

    # For each row.
    ids: Tensor
    types: Tensor
    positions: Tensor
    first: Tensor
    last: Tensor
    examples: Tensor
    live: Tensor
    # For each example. The last ones may be dead too, and have no rows.
    starts: Tensor
    lengths: Tensor

    @classmethod
    def of(cls, batch: Batch, rows: int, slots: int) -> "Tokens":
        """On the host."""
        lengths = torch.tensor(batch.lengths + [0] * (slots - len(batch)))
        ends, examples = lengths.cumsum(0), torch.repeat_interleave(lengths)
        starts, own, count = ends - lengths, torch.arange(rows), len(examples)
        first, last = starts.take(examples), ends.take(examples)
        positions = own[:count] - first
        places = examples * batch.width + positions
        ids, types = (
            torch.zeros_like(places)
            if (padded := batch.inputs.get(name)) is None
            else padded.cpu().take(places)
            for name in ("input_ids", "token_type_ids")
        )
        table = torch.zeros(7, rows, dtype=torch.int32)
        # A dead row takes a live one's token, since a table may hold only those that the data uses.
        table[0], table[3], table[4] = ids[0], own, own + 1
        table[:, :count] = torch.stack(
            [ids, types, positions, first, last, examples, torch.ones_like(places)]
        )
        return cls._make([*table.unbind(), (starts * lengths.sign()).int(), lengths])

    def pooled(self, states: Tensor, how: str) -> Tensor:
        """The rows of "all" tokens, or in float32 each example's "cls" token or its "mean"."""
        if how == "all":
            return states
        precise = torch.promote_types(states.dtype, torch.float32)
        if how == "cls":
            return states.index_select(0, self.starts).to(precise)
        sums = torch.segment_reduce(states.to(precise), "sum", lengths=self.lengths, unsafe=True)
        return sums / self.lengths.clamp(min=1)[:, None]

    def spread(self, adjoint: Tensor, how: str, dtype: torch.dtype) -> Tensor:
        """The transpose of `pooled`."""
        if how == "all":
            return adjoint
        if how == "mean":
            adjoint = adjoint / self.lengths.clamp(min=1)[:, None]
        is_read = self.live * (self.positions == 0) if how == "cls" else self.live
        return adjoint.to(dtype).index_select(0, self.examples).mul_(is_read[:, None])


def check_batch(batch: Batch) -> None:
    if others := {name for name, each in batch.inputs.items() if each is not None} - _INPUTS:
        raise Unsupported(f"the batch has the input '{min(others)}'")
    if batch.has_token_labels:
        raise Unsupported("the batch has a label for each token")
    ids, types = batch.inputs.get("input_ids"), batch.inputs.get("token_type_ids")
    shapes = {getattr(each, "shape", None) for each in (ids, ids if types is None else types)}
    if not isinstance(ids, Tensor) or shapes != {(len(batch), batch.width)}:
        raise Unsupported("the batch has no tensor of `input_ids` with a row for each example")
    if batch.live is not None and int(batch.live.sum()) != sum(batch.lengths):
        raise Unsupported("a text is empty, or has padding before its last token")
    if not all(isinstance(each, Tensor) and not each.requires_grad for each in batch.loss_inputs.values()):
        raise Unsupported("`loss_inputs` holds more than constant tensors")
    if batch.weights is not None and batch.weights.requires_grad:
        raise Unsupported("the examples' weights are trained")


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def pack(fields: Fields, device: torch.device) -> tuple[Layout, Tensor]:
    """Fields that are on the device already stay there."""
    flat = [(group, name, each) for group, named in fields.items() for name, each in named.items()]
    layout = tuple((group, name, each.dtype, tuple(each.shape)) for group, name, each in flat)
    pieces = []
    for (*_, each), size in zip(flat, _sizes(layout), strict=True):
        pieces.append(each.reshape(-1).contiguous().view(torch.uint8) if each.is_cpu else _NOTHING)
        if size > pieces[-1].shape[0]:
            pieces.append(torch.zeros(size - pieces[-1].shape[0], dtype=torch.uint8))
    buffer = send(torch.cat(pieces), device)
    for group, name, each in flat:
        if not each.is_cpu:
            unpack(layout, buffer)[group][name].copy_(each)
    return layout, buffer


def unpack(layout: Layout, buffer: Tensor) -> Fields:
    """Views of the buffer."""
    fields: dict[Any, dict[str, Tensor]] = {}
    for (group, name, dtype, shape), part in zip(layout, buffer.split(_sizes(layout)), strict=True):
        fields.setdefault(group, {})[name] = part.view(dtype)[: math.prod(shape)].view(shape)
    return fields


def _sizes(layout: Layout) -> list[int]:
    return [-(-math.prod(shape) * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT for *_, dtype, shape in layout]
