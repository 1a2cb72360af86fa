"""The shapes that are measured, and their inputs."""

from typing import NamedTuple

import torch
from torch import Tensor


class Case(NamedTuple):
    tokens: int
    widths: tuple[int, int] = (768, 768)
    layers: int = 1
    masked: bool = False  # Half the tokens.
    measure: str = "coscor"

    @property
    def live(self) -> int:
        return self.tokens // 2 if self.masked else self.tokens

    @property
    def name(self) -> str:
        widths = " and ".join(f"{width:,}" for width in dict.fromkeys(self.widths))
        notes = [f"{self.layers} layers"] * (self.layers > 1) + ["half masked"] * self.masked
        return ", ".join(
            [f"{'CosCor' if self.measure == 'coscor' else 'CKA'} {self.tokens:,} × {widths}", *notes]
        )

    def least_flops(self) -> int:
        """Forward plus backward on the cheaper exact route, with symmetry used in full."""
        joint = sum(self.widths)
        return self.layers * self.live * min(self.live, joint) * (joint + 2 * self.widths[0])

    def least_bytes(self, dtype: torch.dtype) -> int:
        """Live rows read once, and the gradient written once."""
        return self.layers * dtype.itemsize * (self.live * sum(self.widths) + self.tokens * self.widths[0])


TOKEN_SWEEP = [Case(tokens) for tokens in (64, 512, 2560, 8192, 81920, 131072)]
GPU_TARGET = Case(8192, layers=3)
CPU_CASES = [
    *TOKEN_SWEEP[:-1],
    *(Case(tokens, (128, 128)) for tokens in (64, 2560, 131072)),
    *(Case(tokens, (4096, 4096)) for tokens in (64, 2560)),
    Case(2560, (128, 768)),
    Case(2560, layers=3),
    Case(512, layers=5),
    Case(64, layers=5),
    Case(64, layers=13),
    Case(5120, masked=True),
    *(Case(tokens, measure="cka") for tokens in (64, 2560)),
]
GPU_CASES = [
    GPU_TARGET,
    *CPU_CASES,
    TOKEN_SWEEP[-1],
    Case(8192, layers=13),
    Case(8192, measure="cka"),
    Case(131072, (4096, 4096)),
]


def inputs(case: Case, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor | None]:
    """Stacked layers of z and h, which are noisy views of the same rows with a mean, and the mask."""
    generator = torch.Generator(device).manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(*shape, generator=generator, device=device)

    source = normal(case.layers, case.tokens, 32)
    z, h = (
        normal(case.layers, case.tokens, width)
        .baddbmm_(source, normal(case.layers, 32, width), alpha=0.1)
        .add_(normal(width), alpha=0.7)
        .to(dtype)
        for width in case.widths
    )
    # Sentences of 128 tokens, of which the second half is padding.
    return z, h, torch.arange(case.tokens, device=device) % 128 < 64 if case.masked else None
