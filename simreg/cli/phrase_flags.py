"""The flags that `audit` and `reweight` share."""

import argparse
import math
from collections.abc import Callable


def add_phrase_flags(parser: argparse.ArgumentParser, *, top: int) -> None:
    parser.add_argument(
        "--field", metavar="NAME", help="the text column to search (default: the claim or hypothesis)"
    )
    parser.add_argument(
        "--ngrams",
        metavar="N,N",
        type=_lengths,
        default=[2],
        help="the lengths of phrases, in words (default: 2)",
    )
    parser.add_argument(
        "--top",
        metavar="N",
        type=at_least(1),
        default=top,
        help=f"phrases to show for each label (default: {top})",
    )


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


def _lengths(text: str) -> list[int]:
    return sorted(set(map(at_least(1), text.split(","))))
