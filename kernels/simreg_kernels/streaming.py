"""The moments of every layer of one list with every layer of another, added up batch by batch.

A layer's features are its centred row and then its `row_terms`. A block holds two layers' features
multiplied and summed over rows, in float64. New features under another centre or scale are linear in the
old ones, so a block can follow the running mean without seeing the rows again.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import torch
from torch import Tensor

from simreg_kernels.measures import Measure
from simreg_kernels.torch_backend.algebra import (
    ROW_TERMS,
    Outcome,
    centred_inner,
    classify,
    cross_weight,
    moment_variation,
    row_terms,
)
from simreg_kernels.torch_backend.products import lower_gram, mirror
from simreg_kernels.torch_backend.rows import Side, chunks, has_dominant_row, scale_and_centre

_TILE_ROWS = 256
# The first two arguments of `centred_inner`.
_Sums = tuple[float, list[list[float]]]


class _Move(NamedTuple):
    """Centred rows become `ratio` times themselves, less `offset`."""

    ratio: float
    offset: Tensor

    def apply(self, block: Tensor) -> None:
        """Rewrites the features that run down `block`."""
        c, sq_norms, ones = block[:-ROW_TERMS], block[-ROW_TERMS:-1], block[-1]
        if self.ratio != 1:
            c *= self.ratio
            sq_norms *= self.ratio**2
        sq_norms += self.offset.dot(self.offset) * ones - 2 * self.offset @ c
        c.addr_(self.offset, ones, alpha=-1)


class _Layer:
    """One layer's centre and scale, and its block with itself."""

    def __init__(self, x: Tensor, precision: torch.dtype) -> None:
        width = x.shape[1]
        self.centre = x.new_zeros(width, dtype=precision)
        self.scale = math.inf  # The power of two that all rows share.
        self.block = x.new_zeros(width + ROW_TERMS, width + ROW_TERMS, dtype=torch.float64)

    def mean(self, count: int) -> Tensor:
        return self.centre + self.block[:-ROW_TERMS, -1] / count

    def recentre(self, batch: Side, batch_scale: float, count: int) -> _Move:
        """Centres on the mean of the `count` rows so far and `batch`. Returns what that does to old rows."""
        scale = min(self.scale, batch_scale)
        ratio = scale / self.scale
        total = batch.mean.double() * (batch.count * (scale / batch_scale))
        if count:
            total += self.mean(count) * (count * ratio)
        centre = (total / (count + batch.count)).to(self.centre.dtype)
        move = _Move(ratio, centre.double() - ratio * self.centre.double())
        self.centre, self.scale = centre, scale
        return move

    def features(self, batch: Side, span: slice) -> Tensor:
        features = self.centre.new_empty(span.stop - span.start, len(self.block))
        c = batch.centred(span, out=features[:, :-ROW_TERMS])
        features[:, -ROW_TERMS:] = _row_terms(c, batch.scale[span]).T
        return features


class StreamedMoments:
    """`layers` lists both models' (rows, width) matrices; the first `split` are one model's."""

    def __init__(self, layers: Sequence[Tensor], split: int, measure: Measure) -> None:
        self.measure, self.split, self.count = measure, split, 0
        self.precision = _precision(layers, measure)
        self.layers = [_Layer(x, self.precision) for x in layers]
        self.crosses = {
            (i, j): first.block.new_zeros(len(first.block), len(second.block))
            for i, first in enumerate(self.layers[:split])
            for j, second in enumerate(self.layers[split:], start=split)
        }
        self._centred_on = 0  # The row count at the last move.

    def add(self, layers: Sequence[Tensor]) -> None:
        count = len(layers[0])
        if count == 0:
            return
        if self.precision != torch.float64 and _precision(layers, self.measure) == torch.float64:
            self.precision = torch.float64
            for layer in self.layers:
                layer.centre = layer.centre.double()
        batches = [scale_and_centre(x, None, self.measure.unit_rows, self.precision) for x in layers]
        self._follow(batches)
        for layer, batch in zip(self.layers, batches, strict=True):
            batch.mean = layer.centre
            if not self.measure.unit_rows:
                batch.scale.fill_(layer.scale)

        for span in chunks(count, sum(batch.width for batch in batches)):
            features = [
                layer.features(batch, span) for layer, batch in zip(self.layers, batches, strict=True)
            ]
            terms = [each[:, -ROW_TERMS:].double() for each in features]
            for i, j, block in self._blocks():
                products = _products(features[i], features[j])
                products[-ROW_TERMS:, -ROW_TERMS:] = 0  # `centred_inner` needs these in float64.
                block += products
                block[-ROW_TERMS:, -ROW_TERMS:] += terms[i].T @ terms[j]
        self.count += count

    def values(self) -> list[list[float]]:
        """The measure between each of the first layers and each of the others."""
        means = [layer.mean(self.count) for layer in self.layers]
        moves = [_Move(1.0, mean - layer.centre) for layer, mean in zip(self.layers, means, strict=True)]
        sums = {(i, j): _sums(_moved(block.clone(), moves[i], moves[j])) for i, j, block in self._blocks()}
        return _values(sums, means, self.split, self.count, self.measure, self.precision)

    def _follow(self, batches: Sequence[Side]) -> None:
        """Keeps the centres on the mean of half the rows or more, which is near enough to lose no digits."""
        count = self.count + batches[0].count
        scales = [1.0 if self.measure.unit_rows else batch.scale[0].item() for batch in batches]
        outgrown = any(scale < layer.scale for scale, layer in zip(scales, self.layers, strict=True))
        if count < 2 * self._centred_on and not outgrown:
            return
        arguments = zip(self.layers, batches, scales, strict=True)
        moves = [layer.recentre(batch, scale, self.count) for layer, batch, scale in arguments]
        for i, j, block in self._blocks() if self.count else ():
            _moved(block, moves[i], moves[j])
        self._centred_on = count

    def _blocks(self) -> Iterator[tuple[int, int, Tensor]]:
        yield from ((i, i, layer.block) for i, layer in enumerate(self.layers))
        yield from ((i, j, block) for (i, j), block in self.crosses.items())


