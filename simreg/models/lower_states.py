"""The output of a model's frozen lower layers, computed once for each row and shared. For a CPU."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from simreg.models.identity import weights_digest
from simreg.models.stack import below, input_of, running_as, stack_of
from simreg.step import Network, RowCache, Rows, example_keys


@dataclass(frozen=True)
class Frozen:
    """All of a model below its `top_layers`."""

    top_layers: int
    cache: RowCache


class LowerStates:
    def __init__(self, model: nn.Module, frozen: Frozen) -> None:
        self._model, self._network, self._frozen = model, Network(model, "model"), frozen
        self._layers = stack_of(model)
        self.cut = len(self._layers) - frozen.top_layers
        self._state: Tensor | None = None
        # How many values a lower layer returns beside its state. None where it returns the state alone.
        self._extras: int | None = None
        with self._layers[0].register_forward_hook(self._note_output):
            weights, probe = below(model, self.cut)
        # The probe tells apart models that differ only in their configs.
        self.digest = weights_digest({**weights, "": probe})

    def _note_output(self, layer: nn.Module, args: tuple, output: Any) -> None:
        self._extras = None if isinstance(output, Tensor) else len(output) - 1

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Each lower layer then returns the output of the highest of them."""
        with ExitStack() as stack:
            stack.enter_context(self._model.register_forward_pre_hook(self._look_up, with_kwargs=True))
            for layer in self._layers[: self.cut]:
                stack.enter_context(running_as(layer, partial(self._skip, layer.forward)))
            yield
        self._state = None

    def _skip(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._state is None:
            return forward(*args, **kwargs)
        return self._state if self._extras is None else (self._state, *[None] * self._extras)

    def _look_up(self, model: Any, args: tuple, inputs: dict[str, Tensor]) -> None:
        self._state, batch = None, self._network.parse_unlabelled(inputs)
        keys = [(self.digest, model.dtype, each) for each in example_keys(batch, with_targets=False) or ()]

        def compute(rows: list[int]) -> list[Rows]:
            # A row that runs alone gets the same bits whichever stage meets it first, as resuming needs.
            states = [self._compute(batch.take([row]).inputs)[0] for row in rows]
            return [Rows(torch.cat(states), [*map(len, states)])]

        ((values, counts),) = self._frozen.cache.rows(keys, compute, self._network.device)
        state = values.new_zeros(len(batch), batch.width, values.shape[1])
        state[torch.arange(batch.width) < torch.tensor(counts)[:, None]] = values
        self._state = state

    def _compute(self, inputs: dict[str, Tensor]) -> Tensor:
        """Outside autocast, so that scoring can share the result. `forward` skips the model's own hooks."""
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return input_of(self._layers[self.cut], partial(self._model.forward, **inputs))
