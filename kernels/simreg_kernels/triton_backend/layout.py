"""Where things lie in the buffers that the kernels share, for the host and for the device.

`order` (int32, only with a mask) holds the live count, then every row's index, live rows first. A row's
position in it is its slot, so live slots are dense and whole tiles of masked rows are never multiplied.

`staged` (float16) holds centred rows of z and h side by side, each padded with zeros to whole tiles. For
float32 input a second plane holds what the first one rounded away.

`stats` (float32) holds, per layer: three vectors over slots for each side, the mean row, the gradient's
bias row, and a few scalars for each side.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

TILE = tl.constexpr(128)

# Staged rows have entries of at most 2, and factors of at most 1: both then top out at 2**15 in float16.
ROW_GAIN = tl.constexpr(2.0**14)
FACTOR_GAIN = tl.constexpr(2.0**15)
UNDO_PRODUCT_GAIN = tl.constexpr(2.0**-28)

# Vectors over slots.
SCALE = tl.constexpr(0)  # One over the row's length, for cosines.
RADIUS = tl.constexpr(1)  # The squared length of the centred row, as staged.
PULL = tl.constexpr(2)  # What the row adds to its row and column of the centred RSM, up to a constant.

# Scalars.
SHARED_SCALE = tl.constexpr(0)  # The power of two that scales every row, for CKA.
MEAN_PULL = tl.constexpr(1)
SHIFT = tl.constexpr(2)  # The constant that completes the pull.
LEVEL = tl.constexpr(3)  # The RSM's mean times the row count, where the measure divides by it.
OWN = tl.constexpr(4)  # The weight of this side's centred RSM in the value's derivative by its RSM.
OTHER = tl.constexpr(5)  # The weight of the other side's.
BOUND = tl.constexpr(6)  # No entry of the gradient's factor is larger.
BATCH_COUNT = tl.constexpr(7)  # The live rows of all ranks together.


def stats_size(slots: int, joint: int) -> int:
    return 6 * slots + 2 * joint + 16


class StatsViews(NamedTuple):
    """The host's view of `stats`. Each begins with a dimension for the layers."""

    scalars: Tensor  # (side, name)
    mean: Tensor  # (joint,)
    row_terms: Tensor  # (RADIUS and PULL of both sides, slot)

    @classmethod
    def of(cls, stats: Tensor, slots: int, joint: int) -> "StatsViews":
        parts = [16, joint, joint + 2 * slots, 4 * slots]
        scalars, mean, _, row_terms = stats.view(-1, sum(parts)).split(parts, dim=1)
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
def layer_planes(buffer: tl.tensor, layer: tl.tensor, plane: tl.tensor, SPLIT: tl.constexpr) -> tl.tensor:
    """A layer's first plane in a float16 buffer of planes with `plane` (int64) entries each."""
    return buffer + plane * layer * (2 if SPLIT else 1)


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
