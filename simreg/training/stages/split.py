"""The biased examples: those that the bias model gets right with confidence above a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, Literal

import numpy as np

from simreg.data.labels import is_lopsided

_HISTOGRAM_BINS = 50
# The guide is "nearly without" a class when its share falls below this part of what it was.
_STARVED = 0.2
# Tied rows are kept together when that leaves the bias model this near to chance.
_NEAR_ENOUGH = 0.02
_SCALINGS = 50


@dataclass(frozen=True)
class Split:
    probabilities: np.ndarray
    gold: np.ndarray
    threshold: float
    # The share of the rows exactly at the threshold that count as biased too.
    tied_share: float = 0.0
    # Factors that take the class prior out of the probabilities, where it would drown the shortcut.
    prior_factors: np.ndarray | None = None

    @classmethod
    def at(
        cls,
        probabilities: np.ndarray,
        gold: np.ndarray,
        threshold: float | Literal["auto"],
        allow_for_prior: bool = False,
    ) -> "Split":
        """With several labels, the second axis of both arrays is that of the outputs."""
        if gold.ndim > 1:
            outputs = [
                Split.at(*each, threshold, allow_for_prior or is_lopsided(each[1]))
                for each in zip(probabilities.swapaxes(0, 1), gold.T, strict=True)
            ]
            mean = fmean(each.threshold for each in outputs)
            return SplitByOutput(probabilities, gold, mean, outputs=outputs)
        factors = _prior_factors(probabilities, gold) if allow_for_prior else None
        cut = (threshold, 0.0)
        if threshold == "auto":
            cut = chance_cut(_scaled(probabilities, factors), gold, by_class=allow_for_prior)
        return cls(probabilities, gold, float(cut[0]), cut[1], factors)

    @cached_property
    def judged(self) -> np.ndarray:
        """The probabilities that the split goes by."""
        return _scaled(self.probabilities, self.prior_factors)

    def without_prior(self, logits: np.ndarray) -> np.ndarray:
        return logits if self.prior_factors is None else logits + np.log(self.prior_factors)

    def independence_weights(self) -> np.ndarray:
        """p(label) / p(label | shortcut), under which the shortcut says nothing of the label."""
        prior = np.bincount(self.gold, minlength=self.probabilities.shape[1]) / len(self.gold)
        given = self.probabilities if self.prior_factors is None else _scaled(self.judged, prior)
        return prior[self.gold] / given[np.arange(len(self.gold)), self.gold].clip(min=1e-12)

    @property
    def gold_probability(self) -> np.ndarray:
        return np.take_along_axis(self.probabilities, self.gold[..., None], axis=-1)[..., 0]

    @property
    def correct(self) -> np.ndarray:
        return self.judged.argmax(axis=-1) == self.gold

    @property
    def biased(self) -> np.ndarray:
        return self.are_biased(self.correct, self.judged.max(axis=1))

    @property
    def biased_rows(self) -> np.ndarray:
        """With several labels, those that are biased in any of them."""
        return np.any(self.biased.reshape(len(self.gold), -1), axis=1)

    def are_biased(self, correct: np.ndarray, confidence: np.ndarray) -> np.ndarray:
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
        confidence, biased, correct = self.judged.max(axis=-1), self.biased_rows, self.correct
        edges = np.linspace(0, 1, _HISTOGRAM_BINS + 1)
        return {
            "threshold": self.threshold,
            "tied_share": self.tied_share,
            "count": len(biased),
            "biased": int(biased.sum()),
            "biased_share": self._biased_fractions(labels),
            "histogram": {
                "edges": edges.round(6).tolist(),
                "right": np.histogram(confidence[correct], edges)[0].tolist(),
                "wrong": np.histogram(confidence[~correct], edges)[0].tolist(),
            },
        }

    def _biased_fractions(self, labels: tuple[str, ...]) -> dict[str, float]:
        biased = self.biased
        return {labels[each]: float(biased[self.gold == each].mean()) for each in np.unique(self.gold)}


@dataclass(frozen=True)
class SplitByOutput(Split):
    """Each of several labels has a split of its own, and the second axis of each array is theirs."""

    outputs: Sequence[Split] = ()

    @cached_property
    def judged(self) -> np.ndarray:
        return np.stack([each.judged for each in self.outputs], axis=1)

    def without_prior(self, logits: np.ndarray) -> np.ndarray:
        return np.stack([each.without_prior(logits[:, at]) for at, each in enumerate(self.outputs)], axis=1)

    def independence_weights(self) -> np.ndarray:
        return np.column_stack([each.independence_weights() for each in self.outputs])

    @property
    def biased(self) -> np.ndarray:
        return np.column_stack([each.biased for each in self.outputs])

    def starved_classes(self) -> list[int]:
        return [at for at, each in enumerate(self.outputs) if each.starved_classes()]

    def _biased_fractions(self, labels: tuple[str, ...]) -> dict[str, float]:
        return dict(zip(labels, self.biased.mean(axis=0).tolist(), strict=True))


def _scaled(probabilities: np.ndarray, factors: np.ndarray | None) -> np.ndarray:
    return probabilities if factors is None else probabilities * factors / (probabilities @ factors)[:, None]


def _prior_factors(probabilities: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """Those that make all classes equally likely on class-balanced rows.

    They are 1 / prior for a calibrated model, and 1 for one that was trained with balanced classes.
    """
    counts = np.bincount(gold, minlength=probabilities.shape[1])
    shares, factors = 1 / counts[gold] / np.count_nonzero(counts), np.ones(len(counts))
    for _ in range(_SCALINGS):
        factors /= np.where(counts, (shares @ _scaled(probabilities, factors)).clip(min=1e-9), 1e3)
        factors = (factors / factors.max()).clip(min=1e-12)
    return factors


def chance_cut(probabilities: np.ndarray, gold: np.ndarray, by_class: bool = False) -> tuple[float, float]:
    """The threshold and tied share at which the bias model comes nearest to chance on the remaining rows.

    A higher cut would leave the shortcut useful to the guide; a lower one would teach it the reverse.
    `by_class` counts in balanced accuracy.
    """
    correct = probabilities.argmax(axis=1) == gold
    confidence = np.append(0.0, np.sort(probabilities.max(axis=1)[correct]))
    # Entry k is for keeping the k least confident of the rows that it gets right.
    kept = np.arange(len(confidence))
    accuracy = kept / np.maximum(kept + (~correct).sum(), 1)
    if by_class:
        ties = np.random.default_rng(0).random(correct.sum())
        labels = np.append(-1, gold[correct][np.lexsort((ties, probabilities.max(axis=1)[correct]))])
        accuracy = np.zeros(len(kept))
        classes = np.unique(gold)
        for label in classes:
            hits = np.cumsum(labels == label)
            accuracy += hits / np.maximum(hits + (gold[~correct] == label).sum(), 1) / len(classes)
    distance = np.abs(accuracy - 1 / probabilities.shape[1])
    between_ties = kept[np.append(confidence[1:] > confidence[:-1], True)]
    best, best_untied = distance.argmin(), between_ties[distance[between_ties].argmin()]
    if distance[best_untied] <= max(distance[best], _NEAR_ENOUGH):
        return float(confidence[best_untied]), 0.0
    tied = np.flatnonzero(confidence == confidence[best])
    return float(confidence[best]), float((tied > best).mean())
