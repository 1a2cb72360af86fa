"""The two passes of a step.

With v = d(term)/d(rows) held constant, the term's gradient is that of <rows, v>, a sum over examples.
The first pass collects the rows of every chunk and finds v. The second yields each chunk's share of the
loss: from its graph, if that was kept, or else from a replay with the same random state. Both ways do the
same arithmetic in the same order, so the gradient does not depend on which graphs were kept.
"""

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from simreg.errors import InputError
from simreg.regularizer.batch import UNLABELLED, Batch
from simreg.regularizer.chunking import Budget
from simreg.regularizer.device import kernels_for, send
from simreg.regularizer.graph_size import graph_size
from simreg.regularizer.idle import has_no_rows, own_or_borrowed
from simreg.regularizer.network import Network
from simreg.regularizer.observe import Autocast, observe
from simreg.regularizer.random_state import RandomState
from simreg.regularizer.ranks import Ranks
from simreg.regularizer.rows import Rows, concatenate
from simreg.regularizer.tap import Tap
from simreg.regularizer.term import Term

Criterion = Callable[..., Tensor]


@dataclass(frozen=True)
class StepStats:
    """Detached tensors, for the batch of all ranks together."""

    loss: Tensor
    cross_entropy: Tensor
    # One value per pair of layers, guide after guide.
    similarity: Tensor
    # This rank's examples only, in the batch's order. None with token-level labels, whose logits are large.
    logits: Tensor | None
    chunks: int


class _Pass(NamedTuple):
    task_loss: Tensor
    rows: list[Rows]
    resolution: float


