"""Any classifier that a run can leave, or that a user has saved, and its answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from simreg.bias.subtraction import BASELINE, SubtractedBias
from simreg.console import say
from simreg.data.answered import answered_table
from simreg.data.examples import Examples
from simreg.data.labels import LabelMatch, match_labels, yes_or_no
from simreg.data.reader import read_and_describe, with_label_among
from simreg.data.source import DataSource
from simreg.data.wording import printable
from simreg.models.head import ClassNames, has_sigmoids, labels_of, with_stated_labels
from simreg.models.learner import predict_logits
from simreg.models.pretrained import Checkpoint
from simreg.models.transformer import TransformerLearner
from simreg.storage.layout import SUBTRACT_FILE


@dataclass(frozen=True)
class Classifier:
    learner: TransformerLearner
    bias: SubtractedBias | None = None

    @cached_property
    def model(self) -> Any:
        return self.learner.build(None)

    @property
    def has_sigmoids(self) -> bool:
        return has_sigmoids(self.learner.config)

    def outputs(self, examples: Examples) -> np.ndarray:
        """The model's own logits, with a column for each of `learner.labels`."""
        logits = predict_logits(self.model, self.learner.feed(examples), len(self.learner.labels), "model")
        return self.bias.taken_off(logits, examples) if self.bias else logits

    def probabilities(self, examples: Examples) -> np.ndarray:
        outputs = self.outputs(examples).astype(np.float64)
        return expit(outputs) if self.has_sigmoids else softmax(outputs, axis=1)

    def match(self, examples: Examples) -> LabelMatch:
        """Of the columns of `logits` to a labelled set's classes. It says how it scores, and any guess."""
        labels, remarks = self.learner.labels, []
        if self.has_sigmoids:
            output, classes = yes_or_no(examples, labels)
            labels, remarks = classes, [f"the output {labels[output]} above 0.5 counts as {classes[1]}"]
        match = match_labels(examples, labels)
        for remark in filter(None, [*remarks, match.describe()]):
            say(f"  {printable(remark)}")
        return match

    def logits(self, examples: Examples) -> np.ndarray:
        return self.of_classes(self.outputs(examples), examples)

    def of_classes(self, outputs: np.ndarray, examples: Examples) -> np.ndarray:
        """Logits of classes that exclude each other. With sigmoids, the labelled output's no and yes."""
        if not self.has_sigmoids:
            return outputs
        output, _ = yes_or_no(examples, self.learner.labels)
        return np.column_stack([np.zeros(len(outputs), np.float32), outputs[:, output]])

    def answers(self, probabilities: np.ndarray) -> list[str]:
        """The likeliest class. With sigmoids, the outputs above 0.5, or 0 or 1 where there is just one."""
        labels = np.array(self.learner.labels, object)
        if not self.has_sigmoids:
            return labels[probabilities.argmax(axis=1)].tolist()
        return [", ".join(labels[row]) if len(row) > 1 else str(int(row[0])) for row in probabilities > 0.5]


def read_labelled(
    model: str,
    source: DataSource,
    allow_code: bool = False,
    keep: Sequence[str] = (),
    need_labels: bool = True,
) -> Examples:
    """A set to score a saved model on. A column that is named after an output with a sigmoid is the label."""
    config, _ = Checkpoint(_parts(model, allow_code)[0], allow_code).open()
    outputs = labels_of(with_stated_labels(config)) if has_sigmoids(config) else ()
    source = with_label_among(outputs, source)
    return read_and_describe(source, keep=keep, need_labels=need_labels, as_written=True)


def predictions(model: str, source: DataSource, allow_code: bool = False) -> pd.DataFrame:
    """The source's table with the model's answers."""
    examples = read_and_describe(source, need_labels=False, as_written=True)
    classifier = open_classifier(model, examples, source.labels, allow_code)
    probabilities, labels = classifier.probabilities(examples), classifier.learner.labels
    columns = {f"p({label})": probabilities[:, at].round(6) for at, label in enumerate(labels)}
    return answered_table(source, examples, {"prediction": classifier.answers(probabilities), **columns})


def open_classifier(
    model: str, examples: Examples, class_names: ClassNames = None, allow_code: bool = False
) -> Classifier:
    """`examples` says how many texts a row has, for a model that does not say so itself."""
    model, bias = _parts(model, allow_code)
    learner = TransformerLearner.open(model, examples, allow_code=allow_code)
    learner.check_classifier(sigmoids=True)
    if learner.fields == ("first",) and len(examples.fields) == 2:
        say(f"The model was trained on one text, so it reads only '{examples.fields[0]}'.")
    if remark := learner.describe_unknown(examples):
        say(remark)
    return Classifier(
        learner if has_sigmoids(learner.config) else learner.with_class_names(class_names), bias
    )


def _parts(model: str, allow_code: bool) -> tuple[str, SubtractedBias | None]:
    if ((folder := Path(model).expanduser()) / SUBTRACT_FILE).is_file():
        return str(folder / BASELINE), SubtractedBias(folder, allow_code)
    return str(folder) if model.startswith("~") else model, None
