"""Saved models on a data set: one model's scores, or the verdict on it against another."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simreg.data.edits import Ignore, entries_by_row
from simreg.data.examples import ROLES, Examples
from simreg.data.gold import Gold, distinct_rows, filled, gold_of
from simreg.data.groups import Groups, column_groups, word_groups
from simreg.data.labels import LabelMatch, check_pairing, class_key, positive_output, yes_or_no
from simreg.data.sheet import Sheet
from simreg.data.source import DataSource
from simreg.data.word_list import GivenWords, read_words
from simreg.errors import InputError
from simreg.models.classifier import Classifier, open_classifier, read_labelled
from simreg.support.console import say
from simreg.support.wording import count_of, listing, printable
from simreg.verdict.answers import Evaluation, answers_of, classes_of
from simreg.verdict.finding import measure
from simreg.verdict.goal import HARMS, USUAL_MAX_LOSS, Goal
from simreg.verdict.parts import rows_to_label
from simreg.verdict.rule import Verdict
from simreg.verdict.scores import scores_on


class Scored:
    """A model's logits for a data set, with a column for each of `labels`."""

    def __init__(self, name: str, classifier: Classifier, examples: Examples) -> None:
        self.name, self.labels, self.sigmoids = name, classifier.labels, classifier.has_sigmoids
        self.logits, self.truncated = (
            classifier.outputs(examples),
            classifier.spec.collator(examples).truncated,
        )

    def take_outputs_of(self, other: "Scored") -> None:
        """Where it has the other's classes, or all of its sigmoids, so that one pairing serves both."""
        own, wanted = ([*map(class_key, each.labels)] for each in (self, other))
        has_them = {*wanted} <= {*own} if self.sigmoids else sorted(own) == sorted(wanted)
        if self.sigmoids == other.sigmoids and (has_them or len(own) == len(wanted) == 1):
            order = [*map(own.index, wanted)] if len(own) > 1 else [0]
            self.labels, self.logits = other.labels, self.logits[:, order]

    def classes(self, examples: Examples) -> tuple[np.ndarray, LabelMatch]:
        return classes_of(self.logits, examples, self.labels, self.sigmoids)


def evaluate(
    model: str,
    source: DataSource,
    against: str | None = None,
    *,
    words: GivenWords | None = None,
    field: str | None = None,
    columns: Sequence[str] = (),
    metric: str | None = None,
    max_loss: float = USUAL_MAX_LOSS,
    is_balanced: bool = False,
    positive: str | None = None,
    to_label: Path | None = None,
    allow_code: bool = False,
) -> tuple[dict[str, dict[str, Any]], Verdict | None]:
    """The scores of "main" and any "baseline". With groups, the verdict goes by the worst unless told."""
    examples = read_labelled(model, source, allow_code, columns, need_labels=against is None)
    examples = examples.without_seen_rows(examples.unseen()) if against else examples
    say(examples.describe())
    groups, listed = _groups(examples, words, field, columns)
    if metric == "worst_group" and groups is None:
        raise InputError(
            "The worst group needs labels for all rows, and groups. Name those with --words or --column."
        )
    names = {stage: name for stage, name in (("baseline", against), ("main", model)) if name}
    classifiers = {
        stage: open_classifier(name, examples, source.labels, allow_code) for stage, name in names.items()
    }
    models = {stage: Scored(names[stage], each, examples) for stage, each in classifiers.items()}
    current, new = models.get("baseline", models["main"]), models["main"]
    if len(current.labels) == len(new.labels):
        current.take_outputs_of(new)
    _check_pairings([*models.values()], examples, is_stated=source.labels is not None)
    scores = {stage: _scores(each, examples, groups) for stage, each in models.items()}
    if against is None:
        return scores, None
    new.take_outputs_of(current)
    before, after, gold = _paired(current, new, examples)
    sheet = Sheet.open(to_label, source, examples, gold) if to_label else None
    gold = filled(gold, sheet.labels) if sheet else gold
    goal = _goal(
        Goal(metric or ("worst_group" if groups else "accuracy"), max_loss, is_balanced), positive, gold
    )
    rows = np.flatnonzero(distinct_rows(examples, gold, groups))
    if len(rows) < len(examples):
        say(f"  the verdict counts each text once, without {count_of(len(examples) - len(rows), 'repeat')}")
    evaluation = Evaluation(examples.name, answers_of(before, after, gold, groups), words=listed)[rows]
    finding = replace(measure(evaluation, goal), missing_groups=groups.missing(groups) if groups else [])
    verdict = Verdict(examples.name, {examples.name: finding}, max_loss)
    if sheet is None:
        return scores, verdict
    wanted = rows[rows_to_label(evaluation, goal, max_loss)]
    if not len(wanted):
        say(f"No row on which the models disagree lacks a label, so none is written to {to_label}.")
        return scores, verdict
    say(sheet.ask_for(wanted) or f"{to_label} has {count_of(len(wanted), 'row')} that still want a label.")
    return scores, replace(verdict, to_label=str(to_label))


