"""Where things lie in the buffers that the kernels share, for the host and for the device.

`order` (int32, only with a mask) holds the live count, then every row's index, live rows first. A row's
position in it is its slot, so live slots are dense and whole tiles of masked rows are never multiplied.

`packed` (float16) holds centred rows of z and h side by side, each padded with zeros to whole tiles. For
float32 input a low part follows, `to_low` entries on, with what the high part rounded away.

`stats` (float32) holds, per layer: three vectors over slots for each side, the mean row, the gradient's
bias row, and a few scalars for each side.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from simreg_kernels.backends import Options, at_most, larger

# Kernels import these constants by name: Triton's cache does not see a change to `layout.TILE`.
TILE = tl.constexpr(128)
# A chunk of packed rows has this many, or more if they are narrow. It bounds the working memory.
_MIN_CHUNK_ROWS = 8192
_CHUNK_ELEMENTS = 8192 * 1536

# Packed rows have entries of at most 2, and factors of at most 1: both then top out at 2**15 in float16.
ROW_GAIN = tl.constexpr(2.0**14)
FACTOR_GAIN = tl.constexpr(2.0**15)
UNDO_PRODUCT_GAIN = tl.constexpr(2.0**-28)

# Vectors over slots. `rows.py` defines them.
SCALE = tl.constexpr(0)
SQ_NORM = tl.constexpr(1)
EFFECT = tl.constexpr(2)

# Scalars. `correlate.py` defines all but the first and the last.
SHARED_SCALE = tl.constexpr(0)  # The power of two that scales every row, for CKA.
MEAN_EFFECT = tl.constexpr(1)
SHIFT = tl.constexpr(2)
KEPT_MEAN = tl.constexpr(3)
ALPHA = tl.constexpr(4)
BETA = tl.constexpr(5)
BOUND = tl.constexpr(6)
BATCH_COUNT = tl.constexpr(7)  # The live rows of all ranks together.


class Sizes(NamedTuple):
    """The route, padding and buffer sizes of one call. Nothing here branches on the row count."""

    layers: int
    rows: int
    slots: int  # The rows, padded to whole tiles.
    padded: tuple[int, int]  # The widths of z and h, padded to whole tiles.
    joint: int  # Their sum.
    parts: int  # 2 where values are split into a high and a low part.
    on_tiles: int
    chunk: int  # Slots packed at a time.
    keeps_packed: int  # 1 if one chunk holds every row, so that the backward need not pack them again.

    @property
    def packed_size(self) -> int:
        return self.layers * self.parts * self.chunk * self.joint

    def factor_size(self, side: int) -> int:
        """What the forward saves for one side's gradient. The tile route recomputes its factor."""
        return (1 - self.on_tiles) * self.layers * self.parts * self.joint * self.padded[side]

    def state_sizes(self, options: Options, masked: bool) -> list[tuple[int, torch.dtype]]:
        """`stats`; the factors and any kept rows; and `order` if there is a mask."""
        operands = self.keeps_packed * self.packed_size + sum(self.factor_size(s) for s in options.grad_sides)
        sizes = [(self.layers * stats_size(self.slots, self.joint), torch.float32), (operands, torch.float16)]
        return [*sizes, (self.rows + 1, torch.int32)] if masked else sizes


def tile_limit(joint: int) -> int:
    """The row count at which both routes do as many multiplications, with a gradient for one side."""
    return 2 * joint // 3


