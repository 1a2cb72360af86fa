"""The biased examples: those that the bias model gets right with confidence above a threshold."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

_HISTOGRAM_BINS = 50
# The guide is "nearly without" a class when its share falls below this part of what it was.
_STARVED = 0.2


@dataclass(frozen=True)
class Split:
    probabilities: np.ndarray
    gold: np.ndarray
    threshold: float

    @classmethod
    def at(cls, probabilities: np.ndarray, gold: np.ndarray, threshold: float | Literal["auto"]) -> Self:
        return cls(
            probabilities, gold, chance_threshold(probabilities, gold) if threshold == "auto" else threshold
        )

    @property
    def gold_probability(self) -> np.ndarray:
        return self.probabilities[np.arange(len(self.gold)), self.gold]

    @property
    def correct(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1) == self.gold

    @property
    def biased(self) -> np.ndarray:
        return self.correct & (self.gold_probability > self.threshold)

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


def chance_threshold(probabilities: np.ndarray, gold: np.ndarray) -> float:
    """The cut at which the bias model's accuracy on the remaining examples comes nearest to chance.

    A higher cut would leave the shortcut useful to the guide; a lower one would teach it the reverse.
    """
    correct = probabilities.argmax(axis=1) == gold
    cuts, counts = np.unique(probabilities.max(axis=1)[correct], return_counts=True)
    cuts, kept_right = np.append(0.0, cuts), np.append(0, counts.cumsum())
    accuracy = kept_right / np.maximum(kept_right + (~correct).sum(), 1)
    return float(cuts[np.abs(accuracy - 1 / probabilities.shape[1]).argmin()])