class Step:
    def __init__(
        self,
        network: Network,
        terms: Sequence[Term],
        target: str,
        criterion: Criterion | None,
        entries: Mapping[str, Any],
        budget: Budget,
        keep_bytes: float,
        ranks: Ranks,
    ) -> None:
        self._network, self._terms, self._target, self._ranks = network, terms, target, ranks
        self._probes = list(dict.fromkeys(probe for term in terms for probe in term.probes))
        self._criterion, self._keep_bytes = criterion, keep_bytes
        self._autocast = Autocast.current(network.device)

        idle = has_no_rows(entries)
        entries = own_or_borrowed(entries, ranks, network.device)
        batch = Batch.parse(entries)
        order = self._order = batch.longest_first()
        self._chunks = batch.take(order).chunks(budget)
        # Chunks beyond these are fillers, which only keep this rank in step with the others.
        self._own_chunks = 0 if idle else len(self._chunks)
        if network.is_sharded:
            (most,) = max(ranks.gather([len(self._chunks)], network.device))
            self._chunks += [batch.take(order[-1:])] * (most - len(self._chunks))
        self._chunks = [chunk.to(network.device) for chunk in self._chunks]
        labelled = (network.targets(batch.labels) != UNLABELLED).sum()
        self._label_count = ranks.sum(send(labelled * (not idle), network.device)).clamp(min=1)
        self._guide_rows = [term.guide.rows(entries, order, budget, cached=not idle) for term in terms]
        if idle:
            self._order = []
            self._guide_rows = [[rows.emptied() for rows in layers] for layers in self._guide_rows]

        self._totals: dict[int, Tensor] = {}
        self._logits: dict[int, Tensor] = {}
        self._random_states: dict[int, RandomState] = {}
        self._kept: dict[int, _Pass] = {}
        self._rows: dict[int, list[Rows]] = {}
        self._fullest: int | None = None
        # For each replay, whether it gave another result. On the device, and read once.
        self._drifts: list[Tensor] = []
        self._directions: list[Sequence[Tensor]] = []
        self._similarity = torch.zeros(0, device=network.device)
        self._term = self._similarity.sum()

    def measure(self) -> None:
        """The first pass. It ends on the fullest chunk, whose graph is kept whatever its size."""
        chunks, room = self._chunks, self._keep_bytes
        *others, fullest = sorted(range(len(chunks)), key=lambda i: len(chunks[i]) * max(chunks[i].lengths))
        with self._running() as tap:
            for index in others:
                room -= self._first_pass(tap, index, room)
            self._fullest, self._kept[fullest] = fullest, self._observe(tap, fullest)
            self._rows[fullest] = [rows.detach() for rows in self._kept[fullest].rows]
            if self._terms:
                self._compare()

    def losses(self) -> Generator[Tensor, None, None]:
        """The second pass. Backpropagate each loss before asking for the next; ranks then average."""
        with self._running() as tap:
            for index in sorted(range(len(self._chunks)), key=lambda i: i != self._fullest):
                yield self._loss(
                    index, self._kept.pop(index) if index in self._kept else self._replay(tap, index)
                )
        if self._drifts and torch.stack(self._drifts).any():
            raise InputError(
                "The model gave another result when a chunk was replayed: it changed in between, or "
                "it draws random numbers outside torch's default generators. "
                "Set keep_bytes=math.inf or token_budget=math.inf for one pass."
            )

    def stats(self) -> StepStats:
        task_loss, cross_entropy = self._ranks.sum(torch.stack(list(self._totals.values())).sum(0))
        logits = None
        if self._logits:
            logits = torch.cat([self._logits[i] for i in sorted(self._logits)])[
                send(torch.tensor(self._order).argsort(), self._network.device)
            ]
        return StepStats(task_loss + self._term, cross_entropy, self._similarity, logits, self._own_chunks)

    @contextmanager
    def _running(self) -> Iterator[Tap]:
        differentiable = self._target == "gradients" and bool(self._terms)
        with ExitStack() as stack:
            stack.enter_context(torch.enable_grad())
            stack.enter_context(self._autocast.off())
            stack.enter_context(kernels_for(self._network.module, derivatives=2 * differentiable))
            layers = [probe.layer for probe in self._probes]
            yield stack.enter_context(Tap(self._network, layers, differentiable=differentiable))

    def _first_pass(self, tap: Tap, index: int, room: float) -> float:
        """Returns the room used up: all of it if this graph did not fit, since later ones are larger."""
        network = self._network
        self._random_states[index] = RandomState(network.device)
        with graph_size(network.module, network.device) if 0 < room < math.inf else nullcontext(int) as size:
            observation = self._observe(tap, index)
        self._rows[index] = [rows.detach() for rows in observation.rows]
        if room <= 0 or size() > room:
            return room
        self._kept[index] = observation
        return size()

    def _observe(self, tap: Tap, index: int) -> _Pass:
        chunk = self._chunks[index]
        # With a graph even where it will be dropped: some operators have another backward without one.
        rows, logits, label_losses = observe(
            tap, chunk, self._probes, self._target, self._autocast, create_graph=True
        )
        if index >= self._own_chunks:
            rows, losses, label_losses = [each.emptied() for each in rows], label_losses[:0], label_losses[:0]
            chunk, logits = replace(chunk, weights=None), logits[:0]
        elif self._criterion is None:
            losses = label_losses.sum(1)
        elif chunk.labels.ndim != 1:
            raise InputError("A criterion needs one label per example, not token-level labels.")
        else:
            losses = self._criterion(logits.to(label_losses.dtype), chunk.labels, **chunk.loss_inputs)
            if losses.shape != (len(chunk),):
                raise InputError("The criterion must return one loss per example, as reduction='none' does.")
        task_loss = (losses if chunk.weights is None else losses * chunk.weights).sum() / self._label_count
        self._totals[index] = torch.stack([task_loss, label_losses.sum() / self._label_count]).detach()
        if chunk.labels.ndim == 1:
            self._logits[index] = logits.detach()
        return _Pass(task_loss, rows, torch.finfo(logits.dtype).eps)

    def _compare(self) -> None:
        by_probe = list(zip(*(self._rows[index] for index in range(len(self._chunks))), strict=True))
        rows = {probe: concatenate(parts) for probe, parts in zip(self._probes, by_probe, strict=True)}
        leaves = [whole.values.requires_grad_() for whole in rows.values()]
        similarities = [
            term.similarities([rows[probe] for probe in term.probes], guide_rows, self._ranks)
            for term, guide_rows in zip(self._terms, self._guide_rows, strict=True)
        ]
        signed = [term.signed_weight * values for term, values in zip(self._terms, similarities, strict=True)]
        total = torch.cat(signed).sum()
        self._directions = [
            direction.split([len(part.values) for part in parts])
            for direction, parts in zip(torch.autograd.grad(total, leaves), by_probe, strict=True)
        ]
        self._similarity, self._term = torch.cat(similarities).detach(), total.detach()
        self._guide_rows = []

    def _replay(self, tap: Tap, index: int) -> _Pass:
        if index not in self._random_states:
            return self._observe(tap, index)
        with self._random_states[index].restored():
            observation = self._observe(tap, index)
        for first, again in zip(self._rows.pop(index)[-1:], observation.rows[-1:], strict=True):
            drift = (again.values.detach() - first.values).abs().sum()
            self._drifts.append(drift > observation.resolution**0.5 * first.values.abs().sum())
        return observation

    def _loss(self, index: int, observation: _Pass) -> Tensor:
        # The ranks' gradients are averaged. The similarity's own backward has allowed for that already.
        loss = observation.task_loss * self._ranks.size
        for rows, directions in zip(observation.rows, self._directions, strict=True):
            product = (rows.values * directions[index]).sum()
            loss = loss + (product - product.detach())
        return loss
