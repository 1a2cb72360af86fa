"""The PyTorch operators `simreg::similarity` and `simreg::similarity_backward`, and their autograd."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from simreg_kernels.backends import Backend, Options, Route, fused_backend, value_dtype
from simreg_kernels.measures import Measure

# Not `torch.library.custom_op`: its first call imports the whole compiler stack.
_FLAT_OPTIONS = "str backend, int measure, str route, bool z_grad, bool h_grad"
torch.library.define(
    "simreg::similarity",
    f"(Tensor[] z, Tensor[] h, Tensor? mask, {_FLAT_OPTIONS}) -> (Tensor, Tensor[])",
    tags=torch.Tag.pt2_compliant_tag,
)
torch.library.define(
    "simreg::similarity_backward",
    f"(Tensor grad, Tensor[] z, Tensor[] h, Tensor? mask, Tensor[] state, {_FLAT_OPTIONS}) -> Tensor[]",
    tags=torch.Tag.pt2_compliant_tag,
)
_forward_op = torch.ops.simreg.similarity.default
_backward_op = torch.ops.simreg.similarity_backward.default

_Layers = Sequence[Tensor]


def similarity(
    zs: _Layers, hs: _Layers, mask: Tensor | None, backend: str, options: Options
) -> tuple[Tensor, list[Tensor]]:
    """One differentiable value per layer, and the backend's state."""
    flat = flat_options(backend, options)
    if torch.compiler.is_compiling():
        return _forward_op(zs, hs, mask, *flat)
    return _EagerSimilarity.apply(mask, flat, *zs, *hs)


def flat_options(backend: str, options: Options) -> tuple[Any, ...]:
    """The operators' last five arguments."""
    return backend, int(options.measure), options.route, options.z_grad, options.h_grad


def _backend(name: str, zs: _Layers, hs: _Layers) -> Backend:
    return fused_backend(name, zs[0].device, value_dtype(zs[0], hs[0]))


def _options(measure: int, route: Route, z_grad: bool, h_grad: bool) -> Options:
    return Options(Measure(measure), route, z_grad, h_grad)


def _forward(zs: _Layers, hs: _Layers, mask: Tensor | None, backend: str, *flat: Any) -> Any:
    return _backend(backend, zs, hs).forward(zs, hs, mask, _options(*flat))


def _forward_shapes(zs: _Layers, hs: _Layers, mask: Tensor | None, backend: str, *flat: Any) -> Any:
    sizes = _backend(backend, zs, hs).state_sizes(zs, hs, mask, _options(*flat))
    values = zs[0].new_empty(len(zs), dtype=value_dtype(zs[0], hs[0]))
    return values, [zs[0].new_empty(size, dtype=dtype) for size, dtype in sizes]


def _backward(
    grad: Tensor, zs: _Layers, hs: _Layers, mask: Tensor | None, state: _Layers, backend: str, *flat: Any
) -> list[Tensor]:
    return _backend(backend, zs, hs).backward(grad, zs, hs, mask, state, _options(*flat))


def _backward_shapes(
    grad: Tensor, zs: _Layers, hs: _Layers, mask: Tensor | None, state: _Layers, backend: str, *flat: Any
) -> list[Tensor]:
    return [x.new_empty(x.shape) for side in _options(*flat).grad_sides for x in (zs, hs)[side]]


def save(ctx: Any, layers: _Layers, mask: Tensor | None, state: _Layers, flat: Sequence[Any]) -> None:
    """Keeps what `gradients` needs. `layers` holds every z, then every h."""
    ctx.save_for_backward(mask, *layers, *state)
    ctx.layer_count = len(layers) // 2
    ctx.flat = flat


def gradients(ctx: Any, grad: Tensor) -> tuple[Sequence[Tensor | None], Sequence[Tensor | None]]:
    count, (*_, z_grad, h_grad) = ctx.layer_count, ctx.flat
    mask, *saved = ctx.saved_tensors
    run = _backward if _may_skip_dispatch(grad, *saved[: 2 * count]) else _backward_op
    grads = run(grad, saved[:count], saved[count : 2 * count], mask, saved[2 * count :], *ctx.flat)
    return grads[:count] if z_grad else [None] * count, grads[-count:] if h_grad else [None] * count


def _may_skip_dispatch(*tensors: Tensor) -> bool:
    """The dispatcher is a tenth of a small batch's time. Tracing and second derivatives need it."""
    is_watched = torch.is_grad_enabled() or torch.compiler.is_compiling() or is_in_torch_dispatch_mode()
    return not is_watched and all(type(x) is Tensor and not x.is_meta for x in tensors)


class _EagerSimilarity(torch.autograd.Function):
    """The operator's own autograd without its handling of tensor lists, which outweighs a small batch.

    It also refuses a forward-mode derivative, which the bare operator would take to be zero.
    """

    @staticmethod
    def forward(ctx: Any, mask: Tensor | None, flat: Sequence[Any], *layers: Tensor) -> Any:
        count = len(layers) // 2
        run = _forward if _may_skip_dispatch(*layers) else _forward_op
        values, state = run(layers[:count], layers[count:], mask, *flat)
        save(ctx, layers, mask, state, flat)
        return values, state

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _state: None) -> tuple[Tensor | None, ...]:
        z_grads, h_grads = gradients(ctx, grad)
        return None, None, *z_grads, *h_grads


def _setup_context(ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, list[Tensor]]) -> None:
    zs, hs, mask, *flat = inputs
    for name, layers, wanted in zip("zh", (zs, hs), flat[-2:], strict=True):
        if not wanted and any(x.requires_grad for x in layers):
            raise ValueError(f"simreg::similarity: {name} requires a gradient, but {name}_grad is False")
    save(ctx, (*zs, *hs), mask, output[1], flat)
    ctx.mark_non_differentiable(*output[1])
    ctx.set_materialize_grads(False)


def _autograd(ctx: Any, grad: Tensor | None, _state_grads: Any) -> tuple[Any, ...]:
    grads = ([None] * ctx.layer_count,) * 2 if grad is None else gradients(ctx, grad)
    return *grads, None, *(None for _ in ctx.flat)


def _no_second_derivative(ctx: Any, *grads: Any) -> NoReturn:
    raise RuntimeError("the fused similarity has no second derivative: use backend='reference' for one")


torch.library.impl("simreg::similarity", "default", _forward)
torch.library.register_fake("simreg::similarity", _forward_shapes)
torch.library.register_autograd("simreg::similarity", _autograd, setup_context=_setup_context)
torch.library.impl("simreg::similarity_backward", "default", _backward)
torch.library.register_fake("simreg::similarity_backward", _backward_shapes)
torch.library.register_autograd("simreg::similarity_backward", _no_second_derivative)
