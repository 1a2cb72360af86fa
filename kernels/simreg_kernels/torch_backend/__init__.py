"""The backend for any device: PyTorch's matrix products on chunks of rows, with a hand-written backward.

On a GPU it waits once, for the sums of all layers. Every product is in place or has `out`, which autocast
leaves alone. Inference mode makes each of the many small steps cheaper; results are allocated outside it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from simreg_kernels.backends import Options, value_dtype
from simreg_kernels.peers import Peers, send
from simreg_kernels.torch_backend import layer
from simreg_kernels.torch_backend.rows import live_rows


def state_sizes(
    zs: Sequence[Tensor], hs: Sequence[Tensor], mask: Tensor | None, options: Options
) -> list[tuple[int, torch.dtype]]:
    z, h = zs[0], hs[0]
    count, widths = z.shape[0], (z.shape[1], h.shape[1])
    return [(layer.state_size(count, widths, mask is not None, options), value_dtype(z, h))] * len(zs)


def forward(
    zs: Sequence[Tensor], hs: Sequence[Tensor], mask: Tensor | None, options: Options
) -> tuple[Tensor, list[Tensor]]:
    live = live_rows(mask)
    states = [zs[0].new_empty(size, dtype=dtype) for size, dtype in state_sizes(zs, hs, mask, options)]
    with torch.inference_mode():
        values = layer.forward([*zip(zs, hs, strict=True)], live, options, states)
    return _like(states[0], values), states


def has_lost_digits(
    zs: Sequence[Tensor], hs: Sequence[Tensor], state: Sequence[Tensor], options: Options
) -> None:
    """A layer that needs float64 has been repeated in it."""


def forward_across_ranks(
    zs: Sequence[Tensor], hs: Sequence[Tensor], options: Options, peers: Peers
) -> tuple[Tensor, list[Tensor]]:
    values, states = [], []
    for pair, (size, dtype) in zip(zip(zs, hs, strict=True), state_sizes(zs, hs, None, options), strict=True):
        for precision in (dtype, torch.float64):
            state = zs[0].new_empty(size, dtype=precision)
            (value,) = layer.attempt([pair], None, options, [state], peers)
            if value is not None:
                break
        values.append(value)
        states.append(state)
    return _like(state, values).to(dtype), states


def backward(
    grad: Tensor,
    zs: Sequence[Tensor],
    hs: Sequence[Tensor],
    mask: Tensor | None,
    state: Sequence[Tensor],
    options: Options,
) -> list[Tensor]:
    live = live_rows(mask)
    grads = [[x.new_empty(x.shape) for x in (zs, hs)[side]] for side in options.grad_sides]
    with torch.inference_mode():
        for upstream, z, h, saved, *outs in zip(grad, zs, hs, state, *grads, strict=True):
            layer.backward(upstream, (z, h), live, options, saved, outs)
    return [out for side in grads for out in side]


def _like(state: Tensor, values: Sequence[float | None]) -> Tensor:
    return send(torch.tensor(values, dtype=state.dtype, device="cpu"), state.device)
