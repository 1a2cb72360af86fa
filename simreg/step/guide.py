"""A frozen network to move toward or away from, and the rows that it gives for a batch."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from simreg.errors import InputError
from simreg.step.batch import Batch, Criterion, is_per_example
from simreg.step.cache import GuideCache, example_keys
from simreg.step.chunking import Budget
from simreg.step.device import kernels_for
from simreg.step.forward import Autocast, Selection, run_chunk
from simreg.step.hooks import LayerHooks
from simreg.step.invariance import InvarianceCheck, Invariances
from simreg.step.layers import Layers
from simreg.step.network import Network
from simreg.step.rows import Rows, concatenate

# (model rows, guide rows) -> a scalar
Measure = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Guide:
    """A guide with settings of its own. Those left at None come from the `Regularizer`.

    `inputs` names a dict inside the batch that this guide reads in place of the model's inputs.
    `same_tokenizer` vouches for a guide whose vocabulary differs from the model's only in size.
    """

    model: nn.Module
    _: KW_ONLY
    layers: Layers | None = None
    direction: str | None = None
    weight: float | None = None
    measure: str | Measure | None = None
    tokens: str | None = None
    inputs: str | None = None
    same_tokenizer: bool = False


class GuideReader:
    def __init__(
        self, network: Network, selections: list[Selection], target: str, inputs: str | None, cache_bytes: int
    ) -> None:
        self.network = network
        self.inputs = inputs
        self.selections = selections
        self._target = target
        self.cache = GuideCache(cache_bytes)
        self._check = InvarianceCheck(network, selections, is_frozen=True, stop_early=target != "gradients")

    @property
    def has_room(self) -> bool:
        return not self.cache.is_full

    def rows(
        self,
        entries: Mapping[str, Any],
        criterion: Criterion | None,
        order: list[int],
        budget: Budget,
        cached: bool = True,
    ) -> list[Rows]:
        """One `Rows` per selection, for the batch's examples in `order`."""
        batch = self.parse(entries, criterion)
        invariances = self._check(batch)
        if not invariances.is_separable:
            whole = self._compute(invariances.applied_to(batch), invariances, Budget(math.inf, math.inf))
            return [rows.take(order) for rows in whole]
        batch = invariances.applied_to(batch).take(order)
        with_targets = self._target == "gradients" and criterion is not None
        keys = example_keys(batch, with_targets) if cached and self.cache.budget_bytes else None
        if keys is None:
            return self._compute(batch, invariances, budget)

        device = self.network.device
        self.cache.watch(keys, self.network.module, Autocast.current(device))
        return self.cache.rows(
            keys, lambda rows: self._compute(batch.take(rows), invariances, budget), device
        )

    def parse(self, entries: Mapping[str, Any], criterion: Criterion | None) -> Batch:
        if self.inputs is None:
            return self.network.parse(entries, criterion)
        own = entries.get(self.inputs)
        if not isinstance(own, Mapping):
            raise InputError(f"batch['{self.inputs}'] must be a dict of the guide's inputs.")
        count = len(entries["labels"])
        if not is_per_example(own, count):
            raise InputError(f"batch['{self.inputs}'] must hold the same {count} examples as the batch.")
        targets = {
            name: entries[name] for name in ("labels", "shift_labels", "loss_inputs") if name in entries
        }
        return self.network.parse(targets | dict(own), criterion)

    def _compute(self, batch: Batch, invariances: Invariances, budget: Budget) -> list[Rows]:
        autocast = Autocast.current(self.network.device)
        gradients = self._target == "gradients"
        layers = [selection.layer for selection in self.selections]
        with (
            self.network.evaluating(),
            torch.set_grad_enabled(gradients),
            autocast.off(),
            kernels_for(self.network.module, derivatives=int(gradients)),
            LayerHooks(
                self.network,
                layers,
                differentiable=gradients,
                stop_early=not gradients,
                at_blocks=invariances.can_exit_early and not gradients,
            ) as hooks,
        ):
            run = partial(run_chunk, hooks, self.selections, self._target, autocast, invariances.cls_is_last)
            chunks = [
                run(chunk.to(self.network.device), create_graph=False).rows for chunk in batch.chunks(budget)
            ]
        return [concatenate(parts) for parts in zip(*chunks, strict=True)]
