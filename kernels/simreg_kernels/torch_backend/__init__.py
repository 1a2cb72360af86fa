"""The backend for any device: PyTorch's matrix products on chunks of rows, with a hand-written backward.

It reads scalars back to the host. Every product is in place or has `out`, which autocast leaves alone.
Inference mode makes each of the many small steps cheaper; results are allocated outside it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from simreg_kernels.backends import Options, larger, value_dtype
from simreg_kernels.peers import Peers
from simreg_kernels.torch_backend import layer, stacked
from simreg_kernels.torch_backend.rows import live_rows


def state_sizes(
    zs: Sequence[Tensor], hs: Sequence[Tensor], mask: Tensor | None, options: Options
) -> list[tuple[int, torch.dtype]]:
    z, h = zs[0], hs[0]
    count, widths = z.shape[0], (z.shape[1], h.shape[1])
    size = larger(
        layer.state_size(count, widths, mask is not None, options),
        stacked.state_size(len(zs), count, widths, options),
    )
    return [(size, value_dtype(z, h))] * len(zs)


def forward(
    zs: Sequence[Tensor], hs: Sequence[Tensor], mask: Tensor | None, options: Options
) -> tuple[Tensor, list[Tensor]]:
    live = live_rows(mask)
    states = [zs[0].new_empty(size, dtype=dtype) for size, dtype in state_sizes(zs, hs, mask, options)]
    with torch.inference_mode():
        values = stacked.forward(zs, hs, options, states) if live is None else None
        if values is None:
            values = [
                layer.forward(pair, live, options, state) for *pair, state in zip(zs, hs, states, strict=True)
            ]
    return states[0].new_tensor(values), states


def forward_across_ranks(
    zs: Sequence[Tensor], hs: Sequence[Tensor], options: Options, peers: Peers
) -> tuple[Tensor, list[Tensor]]:
    values, states = [], []
    for pair, (size, dtype) in zip(zip(zs, hs, strict=True), state_sizes(zs, hs, None, options), strict=True):
        for precision in (dtype, torch.float64):
            state = zs[0].new_empty(size, dtype=precision)
            if (value := layer.attempt(pair, None, options, state, peers)) is not None:
                break
        values.append(value)
        states.append(state)
    return zs[0].new_tensor(values, dtype=dtype), states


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
        for upstream, z, h, saved, *outs in zip(grad.tolist(), zs, hs, state, *grads, strict=True):
            layer.backward(upstream, (z, h), live, options, saved, outs)
    return [out for side in grads for out in side]
