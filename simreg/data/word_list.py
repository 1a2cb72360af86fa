"""The user's words and phrases: reading a list of them, and finding them in a text."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import regex

from simreg.data.names import label_key
from simreg.data.source import how_to_set
from simreg.data.words import (
    OTHER_COMMAS,
    UNSPACED,
    WORDS_AND_MARKS,
    WORDS_AND_PUNCTUATION,
    WORDS_AND_STOPS,
    fold,
    words,
)
from simreg.errors import InputError
from simreg.support.wording import excerpt

_CELL = regex.compile(rf'\s*(?:"([^"]*)"|([^,;\t{OTHER_COMMAS}]+))')
# Other stars are text, as in f***.
_STARRED = regex.compile(r"(\*?)(?=\S)(?=.*[\w@#])([^*]+)(?<=\S)(\*?)")
_FOLDS_APART = regex.compile(rf"(?=[[\s\p{{P}}{UNSPACED}]--[\p{{M}}'’＇]])", regex.VERSION1)
_MOST_WORDS = 20_000
_LONGEST_ACRONYM = 4
_HEADINGS = regex.compile(
    r"(words?|terms?|phrases?|keywords?|tokens?|texts?|entry|entries|items?|values?|list|(first ?)?names?|"
    r"country( ?name)?|countries|city|cities|nationality|nationalities|identity|identities|groups?)"
)
_REMARKS = regex.compile(r"remarks?|notes?|comments?|status", regex.IGNORECASE)
# Two that a line would hold if it gave a word and what it becomes.
_COUNTERPARTS = [{"he", "she"}, {"his", "her"}, {"him", "her"}, {"man", "woman"}, {"male", "female"}]

# Words that change together, such as he, him, his. Most sets are of one.
WordSet = tuple[str, ...]
# A file's path; or a list of words, of sets, or of lines such as "he, him, his".
GivenWords = Iterable[str | Sequence[str]] | str | os.PathLike[str]


class Occurrence(NamedTuple):
    """Where a text has an entry, less what its stars stand for. Places count in the folded text."""

    start: int
    end: int
    entry: str

    def span_in(self, text: str) -> tuple[int, int]:
        return _unfolded(text, self.start), _unfolded(text, self.end)


class WordList:
    """Finds whole words and phrases as a reader would. Punctuation counts in those that hold some."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._whole: dict[str, list[str]] = {}
        self._starred: dict[str, regex.Pattern] = {}
        # For each way to cut a text into words, how many of them an entry may have.
        self._lengths: dict[regex.Pattern, set[int]] = {}
        for entry in entries:
            before, stem, after = starred(entry)
            tokens = words(stem, punctuation=True)
            if not tokens:
                raise InputError(f"'{excerpt(entry)}' among the listed words holds no word.")
            cutter = WORDS_AND_PUNCTUATION if "," in tokens else WORDS_AND_MARKS
            cutter = WORDS_AND_STOPS if tokens == words(stem) else cutter
            self._lengths.setdefault(cutter, set()).add(len(tokens))
            phrase = " ".join(tokens)
            if before or after:
                lead, ending = (r"\S*" if star else "" for star in (before, after))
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
                    found = Occurrence(start + lead, end - ending, entry)
                    if not _is_another_word(found, text):
                        yield found

    def found_in(self, text: str) -> set[str]:
        return {each.entry for each in self.occurrences(text)}

    def _matches_of(self, phrase: str) -> list[tuple[str, int, int]]:
        """The entries that a phrase is, and how many letters their stars take before and after."""
        patterns = ((entry, pattern.fullmatch(phrase)) for entry, pattern in self._starred.items())
        return [(entry, 0, 0) for entry in self._whole.get(phrase, ())] + [
            (entry, found.start(1), len(phrase) - found.end(1)) for entry, found in patterns if found
        ]


def starred(entry: str) -> tuple[str, str, str]:
    """The star that stands for any beginning, what is written out, and the star for any ending."""
    found = _STARRED.fullmatch(entry)
    return (found[1], found[2], found[3]) if found else ("", entry, "")


def _unfolded(text: str, place: int) -> int:
    """Folding changes a text's length, but a longer start of it never folds to less."""
    pieces, starts, folded_starts = _pieces(text)
    at = bisect_right(folded_starts, place, hi=len(pieces)) - 1
    piece, rest = pieces[at], place - folded_starts[at]
    return starts[at] + bisect_right(range(len(piece) + 1), rest, key=lambda n: len(fold(piece[:n]))) - 1


@lru_cache(2)
def _pieces(text: str) -> tuple[list[str], list[int], list[int]]:
    """Parts that fold each on its own, and where they start in the text and in its folded form."""
    pieces = _FOLDS_APART.split(text)
    return pieces, [0, *accumulate(map(len, pieces))], [0, *accumulate(len(fold(each)) for each in pieces)]


