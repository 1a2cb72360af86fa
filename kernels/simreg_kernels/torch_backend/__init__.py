"""The backend for any device: PyTorch's matrix products on chunks of rows, with a hand-written backward.

It reads scalars back to the host. Every product is in place or has `out`, which autocast leaves alone.
Inference mode makes each of the many small steps cheaper; results are allocated outside it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from simreg_kernels.job import Job, larger, value_dtype
from simreg_kernels.peers import Peers
from simreg_kernels.torch_backend import layer, stacked
from simreg_kernels.torch_backend.rows import live_rows


def state_sizes(
    zs: Sequence[Tensor], hs: Sequence[Tensor], mask: Tensor | None, job: Job
) -> list[tuple[int, torch.dtype]]:
    z, h = zs[0], hs[0]
    count, widths = z.shape[0], (z.shape[1], h.shape[1])
    size = larger(
        layer.state_size(count, widths, mask is not None, job),
        stacked.state_size(len(zs), count, widths, job),
    )
    return [(size, value_dtype(z, h))] * len(zs)


def forward(
    zs: Sequence[Tensor], hs: Sequence[Tensor], mask: Tensor | None, job: Job
) -> tuple[Tensor, list[Tensor]]:
    live = live_rows(mask)
    states = [zs[0].new_empty(size, dtype=dtype) for size, dtype in state_sizes(zs, hs, mask, job)]
    with torch.inference_mode():
        values = stacked.forward(zs, hs, job, states) if live is None else None
        if values is None:
            values = [
                layer.forward(pair, live, job, state) for *pair, state in zip(zs, hs, states, strict=True)
            ]
    return states[0].new_tensor(values), states


def forward_across_ranks(
    zs: Sequence[Tensor], hs: Sequence[Tensor], job: Job, peers: Peers
) -> tuple[Tensor, list[Tensor]]:
    values, states = [], []
    for pair, (size, dtype) in zip(zip(zs, hs, strict=True), state_sizes(zs, hs, None, job), strict=True):
        for precision in (dtype, torch.float64):
            state = zs[0].new_empty(size, dtype=precision)
            if (value := layer.attempt(pair, None, job, state, peers)) is not None:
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
    job: Job,
) -> list[Tensor]:
    live = live_rows(mask)
    grads = [[x.new_empty(x.shape) for x in (zs, hs)[side]] for side in job.grad_sides]
    with torch.inference_mode():
        for weight, z, h, saved, *outs in zip(grad.tolist(), zs, hs, state, *grads, strict=True):
            layer.backward(weight, (z, h), live, job, saved, outs)
    return [out for side in grads for out in side]
