"""A whole step on packed tokens. No shape in it depends on the data, and nothing in it reads the device.

The gradient target needs no double backward. With v = d(term)/dg held constant, ⟨g, v⟩ is the derivative of
the cross-entropy when the hidden states move along v. So a second forward pass carries that tangent below the
values, and one backward pass through both halves gives the gradient of loss + ⟨g, v⟩.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from simreg.step.batch import Batch, Criterion
from simreg.step.forward import label_losses_of, task_losses_of
from simreg.step.network import Network
from simreg.step.packed.batch import Extent, Fields, Layout, Tokens, unpack
from simreg.step.packed.encoder import Encoder, Pass, Tape
from simreg.step.packed.graphs import Between, Pieces, Tensors
from simreg.step.ranks import Ranks
from simreg.step.term import Term
from simreg_kernels.dispatch import similarity
from simreg_kernels.distributed import global_similarity
from simreg_kernels.measures import measure_named

# Groups of a batch's fields. Those of tokens go by the name of a guide's inputs, or by None.
TARGETS, LOSS_INPUTS = 0, 1


class Shape(NamedTuple):
    layout: Layout
    extent: Extent
    recomputes: bool
    # Whether the similarity runs outside the graphs.
    is_cut: bool
    # Of the model's dropouts.
    rates: tuple[float, ...]


class _FirstPass(NamedTuple):
    top: Tensor
    pooled: Tensor
    logits: Tensor
    task_loss: Tensor
    cross_entropy: Tensor
    # The summed cross-entropy's gradient in `pooled`, for the gradient target.
    for_pooled: Any
    # By layer: the states, or the gradients in them.
    compared: Mapping[int, Tensor]
    tape: Tape


@dataclass(frozen=True)
class Step:
    """The work for batches of one shape. It leaves the gradient with the main encoder's weights.

    Its results are the task loss and the cross-entropy, and the logits. Unless it is cut, they go on with the
    similarities, and whether any of those has lost its digits.
    """

    network: Network
    main: Encoder
    guides: Sequence[tuple[Term, Encoder]]
    target: str
    criterion: Criterion | None
    shape: Shape

    @property
    def kind(self) -> Hashable:
        return bool(self.guides), self.shape.recomputes, self.shape.is_cut

    @property
    def size(self) -> int:
        return self.shape.extent.rows

    def __call__(self, buffer: Tensor) -> Pieces:
        fields, weights = unpack(self.shape.layout, buffer), self.main.weights
        weights.refresh()
        weights.clear_gradient()
        theirs = [rows for term, guide in self.guides for rows in self._guide_rows(term, guide, fields)]
        run = self._pass(self.main, fields[None], fields[TARGETS]["seed"])
        tokens, embedded, selections = run.tokens, run.embed(), self._selections
        first = self._first_pass(run, embedded, {layer for layer, _ in selections}, fields, learns=True)
        results = [torch.stack([first.task_loss, first.cross_entropy]).detach(), first.logits.detach()]
        along: dict[int, Tensor] = {}
        if self.guides:
            rows = [tokens.pooled(first.compared[layer], how) for layer, how in selections] + theirs
            if self.shape.is_cut:
                found = yield rows
            else:
                doubts = [buffer.new_zeros((), dtype=torch.bool)]
                values, found = self.compare(rows, fields, on_doubt=doubts.append)
                results += [values, torch.stack(doubts).any()]
            for (layer, how), each in zip(selections, found, strict=False):
                each = tokens.spread(each, how, first.compared[layer].dtype)
                along[layer] = along[layer] + each if layer in along else each
            first = first._replace(compared={})
            del rows, theirs, found
        self._backward(run, embedded, first, along)
        return results

    def compare(
        self,
        rows: Tensors,
        fields: Fields,
        ranks: Ranks | None = None,
        counts: Any = None,
        on_doubt: Any = None,
    ) -> tuple[Tensor, Tensors]:
        """The similarities of the model's rows to the guides', which follow, and the term's gradient in them.

        With `ranks`, `counts` are the live rows of all tokens and the live examples.
        """
        ours = [each.detach().requires_grad_() for each in rows[: len(self._selections)]]
        pairs, values, terms = iter(zip(ours, rows[len(ours) :], strict=True)), [], []
        for term, _ in self.guides:
            zs, hs = zip(*(next(pairs) for _ in term.selections), strict=True)
            measure, is_tokens = measure_named(term.measure), term.selections[0].tokens == "all"
            if ranks and ranks.group:
                zs, hs = (tuple(each[: counts[not is_tokens]] for each in side) for side in (zs, hs))
                values.append(global_similarity(zs, hs, None, measure, term.backend, ranks.group))
            else:
                mask = fields[None]["live" if is_tokens else "lengths"]
                values.append(similarity(zs, hs, mask, measure, term.backend, on_doubt=on_doubt))
            terms.append(term.signed_weight * values[-1].sum())
        return torch.cat(values).detach(), [*torch.autograd.grad(terms, ours)]

    def rehearsal(self, buffer: Tensor) -> Between:
        return lambda rows: self.compare(rows, unpack(self.shape.layout, buffer))[1]

    def take_effects(self) -> Tensor:
        gradient = self.main.weights.gradient
        norms = torch.stack(torch._foreach_norm(gradient.parts))
        gradient.flat.fill_(torch.nan)
        return norms

    @cached_property
    def _selections(self) -> list[Any]:
        return [selection for term, _ in self.guides for selection in term.selections]

    def _pass(self, encoder: Encoder, tokens: Mapping[str, Tensor], seed: Tensor | None) -> Pass:
        return Pass(encoder, Tokens(**tokens), self.shape.extent, seed, self.shape.recomputes)

    def _guide_rows(self, term: Term, guide: Encoder, fields: Fields) -> Tensors:
        guide.weights.refresh()
        run, selections = self._pass(guide, fields[term.guide.inputs], None), term.guide.selections
        read: set[Any] = {layer for layer, _ in selections}
        if self.target == "gradients":
            states: Any = self._first_pass(run, run.embed(), read, fields, learns=False).compared
        else:
            states = run.forward(run.embed(), read, keeps_from=guide.depth)[0]
        return [run.tokens.pooled(states[layer], how) for layer, how in selections]

    def _first_pass(
        self, run: Pass, embedded: Tensor, read: set[int], fields: Fields, learns: bool
    ) -> _FirstPass:
        encoder, for_gradients = run.encoder, bool(read) and self.target == "gradients"
        kept = {encoder.depth} if for_gradients else {encoder.depth, *read}
        compared, tape = run.forward(embedded, kept, min(read) if for_gradients else encoder.lowest)
        top, pooling, for_pooled = compared[encoder.depth], encoder.family.pooling, None
        pooled = run.tokens.pooled(top, pooling).requires_grad_()
        logits, targets = run.logits(pooled), fields[TARGETS]
        examples = Batch.of_targets(targets["labels"], self.criterion, {**fields.get(LOSS_INPUTS, {})})
        label_losses = label_losses_of(self.network, examples, logits)
        losses = task_losses_of(examples, logits, label_losses) * targets.get("weights", 1)
        if for_gradients:
            summed = (label_losses.sum(1) * (targets["shares"] != 0)).sum()
            (for_pooled,) = torch.autograd.grad(summed, pooled, create_graph=learns)
            compared = run.backward(
                run.tokens.spread(for_pooled.detach(), pooling, top.dtype), tape, read, False
            )
        task_loss, cross_entropy = (
            (each * targets["shares"]).sum() for each in (losses, label_losses.sum(1))
        )
        return _FirstPass(top, pooled, logits, task_loss, cross_entropy, for_pooled, compared, tape)

    def _backward(self, run: Pass, embedded: Tensor, first: _FirstPass, along: dict[int, Tensor]) -> None:
        main, tokens, pooling = self.main, run.tokens, self.main.family.pooling
        whole, tape, of_tangents = first.task_loss, first.tape, []
        if first.for_pooled is not None:
            dual = torch.cat([embedded, torch.zeros_like(embedded)])
            states, tape = run.forward(dual, [main.depth], main.lowest, tangents=along)
            whole = (
                whole + (first.for_pooled * tokens.pooled(states.pop(main.depth)[run.rows :], pooling)).sum()
            )
            of_tangents = [first.for_pooled.detach()]
            along.clear()
        of_values = main.weights.differentiate([whole], None, [first.pooled], main.family.head)
        adjoint = torch.cat(
            [tokens.spread(each, pooling, first.top.dtype) for each in (*of_values, *of_tangents)]
        )
        found = run.backward(adjoint, tape, [0], learns=True, added=along)
        if main.learns_embeddings:
            run.embed_back(found[0][: run.rows])
