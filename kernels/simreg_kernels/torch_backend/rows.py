"""One side's live rows: how to scale and centre them, a chunk at a time."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

# Enough rows for a matrix product to run at full speed, and few enough to stay in the cache.
_CHUNK_ELEMENTS = 2**21
_MIN_CHUNK_ROWS = 1024


def chunks(count: int, width: int) -> list[slice]:
    """Even spans that cover `count` rows of `width` numbers, the longest first."""
    pieces = math.ceil(count / max(_MIN_CHUNK_ROWS, _CHUNK_ELEMENTS // width))
    step = math.ceil(count / pieces)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def rows_in(x: Tensor, span: slice) -> Tensor:
    """`x[span]`, without the cost of a view when that is all of `x`."""
    return x if span.stop - span.start == x.shape[0] else x[span]


@dataclass(slots=True)
class Side:
    """The live rows of `x`, each times its `scale` (count, 1), less their `mean` (width,)."""

    x: Tensor
    live: Tensor | None
    scale: Tensor
    mean: Tensor

    @property
    def count(self) -> int:
        return self.scale.shape[0]

    @property
    def width(self) -> int:
        return self.x.shape[1]

    def centred(self, span: slice, out: Tensor | None = None) -> Tensor:
        rows = _read(self.x, self.live, span, self.mean.dtype)
        return torch.mul(rows, rows_in(self.scale, span), out=out).sub_(self.mean)


def survey(x: Tensor, live: Tensor | None, unit_rows: bool, dtype: torch.dtype) -> Side:
    """Finds the scale and mean: rows get unit length, or share a power of two that brings them below 1."""
    count = x.shape[0] if live is None else live.shape[0]
    scales, total, peak = [], None, torch.finfo(dtype).tiny
    for span in chunks(count, x.shape[1]):
        rows = _read(x, live, span, dtype)
        if unit_rows:
            scales.append(_inverse_norms(rows))
            rows = rows * scales[-1]
        else:
            low, high = torch.aminmax(rows)
            peak = max(peak, -low.item(), high.item())
        # `sum` adds pairwise; a matrix-vector product would drift on nearly parallel rows.
        total = rows.sum(dim=0) if total is None else total.add_(rows.sum(dim=0))
    assert total is not None
    if unit_rows:
        return Side(x, live, scales[0] if len(scales) == 1 else torch.cat(scales), total.div_(count))
    scale = math.ldexp(1.0, -math.frexp(peak)[1])
    return Side(x, live, total.new_full((count, 1), scale), total.mul_(scale).div_(count))


def _read(x: Tensor, live: Tensor | None, span: slice, dtype: torch.dtype) -> Tensor:
    rows = rows_in(x, span) if live is None else x.index_select(0, rows_in(live, span))
    return rows if rows.dtype == dtype else rows.to(dtype)


def _inverse_norms(rows: Tensor) -> Tensor:
    """One over each row's length, or 0 for a zero row."""
    limits = torch.finfo(rows.dtype)
    norms = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    low, high = torch.aminmax(norms)
    if low.item() > limits.tiny**0.35 and high.item() < limits.max**0.45:
        return norms.reciprocal_()
    # Some squares left the dtype's range: measure each row in units of its largest entry.
    peak = rows.abs().amax(dim=1, keepdim=True).clamp_(min=limits.tiny)
    norms = torch.linalg.vector_norm(rows / peak, dim=1, keepdim=True).mul_(peak)
    return norms.reciprocal().masked_fill_(norms < limits.tiny, 0)
