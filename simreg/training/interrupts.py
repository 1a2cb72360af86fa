"""Ctrl-C and SIGTERM as a request to stop at the end of the step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from simreg.training import world


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Launchers send several signals in a row, so a second one does not cut the save short."""
    requested = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: requested.set()) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_IGN if requested.is_set() and world.size() > 1 else handler)
