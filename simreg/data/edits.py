"""Edits: ways to turn a text into copies that should all get the same answer.

A swap puts one listed word in another's place. An insertion adds a listed phrase, and a deletion removes it.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import regex

from simreg.data.examples import Examples
from simreg.data.word_list import GivenWords, Occurrence, WordList, WordSet, read_sets, read_words, starred
from simreg.data.words import UNSPACED
from simreg.errors import InputError
from simreg.support.wording import excerpt

SLOT = "{}"
# In the config of a mended model.
EDITS_KEY = "simreg_edits"
# In a short text one word decides the most, and a model runs fastest.
_SNIPPET_WORDS = 3, 12
# From so many sets of words, a quarter is kept from training, to show how far a cure reaches.
_LEAST_SETS_TO_HOLD_OUT = 8
# With the spaces around it, so that the words add up to the text. A run of letters without end is cut too.
_WORD = regex.compile(rf"\s*(?:{UNSPACED}\p{{M}}*|[\S--{UNSPACED}]{{1,30}})\s*|\s+", regex.VERSION1)
# After these, "her" is an object and no possessive.
_NO_NOUNS = regex.compile(
    r"(?:a|an|the|this|that|these|those|some|any|no|my|your|his|her|its|our|their|i|you|he|she|it|we|they|to|"
    r"of|in|on|at|by|for|from|with|without|into|onto|about|as|after|before|over|under|through|up|down|out|off|"
    r"away|again|too|and|or|but|if|so|because|than|when|where|why|how|what|who|whether|while|not|now|then|"
    r"there|here|today|yesterday|tomorrow|is|was|are|were|be|has|had|would|could|should|all|something|"
    r"anything|nothing|everything)\b",
    regex.IGNORECASE,
)
# What a star stands for: the rest of a word, and of a link or an address that goes on from it.
_REST = rf"[\w--{UNSPACED}]*(?:[-./:?=&#%~+@]+[\w--{UNSPACED}]+)*/?"
_ENDING = regex.compile(rf"(?<={UNSPACED})\w*|{_REST}", regex.VERSION1)
# Nobody means only the start of a link, so it needs no star.
LINK_START = regex.compile(r"(\w+://|www\.)\S*[/=]")
_BEGINNING = regex.compile(r"\w*", regex.REVERSE)
# A star, or a piece of a regular expression.
_PATTERN = regex.compile(r"\*|\\[dswDSWb.]|[\].][+{]|\]\?|\w\?:")
_LOWER_IN_NAMES = ("and", "of", "the")

# A row's one text, or its two.
Texts = tuple[str, ...]
Item = TypeVar("Item")


class Place(NamedTuple):
    """Where a text takes a set's word number `form`. `listed` is the word there now, or None for a slot."""

    start: int
    end: int
    form: int = 0
    listed: str | None = None
    # For a word of another set in a pair. It stays, unless the copy's words are its own.
    rival: WordSet | None = None


@dataclass(frozen=True)
class Template:
    """A row's texts, and the places in each that change."""

    texts: Texts
    places: tuple[Sequence[Place], ...]
    # The set that stands there now.
    words: WordSet = ()
    # Whether a place lies between two words, so that what goes there needs spaces.
    is_insertion: bool = False
    # What to write for a listed pattern.
    matches: Mapping[str, str] = field(default_factory=dict)
    # The row as it was, if phrases have been taken out of it.
    original: Texts | None = None

    def filled(self, words: WordSet) -> Texts:
        copies = []
        for text, places in zip(self.texts, self.places, strict=True):
            for start, end, form, listed, rival in sorted(places, reverse=True):
                if rival not in (None, words):
                    continue
                entry = (self.words if rival else words)[form]
                word = self.matches.get(entry) or starred(entry)[1]
                if listed is not None:
                    word = _cased_like(word, text[start:end], starred(listed)[1], text[:start])
                parts = text[:start], word, text[end:]
                text = _joined(*parts) if self.is_insertion else "".join(parts)
            copies.append(text)
        return tuple(copies)

    def unlike(self, first: WordSet, second: WordSet) -> Texts | None:
        """A pair with other words in each text, which may get another answer. None unless both change."""
        if len(self.places) < 2 or not all(any(each.rival is None for each in own) for own in self.places):
            return None
        return self.filled(first)[0], self.filled(second)[1]


