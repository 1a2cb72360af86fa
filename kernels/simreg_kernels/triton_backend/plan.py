"""The route, padding and buffer sizes of one call. Nothing here branches on the row count."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from simreg_kernels.job import Job, at_most, larger
from simreg_kernels.triton_backend.layout import TILE, stats_size

# A chunk of staged rows has this many, or more if they are narrow. It bounds the working memory.
_MIN_CHUNK_ROWS = 8192
_CHUNK_ELEMENTS = 8192 * 1536
_TILE: int = TILE.value


class Plan(NamedTuple):
    layers: int
    rows: int
    slots: int  # The rows, padded to whole tiles.
    padded: tuple[int, int]  # The widths of z and h, padded to whole tiles.
    joint: int  # Their sum.
    planes: int
    on_tiles: int
    chunk: int  # Slots staged at a time.
    keeps_staged: int  # 1 if one chunk holds every row, so that the backward need not stage them again.

    @property
    def staged_size(self) -> int:
        return self.layers * self.planes * self.chunk * self.joint

    def factor_size(self, side: int) -> int:
        """What the forward saves for one side's gradient. The tile route recomputes its factor."""
        return (1 - self.on_tiles) * self.layers * self.planes * self.joint * self.padded[side]

    def state_sizes(self, job: Job, masked: bool) -> list[tuple[int, torch.dtype]]:
        """`stats`; the factors and any kept rows; and `order` if there is a mask."""
        operands = self.keeps_staged * self.staged_size + sum(self.factor_size(s) for s in job.grad_sides)
        sizes = [(self.layers * stats_size(self.slots, self.joint), torch.float32), (operands, torch.float16)]
        return [*sizes, (self.rows + 1, torch.int32)] if masked else sizes


def tile_limit(joint: int) -> int:
    """The row count at which both routes do as many multiplications, with a gradient for one side."""
    return 2 * joint // 3


def make_plan(zs: Sequence[Tensor], hs: Sequence[Tensor], job: Job) -> Plan:
    z, h = zs[0], hs[0]
    rows = z.shape[0]
    slots = whole_tiles(rows + at_most(rows, 0))
    padded = (whole_tiles(z.shape[1]), whole_tiles(h.shape[1]))
    joint = sum(padded)
    on_tiles = job.on_tiles(rows, tile_limit(joint))
    chunk_limit = whole_tiles(larger(_MIN_CHUNK_ROWS, _CHUNK_ELEMENTS // joint))
    keeps_staged = 1 - (1 - on_tiles) * (1 - at_most(rows, chunk_limit))
    chunk = keeps_staged * slots + (1 - keeps_staged) * chunk_limit
    planes = 2 if torch.float32 in (z.dtype, h.dtype) else 1
    return Plan(len(zs), rows, slots, padded, joint, planes, on_tiles, chunk, keeps_staged)


def whole_tiles(size: int) -> int:
    return (size + _TILE - 1) // _TILE * _TILE
