"""The audit's findings: give-away phrases and columns, rows that two sets share, and the models' scores."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from simreg.data.examples import Examples, Role
from simreg.data.labels import NO_CLASS, labels_to_tell_apart, match_labels, training_ids
from simreg.data.reader import source_table
from simreg.data.source import DataSource
from simreg.diagnosis.audit.links import NamedShortcut, Shift
from simreg.diagnosis.audit.phrases import (
    FRAGMENTS_PER_PHRASE,
    Phrase,
    PhraseMatrix,
    local_mutual_information,
    strongest,
)
from simreg.diagnosis.audit.results import EvalSet, Folds, ModelScores, Score, classes_that_count
from simreg.errors import InputError

_MOST_VALUES = 5000


@dataclass(frozen=True)
class Sighting:
    """The rows of an evaluation set that hold a phrase. `p` is None without any, or without the label."""

    count: int
    p: float | None


@dataclass(frozen=True)
class GiveAway:
    """`count` rows hold the phrase, and the share `p` of them has the label."""

    phrase: str
    lmi: float
    p: float
    count: int
    eval: dict[str, Sighting]


@dataclass(frozen=True, eq=False)
class Findings:
    examples: Examples
    evals: Mapping[str, EvalSet]
    role: Role
    ngrams: Sequence[int]
    phrases: dict[str, list[GiveAway]]
    # By what the model sees: "first", "second", "overlap", or the name of a Transformer run.
    models: dict[str, ModelScores]
    # By evaluation set.
    shifts: dict[str, list[Shift]] = field(default_factory=dict)
    shared_rows: dict[str, int] = field(default_factory=dict)
    # The other columns that predict the label.
    columns: dict[str, Score] = field(default_factory=dict)
    named: NamedShortcut | None = None
    unspaced: bool = False

    def as_json(self) -> dict[str, Any]:
        counts = self.examples.label_counts()
        return {
            "count": len(self.examples),
            "labels": counts,
            "majority": max(counts.values()) / len(self.examples),
            "field": self.examples.field_name(self.role),
            "ngrams": list(self.ngrams),
            "phrases": {label: [asdict(found) for found in top] for label, top in self.phrases.items()},
            "models": {
                name: {
                    **result.held_out.as_json(),
                    "coverage": result.coverage,
                    "eval": {key: s.as_json() for key, s in result.on_eval.items()},
                }
                for name, result in self.models.items()
            },
            "shifts": {name: [asdict(shift) for shift in found] for name, found in self.shifts.items()},
            "shared_rows": self.shared_rows,
            "columns": {name: score.as_json() for name, score in self.columns.items()},
            "named": self.named.as_json() if self.named else None,
        }


def eval_set(examples: Examples, other: Examples) -> EvalSet:
    if len(other.fields) != len(examples.fields):
        pairs, singles = (other, examples) if len(other.fields) == 2 else (examples, other)
        raise InputError(f"{pairs.name} holds pairs of texts, but {singles.name} holds single texts.")
    return EvalSet(other, match_labels(other, examples.label_names, owner=examples.name))


def give_aways(
    examples: Examples,
    role: Role,
    ngrams: Sequence[int],
    top: int,
    evals: Mapping[str, EvalSet],
    matrix: PhraseMatrix | None = None,
) -> dict[str, list[GiveAway]]:
    label_ids, classes = labels_to_tell_apart(examples), len(examples.label_names)
    matrix = matrix or PhraseMatrix.of_field(examples, role, ngrams)
    totals, texts = np.bincount(label_ids, minlength=classes), examples.column(role)
    fragments = local_mutual_information(matrix.label_counts(label_ids, classes), totals)
    ranked = [
        [*islice(matrix.joined(columns, texts), top)]
        for columns in strongest(fragments, matrix.phrases, top * FRAGMENTS_PER_PHRASE)
    ]
    shown = [*dict.fromkeys(each.words for own in ranked for each in own)]
    lengths = [len(each.split()) for each in shown]
    eval_counts = {
        name: PhraseMatrix.of(other.examples.texts_of(role), lengths, shown, cut=matrix.cut).label_counts(
            other.match.gold_ids, len(other.match.classes)
        )
        for name, other in evals.items()
    }

    def give_away(phrase: Phrase, label: int) -> GiveAway:
        sightings = {
            name: _sighting(eval_counts[name][shown.index(phrase.words)], other.match.class_of_output[label])
            for name, other in evals.items()
        }
        counts = np.bincount(label_ids[phrase.rows], minlength=classes).astype(float)
        lmi = local_mutual_information(counts[None], totals)[0, label]
        return GiveAway(
            phrase.spelling(texts),
            float(lmi),
            float(counts[label] / counts.sum()),
            len(phrase.rows),
            sightings,
        )

    return {
        name: sorted((give_away(each, label) for each in ranked[label]), key=lambda each: -each.lmi)
        for label, name in enumerate(examples.label_names)
    }


def _sighting(counts: np.ndarray, label: int) -> Sighting:
    total = counts.sum()
    return Sighting(int(total), float(counts[label] / total) if total and label != NO_CLASS else None)


def telling_columns(source: DataSource, examples: Examples, folds: Folds) -> dict[str, Score]:
    """The other columns whose values, taken as categories, predict held-out labels. Best first."""
    if not examples.spare_columns:
        return {}
    numbers = examples.column("row").to_numpy()[folds.rows]
    # A hash stands for each cell, which may be a long text.
    rows = source_table(source, examples, numbers).rename(columns=str).to_dict("records")
    cells = np.array(
        [[hash(str(row[name]).strip().casefold()) for name in examples.spare_columns] for row in rows]
    )
    gold = training_ids(examples)[folds.rows]
    scores = {name: _by_lookup(cells[:, at], gold, folds) for at, name in enumerate(examples.spare_columns)}
    clear = [name for name, score in scores.items() if score.margin.is_clear]
    return {name: scores[name] for name in sorted(clear, key=lambda name: -scores[name].margin.value)}


def _by_lookup(values: np.ndarray, gold: np.ndarray, folds: Folds) -> Score:
    """Answers with the label that a value has most in the other folds. Rare values count as one."""
    common = [value for value, count in Counter(values.tolist()).most_common(_MOST_VALUES) if count > 1]
    code_of = {value: code for code, value in enumerate(common, 1)}
    codes, totals = np.array([code_of.get(value, 0) for value in values.tolist()]), np.bincount(gold)
    counted = np.isin(np.arange(len(totals)), classes_that_count(totals))
    answers, even_answers = np.empty_like(gold), np.empty_like(gold)
    for train, test in folds.splits():
        counts = np.zeros((len(common) + 1, len(totals)))
        np.add.at(counts, (codes[train], gold[train]), 1)
        answers[test] = counts.argmax(axis=1)[codes[test]]
        even_answers[test] = (counts * counted / counts.sum(axis=0).clip(1)).argmax(axis=1)[codes[test]]
    return Score.of(gold, np.mean(answers == gold), even_answers)


def shared_rows(examples: Examples, evals: Mapping[str, EvalSet]) -> dict[str, int]:
    """How many rows of each set have the words of a training row, in every text."""
    return {name: int(np.isin(other.examples.hashes, examples.hashes).sum()) for name, other in evals.items()}
