"""The DeepSpeed engine, as the training loop uses it: many backward passes, then one update."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from simreg.models.lora import has_adapter
from simreg.step import Gradient
from simreg.support.ranks import world
from simreg.support.settings import Train
from simreg.training.ds_config import EngineConfig, import_deepspeed, load_without_code, refusals_explained
from simreg.training.optimizer import ShortcutAdamW, optimizer_for
from simreg.training.schedule import learning_rate_factor
from simreg_kernels.peers import send


class NonFiniteGradient(ArithmeticError):
    pass


class _Holder(nn.Module):
    """DeepSpeed hooks its module's outputs, and `autograd.grad` on those raises.

    So up to ZeRO-2 the step runs the model itself, and only each finished loss passes through the engine.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, loss: Tensor) -> Tensor:
        return loss.clone()


class _Sharded(nn.Module):
    """Under ZeRO-3 the forward pass has to start in the engine, which fetches the weights."""

    def __init__(self, model: nn.Module, engine: nn.Module) -> None:
        super().__init__()
        self.model = model
        self._run = engine.__call__

    def forward(self, **inputs: Any) -> Any:
        return self._run(**inputs)


class Engine:
    def __init__(self, model: nn.Module, config: EngineConfig, settings: Train, steps: int) -> None:
        self._model = model.to(world.device())
        self._is_sharded = config.stage == 3
        # An adapter's frozen base is read from its source, so `weights` leaves it out.
        self._is_adapter = has_adapter(model)
        self._parameters = list(model.parameters())
        # DeepSpeed adds others, which `close` takes off.
        self._own_attributes = [set(vars(each)) for each in self._parameters]
        frozen = [each for each in self._parameters if not each.requires_grad]
        self._has_frozen = bool(frozen)
        # The engine may round them to half precision, and they are to be saved as they came.
        self._frozen = {} if self._is_adapter else {id(each): each.detach().cpu() for each in frozen}
        optimizer, self._clipping = optimizer_for(model, config, settings), config.clipping
        self._norms: list[Tensor] = []
        self._shortcut = optimizer if isinstance(optimizer, ShortcutAdamW) else None
        self._hook = optimizer.register_step_pre_hook(self._measure_and_clip)
        factor = partial(learning_rate_factor, steps=steps, warmup=settings.warmup)
        with refusals_explained(config.name, config.entries):
            self._engine = import_deepspeed().initialize(
                model=model if self._is_sharded else _Holder(model),
                optimizer=optimizer,
                lr_scheduler=torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: factor(step)),
                config=config.entries,
            )[0]
        if config.stage == 0:
            # In half precision DeepSpeed has just taken a step on zero gradients, which Adam would count.
            optimizer.state.clear()
        self._engine.checkpoint_engine.load = load_without_code
        # DeepSpeed's own walks the tree of modules, which takes longer than the rest of a replayed step.
        self._engine.zero_grad = self._clear_gradients
        if world.size() == 1 and config.stage == 0:
            # Alone, the reduction would only copy every gradient out and back.
            self._engine.enable_backward_allreduce = False
        # A sparse table adds each chunk's rows to one dense gradient, which is kept from step to step.
        tables = [each.weight for each in model.modules() if isinstance(each, nn.Embedding) and each.sparse]
        self._dense_gradients = [
            (weight, torch.zeros_like(weight)) for weight in tables if weight.requires_grad
        ]
        # What to run in place of the model.
        self.module = _Sharded(model, self._engine) if self._is_sharded else model

    @property
    def learning_rate(self) -> float:
        return float(self._engine.get_lr()[0])

    @property
    def loss_scale(self) -> float | None:
        return float(self._engine._get_optimizer_loss_scale()) if self._engine.fp16_enabled() else None

    @property
    def has_sharded_state(self) -> bool:
        return bool(self._engine.zero_optimization())

    @contextmanager
    def update(self) -> Iterator[Callable[[Tensor], object]]:
        """Yields the backward function. Up to ZeRO-2, ranks reduce once, however many passes each made."""
        engine, self._norms = self._engine, []
        if self._shortcut:
            self._shortcut.gradient = None
        for weight, gradient in self._dense_gradients:
            weight.grad = gradient.zero_()
        with engine.coalesce_grad_reduction() if engine.managed_gradient_accumulation() else nullcontext():
            try:
                yield engine.backward if self._is_sharded else lambda loss: engine.backward(engine(loss))
            except BaseException:
                # Leaving the block reduces any gradients, which the other ranks may not be waiting for.
                self._clear_gradients()
                raise
        # A skipped step is routine in fp16, but only while a lower loss scale may cure it.
        may_skip = engine.fp16_enabled() and engine.dynamic_loss_scale()
        may_skip = may_skip and self.loss_scale > engine.dynamic_loss_scale_args()["min_scale"]
        try:
            engine.step()
        except Exception as error:
            # ZeRO's loss scaler gives up with a bare Exception.
            if "loss scale already at minimum" in str(error):
                raise NonFiniteGradient from None
            raise
        if not (engine.was_step_applied() or may_skip):
            raise NonFiniteGradient

    @property
    def adopt(self) -> Callable[[Gradient], None] | None:
        """Takes a finished gradient in place of a backward pass, where DeepSpeed has no work to do on it."""
        return self._adopt if self._shortcut else None

    def _adopt(self, gradient: Gradient) -> None:
        assert self._shortcut is not None
        self._shortcut.gradient = gradient
        for parameter, part in zip(gradient.parameters, gradient.parts, strict=True):
            parameter.grad = part

    def _clear_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def gradient_norm(self) -> Tensor:
        """On the device. If it is not finite on any rank, the last update has spoilt the weights."""
        return world.total(sum(self._norms, torch.zeros((), device=world.device())))

    def _measure_and_clip(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        """Runs after reduction and unscaling, whatever the stage. Loss scaling skips overflows earlier."""
        if self._shortcut and self._shortcut.gradient:
            flat = self._shortcut.gradient.flat
            self._norms.append(norm := flat.norm())
            if self._clipping:
                flat.mul_((self._clipping / (norm + 1e-6)).clamp(max=1.0))
            return
        weights = [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        norm = nn.utils.get_total_norm([weight.grad for weight in weights])
        self._norms.append(send(norm, world.device()))
        if self._clipping:
            nn.utils.clip_grads_with_norm_(weights, self._clipping, norm)

    def save_checkpoint(self, folder: Path) -> None:
        self._engine.save_checkpoint(
            str(folder.parent), folder.name, save_latest=False, exclude_frozen_parameters=self._has_frozen
        )

    def load_checkpoint(self, folder: Path) -> None:
        self._engine.load_checkpoint(str(folder.parent), folder.name, load_module_strict=not self._has_frozen)

    def weights(self) -> dict[str, Tensor]:
        """Whole float32 copies on the first rank, and nothing on the others. Every rank must ask."""
        copies: dict[int, Tensor] = {}
        tensors, masters = self._model.state_dict(keep_vars=True), self._frozen | self._master_weights()
        if self._is_adapter:
            frozen = {id(each) for each in self._model.parameters() if not each.requires_grad}
            tensors = {name: tensor for name, tensor in tensors.items() if id(tensor) not in frozen}
        for identity, tensor in {id(tensor): tensor for tensor in tensors.values()}.items():
            with _whole(masters.get(identity, tensor)) as whole:
                if world.rank() == 0:
                    dtype = torch.float32 if whole.is_floating_point() else whole.dtype
                    copies[identity] = whole.detach().to("cpu", dtype, copy=True)
        return {name: copies[id(tensor)] for name, tensor in tensors.items() if copies}

    def _master_weights(self) -> dict[int, Tensor]:
        """Stage 0 in half precision updates float32 copies, which `safe_get_full_fp32_param` misses."""
        optimizer = self._engine.optimizer
        if self.has_sharded_state or not hasattr(optimizer, "fp32_groups"):
            return {}
        halves, masters = chain(*optimizer.fp16_groups), chain(*optimizer.fp32_groups)
        return {id(half): master for half, master in zip(halves, masters, strict=True)}

    def close(self) -> None:
        """Also breaks DeepSpeed's reference cycles, which would keep every tensor until a collection."""
        engine = self._engine
        engine.destroy()
        self._hook.remove()
        for each in (engine.basic_optimizer, engine.optimizer, engine):
            vars(each).clear()
        for parameter, own in zip(self._parameters, self._own_attributes, strict=True):
            for name in vars(parameter).keys() - own:
                delattr(parameter, name)


@contextmanager
def _whole(tensor: Tensor) -> Iterator[Tensor]:
    """Under ZeRO the optimizer holds the float32 weights, in shards. Frozen ones it does not hold."""
    deepspeed = import_deepspeed()
    if tensor.requires_grad and (full := deepspeed.utils.safe_get_full_fp32_param(tensor)) is not None:
        yield full
    else:
        with deepspeed.zero.GatheredParameters([tensor]):
            yield tensor
