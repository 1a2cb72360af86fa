"""The rows that a similarity measure sees: every live token, or one row per example."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from simreg_kernels.peers import send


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


def select_rows(
    state: Tensor,
    live: Tensor | None,
    examples: int,
    tokens: str,
    cls_is_last: bool,
    text_starts: Tensor | None = None,
) -> Rows:
    """Rows of an (examples, tokens, width) state. A state of any other rank is one row per example.

    Where `text_starts` marks several texts in an example, "cls" and "mean" give a row for each.
    """
    if state.dtype == torch.float16:
        # The similarity's gradient is formed before any loss scaling, and would underflow.
        state = state.float()
    if state.ndim != 3:
        return Rows(state.reshape(examples, -1), [1] * examples)
    if live is None:
        live = torch.ones(state.shape[:2], dtype=torch.bool)
    if text_starts is not None and tokens != "all":
        return _rows_of_texts(state, live, tokens, cls_is_last, text_starts)
    if tokens == "cls":
        seen = live.cumsum(1)
        live = live & (seen == (seen[:, -1:] if cls_is_last else 1))
    index = send(live.flatten().nonzero()[:, 0], state.device)
    rows = Rows(state.flatten(0, 1).index_select(0, index), live.sum(1).tolist())
    return rows if tokens == "all" or rows.one_per_example else rows.example_means()


def _rows_of_texts(state: Tensor, live: Tensor, tokens: str, cls_is_last: bool, starts: Tensor) -> Rows:
    places = live.flatten().nonzero()[:, 0]
    sizes = torch.bincount(starts.flatten()[places].cumsum(0) - 1)
    if tokens == "cls":
        places = places[sizes.cumsum(0) - (1 if cls_is_last else sizes)]
    values = state.flatten(0, 1).index_select(0, send(places, state.device))
    if tokens == "mean":
        values = Rows(values, sizes.tolist()).example_means().values
    return Rows(values, starts.sum(1).tolist())
