"""Launches the kernels, forward and backward, each once for all layers.

Block sizes are fixed, so nothing is tuned at run time. Integer arguments that follow the row count are
multiples of 128 or marked `do_not_specialize`, so a new count compiles nothing. The pipeline depth is
Triton's default for the target, which fits its shared memory.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from simreg_kernels.job import Job
from simreg_kernels.triton_backend.correlate import correlate
from simreg_kernels.triton_backend.gradient import apply_factor, finish_gradient
from simreg_kernels.triton_backend.layout import TILE
from simreg_kernels.triton_backend.moments import (
    MAX_PULL_SPLITS,
    add_moments,
    add_pulled_rows,
    moment_factor,
    square_moments,
)
from simreg_kernels.triton_backend.plan import Plan, make_plan
from simreg_kernels.triton_backend.stage import stage_rows
from simreg_kernels.triton_backend.survey import PEAK_COLUMNS, find_means, order_rows, survey_rows
from simreg_kernels.triton_backend.tiles import rsm_tiles

_TILE: int = TILE.value
_ROWS, _COLUMNS = 32, 128  # The block of the kernels that stream rows.
_SMALL_TILE = 64
_STRIPS = 4
_MIN_SPLIT_ROWS = 256
# Triton 3.9 warns unless the choice of fused multiply-add is stated.
_FOUR_WARPS = {"num_warps": 4, "enable_fp_fusion": True}
_EIGHT_WARPS = {**_FOUR_WARPS, "num_warps": 8}


class Sums(NamedTuple):
    """Each is laid out by layer, then by split of the rows."""

    moments: Tensor
    splits: int
    pulled: Tensor | None
    pull_splits: int


class Call:
    """One call's inputs, plan and state, with a method for each step."""

    def __init__(self, zs: Sequence[Tensor], hs: Sequence[Tensor], job: Job) -> None:
        self.zs, self.hs, self.job = zs, hs, job
        self.device = zs[0].device
        self.plan: Plan = make_plan(zs, hs, job)
        self.unit_rows, self.drops_diagonal = job.measure.unit_rows, job.measure.drops_diagonal
        self.split = self.plan.planes == 2
        self.depth = 64 // self.plan.planes  # Either way a pipeline stage takes 32 KiB.

    def forward(self, mask: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        plan = self.plan
        (stats_size, _), (operands_size, _), *_ = plan.state_sizes(self.job, masked=False)
        self.stats = torch.zeros(stats_size, dtype=torch.float32, device=self.device)
        self.order = None if mask is None else self._order_rows(mask)
        source = self._source()
        self._find_means(source)
        operands = self._empty(operands_size, torch.float16)
        staged, factors = self._unpack(operands)

        if plan.on_tiles:
            self._stage(source, staged, 0, note_terms=True)
            shares = self._empty(3 * plan.layers * _triangle(plan.slots // _SMALL_TILE))
            self._rsm_tiles(staged, shares, side=0, backward=False)
            values = self._correlate(shares, self.stats, plan.rows, plan.slots)
        else:
            values = self._moments(source, staged, factors)
        return values, [self.stats, operands] if self.order is None else [self.stats, operands, self.order]

    def backward(self, upstream: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        plan, sides = self.plan, self.job.grad_sides
        self.stats, self.order = state[0], state[2] if len(state) > 2 else None
        staged, factors = self._unpack(state[1])
        source = None if plan.keeps_staged else self._source()
        grads = [tuple(x.new_empty(x.shape) for x in (self.zs, self.hs)[side]) for side in sides]
        raw = self._empty(plan.layers * plan.chunk * max(plan.padded[side] for side in sides))
        for start in range(0, plan.slots, plan.chunk):
            if source is not None:
                self._stage(source, staged, start, note_terms=False)
            for side, factor, side_grads in zip(sides, factors, grads, strict=True):
                if plan.on_tiles:
                    factor = self._empty(plan.layers * plan.planes * plan.slots**2, torch.float16)
                    self._rsm_tiles(staged, factor, side, backward=True)
                self.apply_factor(staged, factor, raw, side, start)
                self._finish_gradient(side_grads, upstream, staged, raw, side, start)
        return [grad for side_grads in grads for grad in side_grads]

    def _empty(self, size: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(size, dtype=dtype, device=self.device)

    def _shared(self) -> tuple[object, ...]:
        """The arguments that most kernels take, in their order."""
        plan = self.plan
        return self.order, self.stats, plan.rows, plan.slots, plan.padded[0], plan.joint

    def _source(self) -> tuple[object, ...]:
        zs, hs = _one_stride(self.zs), _one_stride(self.hs)
        return zs, hs, zs[0].stride(0), hs[0].stride(0), zs[0].shape[1], hs[0].shape[1]

    def _unpack(self, operands: Tensor) -> tuple[Tensor, list[Tensor]]:
        plan = self.plan
        sizes = [plan.factor_size(side) for side in self.job.grad_sides]
        kept, *factors = operands.split_with_sizes([plan.keeps_staged * plan.staged_size, *sizes])
        return kept if plan.keeps_staged else self._empty(plan.staged_size, torch.float16), factors

    def _chunk_slots(self, start: int) -> int:
        return min(self.plan.chunk, self.plan.slots - start)

    def _order_rows(self, mask: Tensor) -> Tensor:
        order = self._empty(self.plan.rows + 1, torch.int32)
        order_rows[(1,)](mask.contiguous(), order, self.plan.rows, 2048, **_EIGHT_WARPS)
        return order

    def _find_means(self, source: tuple[object, ...]) -> None:
        plan, shared = self.plan, self._shared()
        blocks = plan.slots // _ROWS
        sums = self._empty(plan.layers * blocks * (plan.joint + PEAK_COLUMNS.value))
        survey_rows[blocks, plan.layers, 2](
            *source, sums, *shared, self.unit_rows, _ROWS, _COLUMNS, **_FOUR_WARPS
        )
        find_means[plan.joint // 64, plan.layers](sums, *shared, self.unit_rows, _ROWS, 64, 64, **_FOUR_WARPS)

    def _stage(self, source: tuple[object, ...], staged: Tensor, start: int, note_terms: bool) -> None:
        stage_rows[self._chunk_slots(start) // _ROWS, self.plan.layers, 2](
            *source, staged, start, self.plan.chunk, *self._shared(), note_terms,
            self.unit_rows, self.drops_diagonal, self.split, _ROWS, _COLUMNS, **_EIGHT_WARPS,
        )  # fmt: skip

    def _rsm_tiles(self, staged: Tensor, out: Tensor, side: int, backward: bool) -> None:
        rsm_tiles[_triangle(self.plan.slots // _SMALL_TILE), self.plan.layers](
            staged, out, side, *self._shared(),
            backward, self.drops_diagonal, self.split, _SMALL_TILE, self.depth, **_FOUR_WARPS,
        )  # fmt: skip

    def _add_up(self, source: tuple[object, ...], staged: Tensor, sides: Sequence[int]) -> Sums:
        """The sums over rows, with pulled rows for the columns of `sides`."""
        plan = self.plan
        splits = self.splits()
        moments = self._empty(plan.layers * splits * _triangle(plan.joint // _TILE) * _TILE**2)
        has_bias = sides and (self.unit_rows or self.drops_diagonal)
        pull_splits = max(1, min(MAX_PULL_SPLITS.value, plan.chunk // _MIN_SPLIT_ROWS))
        pulled = self._empty(plan.layers * pull_splits * 3 * plan.joint) if has_bias else None
        for start in range(0, plan.slots, plan.chunk):
            self._stage(source, staged, start, note_terms=True)
            self.add_moments(staged, moments, splits, start)
            if pulled is not None:
                add_pulled_rows[sum(plan.padded[side] for side in sides) // 64, pull_splits, plan.layers](
                    staged, pulled, sides[0] * plan.padded[0], start, plan.chunk,
                    self.order, self.stats, plan.rows, plan.slots, plan.joint, self.split, _ROWS, 64,
                    **_FOUR_WARPS,
                )  # fmt: skip
        return Sums(moments, splits, pulled, pull_splits)

    def _moments(self, source: tuple[object, ...], staged: Tensor, factors: Sequence[Tensor]) -> Tensor:
        plan, sides = self.plan, self.job.grad_sides
        moments, splits, pulled, pull_splits = self._add_up(source, staged, sides)
        tiles = _triangle(plan.joint // _TILE)
        shares = self._empty(3 * plan.layers * tiles * _STRIPS)
        square_moments[tiles * _STRIPS, plan.layers](
            moments, shares, splits, plan.padded[0], plan.joint, _STRIPS, **_FOUR_WARPS
        )
        values = self._correlate(shares, self.stats, plan.rows, plan.slots)
        for side, factor in zip(sides, factors, strict=True):
            moment_factor[plan.joint // _SMALL_TILE, plan.padded[side] // _SMALL_TILE, plan.layers](
                moments, pulled, factor, splits, pull_splits, side, plan.padded[side],
                self.stats, plan.slots, plan.padded[0], plan.joint, self.split, _SMALL_TILE, **_FOUR_WARPS,
            )  # fmt: skip
        return values

    def splits(self) -> int:
        """Enough splits of the rows for two programs on every multiprocessor."""
        plan = self.plan
        wanted = 2 * _multiprocessors(self.device) // (plan.layers * _triangle(plan.joint // _TILE))
        return max(1, min(wanted, plan.chunk // _MIN_SPLIT_ROWS))

    def add_moments(self, staged: Tensor, moments: Tensor, splits: int, start: int) -> None:
        plan = self.plan
        add_moments[_triangle(plan.joint // _TILE), splits, plan.layers](
            staged, moments, start, plan.chunk, self.order, plan.rows, plan.joint, self.split, self.depth,
            **_EIGHT_WARPS,
        )  # fmt: skip

    def _correlate(self, shares: Tensor, stats: Tensor, rows: int, slots: int) -> Tensor:
        plan = self.plan
        values = self._empty(plan.layers)
        correlate[(plan.layers,)](
            shares, values, len(shares) // (3 * plan.layers),
            self.order, stats, rows, slots, plan.padded[0], plan.joint, bool(plan.on_tiles),
            self.unit_rows, self.drops_diagonal, self.job.measure.min_rows, self.split, 2048, **_EIGHT_WARPS,
        )  # fmt: skip
        return values

    def apply_factor(self, staged: Tensor, factor: Tensor, raw: Tensor, side: int, start: int) -> None:
        plan = self.plan
        apply_factor[self._chunk_slots(start) * plan.padded[side] // _TILE**2, plan.layers](
            staged, factor, raw, side * plan.padded[0], plan.padded[side], start, plan.chunk,
            self.order, plan.rows, plan.joint, bool(plan.on_tiles), self.split, self.depth, **_EIGHT_WARPS,
        )  # fmt: skip

    def _finish_gradient(
        self, grads: tuple[Tensor, ...], upstream: Tensor, staged: Tensor, raw: Tensor, side: int, start: int
    ) -> None:
        plan = self.plan
        finish_gradient[self._chunk_slots(start) // _ROWS, plan.layers](
            grads, grads[0].shape[1], upstream, upstream.stride(0), staged, raw, side, plan.padded[side],
            start, plan.chunk, *self._shared(), bool(plan.on_tiles), self.unit_rows, self.drops_diagonal,
            self.split, _ROWS, _COLUMNS, **_EIGHT_WARPS,
        )  # fmt: skip


def _triangle(size: int) -> int:
    return size * (size + 1) // 2


def _one_stride(layers: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The layers with adjacent columns and one row stride, copied only if they lack those."""
    stride = (layers[0].stride(0), 1)
    if all(x.stride() == stride for x in layers):
        return tuple(layers)
    return tuple(x.contiguous() for x in layers)


@cache
def _multiprocessors(device: torch.device) -> int:
    # The interpreter gets a small GPU's worth, so that it splits rows too.
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 8
