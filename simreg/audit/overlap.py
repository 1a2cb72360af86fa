"""How much two texts share, without any word of what they say."""

from collections.abc import Iterable

import numpy as np

from simreg.data.words import words


def overlap_features(firsts: Iterable[str], seconds: Iterable[str]) -> np.ndarray:
    return np.array(
        [_features(words(first), words(second)) for first, second in zip(firsts, seconds, strict=True)]
    )


def _features(first: list[str], second: list[str]) -> tuple[float, float, float, float]:
    """The share of each text's words that the other has, and HANS's two heuristics that need no parse."""
    in_first, in_second = set(first), set(second)
    shared = len(in_first & in_second)
    return (
        shared / max(len(in_second), 1),
        shared / max(len(in_first), 1),
        float(0 < shared == len(in_second)),
        float(shared > 0 and f" {' '.join(second)} " in f" {' '.join(first)} "),
    )
