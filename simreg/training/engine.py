"""The DeepSpeed engine, as the training loop uses it: many backward passes, then one update."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from simreg.errors import InputError
from simreg.settings import Train
from simreg.training import world
from simreg.training.ds_config import EngineConfig
from simreg.training.schedule import learning_rate_factor


class NonFiniteGradient(ArithmeticError):
    pass


class _Holder(nn.Module):
    """DeepSpeed hooks its module's outputs, and `autograd.grad` on those raises.

    So the step runs the model itself, and only each finished loss passes through the engine.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, loss: Tensor) -> Tensor:
        return loss.clone()


class Engine:
    def __init__(self, model: nn.Module, config: EngineConfig, settings: Train, steps: int) -> None:
        self._model = model.to(world.device())
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        groups = [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(
            [group for group in groups if group["params"]],
            settings.lr,
            config.betas,
            config.epsilon,
            fused=True,
        )
        optimizer.register_step_pre_hook(_refuse_non_finite)
        factor = partial(learning_rate_factor, steps=steps, warmup=settings.warmup)
        try:
            self._engine = _deepspeed().initialize(
                model=_Holder(model),
                optimizer=optimizer,
                lr_scheduler=torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: factor(step)),
                config=config.entries,
            )[0]
        except (ValidationError, ValueError, AssertionError) as error:
            raise InputError(f"DeepSpeed refuses its config: {' '.join(str(error).split())}") from None
        if world.size() == 1 and not self._engine.zero_optimization():
            # Alone, the reduction would only copy every gradient out and back.
            self._engine.enable_backward_allreduce = False

    @property
    def learning_rate(self) -> float:
        return float(self._engine.get_lr()[0])

    @contextmanager
    def update(self) -> Iterator[Callable[[Tensor], object]]:
        """Yields the backward function. Ranks reduce once at the end, however many passes each made."""
        engine = self._engine
        with engine.coalesce_grad_reduction() if engine.managed_gradient_accumulation() else nullcontext():
            yield lambda loss: engine.backward(engine(loss))
        engine.step()

    def monitor(self, step: int, values: dict[str, float]) -> None:
        if self._engine.monitor.enabled:
            self._engine.monitor.write_events([(name, value, step) for name, value in values.items()])

    def save_checkpoint(self, folder: Path) -> None:
        self._engine.save_checkpoint(folder.parent, folder.name, save_latest=False)

    def load_checkpoint(self, folder: Path) -> None:
        self._engine.load_checkpoint(folder.parent, folder.name)

    def weights(self) -> dict[str, Tensor]:
        """Whole float32 copies. Under ZeRO the module's own are slices of one buffer, or shards."""
        from deepspeed.utils import safe_get_full_fp32_param

        copies: dict[int, Tensor] = {}
        weights = {}
        for name, tensor in self._model.state_dict(keep_vars=True).items():
            if id(tensor) not in copies:
                full = safe_get_full_fp32_param(tensor) if tensor.requires_grad else None
                whole = (tensor if full is None else full).detach().to("cpu", copy=True)
                copies[id(tensor)] = whole.float() if whole.is_floating_point() else whole
            weights[name] = copies[id(tensor)]
        return weights

    def close(self) -> None:
        self._engine.destroy()


def _refuse_non_finite(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Runs after reduction and unscaling, whatever the stage. Loss scaling skips its overflows before this."""
    gradients = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
    if world.anywhere(not torch.nn.utils.get_total_norm(gradients).isfinite()):
        raise NonFiniteGradient


def _deepspeed() -> Any:
    # Its log lines, written to standard output, would bury ours.
    logging.getLogger("DeepSpeed").addFilter(_is_an_error)
    if world.device().type == "cpu":
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    import deepspeed

    # This optional CPU collective takes minutes to compile at first start; gloo does the same job.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed


def _is_an_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR
