"""The values that flags take, read from their text."""

import argparse
import math
import os
from collections.abc import Callable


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


def integers(text: str) -> list[int]:
    try:
        return list(dict.fromkeys(int(word) for word in text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of whole numbers such as 1,2") from None


def lengths(text: str) -> list[int]:
    return sorted(set(map(at_least(1), text.split(","))))


def _number_that(fits: Callable[[float], bool], wanted: str) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not fits(float(text)):
            raise argparse.ArgumentTypeError(f"'{text}' is not a number {wanted}")
        return float(text)

    return number


above_zero = _number_that(lambda value: 0 < value < math.inf, "above zero")
not_negative = _number_that(lambda value: 0 <= value < math.inf, "of zero or more")
points = _number_that(lambda value: 0 <= value <= 100, "from 0 to 100")
