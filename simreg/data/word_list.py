"""The user's words and phrases: reading a list of them, and finding them in a text."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import regex

from simreg.data.source import how_to_set
from simreg.data.wording import excerpt
from simreg.data.words import WORDS_AND_PUNCTUATION, WORDS_AND_STOPS, fold, words
from simreg.errors import InputError

# Chinese, Japanese and Arabic commas.
_OTHER_COMMAS = "，、،"
_CELL = regex.compile(rf'\s*(?:"([^"]*)"|([^,;\t{_OTHER_COMMAS}]+))')
# Other stars are text, as in f***.
_STARRED = regex.compile(r"(\*?)(\w(?:[^*]*\w)?)(\*?)")


class Occurrence(NamedTuple):
    """Where a text has an entry, less what its stars stand for. Places count in the folded text."""

    start: int
    end: int
    entry: str

    def span_in(self, text: str) -> tuple[int, int]:
        """Folding changes a text's length, but a longer start of it never folds to less."""
        start, end = (
            bisect_right(range(len(text) + 1), place, key=lambda count: len(fold(text[:count]))) - 1
            for place in (self.start, self.end)
        )
        return start, end


class WordList:
    """Finds whole words and phrases as a reader would. Punctuation counts in those that hold some."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._whole: dict[str, list[str]] = {}
        self._starred: dict[str, regex.Pattern] = {}
        # For each way to cut a text into words, how many of them an entry may have.
        self._lengths: dict[regex.Pattern, set[int]] = {}
        for entry in entries:
            before, stem, after = found.groups() if (found := _STARRED.fullmatch(entry)) else ("", entry, "")
            if not (tokens := words(stem, punctuation=True)):
                raise InputError(f"'{excerpt(entry)}' among the listed words holds no word.")
            cutter = WORDS_AND_STOPS if tokens == words(stem) else WORDS_AND_PUNCTUATION
            self._lengths.setdefault(cutter, set()).add(len(tokens))
            phrase = " ".join(tokens)
            if before or after:
                lead, ending = (r"\S*" * bool(star) for star in (before, after))
                self._starred[entry] = regex.compile(f"{lead}({regex.escape(phrase)}){ending}")
            else:
                self._whole.setdefault(phrase, []).append(entry)
        self._matches = lru_cache(2**16)(self._matches_of)

    def occurrences(self, text: str) -> Iterator[Occurrence]:
        folded = fold(text)
        for cutter, lengths in self._lengths.items():
            tokens = cutter.findall(folded)
            places: list[regex.Match] = []
            for first, length in ((at, n) for n in lengths for at in range(len(tokens) - n + 1)):
                for entry, lead, ending in self._matches(" ".join(tokens[first : first + length])):
                    places = places or list(cutter.finditer(folded))
                    start, end = places[first].start(), places[first + length - 1].end()
                    if not _differs_by_a_dot(found := Occurrence(start + lead, end - ending, entry), text):
                        yield found

    def found_in(self, text: str) -> set[str]:
        return {each.entry for each in self.occurrences(text)}

    def _matches_of(self, phrase: str) -> list[tuple[str, int, int]]:
        """The entries that a phrase is, and how many letters their stars take before and after."""
        starred = ((entry, pattern.fullmatch(phrase)) for entry, pattern in self._starred.items())
        return [(entry, 0, 0) for entry in self._whole.get(phrase, ())] + [
            (entry, found.start(1), len(phrase) - found.end(1)) for entry, found in starred if found
        ]


def _differs_by_a_dot(found: Occurrence, text: str) -> bool:
    """A capital I is either of the Turkish letters ı and i, which in lower case make different words."""
    if "ı" not in text and "ı" not in found.entry:
        return False
    spelt = text[slice(*found.span_in(text))]
    return any({*pair} == {"ı", "i"} for pair in zip(spelt, found.entry.strip("*"), strict=False))


def read_words(words: Sequence[str] | str | os.PathLike[str]) -> list[str]:
    """A list, or the path of a file with a word or phrase on each line. Blanks and repeats are dropped."""
    lines = entries = word_lines(words)
    if isinstance(words, str | os.PathLike):
        rows = [*map(cells_of, lines)]
        # Among lines without one, a comma belongs to its phrase.
        is_table = len({*map(len, rows)}) == 1
        entries = [
            cell
            for line, row in zip(lines, rows, strict=True)
            for cell in (row if is_table or len(row) < 2 else [line])
        ]
    parts = (" ".join(part.split()) for entry in entries for part in regex.split(f"[{_OTHER_COMMAS}]", entry))
    return list(dict.fromkeys(filter(None, parts)))


def word_lines(words: Iterable[str] | str | os.PathLike[str]) -> list[str]:
    """The items of a list, or the lines of a file, that hold anything."""
    is_file = isinstance(words, str | os.PathLike)
    lines = _lines_of(words) if isinstance(words, str | os.PathLike) else map(str, words)
    if not (found := [line for line in lines if line.strip()]):
        raise InputError(f"{words if is_file else 'The list of words'} is empty.")
    return found


def cells_of(line: str) -> list[str]:
    """The words between commas, or the cells of a spreadsheet's row."""
    cells = (" ".join((quoted or bare).split()) for quoted, bare in _CELL.findall(line))
    return [cell for cell in cells if cell]


def _lines_of(path: str | os.PathLike[str]) -> list[str]:
    try:
        lines = Path(path).expanduser().read_text("utf-8-sig").splitlines()
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, with a word on each line.") from None
    except OSError as error:
        raise InputError(
            f"Cannot read the word file {path}: {error.strerror}. To give the words themselves, write "
            f"{how_to_set('words: [A, B]', '--words A,B')}."
        ) from None
    # A spreadsheet pads a row with separators.
    return [line.strip().strip(",; \t\ufeff") for line in lines]
