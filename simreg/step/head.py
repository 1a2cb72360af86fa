"""Starting a model from its guide's classification head.

The similarity of gradients is the same when the classes are permuted, so a model with a new head can match
its guide with the wrong labels, and stay there. The guide's head picks the right ones from the first step.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from simreg.errors import InputError
from simreg.step.network import Network


def copy_head(model: Network, guide: Network) -> None:
    obstacle = why_not_copyable(model, guide)
    if obstacle:
        raise InputError(f"Cannot start from the guide's head: {obstacle}.")
    with torch.no_grad():
        for own, other in zip(_parameters(model), _parameters(guide), strict=True):
            if own is not other:
                own.copy_(other)


def why_not_copyable(model: Network, guide: Network) -> str | None:
    if model.predicts_next_token:
        return "a language model's head is trained already"
    own, other = ([tuple(parameter.shape) for parameter in _parameters(each)] for each in (model, guide))
    if not own or own != other:
        return f"the model's head has the shapes {own}, and the guide's has {other}"
    labels = _label_names(model), _label_names(guide)
    if all(labels) and labels[0] != labels[1]:
        return f"the model's classes are {labels[0]}, and the guide's are {labels[1]}"
    return None


def _parameters(network: Network) -> list[nn.Parameter]:
    return [parameter for module in _head(network) for parameter in module.parameters()]


def _head(network: Network) -> Sequence[nn.Module]:
    """What a Transformers model has beside its base model. For any other module, its last linear layer."""
    if network.pretrained is None:
        return [module for module in network.module.modules() if isinstance(module, nn.Linear)][-1:]
    return [
        _trained_copy(child)
        for child in network.pretrained.children()
        if child is not network.pretrained.base_model
    ]


def _trained_copy(module: Any) -> nn.Module:
    """PEFT keeps the original head frozen, and trains a copy."""
    return module.modules_to_save[module.active_adapters[0]] if hasattr(module, "modules_to_save") else module


def _label_names(network: Network) -> list[str]:
    """Empty where nobody has named the classes."""
    names = {} if network.pretrained is None else network.pretrained.config.id2label
    labels = [str(names[index]).casefold() for index in sorted(names)]
    return [] if all(re.fullmatch(r"label_\d+", label) for label in labels) else labels
