"""The output of a model's frozen lower layers, computed once for each row and shared between models."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from typing import Any

import torch
from torch import Tensor, nn

from simreg.models.identity import weights_digest
from simreg.models.stack import below, input_of, running_as, stack_of
from simreg.regularizer.cache import TENSOR_OVERHEAD_BYTES
from simreg.regularizer.device import free_bytes
from simreg.regularizer.network import Network
from simreg_kernels.peers import as_sent, send

# Of a GPU's free memory. It computes a state again about as fast as it could fetch one from the host.
_GPU_SHARE = 1 / 8


@dataclass
class StateCache:
    """On the model's device. Once full it stays as it is: under shuffling, evicting would gain nothing."""

    states: dict[Hashable, Tensor] = field(default_factory=dict, repr=False)
    used_bytes: int = 0


@dataclass(frozen=True)
class Frozen:
    """All of a model below its `top_layers`."""

    top_layers: int
    cache: StateCache
    budget_bytes: float


class LowerStates:
    def __init__(self, model: nn.Module, frozen: Frozen) -> None:
        self._model, self._network, self._frozen = model, Network(model, "model"), frozen
        self._layers = stack_of(model)
        self.cut = len(self._layers) - frozen.top_layers
        self._state: Tensor | None = None
        self._budget_bytes, device = frozen.budget_bytes, self._network.device
        if device.type != "cpu":
            self._budget_bytes = min(
                self._budget_bytes, frozen.cache.used_bytes + _GPU_SHARE * free_bytes(device)
            )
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
        self._state, cache, device = None, self._frozen.cache, self._network.device
        host = {name: as_sent(value) for name, value in sorted(inputs.items())}
        live = host["attention_mask"].bool()
        # Tokens and their places, without the padding after them.
        ends = (live * torch.arange(1, live.shape[1] + 1)).amax(1).clamp(min=1).tolist()
        rows = torch.stack(list(host.values()), dim=1).numpy()
        keys = [
            (self.digest, model.dtype, blake2b(row[:, :end].tobytes(), digest_size=16).digest())
            for row, end in zip(rows, ends, strict=True)
        ]
        states = {key: cache.states[key] for key in keys if key in cache.states}
        missing = list({key: row for row, key in enumerate(keys) if key not in states}.values())
        # A row that runs alone gets the same bits whichever stage meets it first, as resuming needs.
        # A GPU would idle, and is not deterministic anyway.
        for group in [[row] for row in missing] if device.type == "cpu" else filter(None, [missing]):
            own = [ends[row] for row in group]
            computed = self._compute(
                {name: send(each[group, : max(own)], device) for name, each in host.items()}
            )
            packed = computed.flatten(0, 1).index_select(0, send(_places(own, max(own)), device))
            new = dict(zip((keys[row] for row in group), packed.split(own), strict=True))
            states |= new
            if (
                cache.used_bytes + (size := packed.nbytes + TENSOR_OVERHEAD_BYTES * len(own))
                <= self._budget_bytes
            ):
                cache.states.update(new.items())
                cache.used_bytes += size
        packed = torch.cat([states[key] for key in keys])
        padded = packed.new_zeros(live.numel(), packed.shape[1])
        self._state = padded.index_copy_(0, send(_places(ends, live.shape[1]), device), packed).unflatten(
            0, live.shape
        )

    def _compute(self, inputs: dict[str, Tensor]) -> Tensor:
        """Outside autocast, so that scoring can share the result. `forward` skips the model's own hooks."""
        with torch.no_grad(), torch.autocast(self._network.device.type, enabled=False):
            return input_of(self._layers[self.cut], partial(self._model.forward, **inputs))


def _places(lengths: list[int], width: int) -> Tensor:
    """Of each row's first tokens, in a flattened batch of this width."""
    return (torch.arange(width) < torch.tensor(lengths)[:, None]).flatten().nonzero()[:, 0]
