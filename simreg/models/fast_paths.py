"""Work that a CPU can skip. Each saving is tried first, and kept only if it changes no result."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from simreg.models.cpu_products import gains_from_onednn, onednn_linear
from simreg.models.dropout import dropout_of
from simreg.models.lower_states import Frozen, LowerStates
from simreg.models.packing import Packing
from simreg.models.stack import running_as, stack_of
from simreg.step import LEAST_LOGIT, TOLERANCES, Layer, Network, attempt, difference


class FastPaths:
    """Make it while the model is whole and in float32. `sample` is a batch with some padding."""

    def __init__(self, model: nn.Module, sample: dict[str, Tensor], frozen: Frozen | None = None) -> None:
        self._network, self._layers, self._sample = Network(model, "model"), stack_of(model), sample
        self.lower: LowerStates | None = None
        self.packing: Packing | None = None
        self.reads_first_token = False
        # Modules that run in a quicker way.
        self._forwards: dict[nn.Module, Callable] = {}
        # A GPU has the packed step, and without it is bound by launches, which these would only add to.
        if self._network.device.type != "cpu":
            return
        if frozen and frozen.top_layers < len(self._layers):
            lower = LowerStates(model, frozen)
            self.lower = lower if self._agrees(lower.applied()) else None
        for each in model.modules():
            if type(each) is nn.Dropout and not each.inplace:
                self._forwards[each] = partial(dropout_of, each)
            elif gains_from_onednn(each):
                self._forwards[each] = partial(onednn_linear, each)
        if self._layers and _may_pack(self._network):
            packing = Packing(self._network.backbone, self._layers)
            # NaN shows any use of what is not computed, even through weights of zero.
            self.reads_first_token = self._agrees(packing.applied(0, (), True, math.nan))
            if self.reads_first_token or self._agrees(packing.applied(0, (), False, math.nan)):
                self.packing = packing

    @contextmanager
    def applied(
        self, layers: Sequence[Layer] = (), gradients: bool = False, tokens: str = "all"
    ) -> Iterator[None]:
        """Beside the logits, these `tokens` of these `layers` are read: their states, or their gradients."""
        numbers = [each for each in layers if isinstance(each, int)]
        # A named module may lie anywhere, and must see the batch as it is.
        are_numbers, start = len(numbers) == len(layers), 0
        with ExitStack() as stack:
            for module, forward in self._forwards.items():
                stack.enter_context(running_as(module, forward))
            if are_numbers and self.lower and all(each >= self.lower.cut + gradients for each in numbers):
                stack.enter_context(self.lower.applied())
                start = self.lower.cut
            if are_numbers and self.packing:
                # The gradient is zero at the tokens that the head does not read.
                is_unread = len(self._layers) not in numbers or gradients or tokens == "cls"
                first_only = self.reads_first_token and is_unread
                stack.enter_context(self.packing.applied(start, numbers, first_only, 0.0))
            yield

    @cached_property
    def ignores_padding(self) -> bool:
        """Whether the sample's short row gets the same logits alone. Those of CANINE and FNet differ."""
        live = self._sample.get("attention_mask")
        if live is None:
            return True
        places = live[1].nonzero()[:, 0]
        network, alone = self._network, {name: each[1:, places] for name, each in self._sample.items()}
        with torch.no_grad(), network.evaluating():
            found = attempt(
                lambda: [network.logits_of(network.module(**x))[-1] for x in (self._sample, alone)]
            )
        return not isinstance(found, Exception) and _is_near(found[0], found[1], LEAST_LOGIT)

    def _agrees(self, saving: AbstractContextManager) -> bool:
        plain, found = self._plain, attempt(lambda: self._results(saving))
        return not isinstance(found, Exception) and all(
            _is_near(*each) for each in zip(found, plain, strict=True)
        )

    @cached_property
    def _plain(self) -> list[Tensor]:
        return self._results(nullcontext())

    def _results(self, saving: AbstractContextManager) -> list[Tensor]:
        """The logits, and the top layer's first token, of which a new head may show little."""
        states: list[Any] = []
        hook = self._layers[-1].register_forward_hook(lambda *call: states.append(call[2]))
        with hook, torch.no_grad(), self._network.evaluating(), saving:
            logits = self._network.logits_of(self._network.module(**self._sample))
        firsts = ((each if isinstance(each, Tensor) else each[0])[:, 0] for each in states)
        return [each.cpu() for each in (logits, *firsts)]


def _is_near(got: Tensor, wanted: Tensor, least_size: float = 0.0) -> bool:
    return difference(got, wanted, least_size) <= TOLERANCES[torch.float32]


def _may_pack(network: Network) -> bool:
    """Checkpointing would run a layer again when the batch is another."""
    config = network.backbone.config
    is_encoder = config._attn_implementation == "sdpa" and not config.sub_configs and not network.is_causal
    return is_encoder and not any(
        getattr(each, "gradient_checkpointing", False) for each in network.module.modules()
    )
