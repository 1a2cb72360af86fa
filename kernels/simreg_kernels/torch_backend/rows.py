"""One side's live rows, a chunk at a time: c[i] = scale[i] x[i] − mean. `layer.py` has the way back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from simreg_kernels.measures import DOMINANT
from simreg_kernels.peers import Peers, gather

# Enough rows for a matrix product to run at full speed, and few enough to stay in the cache.
_CHUNK_ELEMENTS = 2**20
_MIN_CHUNK_ROWS = 512


def chunks(count: int, width: int) -> list[slice]:
    """Even spans that cover `count` rows of `width` numbers, the longest first."""
    if count == 0:
        return [slice(0, 0)]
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

    def mean_trace(self, count: int) -> Tensor:
        return count * self.mean.dot(self.mean)

    def centred(self, span: slice, out: Tensor | None = None) -> Tensor:
        rows = _read(self.x, self.live, span, self.mean.dtype, out)
        return torch.addcmul(self.mean.neg(), rows, rows_in(self.scale, span), out=out)


def scale_and_centre(
    x: Tensor, live: Tensor | None, unit_rows: bool, dtype: torch.dtype, peers: Peers | None = None
) -> Side:
    """Finds the scale and mean: rows get unit length, or share a power of two that brings them below 1."""
    count = live_count(x, live)
    scale, sums, peak = x.new_empty(count, 1, dtype=dtype), [], x.new_zeros(1, dtype=dtype)
    spans = chunks(count, x.shape[1])
    buffer = scale.new_empty(spans[0].stop, x.shape[1])
    for span in spans:
        spare = rows_in(buffer, slice(0, span.stop - span.start))
        rows = _read(x, live, span, dtype, spare)
        if count and unit_rows:
            rows = torch.mul(rows, _inverse_norms(rows, out=rows_in(scale, span)), out=spare)
        elif count:
            low, high = torch.aminmax(rows)
            peak = peak.fmax(-low).fmax(high)
        # `sum` adds pairwise; a matrix-vector product would drift on nearly parallel rows.
        sums.append(rows.sum(dim=0))
    total = sums[0] if len(sums) == 1 else torch.stack(sums).sum(dim=0)
    if peers is not None:
        by_rank = gather(torch.cat([total, peak]), peers.group)
        total, peak, count = by_rank[:, :-1].sum(dim=0), by_rank[:, -1].max(), peers.count
    if not unit_rows:
        peak = peak.clamp(min=torch.finfo(dtype).tiny)
        shared = torch.frexp(peak).mantissa / peak
        scale.copy_(shared)
        total *= shared
    return Side(x, live, scale, total.div_(count))


def has_dominant_row(layers: Sequence[Tensor]) -> bool:
    """Whether a row lies so far out that unbiased CKA, which must cancel its square, needs float64."""
    count = len(layers[0])
    if count <= 2 * DOMINANT:
        return True
    flags = []
    for x in layers:
        side = scale_and_centre(x.detach(), None, False, torch.float32)
        distances = torch.cat([side.centred(span).norm(dim=1) for span in chunks(count, side.width)])
        flags.append(distances.max() > DOMINANT * distances.median())
    return bool(torch.stack(flags).any())


def remove_radial_part(y: Tensor, unit: Tensor) -> Tensor:
    """In place. Normalising passes back only the part of a gradient that lies across its row."""
    return y.addcmul_(unit, (y * unit).sum(dim=1, keepdim=True), value=-1)


def live_rows(mask: Tensor | None) -> Tensor | None:
    """The indices of the live rows, or None if all are."""
    if mask is None:
        return None
    live = mask.nonzero().squeeze(1)
    return None if live.shape == mask.shape else live


def live_count(x: Tensor, live: Tensor | None) -> int:
    return x.shape[0] if live is None else live.shape[0]


def _squares_fit(norms: Tensor) -> bool:
    """Whether rows of these lengths can be multiplied as they are. Not so with a zero or a NaN."""
    limits, (low, high) = torch.finfo(norms.dtype), torch.aminmax(norms)
    return low.item() > limits.tiny**0.35 and high.item() < limits.max**0.45


def _read(
    x: Tensor, live: Tensor | None, span: slice, dtype: torch.dtype, spare: Tensor | None = None
) -> Tensor:
    """Rows that need widening go to `spare` if there is one, which saves fresh pages."""
    rows = rows_in(x, span) if live is None else x.index_select(0, rows_in(live, span))
    if rows.dtype == dtype:
        return rows
    return rows.to(dtype) if spare is None else spare.copy_(rows)


def _inverse_norms(rows: Tensor, out: Tensor) -> Tensor:
    """One over each row's length, or 0 for a zero row."""
    limits = torch.finfo(rows.dtype)
    norms = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    # On a GPU, asking would cost more than the careful way.
    if rows.is_cpu and _squares_fit(norms):
        return torch.reciprocal(norms, out=out)
    # Some squares may leave the dtype's range: measure each row in units of its largest entry.
    peak = rows.abs().amax(dim=1, keepdim=True).clamp_(min=limits.tiny)
    norms = torch.linalg.vector_norm(rows / peak, dim=1, keepdim=True).mul_(peak)
    return torch.reciprocal(norms, out=out).masked_fill_(norms < limits.tiny, 0)
