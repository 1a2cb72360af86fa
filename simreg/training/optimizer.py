"""torch's fused AdamW, and a short way through it for a gradient that always lies in the same buffer."""

from typing import Any

import torch
from torch import Tensor, nn

from simreg.step import Gradient
from simreg.support.settings import Train
from simreg.training.ds_config import EngineConfig


class ShortcutAdamW(torch.optim.AdamW):
    """torch gathers its lists of tensors anew in each step, which takes longer than a graph's launch."""

    # Set for a step whose whole gradient this is.
    gradient: Gradient | None = None
    _known: Gradient | None = None

    def step(self, closure: Any = None) -> Any:
        if self.gradient is None or self.gradient is not self._known:
            usual: Any = torch.optim.AdamW.step
            # Once there has been a plain AdamW, its step runs the hooks too, which run around this one.
            (usual.__wrapped__ if getattr(usual, "hooked", False) else usual)(self)
            return self._remember(self.gradient)
        self._counts.add_(1)
        for group, (weights, gradients, means, squares, counts) in self._lists:
            (beta1, beta2), own = (
                group["betas"],
                {name: group[name] for name in ("lr", "weight_decay", "eps")},
            )
            torch._fused_adamw_(
                weights, gradients, means, squares, [], counts, beta1=beta1, beta2=beta2, amsgrad=False,
                maximize=False, **own,
            )  # fmt: skip

    def _remember(self, gradient: Gradient | None) -> None:
        self._known, self._lists = gradient, list[tuple[dict, Any]]()
        if gradient is None:
            return
        self._counts = torch.stack([self.state[each]["step"] for each in gradient.parameters])
        rows: dict[Tensor, tuple[Tensor, ...]] = {}
        for weight, part, count in zip(gradient.parameters, gradient.parts, self._counts, strict=True):
            state = self.state[weight]
            state["step"], rows[weight] = (
                count,
                (weight.detach(), part, state["exp_avg"], state["exp_avg_sq"], count),
            )
        for group in self.param_groups:
            if own := [rows[each] for each in group["params"] if each in rows]:
                self._lists.append((group, [*map(list, zip(*own, strict=True))]))


def optimizer_for(model: nn.Module, config: EngineConfig, settings: Train) -> torch.optim.AdamW:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    # ZeRO and half precision want the very class that DeepSpeed knows.
    kind = ShortcutAdamW if config.is_plain else torch.optim.AdamW
    return kind(
        [group for group in groups if group["params"]], settings.lr, config.betas, config.epsilon, fused=True
    )
