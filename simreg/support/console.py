"""What people see while they wait. It goes to standard error, from the first rank only."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LOG_LINES = 20


def _console() -> Console:
    is_first = os.environ.get("RANK", "0") == "0"
    return Console(stderr=True, markup=False, highlight=False, emoji=False, quiet=not is_first)


def say(message: str) -> None:
    _console().print(message, soft_wrap=True)


@cache
def say_once(message: str) -> None:
    say(message)


@contextmanager
def progress_bar(title: str, total: int, done: int = 0, keep: bool = True) -> Iterator[Callable[[str], None]]:
    """Yields a function to call with a remark after each unit of work. A log file gets the odd line."""
    console = _console()
    bar = Progress(
        TextColumn("{task.description:<9}", markup=False),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[remark]}", markup=False),
        console=console,
        transient=not keep,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )
    task = bar.add_task(title, total=total, completed=done, remark="")
    last_line = time.monotonic()

    def advance(remark: str) -> None:
        nonlocal last_line
        bar.update(task, advance=1, remark=remark)
        due = time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES or (keep and bar.finished)
        if due and not console.is_terminal:
            last_line = time.monotonic()
            console.print(bar.get_renderable())

    with bar if console.is_terminal else nullcontext():
        yield advance