class Edit:
    """Each of `sets` makes one copy of a text."""

    kind: ClassVar[str]
    sets: tuple[WordSet, ...]
    listed: WordList
    # The text of a pair to edit, unless it is both.
    side: int | None = None

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Edit":
        return Swap([*map(tuple, stored["swap"])]) if "swap" in stored else Ignore(stored["ignore"])

    def to_json(self) -> dict[str, Any]:
        raise NotImplementedError

    def entries_in(self, texts: Texts) -> set[str]:
        return set().union(*map(self.listed.found_in, texts if self.side is None else [texts[self.side]]))

    def holds(self, texts: Texts) -> bool:
        return bool(self.entries_in(texts))

    def met_in(self, rows: Iterable[Texts], is_needed: bool = True) -> "Edit":
        """With what its patterns match in these rows. If `is_needed`, one without a match is refused."""
        return self

    def template(self, texts: Texts) -> Template | None:
        """None for a row that has no place to edit."""
        raise NotImplementedError

    def templates_from(
        self, rows: Sequence[Texts], count: int, random: np.random.Generator
    ) -> list[Template]:
        """So many to train or judge on, also where few rows hold a listed word. Up to half are of those."""
        holds = [*map(self.holds, rows)]
        holding, others = (
            [row for row, it in zip(rows, holds, strict=True) if it == kind] for kind in (1, 0)
        )
        own = min(count // 2, 4 * len(holding)) if others else count
        chosen = [*in_turn(holding, own, random), *in_turn(others, count - own, random)]
        return [*filter(None, (self._template_of_any(each, random) for each in chosen))]

    def drawn(self, count: int, random: np.random.Generator) -> list[WordSet]:
        """The sets for a few copies of a text. Those of many texts tell more than all copies of a few."""
        return [self.sets[at] for at in random.choice(len(self.sets), min(count, len(self.sets)), False)]

    def references(self, count: int, random: np.random.Generator) -> list[WordSet]:
        """The sets for the copies whose mean answer is the right one for every copy."""
        return self.drawn(count, random)

    def split(self, texts_per_row: int) -> "tuple[Edit, Edit | None]":
        """The part to train on, and any part that is kept from training."""
        return self, None

    def _template_of_any(self, texts: Texts, random: np.random.Generator) -> Template | None:
        raise NotImplementedError


class Swap(Edit):
    """Sets of words, of which each may stand in another's place."""

    kind = "swap"

    def __init__(self, sets: Sequence[WordSet]) -> None:
        self.sets = tuple(sets)
        self.listed = WordList(dict.fromkeys(word for each in sets for word in each))
        self._set_of = {word: each for each in reversed(sets) for word in each}

    def to_json(self) -> dict[str, Any]:
        return {"swap": [*map(list, self.sets)]}

    def template(self, texts: Texts) -> Template | None:
        """The row's words of the set that comes first in it."""
        found = [_apart(self.listed.occurrences(text)) for text in texts]
        if not any(found):
            return None
        words = self._set_of[next(each for own in found for each in own).entry]
        places: tuple[list[Place], ...] = tuple([] for _ in texts)
        for own, text, kept in zip(found, texts, places, strict=True):
            for each in own:
                if each.entry in words:
                    kept.append(_place(each, text, words))
                elif len(texts) > 1:
                    # "Born in India" against "born in France" must not become France twice.
                    rival = self._set_of[each.entry]
                    kept.append(_place(each, text, rival)._replace(rival=rival))
        return Template(texts, places, words)

    def split(self, texts_per_row: int) -> tuple[Edit, Edit | None]:
        # One embedding cures the words that are kept back, but a pair cannot have it.
        if len(self.sets) < _LEAST_SETS_TO_HOLD_OUT or texts_per_row > 1:
            return self, None
        is_held = np.random.default_rng(0).permutation(len(self.sets)) < len(self.sets) // 4
        taught, held = (
            [x for x, it in zip(self.sets, is_held, strict=True) if it == kind] for kind in (0, 1)
        )
        return Swap(taught), Swap(held)

    def _template_of_any(self, texts: Texts, random: np.random.Generator) -> Template | None:
        """A stretch around a listed word, or one with a slot at a random place. A pair stays whole."""
        found = self.template(texts)
        if found is None:
            cuts = [_cut_anywhere(each, random) for each in stretch(texts, _SNIPPET_WORDS, random)]
            heads = [_joined(before, SLOT) for before, _ in cuts]
            whole = tuple(_joined(head, after) for head, (_, after) in zip(heads, cuts, strict=True))
            return Template(whole, tuple([Place(len(each) - len(SLOT), len(each))] for each in heads))
        if len(texts) > 1:
            return found
        (text,), (start, end, *_) = texts, found.places[0][int(random.integers(len(found.places[0])))]
        left, right = random.integers(1, _SNIPPET_WORDS[1] // 2 + 1, size=2)
        before, after = _WORD.findall(text[:start])[-left:], _WORD.findall(text[end:])[:right]
        return self.template(("".join([*before, text[start:end], *after]).strip(),))


class Ignore(Edit):
    """Phrases that may be there or not. The first copy has none of them, and each other copy has one."""

    kind = "ignore"

    def __init__(self, phrases: Sequence[str], side: int | None = None) -> None:
        self.sets, self.side = (("",), *((each,) for each in phrases)), side
        self.listed, self._phrases = WordList(phrases), phrases
        # By pattern, what it matches in the user's texts.
        self._matches: dict[str, list[str]] = {}

    def to_json(self) -> dict[str, Any]:
        return {"ignore": [*self._phrases]}

    def met_in(self, rows: Iterable[Texts], is_needed: bool = True) -> Edit:
        patterns = [each for each in self._phrases if _PATTERN.search(each) or LINK_START.fullmatch(each)]
        finder, met = WordList(patterns), Ignore(self._phrases, self.side)
        for text in (text for row in rows for text in row) if patterns else ():
            for each in finder.occurrences(text):
                met._matches.setdefault(each.entry, []).append(text[slice(*_span(each, text))])
        for each in filter(_PATTERN.search, patterns):
            if is_needed and each not in met._matches:
                raise InputError(
                    f"The pattern '{excerpt(each, 80)}' matches no text. A star at the start or the end of "
                    "a phrase stands for any beginning or ending, and all other characters for themselves."
                )
        return met

    def template(self, texts: Texts) -> Template | None:
        """A phrase goes where the row has one. Otherwise the row's own content draws the place."""
        return self._template_of_any(texts, np.random.default_rng(zlib.crc32("\n".join(texts).encode())))

    def drawn(self, count: int, random: np.random.Generator) -> list[WordSet]:
        others = random.choice(len(self.sets) - 1, min(count, len(self.sets)) - 1, False)
        return [self.sets[0], *(self.sets[1 + at] for at in others)]

    def references(self, count: int, random: np.random.Generator) -> list[WordSet]:
        return [self.sets[0]]

    def _template_of_any(self, texts: Texts, random: np.random.Generator) -> Template | None:
        sides = range(len(texts)) if self.side is None else [self.side]
        parts = {side: self._around_phrases(texts[side]) for side in sides}
        side = next((each for each in sides if len(parts[each]) > 1), sides[int(random.integers(len(sides)))])
        clean = [_joined(*parts[each]) if each in parts else text for each, text in enumerate(texts)]
        before = parts[side][0] if len(parts[side]) > 1 else _cut_anywhere(clean[side], random, ends=0.5)[0]
        if not all(text.strip() for text, was in zip(clean, texts, strict=True) if was):
            return None
        at = len(before.rstrip())
        places = tuple([Place(at, at)] if each == side else [] for each in range(len(texts)))
        matches = {entry: own[int(random.integers(len(own)))] for entry, own in self._matches.items()}
        original = texts if len(parts[side]) > 1 else None
        return Template(tuple(clean), places, is_insertion=True, matches=matches, original=original)

    def _around_phrases(self, text: str) -> list[str]:
        ends = [0]
        for found in _apart(self.listed.occurrences(text)):
            # What a star stands for may hold the next phrase.
            ends += [max(each, ends[-1]) for each in _span(found, text)]
        return [text[start:end] for start, end in zip(ends[::2], [*ends[1::2], len(text)], strict=True)]


def edits_of(swap: GivenWords | None, ignore: GivenWords | None) -> list[Edit]:
    swaps = [] if swap is None else [Swap(read_sets(swap))]
    return [*swaps, *([] if ignore is None else [Ignore(read_words(ignore))])]


def edits_in(config: Any) -> list[Edit]:
    """Those that a model has been mended for."""
    return [Edit.from_json(each) for each in getattr(config, EDITS_KEY, ())]


def entries_by_row(examples: Examples, edits: Sequence[Edit]) -> np.ndarray:
    """For each row, the set of the listed words and phrases that it holds."""
    return np.array(
        [set().union(*(each.entries_in(row) for each in edits)) for row in examples.texts()], object
    )


def edited_at_random(
    rows: Iterable[Texts], edits: Sequence[Edit], random: np.random.Generator
) -> Iterator[Texts]:
    """Every row gives way to one of its copies, so that no listed word tells anything of its label."""
    for texts in rows:
        for edit in edits:
            template = edit.template(texts)
            if template:
                choices = edit.references(1, random) if random.random() < 0.5 else edit.sets
                texts = template.filled(choices[random.integers(len(choices))])
        yield texts


def slotted(texts: Texts) -> Template | None:
    """A row that the user has written with slots. None if it has none."""
    places = tuple([Place(*x.span()) for x in regex.finditer(regex.escape(SLOT), text)] for text in texts)
    return Template(texts, places) if any(places) else None


def in_turn(items: Sequence[Item], count: int, random: np.random.Generator) -> list[Item]:
    """So many in a random order, none twice before all have come."""
    return [items[at] for at in np.resize(random.permutation(len(items)), count).tolist()]


def stretch(texts: Texts, sizes: tuple[int, int], random: np.random.Generator) -> Texts:
    """Some words in a row. A pair stays whole."""
    if len(texts) > 1:
        return texts
    words, size = _WORD.findall(texts[0]), int(random.integers(sizes[0], sizes[1] + 1))
    start = random.integers(max(len(words) - size, 0) + 1)
    return ("".join(words[start : start + size]).strip(),)


def _cut_anywhere(text: str, random: np.random.Generator, ends: float = 0.0) -> tuple[str, str]:
    """Between two words. With the chance `ends` it is before the first or after the last."""
    words = _WORD.findall(text)
    at = random.choice([0, len(words)]) if random.random() < ends else random.integers(len(words) + 1)
    return "".join(words[:at]), "".join(words[at:])


def _joined(first: str, *parts: str) -> str:
    """With one space at each joint, but none in a script without spaces or before a mark that had none."""
    text = first
    for part in parts:
        left, right = text.rstrip(), part.lstrip()
        is_unspaced = regex.match(UNSPACED, left[-1:]) and regex.match(rf"{UNSPACED}|\p{{P}}", right[:1])
        is_tight = not (left and right) or is_unspaced or regex.match(r"[.,;:!?)](?!\w)", part)
        text = left + ("" if is_tight else " ") + right
    return text


def _span(found: Occurrence, text: str) -> tuple[int, int]:
    """With what the entry's stars stand for."""
    (start, end), (lead, _, ending) = found.span_in(text), starred(found.entry)
    return (
        _BEGINNING.match(text, endpos=start).start() if lead else start,
        _ENDING.match(text, end).end() if ending or LINK_START.fullmatch(found.entry) else end,
    )


def _apart(found: Iterable[Occurrence]) -> list[Occurrence]:
    """From left to right. Of two that overlap, as Guinea and Guinea Bissau do, the longer one counts."""
    kept: list[Occurrence] = []
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if not kept or each.start >= kept[-1].end:
            kept.append(each)
    return kept


def _place(found: Occurrence, text: str, words: WordSet) -> Place:
    start, end = found.span_in(text)
    forms, rest = [at for at, word in enumerate(words) if word == found.entry], text[end:].lstrip(" ")
    # In `she, her, her` the last is the possessive.
    is_possessive = rest[:1].isalnum() and not _NO_NOUNS.match(rest)
    return Place(start, end, forms[-1 if is_possessive else 0], found.entry)


def _cased_like(word: str, written: str, listed: str, before: str) -> str:
    """Does to `word` what the text did to the listed word. So USA, if listed so, gives way to India."""
    if written == listed:
        return word
    if written.islower():
        return word.replace("İ", "i").lower()
    if written.isupper() and len(written) > 1:
        return word.upper()
    if not written[:1].isupper():
        return word
    # Within a sentence a capital makes a name.
    is_name = (written.istitle() and " " in written) or regex.match(r"(?r)[\w,]\s+", before)
    first, *rest = word.split(" ")
    rest = [_capital(part) if is_name and part not in _LOWER_IN_NAMES else part for part in rest]
    return " ".join([_capital(first), *rest])


def _capital(word: str) -> str:
    return word[:1].upper() + word[1:]
