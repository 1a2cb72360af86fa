"""How far the second text of a pair repeats the first."""

import re
from collections.abc import Callable, Sequence

import numpy as np

FEATURES = (
    "all words in the first",
    "subsequence",
    "share of words in the first",
    "length difference",
    "mean nearest-word similarity",
    "least nearest-word similarity",
)


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def overlap_features(
    first: str, second: str, unit_vectors: Callable[[Sequence[str]], np.ndarray]
) -> list[float]:
    """Subsequence is HANS's: the second text's words stand in the first in a row."""
    premise, hypothesis = words_of(first), words_of(second)
    if not premise or not hypothesis:
        return [0.0] * len(FEATURES)
    known = set(premise)
    share = sum(word in known for word in hypothesis) / len(hypothesis)
    nearest = (unit_vectors(hypothesis) @ unit_vectors(sorted(known)).T).max(axis=1)
    return [
        float(share == 1),
        float(f" {' '.join(hypothesis)} " in f" {' '.join(premise)} "),
        share,
        (len(premise) - len(hypothesis)) / (len(premise) + len(hypothesis)),
        float(nearest.mean()),
        float(nearest.min()),
    ]
