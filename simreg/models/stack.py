"""A Transformer's stack of layers: finding it, cutting it in two, and running a layer in another way."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from simreg.step import EarlyExit, Network, nodes_before


def stack_of(model: nn.Module) -> list[nn.Module]:
    """Empty for an encoder-decoder too, whose decoder lies above that stack."""
    network = Network(model, "model")
    return [] if network.is_encoder_decoder else network.stack


def input_of(layer: nn.Module, run: Callable[[], object]) -> Tensor:
    """`run` starts a forward pass, which ends as it reaches the layer."""

    def stop(_: nn.Module, args: tuple, kwargs: dict[str, Any]) -> None:
        raise EarlyExit(args[0] if args else kwargs["hidden_states"])

    with layer.register_forward_pre_hook(stop, with_kwargs=True, prepend=True):
        try:
            run()
        except EarlyExit as reached:
            return reached.args[0]
    raise RuntimeError(f"The forward pass never ran {type(layer).__name__}.")


def below(model: nn.Module, cut: int) -> tuple[dict[str, nn.Parameter], Tensor]:
    """The weights that the input of layer `cut` depends on, and that input for a fixed row of tokens.

    The graph says which they are: DeBERTa keeps one table of positions, for all layers, beside the stack.
    """
    network, layers, weights = Network(model, "model"), stack_of(model), dict(model.named_parameters())
    leaves = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
    tokens = torch.arange(2, 6, device=network.device)[None]
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    with network.evaluating(), torch.enable_grad():
        state = input_of(layers[cut], partial(torch.func.functional_call, model, leaves, (), inputs))
    used = {id(node.variable) for node in nodes_before(state) if hasattr(node, "variable")}
    inside = {id(weight) for layer in layers[:cut] for weight in layer.parameters()}
    found = {name: each for name, each in weights.items() if id(leaves[name]) in used or id(each) in inside}
    return found, state.detach()


def train_only_top(model: Any, count: int) -> None:
    """Freezes what lies below the top `count` layers, and turns its dropout off."""
    layers = stack_of(model)
    for weight in below(model, len(layers) - count)[0].values():
        weight.requires_grad_(False)
    model.base_model.eval()
    for layer in layers[-count:]:
        layer.train()


@contextmanager
def running_as(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """The module's hooks still fire."""
    earlier = vars(module).get("forward")
    module.forward = forward
    try:
        yield
    finally:
        del module.forward
        if earlier:
            module.forward = earlier
