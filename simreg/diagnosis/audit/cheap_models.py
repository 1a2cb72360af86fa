"""Cheap models that see too little to solve the task. Whatever they get right is a shortcut."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression

from simreg.data.examples import ROLES, Examples, Role
from simreg.data.labels import training_ids
from simreg.data.overlap import word_overlap
from simreg.data.words import one_run_of
from simreg.diagnosis.audit.phrases import PhraseMatrix, is_unspaced
from simreg.diagnosis.audit.results import (
    FOLDS,
    OVERLAP,
    EvalSet,
    Folds,
    ModelScores,
    Score,
    classes_that_count,
)

_NGRAMS = (1, 2)
_UNSPACED_NGRAMS = (1, 2, 3)


def cheap_models(
    examples: Examples, evals: Mapping[str, EvalSet], folds: Mapping[Role, Folds]
) -> dict[str, ModelScores]:
    models: dict[str, ModelScores] = {
        role: _field_model(examples, role, folds[role], evals) for role in folds
    }
    if "second" in folds:
        models[OVERLAP] = _overlap_model(examples, folds["second"], evals)
    return models


def _field_model(examples: Examples, role: Role, folds: Folds, evals: Mapping[str, EvalSet]) -> ModelScores:
    """Logistic regression on the words, punctuation and short phrases of one field."""
    matrix = _phrases(examples, role, folds.rows)
    sample, features = _features(matrix, role)
    result = replace(_run(examples, folds, sample, features, evals), coverage=_coverage(matrix, folds))
    later, earlier = (training_ids(examples)[rows] for rows in folds.repeats())
    return replace(result, on_repeats=Score.of(later, np.mean(later == earlier)) if len(later) else None)


def linear_answers(train: Examples, gold: np.ndarray, other: Examples) -> tuple[np.ndarray, np.ndarray]:
    """That model's, for the last field of `other`: as it gives them, and if classes were equally common."""
    role = train.field_role(None)
    sample, features = _features(_phrases(train, role, np.arange(len(train))), role)
    return _fit(sample, gold, classes_that_count(np.bincount(gold)))(features(other))


def _phrases(examples: Examples, role: Role, rows: np.ndarray) -> PhraseMatrix:
    ngrams = _UNSPACED_NGRAMS if is_unspaced(examples, role) else _NGRAMS
    return PhraseMatrix.of(examples.texts_of(role, rows), ngrams, cut=partial(one_run_of, punctuation=True))


def _features(matrix: PhraseMatrix, role: Role) -> tuple[Any, Callable[[Examples], Any]]:
    """Those of the matrix's own rows, and the function that gives another set's."""
    # A phrase of one row can help no other row. Neither this nor the IDF looks at a label.
    matrix = matrix.select(np.flatnonzero(matrix.holds.sum(axis=0) > 1))
    scale = TfidfTransformer().fit(matrix.holds).transform if len(matrix.phrases) else lambda holds: holds
    return scale(matrix.holds), lambda other: scale(matrix.in_field(other, role).holds)


def _overlap_model(examples: Examples, folds: Folds, evals: Mapping[str, EvalSet]) -> ModelScores:
    """Logistic regression on how many words the two fields share."""

    def features(other: Examples, rows: np.ndarray | None = None) -> np.ndarray:
        return word_overlap(*(other.texts_of(role, rows) for role in ROLES))

    return _run(examples, folds, features(examples, folds.rows), features, evals)


def _run(
    examples: Examples,
    folds: Folds,
    sample: Any,
    features: Callable[[Examples], Any],
    evals: Mapping[str, EvalSet],
) -> ModelScores:
    gold = training_ids(examples)[folds.rows]
    counted = classes_that_count(np.bincount(gold))
    answers, even_answers = np.empty_like(gold), np.empty_like(gold)
    for train, test in folds.splits():
        # With one text in all rows, a model can do no more than give its commonest label.
        known = train if len(train) else test
        answers[test], even_answers[test] = _fit(sample[known], gold[known], counted)(sample[test])
    on_eval = {}
    if evals:
        predict = _fit(sample, gold, counted)
        for name, other in evals.items():
            plain, even = (other.match.class_of_output[each] for each in predict(features(other.examples)))
            on_eval[name] = Score.of(other.match.gold_ids, np.mean(plain == other.match.gold_ids), even)
    return ModelScores(Score.of(gold, np.mean(answers == gold), even_answers), on_eval)


def _fit(
    features: Any, gold: np.ndarray, counted: np.ndarray
) -> Callable[[Any], tuple[np.ndarray, np.ndarray]]:
    """The model's answers: as it gives them, and if the `counted` classes were equally common."""
    classes, counts = np.unique(gold, return_counts=True)
    is_blind = features.shape[1] == 0 or len(classes) < 2
    # On these sparse features it finds the default solver's optimum in a fraction of the time.
    model = (DummyClassifier() if is_blind else LogisticRegression(solver="newton-cg")).fit(features, gold)

    def predict(rows: Any) -> tuple[np.ndarray, np.ndarray]:
        p = model.predict_proba(rows)
        return classes[p.argmax(axis=1)], classes[(p * np.isin(classes, counted) / counts).argmax(axis=1)]

    return predict


def _coverage(matrix: PhraseMatrix, folds: Folds) -> float | None:
    """The share of the distinct texts' characters that stand in words which another of them has too."""
    distinct = np.unique(folds.text_of, return_index=True)[1]
    if len(distinct) < FOLDS:
        return None
    texts = matrix.holds[distinct].sum(axis=0)
    characters = texts * np.array([0 if " " in phrase else len(phrase) for phrase in matrix.phrases])
    return float(characters[texts > 1].sum() / max(characters.sum(), 1))
