"""The flags that `audit` and `reweight` share."""

import argparse
import math
import os
from collections.abc import Callable


def add_phrase_flags(parser: argparse.ArgumentParser, *, top: int, ngrams: list[int] | None) -> None:
    """With no `ngrams`, the command chooses them by the data."""
    usual = ",".join(map(str, ngrams)) if ngrams else "2 for pairs, 1,2 for single texts"
    parser.add_argument(
        "--field", metavar="NAME", help="the text column to search (default: the claim or hypothesis)"
    )
    parser.add_argument(
        "--ngrams",
        metavar="N,N",
        type=_lengths,
        default=ngrams,
        help=f"the lengths of phrases, in words (default: {usual})",
    )
    parser.add_argument(
        "--top",
        metavar="N",
        type=at_least(1),
        default=top,
        help=f"phrases to show for each label (default: {top})",
    )


def words_from(text: str) -> list[str] | str:
    """The words of a flag, or the name of their file."""
    is_file = os.path.isfile(os.path.expanduser(text)) or text.lower().endswith((".txt", ".csv"))
    return text if is_file else text.split(",")


def at_least(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of {lowest} or more")
        return int(text)

    return whole_number


def above_zero(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number above zero")
    return float(text)


def not_negative(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of zero or more")
    return float(text)


def _lengths(text: str) -> list[int]:
    return sorted(set(map(at_least(1), text.split(","))))
