"""Small pieces of the messages about users' data."""

import re
from collections.abc import Sequence


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that a terminal shows them and obeys none."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def excerpt(value: object, length: int = 40) -> str:
    text = str(value)
    return printable(text[:length]) + ("..." if len(text) > length else "")


def listing(names: Sequence[object], most: int = 20) -> str:
    return ", ".join(map(excerpt, names[:most])) + (", ..." if len(names) > most else "")


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", printable(text))