def _goal(goal: Goal, positive: str | None, gold: Gold) -> Goal:
    if goal.metric not in HARMS:
        return goal
    match, *others = gold.values()
    if others or len(match.class_of_output) != 2 or not match.is_labelled:
        raise InputError("--reduce needs a model of two classes, and a label for every row.")
    return replace(goal, positive=positive_output(positive, match, "--positive NAME"))


def _groups(
    examples: Examples, words: GivenWords | None, field: str | None, columns: Sequence[str]
) -> tuple[Groups | None, np.ndarray | None]:
    """Groups need every row's label. The listed words that each row holds need none."""
    if words is None:
        return column_groups(examples, columns) if columns else None, None
    if columns:
        raise InputError("Name the groups by words or by a column, not both.")
    side = None if field is None else ROLES.index(examples.field_role(field))
    listed = entries_by_row(examples, [Ignore(read_words(words), side)])
    if not any(listed):
        raise InputError(
            f"The words match no row of {examples.name}. `simreg swap` tests words that the data lacks."
        )
    is_labelled = examples.label_names and not examples.column("label").null_count
    return word_groups(examples, read_words(words), field) if is_labelled else None, listed


def _check_pairings(models: Sequence[Scored], examples: Examples, is_stated: bool) -> None:
    """A challenge set may put one model below chance. Inverted labels put both there."""
    doubts = []
    for each in models if examples.label_names else ():
        logits, match = each.classes(examples)
        remarks = [match.describe()]
        if each.sigmoids:
            output, classes = yes_or_no(examples, each.labels)
            remarks.insert(0, f"the output {each.labels[output]} above 0.5 counts as {classes[1]}")
        for remark in filter(None, remarks):
            say(f"  {printable(remark)}")
        try:
            check_pairing(match, logits, each.name, examples.name)
        except InputError as error:
            doubts.append((error, match.is_guess))
    if doubts and not is_stated and (len(doubts) == 2 or (len(models) == 1 and doubts[0][1])):
        raise doubts[0][0]


def _scores(model: Scored, examples: Examples, groups: Groups | None) -> dict[str, Any]:
    scores = scores_on(examples, model.logits, model.labels, model.sigmoids, groups)
    return scores | {"truncated": model.truncated}


def _paired(current: Scored, new: Scored, examples: Examples) -> tuple[np.ndarray, np.ndarray, Gold]:
    """Both models' logits over the same outputs, and the labels for those."""
    if (current.labels, current.sigmoids) == (new.labels, new.sigmoids):
        return current.logits, new.logits, gold_of(examples, new.labels, new.sigmoids)
    if current.sigmoids and len(current.labels) > 1:
        raise InputError(
            f"{new.name} cannot be judged against {current.name}, which has a sigmoid for each of "
            f"{listing(current.labels)}. It needs all of those outputs."
        )
    (before, old), (after, match) = current.classes(examples), new.classes(examples)
    if not match.is_labelled:
        raise InputError(
            f"{current.name} has the classes {listing(current.labels)}, and {new.name} has "
            f"{listing(new.labels)}. Only a label for every row could pair them. Name a "
            "model's numbered classes with --labels A,B."
        )
    outputs = np.union1d(old.class_of_output, match.class_of_output)
    paired = LabelMatch(
        match.classes, tuple(match.classes[each] for each in outputs), outputs, match.gold_ids
    )
    return _by_class(before, old, outputs), _by_class(after, match, outputs), {"": paired}


def _by_class(logits: np.ndarray, match: LabelMatch, outputs: np.ndarray) -> np.ndarray:
    """Two models may divide their classes differently. A class takes its highest output."""
    lowest = logits.min(axis=1, keepdims=True) - 1
    return np.column_stack(
        [np.hstack([logits[:, match.class_of_output == each], lowest]).max(axis=1) for each in outputs]
    )
