"""The biased examples: those that the bias model gets right with confidence above a threshold."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

_HISTOGRAM_BINS = 50
# The guide is "nearly without" a class when its share falls below this part of what it was.
_STARVED = 0.2
# Tied rows are kept together when that leaves the bias model this near to chance.
_NEAR_ENOUGH = 0.02


@dataclass(frozen=True)
class Split:
    probabilities: np.ndarray
    gold: np.ndarray
    threshold: float
    # The share of the rows exactly at the threshold that count as biased too.
    tied_share: float = 0.0

    @classmethod
    def at(cls, probabilities: np.ndarray, gold: np.ndarray, threshold: float | Literal["auto"]) -> Self:
        if threshold == "auto":
            return cls(probabilities, gold, *chance_cut(probabilities, gold))
        return cls(probabilities, gold, threshold)

    @property
    def gold_probability(self) -> np.ndarray:
        return self.probabilities[np.arange(len(self.gold)), self.gold]

    @property
    def correct(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1) == self.gold

    @property
    def biased(self) -> np.ndarray:
        return self.marks(self.correct, self.gold_probability)

    def marks(self, correct: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """Which rows of any set are biased. Tied rows are drawn at random, the same ones each time."""
        biased = correct & (confidence > self.threshold)
        tied = np.random.default_rng(0).permutation(np.flatnonzero(correct & (confidence == self.threshold)))
        biased[tied[: round(self.tied_share * len(tied))]] = True
        return biased

    def starved_classes(self) -> list[int]:
        classes = self.probabilities.shape[1]
        before = np.bincount(self.gold, minlength=classes) / len(self.gold)
        after = np.bincount(self.gold[~self.biased], minlength=classes) / max((~self.biased).sum(), 1)
        return np.flatnonzero(after < _STARVED * before).tolist()

    def summary(self, labels: tuple[str, ...]) -> dict[str, Any]:
        confidence, biased, correct = self.probabilities.max(axis=1), self.biased, self.correct
        edges = np.linspace(0, 1, _HISTOGRAM_BINS + 1)
        return {
            "threshold": self.threshold,
            "tied_share": self.tied_share,
            "count": len(biased),
            "biased": int(biased.sum()),
            "biased_share": {
                label: float(biased[self.gold == index].mean())
                for index, label in enumerate(labels)
                if (self.gold == index).any()
            },
            "histogram": {
                "edges": edges.round(6).tolist(),
                "right": np.histogram(confidence[correct], edges)[0].tolist(),
                "wrong": np.histogram(confidence[~correct], edges)[0].tolist(),
            },
        }


def chance_cut(probabilities: np.ndarray, gold: np.ndarray) -> tuple[float, float]:
    """The threshold and tied share at which the bias model comes nearest to chance on the remaining rows.

    A higher cut would leave the shortcut useful to the guide; a lower one would teach it the reverse.
    """
    correct = probabilities.argmax(axis=1) == gold
    confidence = np.append(0.0, np.sort(probabilities.max(axis=1)[correct]))
    # Entry k is for keeping the k least confident of the rows that it gets right.
    kept = np.arange(len(confidence))
    distance = np.abs(kept / np.maximum(kept + (~correct).sum(), 1) - 1 / probabilities.shape[1])
    between_ties = kept[np.append(confidence[1:] > confidence[:-1], True)]
    best, best_untied = distance.argmin(), between_ties[distance[between_ties].argmin()]
    if distance[best_untied] <= max(distance[best], _NEAR_ENOUGH):
        return float(confidence[best_untied]), 0.0
    tied = np.flatnonzero(confidence == confidence[best])
    return float(confidence[best]), float((tied > best).mean())
