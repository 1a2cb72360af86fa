"""DeepSpeed, imported only when a run needs it: quiet, with nothing to compile and no pickled code to run."""

import logging
import os
import warnings
from pickle import UnpicklingError
from typing import Any

import torch

from simreg.errors import InputError
from simreg.ranks import world


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def import_deepspeed() -> Any:
    # Its log lines, written to standard output, would bury ours.
    logging.getLogger("DeepSpeed").addFilter(_is_error)
    # It calls collectives by names that torch has deprecated, which warn at every step.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    if world.device().type == "cpu":
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    import deepspeed

    # This optional CPU collective takes minutes to compile at first start; gloo does the same job.
    # Reading the table would fill it, by trial compilations that print errors such as `cannot find -laio`.
    vars(deepspeed.ops).setdefault("__compatible_ops__", {})["deepspeed_shm_comm"] = False
    return deepspeed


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
