"""Two models' answers on the same rows, and the scores that follow from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from simreg.data.examples import Examples
from simreg.data.groups import Groups
from simreg.data.labels import NO_CLASS, LabelMatch, match_labels, yes_or_no
from simreg.data.scoring import f1_by_class, recalls
from simreg.verdict.gap import Copies

CONFLICTING = "{} conflicting"
_BY_ROW = ("before", "after", "gold", "groups", "differs")


@dataclass(frozen=True)
class Answers:
    """The baseline's and the model's logits for some rows, and each row's class, which may be NO_CLASS."""

    before: np.ndarray
    after: np.ndarray
    gold: np.ndarray
    class_of_output: np.ndarray
    classes: tuple[str, ...]
    # Each row's index into `group_names`. A group is a class, unless the shortcut is named.
    groups: np.ndarray
    group_names: tuple[str, ...]
    # Whether a multi-label model's answer has changed in an output that the logits leave out.
    differs: np.ndarray

    @classmethod
    def of(
        cls, before: np.ndarray, after: np.ndarray, match: LabelMatch, groups: Groups | None = None
    ) -> Self:
        classes, class_of_output = match.classes, match.class_of_output.copy()
        # A row without a label may be of a class that no labelled row has.
        for output in () if match.is_labelled else np.flatnonzero(class_of_output == NO_CLASS):
            class_of_output[output], classes = len(classes), (*classes, match.model_labels[output])
        ids, names = (groups.ids, groups.names) if groups else (match.gold_ids, classes)
        return cls(
            before, after, match.gold_ids, class_of_output, classes, ids, names, np.zeros(len(ids), bool)
        )

    @property
    def allowed(self) -> np.ndarray:
        """For each row, the outputs that would be right."""
        return self.class_of_output == self.gold[:, None]

    @property
    def is_labelled(self) -> bool:
        return bool((self.gold != NO_CLASS).all())

    @property
    def changed(self) -> np.ndarray:
        return (self.predicted(self.before) != self.predicted(self.after)) | self.differs

    @property
    def unsettled(self) -> np.ndarray:
        """The rows on which it is not known which model is right."""
        return self.changed & (self.gold == NO_CLASS)

    def predicted(self, logits: np.ndarray) -> np.ndarray:
        return self.class_of_output[logits.argmax(axis=1)]

    def assuming(self, model_is_right: bool) -> Self:
        """With every label filled in. Where the answers differ, one model is taken to be right each time."""
        is_blank = self.gold == NO_CLASS
        is_hidden = is_blank & self.differs & (self.predicted(self.before) == self.predicted(self.after))
        after = np.where(is_hidden[:, None], -self.after, self.after)
        gold = np.where(is_blank, self.predicted(after if model_is_right else self.before), self.gold)
        return replace(self, after=after, gold=gold, groups=gold, group_names=self.classes)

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
        shares = recalls(self.right(logits), self.strata(metric))
        return float(shares.min() if metric == "worst_group" else shares.mean())

    def macro_f1(self, logits: np.ndarray, times: np.ndarray) -> np.ndarray:
        """One for each row of `times`, which says how often each example counts."""
        return np.asarray(f1_by_class(self.gold, self.predicted(logits), times)[1].mean(axis=1))


def classes_of(
    logits: np.ndarray, examples: Examples, outputs: Sequence[str], sigmoids: bool
) -> tuple[np.ndarray, LabelMatch]:
    """Logits of classes that exclude each other. With sigmoids, the labelled output's no and yes."""
    if sigmoids:
        output, outputs = yes_or_no(examples, outputs) if examples.label_names else (0, ("0", "1"))
        logits = np.column_stack([np.zeros(len(logits), logits.dtype), logits[:, output]])
    return logits, match_labels(examples, outputs)


def answers_of(
    before: np.ndarray,
    after: np.ndarray,
    examples: Examples,
    outputs: Sequence[str],
    sigmoids: bool = False,
    groups: Groups | None = None,
) -> Answers:
    """From two models' own logits, whose columns are `outputs`."""
    (first, match), (second, _) = (classes_of(each, examples, outputs, sigmoids) for each in (before, after))
    answers = Answers.of(first, second, match, groups)
    return replace(answers, differs=((before > 0) != (after > 0)).any(axis=1)) if sigmoids else answers


@dataclass(frozen=True)
class Evaluation:
    """An evaluation set, and where in it the shortcut misleads."""

    name: str
    whole: Answers
    # The rows that the bias model gets wrong, and its confidence on each row.
    conflicting: np.ndarray | None = None
    confidence: np.ndarray | None = None
    # Rows made from the set's, on which the shortcut is right and wrong by construction, and their names.
    forms: tuple[Answers, Answers] | None = None
    form_names: tuple[str, str] = ("", "")
    # The rows that hold a listed word.
    listed: np.ndarray | None = None
    # Edited copies of its texts, by the name of the gap that they show.
    copies: Mapping[str, Copies] = field(default_factory=dict)

    def __getitem__(self, rows: np.ndarray) -> "Evaluation":
        masks: Any = {name: getattr(self, name) for name in ("conflicting", "confidence", "listed")}
        masks = {name: each[rows] for name, each in masks.items() if each is not None}
        return replace(self, whole=self.whole[rows], **masks)

    def shifted(self, before: np.ndarray, after: np.ndarray) -> "Evaluation":
        """With these offsets added to each model's logits."""

        def moved(rows: Answers) -> Answers:
            return replace(rows, before=rows.before + before, after=rows.after + after)

        forms = self.forms and (moved(self.forms[0]), moved(self.forms[1]))
        return replace(self, whole=moved(self.whole), forms=forms)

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
