"""The errors that commands print as one line, with no traceback."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the cause and what to change."""


def require_posix() -> None:
    """For all but the loss and the `Regularizer`, which work wherever torch does."""
    if sys.platform == "win32":
        raise InputError("SimReg's commands need Linux or macOS, so on Windows run them under WSL 2.")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them all."""
    options = list(known)
    nearest = get_close_matches(word, options, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(options)}."


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU torch reports it as a bare RuntimeError, so only the text tells."""
    phrases = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


class Stopped(KeyboardInterrupt):
    """A signal asked the run to stop, and it has saved its place. `except Exception` lets it through."""
