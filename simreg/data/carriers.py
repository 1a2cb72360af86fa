"""Short stretches of a user's texts that carry a swapped word, also where few of the texts hold one."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import regex

from simreg.data.swaps import SLOT, Swaps, Template, Texts
from simreg.data.words import UNSPACED

# In a short text one word decides the most, and a model runs fastest.
_WORDS = 3, 12
_PLAIN_WORDS = 4, 40
# With the spaces around it, so that the words add up to the text. A run of letters without end is cut too.
_WORD = regex.compile(rf"\s*(?:{UNSPACED}\p{{M}}*|[\S--{UNSPACED}]{{1,30}})\s*|\s+", regex.VERSION1)

Item = TypeVar("Item")


def carriers(swaps: Swaps, rows: Sequence[Texts], count: int, random: np.random.Generator) -> list[Template]:
    """Up to half are around a listed word or a slot. The others get a slot at a random place."""
    found = [swaps.template(each) for each in rows]
    holding = [each for each in found if each]
    others = [each for each, template in zip(rows, found, strict=True) if not template]
    own = min(count // 2, 4 * len(holding)) if others else count
    chosen = [_around_a_word(each, random) for each in _in_turn(holding, own, random)]
    for texts in _in_turn(others, count - own, random):
        chosen.append(tuple(_with_slot(each, random) for each in _stretch(texts, _WORDS, random)))
    return [*filter(None, map(swaps.template, chosen))]


def plain_stretches(rows: Sequence[Texts], count: int, random: np.random.Generator) -> list[Texts]:
    return [_stretch(each, _PLAIN_WORDS, random) for each in _in_turn(rows, count, random)]


def _in_turn(items: Sequence[Item], count: int, random: np.random.Generator) -> list[Item]:
    return [items[at] for at in np.resize(random.permutation(len(items)), count).tolist()]


def _around_a_word(template: Template, random: np.random.Generator) -> Texts:
    """A pair stays whole, as does a text that the user wrote with a slot."""
    (text, *second), places = template.texts, template.places[0]
    if second or SLOT in text:
        return template.texts
    start, end, *_ = places[int(random.integers(len(places)))]
    left, right = random.integers(1, _WORDS[1] // 2 + 1, size=2)
    before, after = _WORD.findall(text[:start])[-left:], _WORD.findall(text[end:])[:right]
    return ("".join([*before, text[start:end], *after]).strip(),)


def _stretch(texts: Texts, sizes: tuple[int, int], random: np.random.Generator) -> Texts:
    if len(texts) > 1:
        return texts
    words, size = _WORD.findall(texts[0]), int(random.integers(sizes[0], sizes[1] + 1))
    start = random.integers(max(len(words) - size, 0) + 1)
    return ("".join(words[start : start + size]).strip(),)


def _with_slot(text: str, random: np.random.Generator) -> str:
    words = _WORD.findall(text)
    at = random.integers(len(words) + 1)
    space = "" if regex.search(UNSPACED, text) else " "
    return space.join(["".join(words[:at]).strip(), SLOT, "".join(words[at:]).strip()]).strip()
