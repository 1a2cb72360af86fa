"""Short stretches of a user's texts that carry a swapped word, also where few of the texts hold one."""

from collections.abc import Sequence

import numpy as np

from simreg.data.swaps import SLOT, Swaps, Template, Texts

# In a short text one word decides the most, and a model runs fastest.
_WORDS = 3, 12
_PLAIN_WORDS = 4, 40


def carriers(swaps: Swaps, rows: Sequence[Texts], count: int, random: np.random.Generator) -> list[Template]:
    """Up to half are around a listed word or a slot. The others get a slot at a random place."""
    found = [swaps.template(each) for each in rows]
    holding = [each for each in found if each]
    others = [each for each, template in zip(rows, found, strict=True) if not template]
    own = min(count // 2, 4 * len(holding)) if others else count
    chosen = [
        _around_place(swaps, holding[at], random) for at in np.resize(random.permutation(len(holding)), own)
    ]
    for at in np.resize(random.permutation(len(others)), count - own):
        texts = tuple(
            _with_slot(*_stretch(text, len(others[at]) == 1, _WORDS, random), random) for text in others[at]
        )
        chosen.append(swaps.template(texts))
    return [each for each in chosen if each]


def plain_stretches(rows: Sequence[Texts], count: int, random: np.random.Generator) -> list[Texts]:
    def cut(texts: Texts) -> Texts:
        parts = (_stretch(text, len(texts) == 1, _PLAIN_WORDS, random) for text in texts)
        return tuple(space.join(words) for words, space in parts)

    return [cut(rows[int(at)]) for at in np.resize(random.permutation(len(rows)), count)]


def _around_place(swaps: Swaps, template: Template, random: np.random.Generator) -> Template | None:
    """A pair stays whole, as does a text that the user wrote with a slot."""
    (text, *second), places = template.texts, template.places[0]
    if second or SLOT in text:
        return template
    place = places[int(random.integers(len(places)))]
    (before, space), after = _words(text[: place.start]), _words(text[place.end :])[0]
    left, right = random.integers(1, _WORDS[1] // 2 + 1, size=2)
    start = text.rfind(space.join(before[-left:]), 0, place.start)
    end = text.find(tail := space.join(after[:right]), place.end)
    if min(start, end) < 0:
        return template
    return swaps.template((text[start : end + len(tail)],))


def _words(text: str) -> tuple[list[str], str]:
    """And what stands between them, which in some scripts is nothing."""
    is_spaced = len(text) < 20 * (text.count(" ") + 1) and (" " in text or text.isascii())
    return (text.split(), " ") if is_spaced else (list(text), "")


def _stretch(
    text: str, may_cut: bool, sizes: tuple[int, int], random: np.random.Generator
) -> tuple[list[str], str]:
    words, space = _words(text)
    size = random.integers(sizes[0], sizes[1] + 1) if may_cut else len(words)
    start = random.integers(max(len(words) - size, 0) + 1)
    return words[start : start + size], space


def _with_slot(words: list[str], space: str, random: np.random.Generator) -> str:
    at = random.integers(len(words) + 1)
    return space.join([*words[:at], SLOT, *words[at:]])
