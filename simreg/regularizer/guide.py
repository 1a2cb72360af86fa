"""A frozen network to move toward or away from, and the rows that it gives for a batch."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from simreg.errors import InputError
from simreg.regularizer.batch import Batch
from simreg.regularizer.cache import FeatureCache, example_keys
from simreg.regularizer.chunking import Budget
from simreg.regularizer.device import kernels_for, send
from simreg.regularizer.forward import Autocast, Selection, run_chunk
from simreg.regularizer.hooks import LayerHooks
from simreg.regularizer.layers import Layers
from simreg.regularizer.network import Network
from simreg.regularizer.rows import Rows, concatenate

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
        self._network = network
        self._selections = selections
        self._target = target
        self._inputs = inputs
        self._cache = FeatureCache(cache_bytes)

    @property
    def has_room(self) -> bool:
        return not self._cache.is_full

    def rows(
        self, entries: Mapping[str, Any], order: list[int], budget: Budget, cached: bool = True
    ) -> list[Rows]:
        """One `Rows` per selection, for the batch's examples in `order`."""
        batch = Batch.parse(self._own_entries(entries)).take(order)
        autocast = Autocast.current(self._network.device)
        if not cached or self._cache.budget_bytes == 0:
            return self._compute(batch, budget, autocast)

        keys = example_keys(batch)
        found = self._cache.look_up(keys, self._network.module, autocast)
        if missing := [row for row in range(len(batch)) if row not in found]:
            computed = self._compute(batch.take(missing), budget, autocast)
            self._cache.put([keys[row] for row in missing], computed)
            if not found:
                return computed
            pieces = [rows.values.split(rows.counts) for rows in computed]
            found |= {row: [piece[i] for piece in pieces] for i, row in enumerate(missing)}
        by_selection = zip(*(found[row] for row in range(len(batch))), strict=True)
        device = self._network.device
        return [
            Rows(torch.cat([send(example, device) for example in examples]), list(map(len, examples)))
            for examples in by_selection
        ]

    def _own_entries(self, entries: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._inputs is None:
            return entries
        own = entries.get(self._inputs)
        if not isinstance(own, Mapping):
            raise InputError(f"batch['{self._inputs}'] must be a dict of the guide's inputs.")
        count = len(entries["labels"])
        if not any(isinstance(value, Tensor) and value.shape[:1] == (count,) for value in own.values()):
            raise InputError(f"batch['{self._inputs}'] must hold the same {count} examples as the batch.")
        return {"labels": entries["labels"], **own}

    def _compute(self, batch: Batch, budget: Budget, autocast: Autocast) -> list[Rows]:
        gradients = self._target == "gradients"
        layers = [selection.layer for selection in self._selections]
        with (
            self._network.evaluating(),
            torch.set_grad_enabled(gradients),
            autocast.off(),
            kernels_for(self._network.module, derivatives=int(gradients)),
            LayerHooks(self._network, layers, differentiable=gradients, stop_early=not gradients) as hooks,
        ):
            run = partial(run_chunk, hooks, self._selections, self._target, autocast, create_graph=False)
            chunks = [run(chunk.to(self._network.device)).rows for chunk in batch.chunks(budget)]
        return [concatenate(parts) for parts in zip(*chunks, strict=True)]
