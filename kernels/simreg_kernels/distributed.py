"""The similarity of rows that are spread over ranks. Ranks exchange rows or moments, whichever is smaller.

Every collective is in the forward pass, so a rank that skips the backward leaves no other waiting.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from simreg_kernels import ops
from simreg_kernels.backends import Options, check_backend, fused_backend, value_dtype
from simreg_kernels.dispatch import similarity
from simreg_kernels.inputs import FLOATS, as_rows
from simreg_kernels.measures import Measure
from simreg_kernels.peers import Peers, gather_numbers, gather_rows, scale_gradient
from simreg_kernels.torch_backend.rows import live_rows

_Pair = tuple[Tensor, Tensor]


def global_similarity(
    z: Tensor | Sequence[Tensor],
    h: Tensor | Sequence[Tensor],
    mask: Tensor | None,
    measure: Measure,
    backend: str,
    group: "dist.ProcessGroup",
) -> Tensor:
    """As `similarity`, over all ranks' rows. The gradient is multiplied by the group's size."""
    if torch.compiler.is_compiling():
        # Message sizes depend on the data. A decorator would import the compiler for everyone.
        return torch.compiler.disable(global_similarity)(z, h, mask, measure, backend, group)
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"process_group must be a process group that includes this rank: got {group!r}")
    if group.size() == 1:
        return similarity(z, h, mask, measure, backend)

    check_backend(backend)
    zs, hs, mask = as_rows(z, h, mask)
    live = live_rows(mask)
    pairs = [(x, y) if live is None else (x[live], y[live]) for x, y in zip(zs, hs, strict=True)]
    counts = _exchange_counts(pairs, group)
    by_rows: list[int] = []
    # Keyed by what all ranks agree on, so that they form the same groups.
    by_moments: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for index, pair in enumerate(pairs):
        if backend == "reference" or _rows_are_smaller(pair, counts[index], measure):
            by_rows.append(index)
        else:
            by_moments[*counts[index], *((x.shape[1], x.dtype) for x in pair)].append(index)

    values: dict[int, Tensor] = {}
    if by_rows:
        own = [pairs[i][side] for side in (0, 1) for i in by_rows]
        whole = gather_rows(own, [counts[i] for i in by_rows] * 2, group)
        results = similarity(whole[: len(by_rows)], whole[len(by_rows) :], None, measure, backend)
        values.update(zip(by_rows, results.unbind(), strict=True))
    for alike in by_moments.values():
        sides = [[pairs[i][side] for i in alike] for side in (0, 1)]
        wanted = (torch.is_grad_enabled() and any(x.requires_grad for x in side) for side in sides)
        options, peers = Options(measure, "moments", *wanted), Peers(group, counts[alike[0]])
        # Any rank may hold a row so long that it takes float64, which only the torch backend has.
        chosen = "torch" if (backend, measure) == ("auto", Measure.UNBIASED_CKA) else backend
        results = _ExchangeMoments.apply(chosen, options, peers, *sides[0], *sides[1])
        values.update(zip(alike, results.unbind(), strict=True))

    result = values[0] if isinstance(z, Tensor) else torch.stack([values[i] for i in range(len(pairs))])
    return scale_gradient(result, group)


def _exchange_counts(pairs: Sequence[_Pair], group: "dist.ProcessGroup") -> list[list[int]]:
    """Each layer's live rows on each rank. Messages of unequal size would hang, so this checks the rest."""
    own = [[len(z), z.shape[1], h.shape[1], FLOATS.index(z.dtype), FLOATS.index(h.dtype)] for z, h in pairs]
    layers = list(zip(*gather_numbers(own, group, pairs[0][0].device), strict=True))
    for index, ranks in enumerate(layers):
        for rank, header in enumerate(ranks):
            if header[1:] != ranks[0][1:]:
                raise ValueError(
                    f"every rank must pass the same widths and dtypes: layer {index} has "
                    f"{_describe(*ranks[0][1:])} on rank 0, and {_describe(*header[1:])} on rank {rank}"
                )
    return [[header[0] for header in ranks] for ranks in layers]


def _describe(z_width: int, h_width: int, z_dtype: int, h_dtype: int) -> str:
    return f"z ({z_width}, {FLOATS[z_dtype]}), h ({h_width}, {FLOATS[h_dtype]})"


def _rows_are_smaller(pair: _Pair, counts: Sequence[int], measure: Measure) -> bool:
    """A ring moves all ranks' padded rows through each rank once, or one triangle of moments twice."""
    z, h = pair
    joint = z.shape[1] + h.shape[1]
    rows = len(counts) * max(counts) * joint * torch.promote_types(z.dtype, h.dtype).itemsize
    return rows <= joint**2 * value_dtype(z, h).itemsize or sum(counts) < measure.min_rows


class _ExchangeMoments(torch.autograd.Function):
    """A backend's moment route with its sums taken over ranks. Its backward is then local."""

    @staticmethod
    def forward(ctx: Any, backend: str, options: Options, peers: Peers, *layers: Tensor) -> Tensor:
        zs, hs = layers[: len(layers) // 2], layers[len(layers) // 2 :]
        module = fused_backend(backend, zs[0].device, value_dtype(zs[0], hs[0]))
        values, state = module.forward_across_ranks(zs, hs, options, peers)
        ops.save(ctx, layers, None, state, ops.flat_options(backend, options))
        return values

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        z_grads, h_grads = ops.gradients(ctx, grad)
        return None, None, None, *z_grads, *h_grads
