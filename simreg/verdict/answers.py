"""Two models' answers on the same rows, and the scores that follow from them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from simreg.data.groups import Groups
from simreg.data.labels import LabelMatch
from simreg.data.scoring import f1_by_class, recalls

_BY_ROW = ("before", "after", "allowed", "gold", "groups")


@dataclass(frozen=True)
class Answers:
    """The baseline's and the model's logits for some rows, and which outputs would be right on each."""

    before: np.ndarray
    after: np.ndarray
    allowed: np.ndarray
    gold: np.ndarray
    class_of_output: np.ndarray
    # Each row's index into `group_names`. A group is a class, unless the shortcut is named.
    groups: np.ndarray
    group_names: tuple[str, ...]

    @classmethod
    def of(
        cls, before: np.ndarray, after: np.ndarray, match: LabelMatch, groups: Groups | None = None
    ) -> Self:
        allowed = match.class_of_output == match.gold_ids[:, None]
        ids, names = (groups.ids, groups.names) if groups else (match.gold_ids, match.classes)
        return cls(before, after, allowed, match.gold_ids, match.class_of_output, ids, names)

    def __len__(self) -> int:
        return len(self.gold)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _BY_ROW})

    def __add__(self, other: "Answers") -> Self:
        both: Any = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _BY_ROW}
        return replace(self, **both)

    def right(self, logits: np.ndarray) -> np.ndarray:
        return self.allowed[np.arange(len(self)), logits.argmax(axis=1)]

    def strata(self, metric: str) -> np.ndarray:
        """Numbers the parts whose accuracies the metric takes the mean or the least of, from 0."""
        ids = {"accuracy": np.zeros(len(self), int), "worst_group": self.groups}.get(metric, self.gold)
        return np.unique(ids, return_inverse=True)[1]

    def score(self, logits: np.ndarray, metric: str) -> float:
        if metric == "macro_f1":
            return float(self.macro_f1(logits, np.ones((1, len(self))))[0])
        shares = recalls(self.right(logits), self.strata(metric))
        return float(shares.min() if metric == "worst_group" else shares.mean())

    def macro_f1(self, logits: np.ndarray, times: np.ndarray) -> np.ndarray:
        """One for each row of `times`, which says how often each example counts."""
        predicted = self.class_of_output[logits.argmax(axis=1)]
        return np.asarray(f1_by_class(self.gold, predicted, times)[1].mean(axis=1))


@dataclass(frozen=True)
class Evaluation:
    """An evaluation set, and where in it the shortcut misleads."""

    name: str
    whole: Answers
    # The rows that the bias model gets wrong, and its confidence on each row.
    conflicting: np.ndarray | None = None
    confidence: np.ndarray | None = None
    # The set again with a right planted token, and with a wrong one.
    planted: tuple[Answers, Answers] | None = None

    def __getitem__(self, rows: np.ndarray) -> "Evaluation":
        masks = (None if each is None else each[rows] for each in (self.conflicting, self.confidence))
        planted = self.planted and (self.planted[0][rows], self.planted[1][rows])
        return Evaluation(self.name, self.whole[rows], next(masks), next(masks), planted)

    def shifted(self, before: np.ndarray, after: np.ndarray) -> "Evaluation":
        """With these offsets added to each model's logits."""

        def moved(rows: Answers) -> Answers:
            return replace(rows, before=rows.before + before, after=rows.after + after)

        planted = self.planted and (moved(self.planted[0]), moved(self.planted[1]))
        return replace(self, whole=moved(self.whole), planted=planted)

    @property
    def ordinary_and_hard(self) -> tuple[Answers, Answers] | None:
        """The rows on which the shortcut is right, and those on which it is wrong, where both are known."""
        if self.planted:
            return self.planted
        if self.conflicting is None or not 0 < self.conflicting.sum() < len(self.whole):
            return None
        return self.whole[~self.conflicting], self.whole[self.conflicting]