def sizes_of(zs: Sequence[Tensor], hs: Sequence[Tensor], options: Options) -> Sizes:
    z, h = zs[0], hs[0]
    rows = z.shape[0]
    slots = whole_tiles(rows + at_most(rows, 0))
    padded = (whole_tiles(z.shape[1]), whole_tiles(h.shape[1]))
    joint = sum(padded)
    on_tiles = options.on_tiles(rows, tile_limit(joint))
    chunk_limit = whole_tiles(larger(_MIN_CHUNK_ROWS, _CHUNK_ELEMENTS // joint))
    keeps_packed = 1 - (1 - on_tiles) * (1 - at_most(rows, chunk_limit))
    chunk = keeps_packed * slots + (1 - keeps_packed) * chunk_limit
    parts = 2 if torch.float32 in (z.dtype, h.dtype) else 1
    return Sizes(len(zs), rows, slots, padded, joint, parts, on_tiles, chunk, keeps_packed)


def whole_tiles(size: int) -> int:
    return (size + TILE.value - 1) // TILE.value * TILE.value


def stats_size(slots: int, joint: int) -> int:
    return 6 * slots + 2 * joint + 16


class StatsViews(NamedTuple):
    """The host's view of `stats`. Each begins with a dimension for the layers."""

    scalars: Tensor  # (side, name)
    mean: Tensor  # (joint,)
    row_terms: Tensor  # (SQ_NORM and EFFECT of both sides, slot)

    @classmethod
    def of(cls, stats: Tensor, slots: int, joint: int) -> "StatsViews":
        lengths = [16, joint, joint + 2 * slots, 4 * slots]
        scalars, mean, _, row_terms = stats.view(-1, sum(lengths)).split(lengths, dim=1)
        return cls(scalars.unflatten(1, (2, 8)), mean, row_terms.unflatten(1, (4, slots)))


@triton.jit
def layer_stats(stats: tl.tensor, layer: tl.tensor, slots: tl.tensor, joint: tl.tensor) -> tl.tensor:
    return stats + layer.to(tl.int64) * (6 * slots.to(tl.int64) + 2 * joint + 16)


@triton.jit
def scalar_at(stats: tl.tensor, side: tl.tensor, name: tl.constexpr) -> tl.tensor:
    return stats + 8 * side + name


@triton.jit
def mean_at(stats: tl.tensor) -> tl.tensor:
    return stats + 16


@triton.jit
def bias_at(stats: tl.tensor, joint: tl.tensor) -> tl.tensor:
    return stats + 16 + joint


@triton.jit
def vector_at(
    stats: tl.tensor, side: tl.tensor, name: tl.constexpr, slots: tl.tensor, joint: tl.tensor
) -> tl.tensor:
    return stats + 16 + 2 * joint + slots.to(tl.int64) * (2 * name + side)


@triton.jit
def layer_at(buffer: tl.tensor, layer: tl.tensor, to_low: tl.tensor, SPLIT: tl.constexpr) -> tl.tensor:
    """A layer's high part in a float16 buffer whose parts have `to_low` (int64) entries each."""
    return buffer + to_low * layer * (2 if SPLIT else 1)


@triton.jit
def live_count(order: tl.tensor, rows: tl.tensor) -> tl.tensor:
    if order is not None:
        rows = tl.load(order)
    return rows


@triton.jit
def row_of(order: tl.tensor, slot: tl.tensor, inside: tl.tensor) -> tl.tensor:
    if order is not None:
        slot = tl.load(order + 1 + slot, inside, other=0)
    return slot.to(tl.int64)


@triton.jit
def pick(layers: tl.tuple, layer: tl.tensor) -> tl.tensor:
    """One of the pointers in a tuple argument. A table in memory would need a copy from the host."""
    chosen = layers[0]
    for index in tl.static_range(1, len(layers)):
        chosen = tl.where(layer == index, layers[index], chosen)
    return chosen


@triton.jit
def lower_tile(index: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The row and column of a tile, counting through a lower triangle row by row."""
    row = ((tl.sqrt(8.0 * index + 1.0) - 1.0) * 0.5).to(tl.int32)
    # The square root is approximate, so the guess can be off by one.
    row -= (row * (row + 1) // 2 > index).to(tl.int32)
    row += ((row + 1) * (row + 2) // 2 <= index).to(tl.int32)
    return row, index - row * (row + 1) // 2
