"""A classifier's threshold lies in its output layer's bias, so a saved model decides there by itself."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from simreg.errors import InputError
from simreg.models.head import output_layer
from simreg.models.pretrained import skeleton


def output_bias(learner: Any) -> str:
    """Its name among the weights."""
    model = skeleton(learner.config, learner.allow_code)
    if (bias := output_layer(model, len(learner.labels)).bias) is None:
        raise InputError(
            f"A threshold is kept in the bias of the output layer, and {type(model).__name__} has none. "
            "Apply one to the model's probabilities."
        )
    return next(name for name, each in model.named_parameters() if each is bias)


def move_threshold(learner: Any, folder: Path, offsets: np.ndarray) -> None:
    """Adds to the logits of the model in `folder`, of its adapter, and of a subtraction's baseline."""
    name = output_bias(learner)
    for file in (
        each for part in (".", "adapter", "baseline") for each in (folder / part).glob("*.safetensors")
    ):
        weights = load_file(file)
        for key in [key for key in weights if f".{key}".endswith(f".{name}")]:
            weights[key] = weights[key] + torch.from_numpy(offsets).to(weights[key].dtype)
        save_file(weights, moved := file.with_suffix(".moved"), {"format": "pt"})
        moved.replace(file)
