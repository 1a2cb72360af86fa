"""Running a saved classifier on a data set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from simreg.console import say
from simreg.data.examples import Examples
from simreg.data.labels import match_labels
from simreg.data.reader import read_examples
from simreg.data.scoring import score
from simreg.data.source import DataSource
from simreg.models.learner import predict_logits
from simreg.models.transformer import TransformerLearner
from simreg.pipeline.subtraction import BASELINE, Subtrahend
from simreg.storage.layout import SUBTRACT_FILE


@dataclass(frozen=True)
class Application:
    learner: TransformerLearner
    examples: Examples
    subtrahend: Subtrahend | None = None

    @classmethod
    def open(cls, model: str, source: DataSource, *, need_labels: bool, allow_code: bool) -> Self:
        examples = read_examples(source, need_labels=need_labels)
        say(examples.describe())
        subtrahend = None
        if ((folder := Path(model).expanduser()) / SUBTRACT_FILE).is_file():
            model, subtrahend = str(folder / BASELINE), Subtrahend.open(folder, examples, allow_code)
        learner = TransformerLearner.open(model, examples, allow_code=allow_code)
        learner = learner.with_class_names(source.labels)
        learner.check_classifier()
        if learner.fields == ("first",) and len(examples.fields) == 2:
            say(f"The model was trained on one text, so it reads only '{examples.fields[0]}'.")
        return cls(learner, examples, subtrahend)

    def logits(self) -> np.ndarray:
        feed = self.learner.feed(self.examples)
        logits = predict_logits(self.learner.build(None), feed, len(self.learner.labels), "model")
        return self.subtrahend.taken_off(logits, self.examples) if self.subtrahend else logits

    def scores(self) -> dict[str, Any]:
        match = match_labels(self.examples, self.learner.labels)
        if scoring := match.describe():
            say(f"  {scoring}")
        return score(self.logits(), self.examples, match) | {
            "truncated": self.learner.feed(self.examples).truncated
        }

    def predictions(self) -> dict[str, Any]:
        """Columns: each row's place in the file, its texts, the prediction and each label's probability."""
        probabilities, labels = softmax(self.logits().astype(np.float64), axis=1), self.learner.labels
        kept = [
            name for name in ("row", "first", "second", "label") if name in self.examples.table.column_names
        ]
        columns: dict[str, Any] = {name: self.examples.column(name).to_pylist() for name in kept}
        columns["prediction"] = [labels[index] for index in probabilities.argmax(axis=1)]
        return columns | {
            f"p({label})": probabilities[:, index].round(6) for index, label in enumerate(labels)
        }
