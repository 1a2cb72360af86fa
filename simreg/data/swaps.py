"""Copies of texts that differ only in words that should not matter."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from simreg.data.examples import Examples
from simreg.data.word_list import Occurrence, WordList, cells_of, word_lines
from simreg.data.wording import excerpt
from simreg.data.words import fold
from simreg.errors import InputError

SLOT = "{}"
# A model scores every copy, so unless told otherwise we take a few minutes' worth for one CPU core.
_MOST_TEXTS, _LEAST_TEXTS, _MOST_CHARACTERS = 100, 10, 500_000
# A row's one text, or its two.
Texts = tuple[str, ...]
# Words that change together, such as he, him, his. Most sets are of one.
WordSet = tuple[str, ...]
# A file's path; or a list of words, of sets, or of lines such as "he, him, his".
GivenWords = Iterable[str | Sequence[str]] | str | os.PathLike[str]


class Place(NamedTuple):
    """Where a text takes a set's word number `form`. `listed` is the word there now, or None for a slot."""

    start: int
    end: int
    form: int = 0
    listed: str | None = None


@dataclass(frozen=True)
class Template:
    """A row's texts, and the places in each that change."""

    texts: Texts
    places: tuple[Sequence[Place], ...]

    def filled(self, words: WordSet) -> Texts:
        copies = []
        for text, places in zip(self.texts, self.places, strict=True):
            for start, end, form, listed in reversed(places):
                word = words[form].strip("*")
                word = word if listed is None else _cased_like(word, text[start:end], listed.strip("*"))
                text = text[:start] + word + text[end:]
            copies.append(text)
        return tuple(copies)


class Swaps:
    """Sets of words, of which each may stand in another's place."""

    def __init__(self, sets: Sequence[WordSet]) -> None:
        self.sets = tuple(sets)
        self._word_list = WordList(dict.fromkeys(word for each in sets for word in each))
        self._set_of = {word: each for each in reversed(sets) for word in each}

    @classmethod
    def read(cls, given: GivenWords) -> Self:
        if not isinstance(given, str | os.PathLike):
            given = [each if isinstance(each, str) else ",".join(map('"{}"'.format, each)) for each in given]
        rows = [tuple(cells) for line in word_lines(given) if (cells := cells_of(line))]
        # A single line is a list, as on a command line.
        rows = [(word,) for word in rows[0]] if len(rows) == 1 else rows
        if uneven := [row for row in rows if len(row) != len(rows[0])]:
            raise InputError(
                f"The sets of words to swap must be equally long, and '{excerpt(', '.join(rows[0]))}' and "
                f"'{excerpt(', '.join(uneven[0]))}' are not. Put quotes around a phrase that holds a comma."
            )
        sets: dict[WordSet, WordSet] = {}
        for row in rows:
            sets.setdefault(tuple(map(fold, row)), row)
        if len(sets) < 2:
            raise InputError("Swapping needs at least two different words, or two sets of them.")
        return cls(list(sets.values()))

    @property
    def names(self) -> list[str]:
        return [", ".join(each) for each in self.sets]

    def template(self, texts: Texts) -> Template | None:
        """The row's slots or, without any, its words of the set that comes first in it. None with neither."""
        if any(SLOT in text for text in texts):
            return Template(texts, tuple([*_slots(text)] for text in texts))
        found = [_apart(self._word_list.occurrences(text)) for text in texts]
        if (first := next((each for own in found for each in own), None)) is None:
            return None
        words = self._set_of[first.entry]
        places = (
            [_place(each, text, words) for each in own if each.entry in words]
            for own, text in zip(found, texts, strict=True)
        )
        return Template(texts, tuple(places))

    def templates(self, examples: Examples) -> list[Template]:
        """Of the rows that have one, in their order. A row that repeats another counts once."""
        return [*filter(None, map(self.template, dict.fromkeys(examples.texts())))]

    def copies(self, templates: Sequence[Template], name: str) -> Examples:
        """Each template filled with each set in turn, so answers reshape to (templates, sets, outputs)."""
        return Examples.from_rows(name, [each.filled(words) for each in templates for words in self.sets])

    def sample(self, examples: Examples, most: int | None = None) -> tuple[list[Template], int]:
        """At most so many of a set's templates, the same every time, and how many it has."""
        if not (found := self.templates(examples)):
            raise InputError(
                f"No text of {examples.name} holds one of the words. Write texts with {SLOT} where a word "
                f"goes, such as 'It was made in {SLOT}.'"
            )
        if most is None:
            characters = len(self.sets) * np.mean([sum(map(len, each.texts)) for each in found])
            most = int(np.clip(_MOST_CHARACTERS // characters, _LEAST_TEXTS, _MOST_TEXTS))
        chosen = np.sort(np.random.default_rng(0).permutation(len(found))[:most])
        return [found[at] for at in chosen], len(found)


def _slots(text: str) -> Iterator[Place]:
    start = -len(SLOT)
    while (start := text.find(SLOT, start + len(SLOT))) >= 0:
        yield Place(start, start + len(SLOT))


def _apart(found: Iterable[Occurrence]) -> list[Occurrence]:
    """From left to right. Of two that overlap, as Guinea and Guinea Bissau do, the longer one counts."""
    kept: list[Occurrence] = []
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if not kept or each.start >= kept[-1].end:
            kept.append(each)
    return kept


def _place(found: Occurrence, text: str, words: WordSet) -> Place:
    start, end = found.span_in(text)
    forms = [at for at, word in enumerate(words) if word == found.entry]
    # In `she, her, her` the last is the possessive, which some word must follow.
    return Place(start, end, forms[-1 if text[end:].lstrip(" ")[:1].isalnum() else 0], found.entry)


def _cased_like(word: str, written: str, listed: str) -> str:
    """Does to `word` what the text did to the listed word. So USA, if listed so, gives way to India."""
    if written == listed:
        return word
    if written.islower():
        return word.replace("İ", "i").lower()
    if written.isupper() and len(written) > 1:
        return word.upper()
    if written.istitle() and " " in written:
        return " ".join(part[:1].upper() + part[1:] for part in word.split())
    return word[:1].upper() + word[1:] if written[:1].isupper() else word
