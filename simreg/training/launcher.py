"""Passes `kill` on to the ranks. The `deepspeed` command does not: it dies, and leaves them training."""

import os
import signal
import threading
import time
from contextlib import suppress

_SECONDS_BETWEEN_LOOKS = 0.5


def stop_with_the_launcher() -> None:
    """The command starts a process that starts the ranks, and that process gets a new parent when it dies."""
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
