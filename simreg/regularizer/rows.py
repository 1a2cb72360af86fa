"""The rows that a similarity measure sees: every live token, or one row per example."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from simreg.errors import InputError
from simreg.regularizer.device import send


class Rows(NamedTuple):
    values: Tensor
    # How many consecutive rows belong to each example.
    counts: list[int]

    @property
    def one_per_example(self) -> bool:
        return all(count == 1 for count in self.counts)

    def detach(self) -> "Rows":
        return Rows(self.values.detach(), self.counts)

    def emptied(self) -> "Rows":
        """No rows, of the same width and in the same graph."""
        return Rows(self.values[:0], [])

    def take(self, examples: Sequence[int]) -> "Rows":
        pieces = self.values.split(self.counts)
        return concatenate([Rows(pieces[i], [self.counts[i]]) for i in examples]) if examples else self

    def example_means(self) -> "Rows":
        if not self.counts:
            return self
        lengths = send(torch.tensor(self.counts), self.values.device)
        # Means differ little between examples, and half precision would round that difference away.
        values = self.values.to(torch.promote_types(self.values.dtype, torch.float32))
        sums = torch.segment_reduce(values, "sum", lengths=lengths, unsafe=True)
        return Rows(sums / lengths.clamp(min=1)[:, None], [1] * len(self.counts))


def concatenate(parts: Sequence[Rows]) -> Rows:
    return Rows(torch.cat([part.values for part in parts]), [n for part in parts for n in part.counts])


def select_rows(state: Tensor, live: Tensor | None, examples: int, tokens: str, is_causal: bool) -> Rows:
    """Rows of an (examples, tokens, width) state. A state of any other rank is one row per example."""
    if state.dtype == torch.float16:
        # The similarity's gradient is formed before any loss scaling, and would underflow.
        state = state.float()
    if len(state) != examples or (state.ndim == 3 and live is not None and state.shape[1] != live.shape[1]):
        raise InputError(
            f"A layer's output has shape {tuple(state.shape)}, which does not start with the batch's "
            "examples and tokens. Choose other layers, or set batch_first=True on the module."
        )
    if state.ndim != 3:
        return Rows(state.reshape(examples, -1), [1] * examples)
    if live is None:
        live = torch.ones(state.shape[:2], dtype=torch.bool)
    if tokens == "cls":
        # A causal model has read the whole text only at its last token.
        seen = live.cumsum(1)
        live = live & (seen == (seen[:, -1:] if is_causal else 1))
    index = send(live.flatten().nonzero()[:, 0], state.device)
    rows = Rows(state.flatten(0, 1).index_select(0, index), live.sum(1).tolist())
    return rows if tokens == "all" or rows.one_per_example else rows.example_means()
