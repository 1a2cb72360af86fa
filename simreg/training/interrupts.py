"""Ctrl-C and SIGTERM: a request to stop at the end of the step while training, and at once otherwise."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from simreg.training import world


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
