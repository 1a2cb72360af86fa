"""When two spellings mean the same column or the same label."""

import re
import unicodedata
from collections.abc import Iterable

_WORD_BREAK = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")
_INTEGER = re.compile(r"-?[0-9]+")
_WHOLE_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,14})(\.0*|,0{1,2}|(\.[0-9]+)?[eE][+-]?[0-9]{1,2})?")


def label_key(name: str) -> str:
    """Equal for `NOT ENOUGH INFO` and `not_enough_info.`, but not for `1` and `-1`."""
    return _WORD_BREAK.sub(" ", unicodedata.normalize("NFKC", name).strip().removesuffix(".").casefold())


def column_key(name: str) -> str:
    """Equal for `Sentence 1` and `sentence1`."""
    return label_key(name).replace(" ", "")


def is_integer(name: str) -> bool:
    return _INTEGER.fullmatch(name) is not None


def are_scores(names: Iterable[str]) -> bool:
    """Whether a column's distinct values lie from 0 to 1, and are more than the two of a yes or no."""
    try:
        numbers = [float(name.replace(",", ".")) for name in names if name]
    except ValueError:
        return False
    return len(numbers) > 2 and all(0 <= number <= 1 for number in numbers)


def category_name(value: object) -> str:
    """A label or a group as text: `1.0` is `1`, and a missing value is empty."""
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    name = " ".join(unicodedata.normalize("NFC", str(value)).split())
    digits = unicodedata.normalize("NFKC", name)
    if _WHOLE_NUMBER.fullmatch(digits) and (number := float(digits.replace(",", "."))).is_integer():
        return str(int(number))
    # Spreadsheets write TRUE, pandas True and JSON true.
    return name.lower() if name.lower() in ("true", "false") else name


def in_order(names: Iterable[str]) -> list[str]:
    """Integers by value, then words by alphabet."""
    return sorted(names, key=lambda name: (0, int(name), "") if is_integer(name) else (1, 0, label_key(name)))
