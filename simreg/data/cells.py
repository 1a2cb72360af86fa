"""One cell as a text or a weight, and as a spreadsheet may hold it."""

import math
import re
import unicodedata

from simreg.data.source import how_to_set
from simreg.support.wording import excerpt

MAX_TEXT_CHARACTERS = 100_000
_FORMULA = re.compile(r"'*\s*[=+\-@]")
# As any locale writes one. None of these can call a function or name a cell.
_NUMBER = re.compile(
    r" *[+-]([$€£¥]?[.,]?[0-9][0-9.,'’ \xa0\u202f]*(e[+-]?[0-9]+)? ?[%$€£¥]?|inf(inity)?|nan)", re.IGNORECASE
)


class CellError(Exception):
    """A value that cannot be used. The reader adds the file and the line."""


def text_of(value: object, column: str) -> str:
    if isinstance(value, str):
        text = value
    elif isinstance(value, list) and all(isinstance(sentence, str) for sentence in value):
        text = " ".join(filter(None, map(str.strip, value)))
    elif isinstance(value, list | dict):
        raise CellError(f"'{column}' must be a text or a list of sentences, but is {excerpt(value)}")
    else:
        text = "" if value is None or value != value else str(value)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise CellError(
            f"'{column}' has {len(text):,} characters, and the limit for one text is {MAX_TEXT_CHARACTERS:,}"
        )
    return whole_characters(text, column)


def tidy(text: str) -> str:
    """The form in which a run trains on a text. `simreg.models.tokenizer` has it as a tokenizer's rules."""
    # macOS stores accents as separate characters.
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()


def whole_characters(text: str, column: str) -> str:
    """JSON can spell half of a surrogate pair, and bytes that are not UTF-8 come as such halves too."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            half = excerpt(text[error.start])
            raise CellError(
                f"'{column}' holds {half}, half of a character or a byte that is not UTF-8"
            ) from None
    return text


def weight_of(value: object, column: str, *, decimal_comma: bool) -> float:
    try:
        weight = float(str(value).replace(",", ".") if decimal_comma else str(value))
    except ValueError:
        weight = math.nan
    if not 0 <= weight < math.inf:
        setting = how_to_set('columns: {weight: ""}', '--weight-column ""')
        raise CellError(
            f"'{column}' must be a number such as 1.5, zero or more, but is "
            f"'{excerpt('' if value is None else value)}'. "
            f"If it is no training weight, ignore it with {setting}"
        )
    return weight


def guard(text: str) -> str:
    """An apostrophe stops a spreadsheet from running the text as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
