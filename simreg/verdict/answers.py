"""Two models' answers on the same rows, and the scores that follow from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from simreg.data.examples import Examples
from simreg.data.gold import Gold
from simreg.data.groups import Groups
from simreg.data.labels import NO_CLASS, LabelMatch, match_labels, yes_or_no
from simreg.data.logits import no_and_yes
from simreg.data.scoring import f1_by_class, recalls
from simreg.verdict.gap import Copies

CONFLICTING = "{} conflicting"
_BY_ROW = ("before", "after", "gold", "attribute")


@dataclass(frozen=True)
class Answers:
    """The baseline's and the model's logits for some rows, and each row's class, which may be NO_CLASS."""

    before: np.ndarray
    after: np.ndarray
    gold: np.ndarray
    class_of_output: np.ndarray
    classes: tuple[str, ...]
    # Each row's index into `attribute_names`, which is empty unless the shortcut is named.
    attribute: np.ndarray
    attribute_names: tuple[str, ...] = ()
    # The sigmoid whose no and yes these are, if the model has sigmoids.
    output: str = ""

    @classmethod
    def of(
        cls,
        before: np.ndarray,
        after: np.ndarray,
        match: LabelMatch,
        groups: Groups | None = None,
        output: str = "",
    ) -> Self:
        ids, names = (
            (groups.attribute, groups.attribute_names) if groups else (np.zeros(len(before), int), ())
        )
        return cls(before, after, match.gold_ids, match.class_of_output, match.classes, ids, names, output)

    @property
    def allowed(self) -> np.ndarray:
        """For each row, the outputs that would be right."""
        return self.class_of_output == self.gold[:, None]

    @property
    def is_labelled(self) -> bool:
        return bool((self.gold != NO_CLASS).all())

    @property
    def changed(self) -> np.ndarray:
        return self.predicted(self.before) != self.predicted(self.after)

    @property
    def unsettled(self) -> np.ndarray:
        """The rows on which it is not known which model is right."""
        return self.changed & (self.gold == NO_CLASS)

    @property
    def groups(self) -> np.ndarray:
        """Each row's index into `group_names`. A group is a class, unless the shortcut is named."""
        return self.gold * max(len(self.attribute_names), 1) + self.attribute

    @property
    def group_names(self) -> Sequence[str]:
        return [f"{x}, {value}" for x in self.classes for value in self.attribute_names] or self.classes

    def predicted(self, logits: np.ndarray) -> np.ndarray:
        return self.class_of_output[logits.argmax(axis=1)]

    def assuming(self, model_is_right: bool) -> Self:
        """With every label filled in. Where the answers differ, one model is taken to be right each time."""
        assumed = self.predicted(self.after if model_is_right else self.before)
        return replace(self, gold=np.where(self.gold == NO_CLASS, assumed, self.gold))

    def __len__(self) -> int:
        return len(self.gold)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _BY_ROW})

    def __add__(self, other: "Answers") -> Self:
        both: Any = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _BY_ROW}
        return replace(self, **both)

    def right(self, logits: np.ndarray) -> np.ndarray:
        return self.predicted(logits) == self.gold

    def strata(self, metric: str) -> np.ndarray:
        """Numbers the parts whose accuracies the metric takes the mean or the least of, from 0."""
        ids = {"accuracy": np.zeros(len(self), int), "worst_group": self.groups}.get(metric, self.gold)
        return np.unique(ids, return_inverse=True)[1]

    def score(self, logits: np.ndarray, metric: str) -> float:
        if metric == "macro_f1":
            return float(self.macro_f1(logits, np.ones((1, len(self))))[0])
        accuracies = recalls(self.right(logits), self.strata(metric))
        return float(accuracies.min() if metric == "worst_group" else accuracies.mean())

    def macro_f1(self, logits: np.ndarray, times: np.ndarray) -> np.ndarray:
        """One for each row of `times`, which says how often each example counts."""
        return np.asarray(f1_by_class(self.gold, self.predicted(logits), times)[1].mean(axis=1))


