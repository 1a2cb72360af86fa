"""Training changes things that belong to the whole process. A caller's are put back afterwards."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.distributed as dist
import transformers

from simreg.support.ranks import world


@contextmanager
def left_as_found() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(_restore_environment, dict(os.environ))
        stack.enter_context(warnings.catch_warnings())
        stack.enter_context(torch.random.fork_rng([world.device()] if torch.cuda.is_available() else []))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        for logger in map(logging.getLogger, (None, "transformers", "DeepSpeed")):
            # DeepSpeed sets up its own logger when it is first imported, and that may stay.
            if logger.name != "DeepSpeed":
                stack.callback(logger.setLevel, logger.level)
                stack.callback(setattr, logger, "handlers", list(logger.handlers))
            stack.callback(setattr, logger, "filters", list(logger.filters))
        if transformers.logging.is_progress_bar_enabled():
            stack.callback(transformers.logging.enable_progress_bar)
        if not dist.is_initialized():
            stack.callback(_leave_process_group)
        yield


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)


def _leave_process_group() -> None:
    """Under a launcher the ranks cannot meet a second time, so there the group lasts until the exit."""
    if not dist.is_initialized() or world.size() > 1:
        return
    world.leave()
    if "deepspeed" in sys.modules:
        # It remembers the group, and has no call to forget it.
        sys.modules["deepspeed.comm.comm"].__dict__["cdb"] = None
        sys.modules["deepspeed.utils.groups"].__dict__["_WORLD_GROUP"] = None
