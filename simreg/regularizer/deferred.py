"""A step as an ordinary loss tensor, for trainers that call `backward` themselves."""

from contextlib import closing
from typing import Any

import torch
from torch import Tensor

from simreg.regularizer.ranks import Ranks
from simreg.regularizer.step import Step


class DeferredStep(torch.autograd.Function):
    """Runs the second pass inside the caller's backward, where their loss scale is known."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, step: Step, ranks: Ranks, *parameters: Tensor) -> Tensor:
        ctx.step, ctx.ranks, ctx.parameters = step, ranks, parameters
        return value.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.step is None or torch.is_grad_enabled():
            raise RuntimeError("Regularizer.loss can be backpropagated once, and without create_graph.")
        step, ctx.step = ctx.step, None
        totals: list[Tensor | None] = [None] * len(ctx.parameters)
        with closing(step.losses()) as losses:
            for loss in losses:
                gradients = torch.autograd.grad(loss, ctx.parameters, scale.to(loss), allow_unused=True)
                for i, gradient in enumerate(gradients):
                    if gradient is not None:
                        total = totals[i]
                        totals[i] = gradient if total is None else total + gradient
        return None, None, None, *ctx.ranks.average(totals, ctx.parameters)