def classes_of(
    logits: np.ndarray, examples: Examples, outputs: Sequence[str], sigmoids: bool
) -> tuple[np.ndarray, LabelMatch]:
    """Logits of classes that exclude each other. With sigmoids, the labelled output's no and yes."""
    if sigmoids:
        output, outputs = yes_or_no(examples, outputs) if examples.label_names else (0, ("0", "1"))
        logits = no_and_yes(logits[:, output])
    return logits, match_labels(examples, outputs)


def answers_of(
    before: np.ndarray, after: np.ndarray, gold: Gold, groups: Groups | None = None
) -> list[Answers]:
    """From two models' own logits: one for each sigmoid, or one for all classes."""
    if "" in gold:
        return [Answers.of(before, after, gold[""], groups)]
    return [
        Answers.of(no_and_yes(before[:, at]), no_and_yes(after[:, at]), match, groups, output)
        for at, (output, match) in enumerate(gold.items())
    ]


@dataclass(frozen=True)
class Evaluation:
    """An evaluation set, and where in it the shortcut misleads."""

    name: str
    outputs: Sequence[Answers]
    # The rows that the bias model gets wrong, and its confidence on each. Several labels have a column each.
    conflicting: np.ndarray | None = None
    confidence: np.ndarray | None = None
    # Rows made from the set's, on which the shortcut is right and wrong by construction, and their names.
    forms: tuple[Answers, Answers] | None = None
    form_names: tuple[str, str] = ("", "")
    # For each row, the set of the listed words that it holds.
    words: np.ndarray | None = None
    # Edited copies of its texts, by the name of the gap that they show.
    copies: Mapping[str, Copies] = field(default_factory=dict)

    @property
    def whole(self) -> Answers:
        """Of an evaluation of one output, as `by_output` gives them."""
        (only,) = self.outputs
        return only

    @property
    def by_output(self) -> list["Evaluation"]:
        def column(values: np.ndarray | None, at: int) -> np.ndarray | None:
            return values if values is None or values.ndim == 1 else values[:, at]

        return [
            replace(
                self,
                outputs=[each],
                conflicting=column(self.conflicting, at),
                confidence=column(self.confidence, at),
            )
            for at, each in enumerate(self.outputs)
        ]

    @property
    def is_labelled(self) -> bool:
        return all(each.is_labelled for each in self.outputs)

    @property
    def is_planted(self) -> bool:
        return self.form_names[1].endswith("/anti-biased")

    @property
    def listed(self) -> np.ndarray | None:
        """The rows that hold a listed word."""
        return None if self.words is None else self.words.astype(bool)

    def __getitem__(self, rows: np.ndarray) -> "Evaluation":
        masks: Any = {name: getattr(self, name) for name in ("conflicting", "confidence", "words")}
        masks = {name: each[rows] for name, each in masks.items() if each is not None}
        return replace(self, outputs=[each[rows] for each in self.outputs], **masks)

    def shifted(self, before: np.ndarray, after: np.ndarray) -> "Evaluation":
        """With these offsets added to each model's logits."""

        def moved(rows: Answers, at: int = 0) -> Answers:
            first, second = (no_and_yes(each)[at] if rows.output else each for each in (before, after))
            return replace(rows, before=rows.before + first, after=rows.after + second)

        forms = self.forms and (moved(self.forms[0]), moved(self.forms[1]))
        return replace(self, outputs=[moved(each, at) for at, each in enumerate(self.outputs)], forms=forms)

    @property
    def ordinary_and_hard(self) -> tuple[Answers, Answers] | None:
        """The rows on which the shortcut is right, and those on which it is wrong, where both are known."""
        if self.forms:
            return self.forms
        if self.conflicting is None or not 0 < self.conflicting.sum() < len(self.whole):
            return None
        return self.whole[~self.conflicting], self.whole[self.conflicting]

    @property
    def hard_rows(self) -> str:
        return self.form_names[1] if self.forms else CONFLICTING.format(self.name)
