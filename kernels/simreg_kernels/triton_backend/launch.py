"""Launches the kernels, forward and backward, each once for all layers.

Block sizes are fixed, so nothing is tuned at run time. Integer arguments that follow the row count are
multiples of 128 or marked `do_not_specialize`, so a new count compiles nothing. The products' pipeline depth
is Triton's default for the target, which fits its shared memory.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from simreg_kernels.backends import Options
from simreg_kernels.triton_backend import moments as moment_kernels
from simreg_kernels.triton_backend.correlate import correlate
from simreg_kernels.triton_backend.gradient import apply_factor, finish_gradient
from simreg_kernels.triton_backend.launcher import launcher_for
from simreg_kernels.triton_backend.layout import TILE, Sizes, sizes_of
from simreg_kernels.triton_backend.rows import PEAK_COLUMNS, find_means, order_rows, pack_rows, sum_rows
from simreg_kernels.triton_backend.tiles import rsm_tiles

_TILE: int = TILE.value
_SMALL_TILE = 64
_STRIPS = 4
_MIN_SPLIT_ROWS = 256
# The fastest blocks on an H100. Sums down the columns take one warp, which needs no shared memory for them.
_SUM = {"ROWS": 16, "COLUMNS": 128, "num_warps": 1}
_MEANS = {"BLOCKS": 256, "COLUMNS": 32, "num_warps": 4}
_PACK = {"ROWS": 32, "COLUMNS": 128, "num_warps": 8}
_BIAS = {"ROWS": 16, "COLUMNS": 64, "STAGES": 5, "num_warps": 1}
_FINISH_ENTRIES, _FINISH_COLUMNS = 4096, 1024

Arguments = dict[str, object]


class Sums(NamedTuple):
    """Each is laid out by layer, then by split of the rows."""

    moments: Tensor
    splits: int
    bias_sums: Tensor | None
    bias_splits: int


class Call:
    """One call's inputs, sizes and state, with a method for each step."""

    def __init__(self, zs: Sequence[Tensor], hs: Sequence[Tensor], options: Options) -> None:
        self.zs, self.hs, self.options = zs, hs, options
        self.device = zs[0].device
        self.sizes: Sizes = sizes_of(zs, hs, options)
        self.unit_rows, self.drops_diagonal = options.measure.unit_rows, options.measure.drops_diagonal
        self.split = self.sizes.parts == 2
        self.flags = {"UNIT_ROWS": self.unit_rows, "DROP_DIAGONAL": self.drops_diagonal, "SPLIT": self.split}
        self.depth = 64 // self.sizes.parts  # Either way a step of the pipeline takes 32 KiB.

    def forward(self, mask: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        sizes = self.sizes
        self.begin("forward", *([] if mask is None else [mask]))
        (stats_size, _), (operands_size, _), *_ = sizes.state_sizes(self.options, masked=False)
        self.stats = torch.zeros(stats_size, dtype=torch.float32, device=self.device)
        self.order = None if mask is None else self._order_rows(mask)
        source = self._source()
        self._find_means(source)
        operands = self._empty(operands_size, torch.float16)
        packed, factors = self._split_operands(operands)

        if sizes.on_tiles:
            self._pack(source, packed, 0, store_terms=True)
            partials = self._empty(3 * sizes.layers * _triangle(sizes.slots // _SMALL_TILE))
            self._rsm_tiles(packed, partials, side=0, backward=False)
            values = self._correlate(partials, self.stats, sizes.rows, sizes.slots)
        else:
            values = self._moments(source, packed, factors)
        return values, [self.stats, operands] if self.order is None else [self.stats, operands, self.order]

    def backward(self, upstream: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        sizes, sides = self.sizes, self.options.grad_sides
        self.begin("backward", upstream, *state)
        self.stats, self.order = state[0], state[2] if len(state) > 2 else None
        packed, factors = self._split_operands(state[1])
        source = None if sizes.keeps_packed else self._source()
        grads = [tuple(x.new_empty(x.shape) for x in (self.zs, self.hs)[side]) for side in sides]
        raw = self._empty(sizes.layers * sizes.chunk * max(sizes.padded[side] for side in sides))
        for start in range(0, sizes.slots, sizes.chunk):
            if source is not None:
                self._pack(source, packed, start, store_terms=False)
            for side, factor, side_grads in zip(sides, factors, grads, strict=True):
                if sizes.on_tiles:
                    factor = self._empty(sizes.layers * sizes.parts * sizes.slots**2, torch.float16)
                    self._rsm_tiles(packed, factor, side, backward=True)
                self.apply_factor(packed, factor, raw, side, start)
                self._finish_gradient(side_grads, upstream, packed, raw, side, start)
        return [grad for side_grads in grads for grad in side_grads]

    def _empty(self, size: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(size, dtype=dtype, device=self.device)

    def begin(self, name: str, *given: Tensor) -> None:
        """Starts a pass, which reads `given` and the layers. Of the row count only its bit width matters."""
        plan = type(self), name, self.options, self.sizes._replace(rows=self.sizes.rows >> 31)
        self._launch = launcher_for(self.device, plan, (*self.zs, *self.hs, *given))

    def _shared(self) -> Arguments:
        """The arguments that most kernels take."""
        sizes = self.sizes
        shape = {"rows": sizes.rows, "slots": sizes.slots, "z_padded": sizes.padded[0], "joint": sizes.joint}
        return {"order": self.order, "stats": self.stats, **shape}

    def _source(self) -> Arguments:
        zs, hs = _one_stride(self.zs), _one_stride(self.hs)
        widths = {"z_width": zs[0].shape[1], "h_width": hs[0].shape[1]}
        return {"zs": zs, "hs": hs, "z_stride": zs[0].stride(0), "h_stride": hs[0].stride(0), **widths}

    def _split_operands(self, operands: Tensor) -> tuple[Tensor, list[Tensor]]:
        sizes = self.sizes
        lengths = [sizes.factor_size(side) for side in self.options.grad_sides]
        kept, *factors = operands.split_with_sizes([sizes.keeps_packed * sizes.packed_size, *lengths])
        return kept if sizes.keeps_packed else self._empty(sizes.packed_size, torch.float16), factors

    def _chunk_slots(self, start: int) -> int:
        return min(self.sizes.chunk, self.sizes.slots - start)

    def _order_rows(self, mask: Tensor) -> Tensor:
        order = self._empty(self.sizes.rows + 1, torch.int32)
        self._launch(
            order_rows, 1, mask=mask.contiguous(), order=order, rows=self.sizes.rows, BLOCK=2048, num_warps=8
        )
        return order

    def _find_means(self, source: Arguments) -> None:
        sizes = self.sizes
        blocks = sizes.slots // _SUM["ROWS"]
        sums = self._empty(sizes.layers * blocks * (sizes.joint + PEAK_COLUMNS.value))
        shared = {**self._shared(), "block_sums": sums, "UNIT_ROWS": self.unit_rows}
        self._launch(sum_rows, blocks, sizes.layers, 2, **source, **shared, **_SUM)
        self._launch(
            find_means, sizes.joint // _MEANS["COLUMNS"], sizes.layers, **shared, ROWS=_SUM["ROWS"], **_MEANS
        )

    def _pack(self, source: Arguments, packed: Tensor, start: int, store_terms: bool) -> None:
        self._launch(
            pack_rows, self._chunk_slots(start) // _PACK["ROWS"], self.sizes.layers, 2,
            **source, packed=packed, start=start, chunk=self.sizes.chunk, store_terms=int(store_terms),
            **self._shared(), **self.flags, **_PACK,
        )  # fmt: skip

    def _rsm_tiles(self, packed: Tensor, out: Tensor, side: int, backward: bool) -> None:
        self._launch(
            rsm_tiles, _triangle(self.sizes.slots // _SMALL_TILE), self.sizes.layers,
            packed=packed, out=out, side=side, **self._shared(), BACKWARD=backward, SIZE=_SMALL_TILE,
            DROP_DIAGONAL=self.drops_diagonal, SPLIT=self.split, DEPTH=self.depth, num_warps=4,
        )  # fmt: skip

    def _add_up(self, source: Arguments, packed: Tensor, sides: Sequence[int]) -> Sums:
        """The sums over rows, with the bias's for the columns of `sides`."""
        sizes = self.sizes
        splits = self.splits()
        moments = self._empty(sizes.layers * splits * _triangle(sizes.joint // _TILE) * _TILE**2)
        has_bias = sides and (self.unit_rows or self.drops_diagonal)
        bias_splits = max(1, min(moment_kernels.MAX_BIAS_SPLITS.value, sizes.chunk // _MIN_SPLIT_ROWS))
        bias_sums = self._empty(sizes.layers * bias_splits * 3 * sizes.joint) if has_bias else None
        for start in range(0, sizes.slots, sizes.chunk):
            self._pack(source, packed, start, store_terms=True)
            self.add_moments(packed, moments, splits, start)
            if bias_sums is not None:
                columns = sum(sizes.padded[side] for side in sides)
                self._launch(
                    moment_kernels.add_bias_sums, columns // _BIAS["COLUMNS"], bias_splits, sizes.layers,
                    packed=packed, bias_sums=bias_sums, first_column=sides[0] * sizes.padded[0], start=start,
                    chunk=sizes.chunk, order=self.order, stats=self.stats, rows=sizes.rows, slots=sizes.slots,
                    joint=sizes.joint, SPLIT=self.split, **_BIAS,
                )  # fmt: skip
        return Sums(moments, splits, bias_sums, bias_splits)

    def _moments(self, source: Arguments, packed: Tensor, factors: Sequence[Tensor]) -> Tensor:
        sizes, sides = self.sizes, self.options.grad_sides
        moments, splits, bias_sums, bias_splits = self._add_up(source, packed, sides)
        tiles = _triangle(sizes.joint // _TILE)
        partials = self._empty(3 * sizes.layers * tiles * _STRIPS)
        shared = {"moments": moments, "splits": splits, "z_padded": sizes.padded[0], "joint": sizes.joint}
        self._launch(
            moment_kernels.square_moments, tiles * _STRIPS, sizes.layers,
            **shared, partials=partials, STRIPS=_STRIPS, num_warps=4,
        )  # fmt: skip
        values = self._correlate(partials, self.stats, sizes.rows, sizes.slots)
        for side, factor in zip(sides, factors, strict=True):
            padded = sizes.padded[side]
            self._launch(
                moment_kernels.moment_factor, sizes.joint // _SMALL_TILE, padded // _SMALL_TILE, sizes.layers,
                **shared, bias_sums=bias_sums, bias_splits=bias_splits, factor=factor, side=side,
                padded=padded, stats=self.stats, slots=sizes.slots, SPLIT=self.split, SIZE=_SMALL_TILE,
                num_warps=4,
            )  # fmt: skip
        return values

    def splits(self) -> int:
        """Enough splits of the rows for two programs on every multiprocessor."""
        sizes = self.sizes
        wanted = 2 * _multiprocessors(self.device) // (sizes.layers * _triangle(sizes.joint // _TILE))
        return max(1, min(wanted, sizes.chunk // _MIN_SPLIT_ROWS))

    def add_moments(self, packed: Tensor, moments: Tensor, splits: int, start: int) -> None:
        sizes = self.sizes
        self._launch(
            moment_kernels.add_moments, _triangle(sizes.joint // _TILE), splits, sizes.layers,
            packed=packed, moments=moments, start=start, chunk=sizes.chunk, order=self.order,
            rows=sizes.rows, joint=sizes.joint, SPLIT=self.split, DEPTH=self.depth, num_warps=8,
        )  # fmt: skip

    def _correlate(self, partials: Tensor, stats: Tensor, rows: int, slots: int) -> Tensor:
        sizes = self.sizes
        values = self._empty(sizes.layers)
        self._launch(
            correlate, sizes.layers,
            partials=partials, values=values, partial_count=partials.numel() // (3 * sizes.layers),
            order=self.order, stats=stats, rows=rows, slots=slots, z_padded=sizes.padded[0],
            joint=sizes.joint, ON_TILES=bool(sizes.on_tiles), MIN_ROWS=self.options.measure.min_rows,
            **self.flags, BLOCK=2048, num_warps=8,
        )  # fmt: skip
        return values

    def apply_factor(self, packed: Tensor, factor: Tensor, raw: Tensor, side: int, start: int) -> None:
        sizes = self.sizes
        self._launch(
            apply_factor, self._chunk_slots(start) * sizes.padded[side] // _TILE**2, sizes.layers,
            packed=packed, factor=factor, raw=raw, first_column=side * sizes.padded[0],
            padded=sizes.padded[side], start=start, chunk=sizes.chunk, order=self.order, rows=sizes.rows,
            joint=sizes.joint, ON_TILES=bool(sizes.on_tiles), SPLIT=self.split, DEPTH=self.depth,
            num_warps=8,
        )  # fmt: skip

    def _finish_gradient(
        self, grads: tuple[Tensor, ...], upstream: Tensor, packed: Tensor, raw: Tensor, side: int, start: int
    ) -> None:
        sizes, padded = self.sizes, self.sizes.padded[side]
        columns = min(1 << (padded - 1).bit_length(), _FINISH_COLUMNS)
        rows = _FINISH_ENTRIES // columns
        self._launch(
            finish_gradient, self._chunk_slots(start) // rows, sizes.layers,
            grads=grads, width=grads[0].shape[1], upstream=upstream, upstream_stride=upstream.stride(0),
            packed=packed, raw=raw, side=side, padded=padded, start=start, chunk=sizes.chunk,
            **self._shared(), ON_TILES=bool(sizes.on_tiles), **self.flags, ROWS=rows, COLUMNS=columns,
            BLOCKS=-(-padded // columns), num_warps=4,
        )  # fmt: skip


def _triangle(size: int) -> int:
    return size * (size + 1) // 2


def _one_stride(layers: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The layers with adjacent columns and one row stride, copied only if they lack those."""
    stride = (layers[0].stride(0), 1)
    if all(x.stride() == stride for x in layers):
        return tuple(layers)
    # `contiguous` leaves the strides of a tensor of 0 or 1 rows, or of 1 column, and Triton compiles a 1 in.
    whole = (layers[0].shape[1], 1)
    return tuple(x if x.stride() == whole else x.new_empty(x.shape).copy_(x) for x in layers)


@cache
def _multiprocessors(device: torch.device) -> int:
    # The interpreter gets a small GPU's worth, so that it splits rows too.
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 8
