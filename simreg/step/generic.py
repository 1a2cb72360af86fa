"""The two passes of a step.

With v = d(term)/d(rows) held constant, the term's gradient is that of <rows, v>, a sum over examples.
The first pass collects the rows of every chunk and finds v. The second yields each chunk's share of the
loss: from its graph, if that was kept, or else from a replay with the same random state. Both ways do the
same arithmetic in the same order, so the gradient does not depend on which graphs were kept.
"""

import math
import warnings
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from simreg.errors import InputError
from simreg.step.batch import Batch, Criterion, has_no_rows
from simreg.step.chunking import Budget, cut, plan_chunks
from simreg.step.device import RandomState, graph_size, kernels_for
from simreg.step.forward import Autocast, run_chunk, task_losses_of
from simreg.step.hooks import LayerHooks
from simreg.step.invariance import InvarianceCheck
from simreg.step.own_loss import has_own_loss, targets_in
from simreg.step.ranks import Ranks
from simreg.step.rows import Rows, concatenate
from simreg.step.term import Term
from simreg_kernels.peers import gather_numbers, send

_INSEPARABLE = (
    "The model gives an example another result when it runs alone: it mixes examples, draws random numbers "
    "in eval mode, or has an input that is not one value per example. "
    "So the batch runs as one chunk, whatever the budget."
)
_OWN_LOSS = "The model's own loss, such as one with class weights or a router's term, cannot"
_CRITERION = "give a loss for each example as Regularizer(criterion=...)."
REPLAY_ADVICE = (
    "The model gave another result when a chunk was replayed: it changed in between, or it draws random "
    "numbers outside torch's default generators. "
    "Set keep_bytes=math.inf or token_budget=math.inf for one pass."
)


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


def check_replays(mismatches: Sequence[Tensor]) -> None:
    if mismatches and torch.stack([*mismatches]).any():
        raise InputError(REPLAY_ADVICE)


def _with_targets(batch: Batch, entries: Mapping[str, Any], budget: Budget) -> Batch:
    """For a model with a loss of its own, which is one number for the whole batch."""
    is_limited = budget.overhead is None or budget.examples < math.inf
    if (
        is_limited
        and len(cut([batch.width + batch.other_tokens] * len(batch), budget._replace(overhead=None))) > 1
    ):
        raise InputError(
            f"{_OWN_LOSS} run in chunks. Leave token_budget and micro_batch unset, or {_CRITERION}"
        )
    if batch.weights is not None and (batch.weights != batch.weights[0]).any():
        raise InputError(f"{_OWN_LOSS} weigh examples. Leave `weights` out, or {_CRITERION}")
    targets = targets_in(entries)
    return replace(batch, inputs=batch.inputs | targets, per_example=batch.per_example | {*targets})


class _ChunkLoss(NamedTuple):
    task_loss: Tensor
    rows: list[Rows]
    epsilon: float


