"""What a backend is asked to do, and the interface that it offers."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from simreg_kernels.measures import Measure
from simreg_kernels.peers import Peers

Route = Literal["auto", "tiles", "moments"]


class Job(NamedTuple):
    """One call's options. Its layers agree in row count, widths and dtypes."""

    measure: Measure
    route: Route
    z_grad: bool
    h_grad: bool

    @property
    def grad_sides(self) -> tuple[int, ...]:
        """The sides that need a gradient: 0 is z, 1 is h."""
        return (0,) * self.z_grad + (1,) * self.h_grad

    def on_tiles(self, count: int, tile_limit: int) -> int:
        """1 if `count` rows take the RSM tile route, 0 if they take the moment route."""
        return at_most(count, tile_limit) if self.route == "auto" else int(self.route == "tiles")


class Backend(Protocol):
    def forward(
        self, zs: Sequence[Tensor], hs: Sequence[Tensor], mask: Tensor | None, job: Job
    ) -> tuple[Tensor, list[Tensor]]:
        """One value per layer, and the state that `backward` needs: 1-D tensors, written in full."""

    def forward_across_ranks(
        self, zs: Sequence[Tensor], hs: Sequence[Tensor], job: Job, peers: Peers
    ) -> tuple[Tensor, list[Tensor]]:
        """As `forward` on the moment route, for this rank's live rows and its peers' together."""

    def backward(
        self,
        grad: Tensor,
        zs: Sequence[Tensor],
        hs: Sequence[Tensor],
        mask: Tensor | None,
        state: Sequence[Tensor],
        job: Job,
    ) -> list[Tensor]:
        """Contiguous gradients: every layer of each side in `job.grad_sides`."""

    def state_sizes(
        self, zs: Sequence[Tensor], hs: Sequence[Tensor], mask: Tensor | None, job: Job
    ) -> list[tuple[int, torch.dtype]]:
        """The state's lengths and dtypes. It must not branch on the row count, which may be symbolic."""


def at_most(count: int, limit: int) -> int:
    """`count <= limit` as 1 or 0, for sizes that may be symbolic.

    A comparison would make torch.compile recompile on each side of it. So would `torch.sym_min` and
    `torch.sym_max`, once the graph is loaded from Inductor's cache.
    """
    return (2 * limit + 1) // (count + limit + 1)


def larger(first: int, second: int) -> int:
    """The greater of two sizes, without a comparison."""
    return first + (second - first) * at_most(first, second)


def value_dtype(z: Tensor, h: Tensor) -> torch.dtype:
    return torch.float64 if torch.float64 in (z.dtype, h.dtype) else torch.float32
