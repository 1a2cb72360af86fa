"""Whether a batch takes the packed step. All ranks decide alike, and each reason against is told once."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import nn

from simreg.step.batch import Criterion, has_no_rows
from simreg.step.forward import Autocast
from simreg.step.network import Network
from simreg.step.packed.batch import Unsupported
from simreg.step.packed.families import hooks_of
from simreg.step.packed.runner import Limits, Readings, Runner, Taken
from simreg.step.ranks import Ranks
from simreg.step.term import Term
from simreg_kernels.backends import encoder_kernels
from simreg_kernels.encoder import twins
from simreg_kernels.peers import gather_numbers

STEPS = ["auto", "packed", "generic"]


class Choice:
    """Unless the networks `are_fixed`, it looks before each step for changes that a graph would miss."""

    def __init__(
        self, step: str, network: Network, terms: Sequence[Term], target: str, criterion: Criterion | None,
        backend: str, tell: Callable[[str], None], are_fixed: bool,
    ) -> None:  # fmt: skip
        self.step, self._network, self._terms, self._criterion = step, network, terms, criterion
        self._backend, self._tell, self._are_fixed = backend, cache(tell), are_fixed
        self._build = partial(Runner, network, terms, target, criterion, backend, tell=self._tell)
        self._modules: list[nn.Module] = []
        self._state: Any = None
        self._obstacle = ""
        self.runner: Runner | None = None

    @property
    def is_wanted(self) -> bool:
        return self.step == "packed" or (self.step == "auto" and self._network.device.type == "cuda")

    def __call__(
        self, entries: Mapping[str, Any], is_regularized: bool, ranks: Ranks
    ) -> Callable[[Limits, bool], Taken] | None:
        """What takes the step, or None where the generic one must."""
        if not self.is_wanted:
            return None
        network, device, is_empty = self._network, self._network.device, has_no_rows(entries)
        entries = ranks.own_or_borrowed(entries, device)
        readings: dict[str | None, Any] = {None: network.parse(entries, self._criterion)}
        for guide in (term.guide for term in self._terms if is_regularized and term.guide.inputs):
            readings[guide.inputs] = guide.parse(entries, self._criterion)
        reason = self._why_not(readings, is_regularized, Autocast.current(device))
        own = [int(bool(reason)), 0 if is_empty else int(readings[None].label_count)]
        refusals, labelled = map(sum, zip(*gather_numbers(own, ranks.group, device), strict=True))
        if refusals:
            reason = reason or "another rank cannot take it"
            if self.step == "packed":
                raise Unsupported(reason).refusal()
            self._tell(f"The generic step runs in place of the packed one, because {reason}.")
            return None
        assert self.runner is not None
        share = 0 if is_empty else ranks.size / max(labelled, 1)
        return partial(self.runner.take, readings, is_regularized, ranks, share)

    def forget(self) -> None:
        """For terms that have changed."""
        self._state = None

    def _why_not(self, readings: Readings, is_regularized: bool, autocast: Autocast) -> str:
        if self._state is None or not (self._are_fixed or self._state == self._seen(autocast)):
            self._start_anew(autocast)
        if self.runner is None:
            return self._obstacle
        try:
            self.runner.admit(readings, is_regularized)
        except Unsupported as reason:
            return str(reason)
        try:
            if self.runner.check(readings, is_regularized):
                # Transformers has put hooks on the model, to show its states.
                self._state = self._seen(autocast)
        except Unsupported as reason:
            self.runner, self._obstacle, self._state = None, str(reason), self._seen(autocast)
        return self._obstacle

    def _start_anew(self, autocast: Autocast) -> None:
        networks, device = (
            [self._network, *(term.guide.network for term in self._terms)],
            self._network.device,
        )
        self._modules = [module for each in networks for module in each.module.modules()]
        self.runner, self._obstacle, self._state = None, "", None
        dtype = next(self._network.module.parameters(), torch.empty(0)).dtype
        dtype = autocast.dtype if autocast.enabled and dtype != torch.float64 else dtype
        try:
            if self.step == "auto" and encoder_kernels(self._backend, device, dtype) is twins:
                raise Unsupported("the backend is not Triton")
            self.runner = self._build(dtype)
        except Unsupported as reason:
            self._obstacle = str(reason)
        self._state = self._seen(autocast)

    def _seen(self, autocast: Autocast) -> list[Any]:
        seen: list[Any] = [autocast]
        for module in self._modules:
            seen += *module._modules.values(), *hooks_of(module), "forward" in vars(module)
            for each in module._parameters.values():
                if each is not None:
                    seen += id(each), each.data_ptr(), each.requires_grad
        return seen