class Step:
    def __init__(
        self,
        check: InvarianceCheck,
        terms: Sequence[Term],
        target: str,
        criterion: Criterion | None,
        entries: Mapping[str, Any],
        budget: Budget,
        ranks: Ranks,
        own_losses: dict[Hashable, bool] | None,
    ) -> None:
        """`own_losses` remembers for each layout whether the model has a loss of its own. None is no."""
        network = self._network = check.network
        self.terms, self._selections, self._target, self._ranks = [*terms], check.selections, target, ranks
        self._autocast = Autocast.current(network.device)

        is_empty, is_sharded = has_no_rows(entries), network.is_sharded
        self.is_sharded = is_sharded
        entries = ranks.own_or_borrowed(entries, network.device)
        batch = network.parse(entries, criterion)
        by_length = batch.longest_first()
        invariances = check(batch, ranks if is_sharded else None)
        if own_losses is not None and criterion is None:
            if (layout := (frozenset(entries), batch.has_token_labels)) not in own_losses:
                own_losses[layout] = has_own_loss(network, batch, entries)
            if own_losses[layout]:
                batch = _with_targets(batch, entries, budget)
                invariances, budget = invariances._replace(ignores_padding=False), Budget(math.inf, math.inf)
        batch, self._cls_is_last = invariances.applied_to(batch), invariances.cls_is_last
        plan = partial(plan_chunks, batch.sizes, budget, invariances.is_separable)
        chunks = plan()
        if not invariances.is_separable and len(cut(batch.sizes, budget)) > 1:
            warnings.warn(_INSEPARABLE, stacklevel=4)
        order = self._order = [row for rows in chunks for row in rows]
        # Chunks beyond these are dummies, which only keep this rank in step with the others.
        self._own_chunks = 0 if is_empty else len(chunks)
        if is_sharded:
            chunks = plan(*max(gather_numbers([len(chunks)], ranks.group, network.device)))
        self._chunks = [batch.take(rows).to(network.device) for rows in chunks]
        self._own_labels = send(batch.label_count * (not is_empty), network.device)
        self._label_count = ranks.sum(self._own_labels).clamp(min=1)
        self._guide_rows = [
            term.guide.rows(entries, criterion, by_length, budget, not is_empty) for term in terms
        ]
        if order != by_length:
            # The guides always read by length, so that `prefetch` gives the same bits without the model.
            places = sorted(range(len(order)), key=by_length.__getitem__)
            self._guide_rows = [[rows.take(places) for rows in layers] for layers in self._guide_rows]
        if is_empty:
            self._order = []
            self._guide_rows = [[rows.emptied() for rows in layers] for layers in self._guide_rows]

        self._totals: dict[int, Tensor] = {}
        self._logits: dict[int, Tensor] = {}
        self._random_states: dict[int, RandomState] = {}
        self._kept: dict[int, _ChunkLoss] = {}
        self._rows: dict[int, list[Rows]] = {}
        self._fullest: int | None = None
        # For each replay, whether it gave another result. On the device, and read once.
        self.mismatches: list[Tensor] = []
        self._row_gradients: list[Sequence[Tensor]] = []
        self._similarity = torch.zeros(0, device=network.device)
        self._term = self._similarity.sum()

    def first_pass(self, keep_bytes: float) -> None:
        """Ends on the fullest chunk, whose graph is kept whatever its size."""
        chunks, room = self._chunks, keep_bytes
        *others, fullest = sorted(range(len(chunks)), key=lambda i: len(chunks[i]) * max(chunks[i].sizes))
        with self._running() as hooks:
            for index in others:
                room -= self._collect_rows(hooks, index, room)
            self._fullest, self._kept[fullest] = fullest, self._forward(hooks, fullest)
            self._rows[fullest] = [rows.detach() for rows in self._kept[fullest].rows]
            if self.terms:
                self._compare()

    def second_pass(self) -> Generator[Tensor, None, None]:
        """Backpropagate each loss before asking for the next, then `check_replays`. Ranks then average."""
        with self._running() as hooks:
            for index in sorted(range(len(self._chunks)), key=lambda i: i != self._fullest):
                yield self._loss(
                    index, self._kept.pop(index) if index in self._kept else self._replay(hooks, index)
                )

    def gradients(self, parameters: Sequence[Tensor], scale: Tensor) -> list[Tensor | None]:
        """The whole second pass."""
        totals: list[Tensor | None] = [None] * len(parameters)
        with closing(self.second_pass()) as losses:
            for loss in losses:
                gradients = torch.autograd.grad(loss, parameters, scale.to(loss), allow_unused=True)
                for i, gradient in enumerate(gradients):
                    if gradient is not None:
                        total = totals[i]
                        totals[i] = gradient if total is None else total + gradient
        check_replays(self.mismatches)
        return totals

    def stats(self) -> StepStats:
        task_loss, cross_entropy = self._ranks.sum(torch.stack(list(self._totals.values())).sum(0))
        logits = None
        if self._logits:
            logits = torch.cat([self._logits[i] for i in sorted(self._logits)])[
                send(torch.tensor(self._order).argsort(), self._network.device)
            ]
        return StepStats(task_loss + self._term, cross_entropy, self._similarity, logits, self._own_chunks)

    @contextmanager
    def _running(self) -> Iterator[LayerHooks]:
        differentiable = self._target == "gradients" and bool(self.terms)
        with torch.enable_grad(), self._autocast.off(), kernels_for(self._network.module, 2 * differentiable):
            layers = [selection.layer for selection in self._selections]
            with LayerHooks(self._network, layers, differentiable=differentiable) as hooks:
                yield hooks

    def _collect_rows(self, hooks: LayerHooks, index: int, room: float) -> float:
        """Returns the room used up: all of it if this graph did not fit, since later ones are larger."""
        network = self._network
        self._random_states[index] = RandomState(network.device)
        with graph_size(network.module, network.device) if 0 < room < math.inf else nullcontext(int) as size:
            result = self._forward(hooks, index)
        self._rows[index] = [rows.detach() for rows in result.rows]
        if room <= 0 or size() > room:
            return room
        self._kept[index] = result
        return size()

    def _forward(self, hooks: LayerHooks, index: int) -> _ChunkLoss:
        chunk = self._chunks[index]
        # With a graph even where it will be dropped: some operators have another backward without one.
        rows, logits, label_losses, own_loss = run_chunk(
            hooks, self._selections, self._target, self._autocast, self._cls_is_last, chunk, create_graph=True
        )
        if index >= self._own_chunks:
            rows, losses, label_losses = [each.emptied() for each in rows], label_losses[:0], label_losses[:0]
            chunk, logits = replace(chunk, weights=None), logits[:0]
        elif own_loss is not None:
            losses = (own_loss * self._own_labels / len(chunk)).expand(len(chunk))
        else:
            losses = task_losses_of(chunk, logits, label_losses)
        task_loss = (losses if chunk.weights is None else losses * chunk.weights).sum() / self._label_count
        self._totals[index] = torch.stack([task_loss, label_losses.sum() / self._label_count]).detach()
        if not chunk.has_token_labels:
            self._logits[index] = logits.detach()
        return _ChunkLoss(task_loss, rows, torch.finfo(logits.dtype).eps)

    def _compare(self) -> None:
        by_selection = list(zip(*(self._rows[index] for index in range(len(self._chunks))), strict=True))
        rows = dict(zip(self._selections, map(concatenate, by_selection), strict=True))
        leaves = [whole.values.requires_grad_() for whole in rows.values()]
        similarities = [
            term.similarities([rows[each] for each in term.selections], guide_rows, self._order, self._ranks)
            for term, guide_rows in zip(self.terms, self._guide_rows, strict=True)
        ]
        signed = [term.signed_weight * values for term, values in zip(self.terms, similarities, strict=True)]
        total = torch.cat(signed).sum()
        self._row_gradients = [
            gradient.split([len(part.values) for part in parts])
            for gradient, parts in zip(torch.autograd.grad(total, leaves), by_selection, strict=True)
        ]
        self._similarity, self._term = torch.cat(similarities).detach(), total.detach()
        self._guide_rows = []

    def _replay(self, hooks: LayerHooks, index: int) -> _ChunkLoss:
        if index not in self._random_states:
            return self._forward(hooks, index)
        with self._random_states[index].restored():
            result = self._forward(hooks, index)
        for first, again in zip(self._rows.pop(index)[-1:], result.rows[-1:], strict=True):
            change = (again.values.detach() - first.values).abs().sum()
            self.mismatches.append(change > result.epsilon**0.5 * first.values.abs().sum())
        return result

    def _loss(self, index: int, result: _ChunkLoss) -> Tensor:
        # The ranks' gradients are averaged. The similarity's own backward has allowed for that already.
        loss = result.task_loss * self._ranks.size
        for rows, gradients in zip(result.rows, self._row_gradients, strict=True):
            product = (rows.values * gradients[index]).sum()
            loss = loss + (product - product.detach())
        return loss


class Deferred(torch.autograd.Function):
    """Asks for the gradients inside the caller's backward, where their loss scale is known.

    They are averaged over `ranks`, unless that is left to an engine.
    """

    @staticmethod
    def forward(
        ctx: Any, value: Tensor, gradients: Callable[[Tensor], list], ranks: Ranks | None, *parameters: Tensor
    ) -> Tensor:
        ctx.gradients, ctx.ranks, ctx.parameters = gradients, ranks, parameters
        return value.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.gradients is None or torch.is_grad_enabled():
            raise RuntimeError("Regularizer.loss can be backpropagated once, and without create_graph.")
        gradients, ctx.gradients = ctx.gradients, None
        found = gradients(scale)
        return None, None, None, *(ctx.ranks.average(found, ctx.parameters) if ctx.ranks else found)
