"""A classifier's head, and which of its outputs stands for which class."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from simreg.data.labels import class_key, guessed_classes
from simreg.data.names import is_integer
from simreg.errors import InputError

# For each class of a run, the output of a trained head that stands for it, if one does.
Outputs = tuple[int | None, ...]
# A data source's `labels`.
ClassNames = Sequence[str] | Mapping[str, str] | None


def has_trained_head(config: Any) -> bool:
    return any("SequenceClassification" in name for name in config.architectures or [])


def has_sigmoids(config: Any) -> bool:
    """Whether each output is a yes or no. Transformers saves any one-logit model as a regression."""
    return config.problem_type == "multi_label_classification" or config.num_labels == 1


def labels_of(config: Any) -> tuple[str, ...]:
    return tuple(str(config.id2label[index]) for index in range(config.num_labels))


def with_labels(config: Any, labels: Sequence[str]) -> Any:
    config = copy.deepcopy(config)
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: index for index, label in enumerate(labels)}
    return config


def with_stated_labels(config: Any) -> Any:
    """A training script may set `label2id` alone, which leaves LABEL_0, LABEL_1, ... in `id2label`."""
    names = {str(index): str(name) for name, index in (config.label2id or {}).items()}
    places = [*map(str, range(config.num_labels))]
    if are_numbers(labels_of(config)) and names.keys() == {*places} and not are_numbers([*names.values()]):
        return with_labels(config, [names[place] for place in places])
    return config


def is_in_head(model: Any, weight: str) -> bool:
    """BERT keeps its pooler in the base model, though only a classifier uses it, and Perceiver its head."""
    prefix = f"{model.base_model_prefix}."
    return not weight.startswith(prefix) or weight.startswith((f"{prefix}pooler.", "perceiver.decoder."))


def output_layer(model: nn.Module, classes: int) -> nn.Linear:
    layers = [
        each for each in model.modules() if isinstance(each, nn.Linear) and each.out_features == classes
    ]
    if not layers:
        raise InputError(f"{type(model).__name__} has no linear layer with one output for each class.")
    return layers[-1]


def are_numbers(labels: Sequence[str]) -> bool:
    """As `0` is, and `LABEL_0`, which Transformers calls a class that nobody named."""
    return all(is_integer(class_key(label)) for label in labels)


def named(labels: Sequence[str], setting: ClassNames) -> tuple[str, ...]:
    """A data source's `labels` names the numbers 0, 1, ..., and so a model's numbered classes too."""
    names = (
        setting if isinstance(setting, Mapping) else {str(n): name for n, name in enumerate(setting or ())}
    )
    if (
        names.keys() == set(map(class_key, labels))
        and are_numbers(labels)
        and not are_numbers([*names.values()])
    ):
        return tuple(names[class_key(label)] for label in labels)
    return tuple(labels)


def outputs_for(trained: Sequence[str], labels: Sequence[str]) -> Outputs:
    """By the rule of `simreg.data.labels`."""
    places = {
        class_key(label): place for place, label in enumerate(guessed_classes(trained, labels) or trained)
    }
    return tuple(places.get(class_key(label)) for label in labels)


@torch.no_grad()
def arrange_outputs(layer: nn.Linear, trained: nn.Linear, outputs: Outputs) -> None:
    """Gives `layer` the rows of `trained`, which may be itself. A class that had none gets a new one."""
    new = (
        nn.Linear(layer.in_features, len(outputs), bias=layer.bias is not None) if None in outputs else layer
    )
    for name, parameter in layer.named_parameters():
        old, drawn = trained.get_parameter(name), new.get_parameter(name)
        parameter.data = torch.stack([drawn[n] if row is None else old[row] for n, row in enumerate(outputs)])
