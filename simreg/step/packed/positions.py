"""How positions enter attention. Each way is linear in the queries and keys, and so suits tangents too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simreg.step.packed.batch import Unsupported
from simreg_kernels.encoder import Added
from simreg_kernels.peers import send

# Runs modules on an input, or on the whole table if the first is an embedding and the input None.
Through = Callable[[Sequence[Any], Tensor | None], Tensor]
_FARTHEST = 2**15


@dataclass(frozen=True, eq=False)
class Rotary:
    frequencies: Tensor
    scaling: float

    def angles(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Their cosines and sines."""
        angles = positions[:, None] * self.frequencies.float()
        return angles.cos() * self.scaling, angles.sin() * self.scaling


class Buckets(NamedTuple):
    """For each distance i - j from -reach to reach - 1, its row of a model's table.

    One-hot, since the backward pass of a product is deterministic and that of an index is not.
    """

    choices: Tensor

    @classmethod
    def of(cls, bucket_at: Callable[[Tensor], Tensor], table: nn.Embedding) -> Self:
        distances = torch.arange(-_FARTHEST, _FARTHEST)
        buckets = bucket_at(distances).long()
        changes = distances[1:][buckets[1:] != buckets[:-1]]
        reach = -(-int(torch.maximum(changes + 1, 1 - changes).max()) // 16) * 16
        if reach >= _FARTHEST:
            raise Unsupported("has relative positions that tell too many distances apart")
        choices = F.one_hot(buckets[_FARTHEST - reach : _FARTHEST + reach], table.num_embeddings)
        return cls(send(choices.float(), table.weight.device))

    @property
    def reach(self) -> int:
        return len(self.choices) // 2

    def by_distance(self, table: Tensor, span: int) -> Tensor:
        far = max(self.reach - span, 0)
        return self.choices[far : len(self.choices) - far].to(table.dtype) @ table


@dataclass(frozen=True)
class Relative:
    """Scores that depend on the distance. Without projections the table holds them, one for each head."""

    buckets: Buckets
    # An embedding, and what follows it.
    table: Sequence[nn.Module]
    # What makes of the table the keys that meet the queries, and the queries that meet the keys.
    projections: tuple[nn.Linear | None, nn.Linear | None] = (None, None)

    @property
    def modules(self) -> list[nn.Module]:
        return [*self.table, *filter(None, self.projections)]

    def scores(self, through: Through, q: Tensor, k: Tensor, rows: int, span: int, scale: float) -> Added:
        """`q` and `k` are (heads, rows and any tangents, head size)."""
        table = self.buckets.by_distance(through(self.table, None), span)
        if not any(self.projections):
            return Added(F.pad(table.T[:, None].to(q.dtype).repeat(1, rows, 1), (0, 0, 0, q.shape[1] - rows)))

        def meeting(x: Tensor, projection: nn.Linear) -> Tensor:
            others = (scale * through([projection], table)).to(x.dtype)
            return x @ others.unflatten(1, (len(x), -1)).permute(1, 2, 0)

        return Added(
            *(meeting(x, each) if each else None for x, each in zip((q, k), self.projections, strict=True))
        )
