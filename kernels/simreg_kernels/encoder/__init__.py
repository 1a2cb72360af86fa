"""The parts of an encoder layer that are not linear, on packed rows, each forward and backward.

`fused` has the Triton kernels and `twins` the same functions in torch. A tensor may be dual: it then has
twice the rows, the values and below them their tangents, written x' in formulas and dx in code. A backward
pass then takes the adjoints of both, A over B. It may overwrite what it is given.
"""

from typing import NamedTuple

from torch import Tensor

# Every kernel's blocks divide this many rows.
ROW_MULTIPLE = 128
# Each head of attention draws at its own site, so far from the last one's.
SITES_PER_HEAD = 4096


class Site(NamedTuple):
    """A place in a model, on one batch.

    Its dropout mask is a hash of (seed, number, row, column), so that any pass can draw it again.
    """

    rows: int
    # One int32 on the device, so that a CUDA graph draws new masks.
    seed: Tensor
    number: int
    rate: float


class Sight(NamedTuple):
    """Row i attends to the rows first[i] <= j < last[i], and each of those attends to it."""

    first: Tensor
    last: Tensor
    heads: int
    scale: float
    # Whether a row sees some hundreds of others, which larger blocks suit.
    is_wide: bool


class Added(NamedTuple):
    """What attention adds to its scores: by_query[head, i, δ] + by_key[head, j, δ].

    Each has a row for every row of the queries, tangents included, and 2 · reach columns.
    δ is reach + i - j, and greater distances take the first or the last column.
    """

    by_query: Tensor | None = None
    by_key: Tensor | None = None

    @property
    def reach(self) -> int:
        return next((each.shape[2] // 2 for each in self if each is not None), 0)
