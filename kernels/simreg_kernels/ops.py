"""The PyTorch operators `simreg::similarity` and `simreg::similarity_backward`, and their autograd."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from simreg_kernels.backends import fused_backend
from simreg_kernels.job import Backend, Job, Route, value_dtype
from simreg_kernels.measures import Measure

# Not `torch.library.custom_op`: its first call imports the whole compiler stack.
_OPTIONS = "str backend, int measure, str route, bool z_grad, bool h_grad"
torch.library.define(
    "simreg::similarity",
    f"(Tensor[] z, Tensor[] h, Tensor? mask, {_OPTIONS}) -> (Tensor, Tensor[])",
    tags=torch.Tag.pt2_compliant_tag,
)
torch.library.define(
    "simreg::similarity_backward",
    f"(Tensor grad, Tensor[] z, Tensor[] h, Tensor? mask, Tensor[] state, {_OPTIONS}) -> Tensor[]",
    tags=torch.Tag.pt2_compliant_tag,
)
_forward_op = torch.ops.simreg.similarity.default
_backward_op = torch.ops.simreg.similarity_backward.default

_Layers = Sequence[Tensor]


def similarity(zs: _Layers, hs: _Layers, mask: Tensor | None, backend: str, job: Job) -> Tensor:
    """One differentiable value per layer."""
    options = flat_options(backend, job)
    if torch.compiler.is_compiling():
        return _forward_op(zs, hs, mask, *options)[0]
    return _EagerSimilarity.apply(mask, options, *zs, *hs)


def flat_options(backend: str, job: Job) -> tuple[Any, ...]:
    """The operators' last five arguments."""
    return backend, int(job.measure), job.route, job.z_grad, job.h_grad


def _backend(name: str, zs: _Layers, hs: _Layers) -> Backend:
    return fused_backend(name, zs[0].device, value_dtype(zs[0], hs[0]))


def _job(measure: int, route: Route, z_grad: bool, h_grad: bool) -> Job:
    return Job(Measure(measure), route, z_grad, h_grad)


def _forward(zs: _Layers, hs: _Layers, mask: Tensor | None, backend: str, *job: Any) -> Any:
    return _backend(backend, zs, hs).forward(zs, hs, mask, _job(*job))


def _forward_shapes(zs: _Layers, hs: _Layers, mask: Tensor | None, backend: str, *job: Any) -> Any:
    sizes = _backend(backend, zs, hs).state_sizes(zs, hs, mask, _job(*job))
    values = zs[0].new_empty(len(zs), dtype=value_dtype(zs[0], hs[0]))
    return values, [zs[0].new_empty(size, dtype=dtype) for size, dtype in sizes]


def _backward(
    grad: Tensor, zs: _Layers, hs: _Layers, mask: Tensor | None, state: _Layers, backend: str, *job: Any
) -> list[Tensor]:
    return _backend(backend, zs, hs).backward(grad, zs, hs, mask, state, _job(*job))


def _backward_shapes(
    grad: Tensor, zs: _Layers, hs: _Layers, mask: Tensor | None, state: _Layers, backend: str, *job: Any
) -> list[Tensor]:
    return [x.new_empty(x.shape) for side in _job(*job).grad_sides for x in (zs, hs)[side]]


def save(ctx: Any, layers: _Layers, mask: Tensor | None, state: _Layers, options: Sequence[Any]) -> None:
    """Keeps what `gradients` needs. `layers` holds every z, then every h."""
    ctx.save_for_backward(mask, *layers, *state)
    ctx.layer_count = len(layers) // 2
    ctx.options = options


def gradients(ctx: Any, grad: Tensor) -> tuple[Sequence[Tensor | None], Sequence[Tensor | None]]:
    count, (*_, z_grad, h_grad) = ctx.layer_count, ctx.options
    mask, *saved = ctx.saved_tensors
    grads = _backward_op(
        grad, saved[:count], saved[count : 2 * count], mask, saved[2 * count :], *ctx.options
    )
    return grads[:count] if z_grad else [None] * count, grads[-count:] if h_grad else [None] * count


class _EagerSimilarity(torch.autograd.Function):
    """The operator's own autograd without its handling of tensor lists, which outweighs a small batch.

    It also refuses a forward-mode derivative, which the bare operator would take to be zero.
    """

    @staticmethod
    def forward(ctx: Any, mask: Tensor | None, options: Sequence[Any], *layers: Tensor) -> Tensor:
        count = len(layers) // 2
        values, state = _forward_op(layers[:count], layers[count:], mask, *options)
        save(ctx, layers, mask, state, options)
        return values

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        z_grads, h_grads = gradients(ctx, grad)
        return None, None, *z_grads, *h_grads


def _setup_context(ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, list[Tensor]]) -> None:
    zs, hs, mask, *options = inputs
    for name, layers, wanted in zip("zh", (zs, hs), options[-2:], strict=True):
        if not wanted and any(x.requires_grad for x in layers):
            raise ValueError(f"simreg::similarity: {name} requires a gradient, but {name}_grad is False")
    save(ctx, (*zs, *hs), mask, output[1], options)
    ctx.mark_non_differentiable(*output[1])
    ctx.set_materialize_grads(False)


def _autograd(ctx: Any, grad: Tensor | None, _state_grads: Any) -> tuple[Any, ...]:
    grads = ([None] * ctx.layer_count,) * 2 if grad is None else gradients(ctx, grad)
    return *grads, None, *(None for _ in ctx.options)


def _no_second_derivative(ctx: Any, *grads: Any) -> NoReturn:
    raise RuntimeError("the fused similarity has no second derivative: use backend='reference' for one")


torch.library.impl("simreg::similarity", "default", _forward)
torch.library.register_fake("simreg::similarity", _forward_shapes)
torch.library.register_autograd("simreg::similarity", _autograd, setup_context=_setup_context)
torch.library.impl("simreg::similarity_backward", "default", _backward)
torch.library.register_fake("simreg::similarity_backward", _backward_shapes)
torch.library.register_autograd("simreg::similarity_backward", _no_second_derivative)
