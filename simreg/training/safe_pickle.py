"""Reads DeepSpeed's checkpoints, which are pickles, without running what a pickle may ask for."""

from pickle import UnpicklingError
from typing import Any

import torch

from simreg.errors import InputError


def load_without_code(path: str, map_location: Any = None) -> Any:
    from deepspeed.runtime.fp16 import loss_scaler
    from deepspeed.runtime.zero.config import ZeroStageEnum
    from deepspeed.utils.tensor_fragment import fragment_address

    records = [loss_scaler.LossScaler, loss_scaler.DynamicLossScaler, ZeroStageEnum, fragment_address]
    with torch.serialization.safe_globals(records):
        try:
            return torch.load(path, map_location, weights_only=True)
        except UnpicklingError:
            names = ", ".join(torch.serialization.get_unsafe_globals_in_checkpoint(path))
            raise InputError(
                f"{path} is not loaded, because that would run code ({names}). "
                "Delete the folder that it is in to go on without it."
            ) from None
