"""Any classifier that a user or a run has saved, also the two models of `subtract`, and its answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from simreg.data.answered import answered_table
from simreg.data.examples import Examples
from simreg.data.gold import with_output_labels
from simreg.data.logits import probabilities, spelt_answers
from simreg.data.reader import read_and_describe, read_examples, with_label_among
from simreg.data.source import DataSource
from simreg.models.head import ClassNames, has_sigmoids, labels_of, with_stated_labels
from simreg.models.hub import located
from simreg.models.overlap_network import OverlapSpec
from simreg.models.pretrained import Checkpoint
from simreg.models.spec import ModelSpec, predict_logits
from simreg.models.transformer import TransformerSpec
from simreg.support.console import say
from simreg.support.storage.files import read_json
from simreg.support.storage.layout import SUBTRACT_FILE

BASELINE, BIAS, WORD_VECTORS = "baseline", "bias", "word-vectors"


def subtracted(baseline: np.ndarray, bias: np.ndarray, strength: float) -> np.ndarray:
    return log_softmax(baseline, axis=1) - strength * log_softmax(bias, axis=1)


@dataclass(frozen=True)
class SubtractedBias:
    """The bias model in such a folder."""

    folder: Path
    allow_code: bool

    def taken_off(self, logits: np.ndarray, examples: Examples) -> np.ndarray:
        is_overlap = (self.folder / WORD_VECTORS).is_dir()
        source = self.folder / (WORD_VECTORS if is_overlap else BIAS)
        found = TransformerSpec.open(str(source), examples, allow_code=self.allow_code)
        spec: ModelSpec = OverlapSpec(found) if is_overlap else found
        model, collator = spec.build(None, self.folder / BIAS), spec.collator(examples)
        strength = read_json(self.folder / SUBTRACT_FILE)["strength"]
        return subtracted(logits, predict_logits(model, collator, logits.shape[1], BIAS), strength)


@dataclass(frozen=True)
class Classifier:
    spec: TransformerSpec
    bias: SubtractedBias | None = None

    @classmethod
    def open(
        cls, model: str, examples: Examples, class_names: ClassNames = None, allow_code: bool = False
    ) -> Self:
        """`examples` says how many texts a row has, for a model that does not say so itself."""
        model, bias = _parts(model, allow_code)
        spec = TransformerSpec.open(model, examples, allow_code=allow_code)
        spec.check_classifier(sigmoids=True)
        return cls(spec if has_sigmoids(spec.config) else spec.with_class_names(class_names), bias)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.spec.labels

    @cached_property
    def model(self) -> Any:
        return self.spec.build(None)

    @property
    def has_sigmoids(self) -> bool:
        return has_sigmoids(self.spec.config)

    def outputs(self, examples: Examples) -> np.ndarray:
        """The model's own logits, with a column for each of `spec.labels`."""
        logits = predict_logits(self.model, self.spec.collator(examples), len(self.spec.labels), "model")
        return self.bias.taken_off(logits, examples) if self.bias else logits

    def answers(self, logits: np.ndarray) -> list[str]:
        return spelt_answers(logits, self.labels, self.has_sigmoids)


def read_labelled(
    model: str,
    source: DataSource,
    allow_code: bool = False,
    keep: Sequence[str] = (),
    need_labels: bool = True,
    default_split: str | None = None,
) -> Examples:
    """A set to score a saved model on. A column that is named after an output with a sigmoid labels it."""
    config, _ = Checkpoint(_parts(model, allow_code)[0], allow_code).open()
    classes = labels_of(with_stated_labels(config))
    outputs = classes if has_sigmoids(config) else ()
    source = with_label_among(
        outputs, source.with_columns(label=source.columns.first_label) if outputs else source
    )
    reading: Any = {"keep": keep, "need_labels": need_labels, "default_split": default_split}
    examples = read_examples(source, as_written=True, uses_labels=True, classes=classes, **reading)
    return with_output_labels(source, examples, outputs) if len(outputs) > 1 else examples


def predictions(model: str, source: DataSource, allow_code: bool = False) -> pd.DataFrame:
    """The source's table with the model's answers."""
    examples = read_and_describe(source, need_labels=False, as_written=True)
    classifier = open_classifier(model, examples, source.labels, allow_code)
    logits = classifier.outputs(examples)
    chances = probabilities(logits, classifier.has_sigmoids).round(6).T
    columns = {f"p({label})": each for label, each in zip(classifier.labels, chances, strict=True)}
    return answered_table(source, examples, {"prediction": classifier.answers(logits), **columns})


def open_classifier(
    model: str, examples: Examples, class_names: ClassNames = None, allow_code: bool = False
) -> Classifier:
    """It says what the model will not see of these rows."""
    classifier = Classifier.open(model, examples, class_names, allow_code)
    if classifier.spec.fields == ("first",) and len(examples.fields) == 2:
        say(f"The model was trained on one text, so it reads only '{examples.fields[0]}'.")
    remark = classifier.spec.describe_unknown(examples)
    if remark:
        say(remark)
    return classifier


def is_two_models(model: str) -> bool:
    return (Path(model).expanduser() / SUBTRACT_FILE).is_file()


def _parts(model: str, allow_code: bool) -> tuple[str, SubtractedBias | None]:
    if is_two_models(model):
        folder = Path(model).expanduser()
        return str(folder / BASELINE), SubtractedBias(folder, allow_code)
    return located(model, allow_code), None
