"""Checks what a caller passed, and flattens it to matrices of rows."""

from collections.abc import Sequence

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}: got {value!r}")


def as_rows(
    z: Tensor | Sequence[Tensor], h: Tensor | Sequence[Tensor], mask: Tensor | None
) -> tuple[list[Tensor], list[Tensor], Tensor | None]:
    """Each layer as an (n, d) matrix, and the mask as n booleans."""
    check_mask(mask)
    if isinstance(z, Tensor) and isinstance(h, Tensor):
        zs, hs = [z], [h]
    elif isinstance(z, (list, tuple)) and isinstance(h, (list, tuple)):
        zs, hs = list(z), list(h)
    else:
        raise TypeError(
            f"z and h must be two tensors or two lists of tensors, not {type(z).__name__} "
            f"and {type(h).__name__}"
        )
    if len(zs) != len(hs) or not zs:
        raise ValueError(f"z and h need the same number of layers, at least one: got {len(zs)} and {len(hs)}")

    for index, (z_layer, h_layer) in enumerate(zip(zs, hs, strict=True)):
        suffix = "" if isinstance(z, Tensor) else f"[{index}]"
        check_layer(f"z{suffix}", z_layer, zs[0], mask)
        check_layer(f"h{suffix}", h_layer, zs[0], mask)
        if z_layer.shape[:-1] != h_layer.shape[:-1]:
            raise ValueError(
                f"z{suffix} and h{suffix} must agree in every dimension but the last: "
                f"got {tuple(z_layer.shape)} and {tuple(h_layer.shape)}"
            )
    return [x.flatten(0, -2) for x in zs], [x.flatten(0, -2) for x in hs], flat_mask(mask)


def flat_mask(mask: Tensor | None) -> Tensor | None:
    return None if mask is None else mask.flatten().bool()


def check_mask(mask: Tensor | None) -> None:
    if mask is not None and not isinstance(mask, Tensor):
        raise TypeError(f"mask must be a tensor or None, not {type(mask).__name__}")
    if mask is not None and (mask.is_floating_point() or mask.is_complex()):
        # An additive attention mask marks live tokens with 0, so a guess could invert it.
        raise TypeError(f"mask must be boolean or integer (nonzero = live), not {mask.dtype}")


def check_layer(name: str, x: Tensor, first: Tensor, mask: Tensor | None) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(x).__name__}")
    if x.dtype not in FLOATS:
        raise TypeError(f"{name} must be float32, bfloat16, float16 or float64, not {x.dtype}")
    if x.ndim < 2 or x.shape[-1] == 0:
        raise ValueError(f"{name} must have shape (..., rows, width) with width > 0: got {tuple(x.shape)}")
    if x.device != first.device:
        raise ValueError(
            f"all layers must be on one device: {name} is on {x.device}, the first on {first.device}"
        )
    if mask is not None and mask.device != x.device:
        raise ValueError(f"mask is on {mask.device}, but {name} is on {x.device}")
    if mask is not None and mask.shape != x.shape[:-1]:
        raise ValueError(
            f"mask must have shape {tuple(x.shape[:-1])}, one per row of {name}: got {tuple(mask.shape)}"
        )
