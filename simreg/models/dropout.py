"""Dropout for a CPU, where torch draws each element's mask with a call of its own to a slow generator."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_LEVELS = 2**16


def dropout(values: Tensor, rate: float) -> Tensor:
    """The rate is rounded to 16 bits. The seed comes from torch, so a replay draws the same mask."""
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    if not dropped:
        return values
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = generator.random_raw(-(-values.numel() // 4)).view(np.uint16)[: values.numel()]
    mask = torch.from_numpy((draws >= dropped).astype(np.float32)).mul_(_LEVELS / (_LEVELS - dropped))
    return (values * mask.view(values.shape)).to(values.dtype)


def dropout_of(module: Any, values: Tensor) -> Tensor:
    """In place of `nn.Dropout.forward`."""
    return dropout(values, module.p) if module.training else values
