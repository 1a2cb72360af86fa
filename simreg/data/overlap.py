"""How far the second text of a pair repeats the first."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import regex

from simreg.data.words import UNSPACED

FEATURES = (
    "all words in the first",
    "subsequence",
    "share of words in the first",
    "length difference",
    "mean nearest-word similarity",
    "least nearest-word similarity",
)
# Stored overlap models were trained on these words, in which an apostrophe parts `don` from `t`.
_WORD = regex.compile(
    rf"{UNSPACED}\p{{M}}*|[[\p{{L}}\p{{N}}\p{{M}}_]--\p{{Inherited}}--{UNSPACED}]+", regex.VERSION1
)


def word_overlap(firsts: Iterable[str], seconds: Iterable[str]) -> np.ndarray:
    """For each pair, the first three of `FEATURES` and the share of the first text's words in the second."""
    pairs = zip(map(_words, firsts), map(_words, seconds), strict=True)
    return np.array([[*_overlap(first, second), _share(first, second)] for first, second in pairs])


def overlap_features(
    first: str, second: str, unit_vectors: Callable[[Sequence[str]], np.ndarray]
) -> list[float]:
    premise, hypothesis = _words(first), _words(second)
    if not premise or not hypothesis:
        return [0.0] * len(FEATURES)
    nearest = (unit_vectors(hypothesis) @ unit_vectors(sorted(set(premise))).T).max(axis=1)
    longer = (len(premise) - len(hypothesis)) / (len(premise) + len(hypothesis))
    return [*_overlap(premise, hypothesis), longer, float(nearest.mean()), float(nearest.min())]


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _overlap(first: list[str], second: list[str]) -> list[float]:
    """Subsequence is HANS's: the second text's words stand in the first in a row."""
    share = _share(second, first)
    return [float(share == 1), float(share == 1 and f" {' '.join(second)} " in f" {' '.join(first)} "), share]


def _share(words: list[str], other: list[str]) -> float:
    return sum(map(set(other).__contains__, words)) / max(len(words), 1)
