"""What a backend is asked and what it offers, and the choice between the two fused ones."""

import warnings
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from simreg_kernels.inputs import check_choice
from simreg_kernels.measures import Measure
from simreg_kernels.peers import Peers

BACKENDS = ("auto", "triton", "torch", "reference")
Route = Literal["auto", "tiles", "moments"]


class Options(NamedTuple):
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
        self, zs: Sequence[Tensor], hs: Sequence[Tensor], mask: Tensor | None, options: Options
    ) -> tuple[Tensor, list[Tensor]]:
        """One value per layer, and the state that `backward` needs: 1-D tensors, written in full."""

    def forward_across_ranks(
        self, zs: Sequence[Tensor], hs: Sequence[Tensor], options: Options, peers: Peers
    ) -> tuple[Tensor, list[Tensor]]:
        """As `forward` on the moment route, for this rank's live rows and its peers' together."""

    def backward(
        self,
        grad: Tensor,
        zs: Sequence[Tensor],
        hs: Sequence[Tensor],
        mask: Tensor | None,
        state: Sequence[Tensor],
        options: Options,
    ) -> list[Tensor]:
        """Contiguous gradients: every layer of each side in `options.grad_sides`."""

    def has_lost_digits(
        self, zs: Sequence[Tensor], hs: Sequence[Tensor], state: Sequence[Tensor], options: Options
    ) -> Tensor | None:
        """On the device: whether a row was too long for unbiased CKA. None where none can be."""

    def state_sizes(
        self, zs: Sequence[Tensor], hs: Sequence[Tensor], mask: Tensor | None, options: Options
    ) -> list[tuple[int, torch.dtype]]:
        """The state's lengths and dtypes. It must not branch on the row count, which may be symbolic."""


def check_backend(name: str) -> None:
    check_choice("backend", name, BACKENDS)


@cache
def fused_backend(name: str, device: torch.device, precision: torch.dtype) -> Backend:
    """The module behind `name`. Triton is imported only if it is chosen."""
    if name == "auto":
        suits_triton = precision != torch.float64 and _triton_supports(device) and find_spec("triton")
        name = "triton" if suits_triton and _triton_can_launch() else "torch"
    elif name == "triton" and find_spec("triton") is None:
        raise ImportError("backend='triton' needs the triton package: install it, or use backend='auto'")
    elif name == "triton" and precision == torch.float64:
        raise TypeError("backend='triton' does not take float64: use float32, or backend='torch'")
    return import_module(f"simreg_kernels.{name}_backend")


def encoder_kernels(name: str, device: torch.device, dtype: torch.dtype) -> ModuleType:
    """The encoder's fused kernels wherever the similarity takes Triton's, and otherwise their twins."""
    backend = fused_backend("torch" if name == "reference" else name, device, dtype)
    is_triton = backend is not fused_backend("torch", device, dtype)
    return import_module(f"simreg_kernels.encoder.{'fused' if is_triton else 'twins'}")


def _triton_can_launch() -> bool:
    """Triton's driver compiles a C module as it starts, with the tools that its launchers need."""
    try:
        import_module("triton").runtime.driver.active.get_current_device()
    except Exception as error:
        warnings.warn(
            f"Triton cannot start ({error}), so the similarity runs on the slower torch backend. "
            "Install gcc and Python's headers, such as python3-dev, or set CC.",
            stacklevel=1,
        )
        return False
    return True


def _triton_supports(device: torch.device) -> bool:
    """NVIDIA from compute capability 8. ROCm reports its gfx generation there, 9 or later."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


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
