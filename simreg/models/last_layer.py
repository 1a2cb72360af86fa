"""The linear layer that gives a classifier's logits, and what it receives."""

import numpy as np
import torch
from torch import Tensor, nn

from simreg.errors import InputError
from simreg.models.head import output_layer
from simreg.models.learner import Feed, each_batch, logits_of, savings_for
from simreg.ranks import world


@torch.no_grad()
def last_layer_inputs(
    model: nn.Module, feed: Feed, classes: int, name: str | None
) -> tuple[nn.Linear, np.ndarray, np.ndarray]:
    """The layer and, for each row, its input and the logits."""
    refusal = f"The logits of {name} do not come from one linear layer, so none can be retrained."
    model.to(world.device()).eval()
    last, count = output_layer(model, classes), len(feed.lengths)
    features, logits = torch.empty(count, last.in_features), torch.empty(count, classes)
    received: list[Tensor] = []
    savings = savings_for(model, feed)
    with savings.applied(), last.register_forward_pre_hook(lambda _, inputs: received.append(inputs[0])):
        for rows in each_batch(feed.lengths, "encoding"):
            given = logits_of(model, feed(rows))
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
