"""Ctrl-C and SIGTERM: a request to stop at the end of the step while training, and at once otherwise."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from simreg.support.ranks import world

_SECONDS_BETWEEN_LOOKS = 0.5


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Launchers send several signals in a row, so a second one does not cut the save short."""
    requested = threading.Event()
    with _handled_by(lambda *_: requested.set()):
        yield requested


def stopping_at_once() -> AbstractContextManager[None]:
    return _handled_by(signal.default_int_handler)


@contextmanager
def _handled_by(handler: Callable[..., Any]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    except BaseException:
        if world.size() > 1:
            # The launcher is about to signal this rank, which is on its way to saying what happened.
            previous = dict.fromkeys(previous, signal.SIG_IGN)
        raise
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def stop_with_the_launcher() -> None:
    """Passes `kill` on to the ranks. The `deepspeed` command does not: it dies, and leaves them training.

    The command starts a process that starts the ranks, and that process gets a new parent when it dies.
    """
    if "LOCAL_SIZE" not in os.environ:
        return
    import psutil

    starter = psutil.Process(os.getppid())
    command = starter.ppid()

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while starter.ppid() == command:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        os.kill(os.getpid(), signal.SIGTERM)

    if "deepspeed.launcher.launch" in starter.cmdline():
        threading.Thread(target=watch, daemon=True).start()
