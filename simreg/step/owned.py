"""The step for a trainer that owns its model and guides, and that reads each step's checks late."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from simreg.step.chunking import Budget
from simreg.step.generic import StepStats
from simreg.step.packed.weights import Gradient
from simreg.step.ranks import Ranks
from simreg.step.regularizer import Regularizer

Entries = Mapping[str, Any]
# Below this a chunk is one example, whatever the budget.
_LEAST_TOKEN_BUDGET = 16


class Outcome(NamedTuple):
    """All on the device. Weights must not be kept before the flags have been read."""

    stats: StepStats
    # For each replayed chunk, whether it gave another result.
    mismatches: list[Tensor]
    # Whether a similarity needed float64, and did not get it.
    doubts: list[Tensor]


class OwnedRegularizer(Regularizer):
    """Takes plain steps too, on the same buffers.

    A generic step runs within `fast_paths(is_regularized)`, on chunks of `chunk_factor` times the usual size.
    Unless it `reads_late`, unbiased CKA waits for the device and never raises a doubt.
    """

    _owns_networks = True

    def __init__(
        self, *arguments: Any, fast_paths: Callable[[bool], AbstractContextManager], chunk_factor: int,
        reads_late: bool, tell: Callable[[str], None], **options: Any,
    ) -> None:  # fmt: skip
        self._tell = tell
        super().__init__(*arguments, **options)
        self._fast_paths, self._chunk_factor, self._reads_late = fast_paths, chunk_factor, reads_late
        self.is_packed = False
        for term in self._terms:
            term.guide.cache.is_guide_fixed = True

    @property
    def wants_packing(self) -> bool:
        return self._choice.is_wanted

    def prepare(self, largest: Mapping[bool, Entries]) -> None:
        """Chooses the step for good, given the largest plain and regularized batch, and captures those."""
        ranks, kinds = Ranks(self._process_group), sorted(largest, reverse=True)
        steps = [self._choice(largest[is_regularized], is_regularized, ranks) for is_regularized in kinds]
        self.is_packed = all(steps)
        if not self.is_packed:
            return self._go_generic()
        if self._choice.runner and self._network.device.type != "cpu":
            self._choice.runner.let_guides_go()
            for term in self._terms:
                term.guide.network.module.cpu()
            for step in filter(None, steps):
                step(self._limits(), self._reads_late)

    def take(
        self, batch: Entries, is_regularized: bool, backward: Callable[[Tensor], object],
        adopt: Callable[[Gradient], None] | None,
    ) -> Outcome:  # fmt: skip
        """The engine gets losses through `backward`, or a whole gradient through `adopt` if it has that."""
        ranks = Ranks(self._process_group)
        if packed := self._choice(batch, is_regularized, ranks):
            taken = packed(self._limits(), self._reads_late)
            adopt(taken.gradient()) if adopt else backward(self._deferred(taken, None))
            return Outcome(taken.stats, [], [] if taken.doubt is None else [taken.doubt])
        with self._fast_paths(is_regularized):
            step = self._generic(batch, is_regularized, ranks, by_engine=True)
            return Outcome(self._in_chunks(step, backward), step.mismatches, [])

    def gradient_norm(self, batch: Entries, is_regularized: bool) -> float:
        ranks = Ranks(self._process_group)
        packed = self._choice(batch, is_regularized, ranks)
        with nullcontext() if packed else self._fast_paths(is_regularized):
            step = (
                packed(self._limits(), False)
                if packed
                else self._generic(batch, is_regularized, ranks, False)
            )
            trained = [each for each in self._network.module.parameters() if each.requires_grad]
            gradients = torch.autograd.grad(self._deferred(step, ranks), trained, allow_unused=True)
        return float(nn.utils.get_total_norm([each for each in gradients if each is not None]))

    def refill(self, batches: Iterable[Entries]) -> None:
        """Cached rows differ from fresh ones in their last bits, so a resumed stage caches what it had."""
        if not self.is_packed:
            with self._fast_paths(True):
                all(map(self.prefetch, batches))

    def use_less_memory(self) -> str | None:
        """Says how. None when there is nothing left to give up."""
        if self._choice.runner and self.keep_bytes:
            self.keep_bytes = 0
            self._choice.runner.drop_graphs()
            return "recomputing each layer, which gives the same weights"
        if self._choice.step == "packed":
            return None
        if self._choice.is_wanted:
            self._go_generic()
            return "with the generic step, in chunks"
        if self._terms and self.keep_bytes and not (self._token_budget or self._micro_batch):
            self.keep_bytes = 0
            return "replaying chunks in place of keeping them, which gives the same weights"
        half = int(self._token_budget or Budget.suited_to(self._network.device).tokens) // 2
        if half < _LEAST_TOKEN_BUDGET:
            return None
        self._token_budget = half
        return f"with train.token_budget={half}"

    def _go_generic(self) -> None:
        self._choice.step, self._choice.runner, self.is_packed = "generic", None, False
        for term in self._terms:
            term.guide.network.module.to(self._network.device)
