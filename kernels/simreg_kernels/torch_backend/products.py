"""What the two routes share: symmetric products, row terms, and the sums that they hand back."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from simreg_kernels.measures import Measure
from simreg_kernels.torch_backend.rows import Side

_PANEL = 192


class Sums(NamedTuple):
    """Inner products of the two centred RSMs. The pairs hold z, then h."""

    cross: float
    own: Sequence[float]
    noise: Sequence[float]  # What rounding alone could make of `own`.
    spread: Sequence[float]  # The squared lengths of the centred rows, summed.


def lower_gram(out: Tensor, rows: Tensor, *, accumulate: bool = False) -> None:
    """Writes `rows @ rows.T` in panels that cover only the lower triangle: about half the work."""
    size = rows.shape[0]
    if size < 2 * _PANEL:
        out.addmm_(rows, rows.T, beta=int(accumulate))
        return
    for start in range(0, size, _PANEL):
        stop = start + _PANEL
        out[start:stop, :stop].addmm_(rows[start:stop], rows[:stop].T, beta=int(accumulate))


def mirror(gram: Tensor) -> None:
    """Fills in what `lower_gram` left out."""
    size = gram.shape[0]
    if size >= 2 * _PANEL:
        for start in range(_PANEL, size, _PANEL):
            gram[:start, start : start + _PANEL] = gram[start : start + _PANEL, :start].T


def row_pull(radius: Tensor, scale: Tensor, count: int, measure: Measure) -> Tensor:
    """What a row adds to every entry in its row and column of the centred RSM, up to a constant.

    `radius` is the squared length of the centred row. For unit rows the pull is the centred row's dot
    product with the mean. Taken from `radius` it stays accurate when rows are nearly parallel.
    """
    if measure.unit_rows:
        return (radius + (scale == 0)).mul_(-0.5)
    return radius * (1 / (count - 2) if measure.drops_diagonal else 0.0)


def joint_scale(sides: Sequence[Side]) -> Tensor:
    """Both sides' row scales, as (2, count)."""
    return torch.stack([side.scale for side in sides]).squeeze_(2)
