"""Hooks that read chosen layers during a forward pass and are gone afterwards."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from simreg.errors import InputError
from simreg.step.layers import Layer
from simreg.step.network import REENTRANT_ADVICE, Network


class EarlyExit(Exception):
    """Unwinds a forward pass whose remaining work nobody needs."""


class LayerHooks(ExitStack):
    """Stays entered through the backward pass too: checkpointing recomputes layers there."""

    def __init__(
        self,
        network: Network,
        layers: Iterable[Layer],
        *,
        differentiable: bool = False,
        stop_early: bool = False,
        at_blocks: bool = False,
        eager: bool = False,
    ) -> None:
        """`stop_early` ends a pass at its last layer. `at_blocks` reads numbered layers as they arise."""
        super().__init__()
        self.network = network
        self._layers = set(layers)
        self._numbered = {layer for layer in self._layers if isinstance(layer, int)}
        self._differentiable = differentiable
        self._stop_early, self._at_blocks = stop_early, at_blocks
        self._needs_graph = torch.is_grad_enabled()
        self._states: dict[Layer, Tensor] | None = None
        # A compiled graph has no second derivative, and new hooks would make it compile anew in each step.
        needs_hooks = self._layers != self._numbered or not network.returns_layers
        self._compiled = (
            None if eager or differentiable or (self._layers and needs_hooks) else network.compiled
        )

    def __enter__(self) -> Self:
        if self._compiled is not None:
            return self
        for name in self._layers - self._numbered:
            module = self.network.module.get_submodule(str(name))
            self.enter_context(module.register_forward_hook(partial(self._after_module, name)))
        if self._numbered:
            self._hook_backbone()
        return self

    def run(self, inputs: Mapping[str, Any]) -> tuple[Any, dict[Layer, Tensor]]:
        """The module's output (None when stopped early) and the chosen layers' states."""
        if self._compiled is not None:
            return self._run_compiled(self._compiled, inputs)
        states = self._states = {}
        try:
            output = self.network.module(**inputs)
        except EarlyExit:
            output = None
        finally:
            self._states = None
        missing = self._layers - states.keys()
        if missing:
            raise InputError(f"The {self.network.role}'s forward pass never ran layer {missing.pop()!r}.")
        return output, states

    def _run_compiled(
        self, compiled: nn.Module, inputs: Mapping[str, Any]
    ) -> tuple[Any, dict[Layer, Tensor]]:
        if not self._layers:
            return compiled(**inputs), {}
        output = compiled(**self._asking_for_layers(self.network.backbone, inputs))
        return None if self._stop_early else output, {
            each: output.hidden_states[each] for each in self._layers
        }

    def _asking_for_layers(self, backbone: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        options = {"output_hidden_states": True, "return_dict": True}
        if getattr(backbone.config, "use_cache", False) and self.network.is_causal:
            options["use_cache"] = False
        return {**inputs, **options}

    def _hook_backbone(self) -> None:
        backbone = self.network.backbone
        self.enter_context(backbone.register_forward_pre_hook(self._before_backbone, with_kwargs=True))
        blocks = self.network.stack if self._at_blocks else []
        if max(self._numbered) < len(blocks):
            for layer in self._numbered:
                hook = partial(self._before_block, layer)
                self.enter_context(blocks[layer].register_forward_pre_hook(hook, with_kwargs=True))
        else:
            self.enter_context(backbone.register_forward_hook(self._after_backbone))
        if self._differentiable:
            for embeddings in _embeddings(backbone):
                self.enter_context(embeddings.register_forward_hook(_after_embeddings))

    def _before_backbone(self, module: Any, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict]:
        kwargs = self._asking_for_layers(module, kwargs)
        if self._differentiable and kwargs.get("inputs_embeds") is not None:
            kwargs["inputs_embeds"] = _tracked(kwargs["inputs_embeds"]).clone()
        return args, kwargs

    def _after_backbone(self, module: nn.Module, args: tuple, output: Any) -> None:
        states = getattr(output, "hidden_states", None) or ()
        for layer in self._numbered:
            if layer >= len(states):
                raise InputError(
                    f"The {self.network.role} returns {len(states)} hidden states, and no layer {layer}. "
                    "Give lower numbers or module names in `layers`."
                )
            if self._needs_graph and not states[layer].requires_grad and _has_trained_embeddings(module):
                raise InputError(
                    f"The {self.network.role} computes layer {layer} outside the autograd graph, as a "
                    "reversible network does, so the similarity could not train it."
                )
            self._record(layer, states[layer])

    def _before_block(self, layer: int, module: nn.Module, args: tuple, kwargs: dict[str, Any]) -> None:
        self._record(layer, args[0] if args else kwargs["hidden_states"])

    def _after_module(self, name: Layer, module: nn.Module, args: tuple, output: Any) -> Any:
        state = output[0] if isinstance(output, tuple) else output
        if not isinstance(state, Tensor) or not state.is_floating_point():
            raise InputError(f"Module '{name}' returns no tensor of floats. Name a module inside it.")
        if self._needs_graph and not torch.is_grad_enabled():
            raise InputError(f"Module '{name}' runs with gradients switched off. {REENTRANT_ADVICE}")
        if self._differentiable:
            state = _tracked(state)
        self._record(name, state)
        # Later layers get a copy, since an in-place activation would overwrite the recorded state.
        return (state.clone(), *output[1:]) if isinstance(output, tuple) else state.clone()

    def _record(self, layer: Layer, state: Tensor) -> None:
        if self._states is None:
            return
        if layer in self._states:
            raise InputError(
                f"Layer {layer!r} runs more than once in a forward pass. Name one that runs once."
            )
        self._states[layer] = state
        if self._stop_early and len(self._states) == len(self._layers):
            raise EarlyExit


def _embeddings(backbone: Any) -> list[nn.Module]:
    """The modules where the input enters: the table of tokens, or else every table and the first weights."""
    with suppress(NotImplementedError, AttributeError):
        found = backbone.get_input_embeddings()
        if isinstance(found, nn.Embedding):
            return [found]
    weighted = [each for each in backbone.modules() if next(each.parameters(recurse=False), None) is not None]
    tables = [each for each in weighted if "Embedding" in type(each).__name__]
    return [*tables, *[each for each in weighted if not each._modules][:1]]


def _has_trained_embeddings(backbone: Any) -> bool:
    return any(weight.requires_grad for each in _embeddings(backbone)[:1] for weight in each.parameters())


def _after_embeddings(module: nn.Module, args: tuple, output: Any) -> Any:
    if isinstance(output, tuple):
        return _after_embeddings(module, args, output[0]), *output[1:]
    return _tracked(output).clone()


def _tracked(state: Tensor) -> Tensor:
    """Frozen weights leave a state outside the graph, yet its gradient is what we compare."""
    return state if state.requires_grad else state.detach().requires_grad_()