def is_acronym(word: str) -> bool:
    """As US is, which "us" does not match."""
    return 1 < len(word) <= _LONGEST_ACRONYM and word.isascii() and word.isalpha() and word.isupper()


def _is_another_word(found: Occurrence, text: str) -> bool:
    if is_acronym(found.entry):
        return text[slice(*found.span_in(text))] != found.entry
    # A capital I is either of the Turkish letters ı and i, which in lower case make different words.
    if "ı" not in text and "ı" not in found.entry:
        return False
    spelt = text[slice(*found.span_in(text))]
    return any({*pair} == {"ı", "i"} for pair in zip(spelt, found.entry.strip("*"), strict=False))


def read_words(words: GivenWords) -> list[str]:
    """A list, or the path of a file with a word or phrase on each line. Blanks and repeats are dropped."""
    entries = _lines(words)
    if isinstance(words, str | os.PathLike):
        rows = [*map(cells_of, entries)]
        has_columns = min(map(len, rows)) > 1
        if has_columns and len(rows) > 1:
            _refuse_codes(rows)
        # Among lines without one, a comma belongs to its phrase.
        phrases = [line if len(row) > 1 else row[0] for line, row in zip(entries, rows, strict=True) if row]
        entries = [cell for row in rows for cell in row] if has_columns else phrases
    parts = (" ".join(part.split()) for entry in entries for part in regex.split(f"[{OTHER_COMMAS}]", entry))
    return list(dict.fromkeys(filter(None, parts)))


def read_sets(given: GivenWords) -> list[WordSet]:
    """The sets of words to swap."""
    if not isinstance(given, str | os.PathLike):
        given = [each if isinstance(each, str) else ",".join(map('"{}"'.format, each)) for each in given]
    rows = [tuple(cells) for cells in map(cells_of, _lines(given)) if cells]
    # A single line is a list, as on a command line.
    rows = [(word,) for word in rows[0]] if len(rows) == 1 else rows
    for row in rows:
        if len(row) != len(rows[0]):
            raise InputError(
                f"The sets of words to swap must be equally long, and '{excerpt(', '.join(rows[0]))}' and "
                f"'{excerpt(', '.join(row))}' are not. Put quotes around a phrase that holds a comma."
            )
    sets: dict[WordSet, WordSet] = {}
    for row in rows:
        sets.setdefault(tuple(map(fold, row)), row)
    if len(sets) < 2:
        raise InputError("Swapping needs at least two different words, or two sets of them.")
    return _checked_columns(sets) if len(rows[0]) > 1 else list(sets.values())


def _checked_columns(sets: dict[WordSet, WordSet]) -> list[WordSet]:
    """`sets` has each row by its folded words. Columns may also hold counterparts, codes or remarks."""
    rows = list(sets.values())
    if len(rows[0]) == 2 and all(key[::-1] in sets for key in sets):
        # Each word and what it becomes, in both directions, so the columns are the sets.
        places = {key: at for at, key in enumerate(sets)}
        return list(zip(*(row for key, row in sets.items() if places[key] < places[key[::-1]]), strict=True))
    for key, row in sets.items():
        if {*key} in _COUNTERPARTS:
            raise InputError(
                f"The line '{', '.join(row)}' looks like a word and its counterpart, but a line's "
                "words change together. Give each side a line, such as 'he, king' and 'she, queen'."
            )
    _refuse_codes(rows)
    return rows


def _refuse_codes(rows: Sequence[Sequence[str]]) -> None:
    for number, column in enumerate(zip(*rows, strict=False), 1):
        is_codes = all(is_acronym(each) or not regex.search(r"\p{L}", each) for each in column)
        if is_codes or len({*column}) <= len(column) / 2 or _REMARKS.fullmatch(column[0]):
            raise InputError(
                f"Column {number} of the words, with '{excerpt(column[0])}', looks like codes or "
                "remarks, and would be taken for words too. Keep only the columns of words."
            )


def _lines(words: GivenWords) -> list[str]:
    """The items of a list, or the lines of a file, that hold anything."""
    is_file = isinstance(words, str | os.PathLike)
    lines = _lines_of(words) if isinstance(words, str | os.PathLike) else map(str, words)
    found, name = [line for line in lines if line.strip()], words if is_file else "The list of words"
    if not found:
        raise InputError(f"{name} is empty.")
    if len(found) > _MOST_WORDS:
        raise InputError(f"{name} has {len(found):,} entries, and the limit is {_MOST_WORDS:,}.")
    first = "".join(cells_of(found[0])[:1])
    if is_file and len(found) > 1 and _HEADINGS.fullmatch(label_key(first)):
        raise InputError(
            f"{name} starts with '{first}', which looks like a header. Delete that line or, if it is one of "
            "the words, move it down."
        )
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


def names_a_file(text: str) -> bool:
    """On a command line, where it might also be the words themselves."""
    return os.path.isfile(os.path.expanduser(text)) or text.lower().endswith((".txt", ".csv"))
