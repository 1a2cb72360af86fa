"""Any classifier that a run can leave, or that a user has saved, and its answers."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from simreg.bias.subtraction import BASELINE, SubtractedBias
from simreg.console import say
from simreg.data.examples import Examples
from simreg.data.labels import match_labels
from simreg.data.scoring import score
from simreg.models.head import ClassNames
from simreg.models.learner import predict_logits
from simreg.models.transformer import TransformerLearner
from simreg.storage.layout import SUBTRACT_FILE


@dataclass(frozen=True)
class Classifier:
    learner: TransformerLearner
    bias: SubtractedBias | None = None

    @cached_property
    def model(self) -> Any:
        return self.learner.build(None)

    def logits(self, examples: Examples) -> np.ndarray:
        logits = predict_logits(self.model, self.learner.feed(examples), len(self.learner.labels), "model")
        return self.bias.taken_off(logits, examples) if self.bias else logits

    def scores(self, examples: Examples) -> dict[str, Any]:
        match = match_labels(examples, self.learner.labels)
        if scoring := match.describe():
            say(f"  {scoring}")
        truncated = self.learner.feed(examples).truncated
        return score(self.logits(examples), examples, match) | {"truncated": truncated}

    def predictions(self, examples: Examples) -> dict[str, Any]:
        """Columns: each row's place in the file, its texts, the prediction and each label's probability."""
        probabilities, labels = softmax(self.logits(examples).astype(np.float64), axis=1), self.learner.labels
        kept = [name for name in ("row", "first", "second", "label") if name in examples.table.column_names]
        columns: dict[str, Any] = {name: examples.column(name).to_pylist() for name in kept}
        columns["prediction"] = [labels[index] for index in probabilities.argmax(axis=1)]
        return columns | {
            f"p({label})": probabilities[:, index].round(6) for index, label in enumerate(labels)
        }


def open_classifier(
    model: str, examples: Examples, class_names: ClassNames = None, allow_code: bool = False
) -> Classifier:
    """`examples` says how many texts a row has, for a model that does not say so itself."""
    bias = None
    if ((folder := Path(model).expanduser()) / SUBTRACT_FILE).is_file():
        model, bias = str(folder / BASELINE), SubtractedBias(folder, allow_code)
    learner = TransformerLearner.open(model, examples, allow_code=allow_code).with_class_names(class_names)
    learner.check_classifier()
    if learner.fields == ("first",) and len(examples.fields) == 2:
        say(f"The model was trained on one text, so it reads only '{examples.fields[0]}'.")
    return Classifier(learner, bias)
