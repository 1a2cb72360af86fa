"""The linear layer that gives a classifier's logits: what it receives, and the threshold in its bias."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from simreg.errors import InputError
from simreg.models.head import output_layer
from simreg.models.pretrained import skeleton
from simreg.models.spec import Collator, each_batch, fast_paths_for, logits_of
from simreg.support.ranks import world


@torch.no_grad()
def last_layer_inputs(
    model: nn.Module, collator: Collator, classes: int, name: str | None
) -> tuple[nn.Linear, np.ndarray, np.ndarray]:
    """The layer and, for each row, its input and the logits."""
    refusal = f"The logits of {name} do not come from one linear layer, so none can be retrained."
    model.to(world.device()).eval()
    last, count = output_layer(model, classes), len(collator.lengths)
    features, logits = torch.empty(count, last.in_features), torch.empty(count, classes)
    received: list[Tensor] = []
    fast_paths = fast_paths_for(model, collator)
    with fast_paths.applied(), last.register_forward_pre_hook(lambda _, inputs: received.append(inputs[0])):
        for rows in each_batch(collator.lengths, "encoding"):
            given = logits_of(model, collator(rows))
            if not given.isfinite().all():
                raise InputError(f"The logits of {name} are not finite. Did it diverge?")
            seen = received[-1]
            if seen.ndim == 3:
                # A decoder scores every position and then keeps one.
                distance = (last(seen) - given[:, None]).abs().amax(dim=2)
                seen = seen[torch.arange(len(rows)), distance.argmin(dim=1)]
            if not torch.allclose(last(seen), given, rtol=1e-2, atol=1e-2):
                raise InputError(refusal)
            features[rows], logits[rows] = seen.cpu(), given.cpu()
            received.clear()
    return last, features.numpy(), logits.numpy()


def output_bias(spec: Any) -> str:
    """Its name among the weights."""
    model = skeleton(spec.config, spec.allow_code)
    bias = output_layer(model, len(spec.labels)).bias
    if bias is None:
        raise InputError(
            f"A threshold is kept in the bias of the output layer, and {type(model).__name__} has none. "
            "Apply one to the model's probabilities."
        )
    return next(name for name, each in model.named_parameters() if each is bias)


def has_output_bias(spec: Any) -> bool:
    with suppress(InputError):
        return bool(output_bias(spec))
    return False


def move_threshold(spec: Any, folder: Path, offsets: np.ndarray) -> None:
    """Adds to the logits of the model in `folder`, of its adapter, and of a subtraction's baseline."""
    name = output_bias(spec)
    for file in (
        each for part in (".", "adapter", "baseline") for each in (folder / part).glob("*.safetensors")
    ):
        weights = load_file(file)
        for key in [key for key in weights if f".{key}".endswith(f".{name}")]:
            weights[key] = weights[key] + torch.from_numpy(offsets).to(weights[key].dtype)
        save_file(weights, moved := file.with_suffix(".moved"), {"format": "pt"})
        moved.replace(file)
