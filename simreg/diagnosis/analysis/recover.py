"""Bias recovery: what a model scores once its last layer is fitted afresh to the biased training data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from simreg.data.labels import labels_to_tell_apart, match_labels
from simreg.data.reader import read_and_describe, with_settings_of
from simreg.data.source import DataSource
from simreg.diagnosis.analysis.probe import fit, fit_scaler, new_classifier
from simreg.diagnosis.audit.findings import eval_set
from simreg.diagnosis.audit.recipe import short_names
from simreg.errors import InputError
from simreg.models.last_layer import last_layer_inputs
from simreg.models.transformer import TransformerSpec
from simreg.support.console import say
from simreg.training.stages.task import Data

# A weak penalty: the new layer is meant to use whatever the features offer.
_SPREAD = 16.0
# Of a gain under one point, the share that is left is noise.
_LEAST_GAIN = 0.01

# For one evaluation set: whether each row was right before, and after.
Outcome = tuple[np.ndarray, np.ndarray]
# By name, an evaluation set and which of its rows.
Parts = Mapping[str, tuple[str, np.ndarray]]


@dataclass(frozen=True)
class Recovery:
    """Accuracies from 0 to 1. `baseline` is that of the baseline as it was trained."""

    count: int
    before: float
    after: float
    baseline: float | None

    @property
    def left(self) -> float | None:
        """The share of the gain over the baseline that survives."""
        if self.baseline is None or self.before - self.baseline < _LEAST_GAIN:
            return None
        return (self.after - self.baseline) / (self.before - self.baseline)


# By model, then by evaluation set.
Recoveries = dict[str, dict[str, Recovery]]


class Retrainer:
    """Gives every model the same training rows, and reads each model once."""

    def __init__(self, data: Data, most_rows: int, seed: int = 0, allow_code: bool = False) -> None:
        if data.train.outputs:
            raise InputError("Recovery retrains a layer for one label, and this run has several.")
        self.data, self.train = data, data.train.sample(most_rows, seed)
        self._allow_code = allow_code
        self._gold = labels_to_tell_apart(self.train)
        self._matches = {
            name: match_labels(examples, self.train.label_names, owner=self.train.name)
            for name, examples in data.evals.items()
        }
        self._outcomes: dict[str, dict[str, Outcome]] = {}

    def open(self, model: str) -> TransformerSpec:
        """Refuses a model that could not be scored, before any is read."""
        spec = TransformerSpec.open(model, self.train, allow_code=self._allow_code)
        spec.check_classifier()
        for examples in self.data.evals.values():
            match = match_labels(examples, spec.labels)
            if match.is_guess:
                say(match.describe())
        return spec

    def outcomes(self, model: str, key: str | None = None) -> dict[str, Outcome]:
        """Models with the same `key` are copies of one."""
        key = key or model
        if key not in self._outcomes:
            self._outcomes[key] = self._retrain(self.open(model))
        return self._outcomes[key]

    def _retrain(self, spec: TransformerSpec) -> dict[str, Outcome]:
        read = partial(last_layer_inputs, spec.build(None), classes=len(spec.labels), name=spec.source)
        _, features, _ = read(spec.collator(self.train))
        scaler = fit_scaler(features)
        classifier = fit(new_classifier(features.shape[1], _SPREAD), scaler.transform(features), self._gold)
        outcomes = {}
        for name, examples in self.data.evals.items():
            _, features, logits = read(spec.collator(examples))
            own, new = match_labels(examples, spec.labels), self._matches[name]
            after = new.class_of_output[classifier.predict(scaler.transform(features))]
            outcomes[name] = (own.predicted_ids(logits) == own.gold_ids, after == new.gold_ids)
        return outcomes


def recoveries(
    own: Mapping[str, Outcome], baseline: Mapping[str, Outcome] | None, parts: Parts
) -> dict[str, Recovery]:
    return {
        part: Recovery(
            int(rows.sum()),
            float(own[name][0][rows].mean()),
            float(own[name][1][rows].mean()),
            float(baseline[name][0][rows].mean()) if baseline else None,
        )
        for part, (name, rows) in parts.items()
    }


def read_sets(train: DataSource, evals: Sequence[DataSource]) -> Data:
    examples = read_and_describe(train, default_split="train")
    sources = [with_settings_of(train, each) for each in evals]
    sets = [eval_set(examples, read_and_describe(source)).examples for source in sources]
    return Data(examples, dict(zip(short_names(sources), sets, strict=True)))