def values_by_tiles(layers: Sequence[Tensor], split: int, measure: Measure) -> list[list[float]]:
    """The same for rows that are all at hand, as |cₚᵀc_q|² = ⟨cₚcₚᵀ, c_q c_qᵀ⟩. Each RSM is formed once."""
    count, precision = len(layers[0]), _precision(layers, measure)
    sides = [scale_and_centre(x, None, measure.unit_rows, precision) for x in layers]
    cs = [side.centred(slice(0, count)) for side in sides]
    squares = layers[0].new_zeros(len(layers), len(layers), dtype=torch.float64)
    for rows, others in combinations_with_replacement(
        zip(*(c.split(_TILE_ROWS) for c in cs), strict=True), 2
    ):
        tiles = cs[0].new_empty(len(layers), len(rows[0]), len(others[0]))
        for first, second, tile in zip(rows, others, tiles, strict=True):
            torch.mm(first, second.T, out=tile)
        flat = tiles.flatten(1).double()
        squares.addmm_(flat, flat.T, alpha=1 if rows is others else 2)
    terms = torch.cat([_row_terms(c, side.scale) for c, side in zip(cs, sides, strict=True)]).double()
    term_sums = (terms @ terms.T).view(len(layers), ROW_TERMS, -1, ROW_TERMS).transpose(1, 2).tolist()
    sums = {
        (i, j): (square, term_sums[i][j])
        for i, row in enumerate(squares.tolist())
        for j, square in enumerate(row)
    }
    return _values(sums, [side.mean for side in sides], split, count, measure, precision)


def _values(
    sums: dict[tuple[int, int], _Sums],
    means: Sequence[Tensor],
    split: int,
    count: int,
    measure: Measure,
    precision: torch.dtype,
) -> list[list[float]]:
    def value(i: int, j: int) -> float:
        if count < measure.min_rows:
            return 0 * sums[i, j][0] if count else 0.0  # It carries a NaN.
        cross = centred_inner(*sums[i, j], measure)
        sides = [
            moment_variation(*sums[k, k], count * means[k].dot(means[k]).item(), measure, precision)
            for k in (i, j)
        ]
        outcome = classify(cross, sides, precision)
        if outcome is Outcome.REGULAR:
            return cross * cross_weight(cross, sides, measure)
        return math.nan if outcome is Outcome.NAN else 0.0

    return [[value(i, j) for j in range(split, len(means))] for i in range(split)]


def _precision(layers: Sequence[Tensor], measure: Measure) -> torch.dtype:
    is_wide = any(x.dtype == torch.float64 for x in layers)
    if is_wide or (measure is Measure.UNBIASED_CKA and has_dominant_row(layers)):
        return torch.float64
    return torch.float32


def _row_terms(c: Tensor, scale: Tensor) -> Tensor:
    return row_terms(torch.linalg.vector_norm(c, dim=1).square_(), scale[:, 0])


def _products(first: Tensor, second: Tensor) -> Tensor:
    out = first.new_empty(first.shape[1], second.shape[1])
    if first is not second:
        return torch.mm(first.T, second, out=out)  # With `out`, autocast leaves it alone.
    lower_gram(out, first.T)
    mirror(out)
    return out


def _moved(block: Tensor, down: _Move, across: _Move) -> Tensor:
    down.apply(block)
    across.apply(block.T)
    return block


def _sums(block: Tensor) -> _Sums:
    norm = torch.linalg.vector_norm(block[:-ROW_TERMS, :-ROW_TERMS]).item()
    return norm**2, block[-ROW_TERMS:, -ROW_TERMS:].tolist()
