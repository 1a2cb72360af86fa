"""DeepSpeed, imported only when a run needs it, quiet and with nothing to compile."""

import logging
import os
import warnings
from functools import cache
from typing import Any

from simreg.training import world


@cache
def import_deepspeed() -> Any:
    # Its log lines, written to standard output, would bury ours.
    logging.getLogger("DeepSpeed").addFilter(lambda record: record.levelno >= logging.ERROR)
    # It calls collectives by names that torch has deprecated, which warn at every step.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    if world.device().type == "cpu":
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    import deepspeed

    # This optional CPU collective takes minutes to compile at first start; gloo does the same job.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed
