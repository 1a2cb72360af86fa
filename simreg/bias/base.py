"""What every kind of bias model shares. A subclass's fields are its recipe keys."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.special import softmax

from simreg.data.examples import Examples
from simreg.data.labels import is_lopsided
from simreg.errors import InputError
from simreg.support.console import say
from simreg.support.settings import Settings, Train
from simreg.training.stages.split import Split
from simreg.training.stages.stage import Stage

if TYPE_CHECKING:
    from simreg.models.spec import ModelSpec
    from simreg.training.stages.stage import Context
    from simreg.training.stages.task import Data, Task
    from simreg.training.stages.trained import Trained

SHIPPED = {
    "synthetic": "simreg.bias.synthetic:Synthetic",
    "partial-input": "simreg.bias.trained:PartialInput",
    "lexical-overlap": "simreg.bias.lexical_overlap:LexicalOverlap",
    "weak-model": "simreg.bias.trained:WeakModel",
    "saved-model": "simreg.bias.trained:SavedModel",
    "words": "simreg.bias.named:Words",
    "swaps": "simreg.bias.named:Edits",
    "ignore": "simreg.bias.named:Edits",
    "column": "simreg.bias.named:Column",
    "probabilities": "simreg.bias.probabilities:Probabilities",
}
# Those that list words which must not matter.
EDIT_KINDS = ("swaps", "ignore")


class Bias(Settings):
    """The least that a kind must do is to give `probabilities`."""

    kind: str
    threshold: Annotated[float, Field(ge=0, lt=1)] | Literal["auto"] = "auto"

    # Whether `prepare` gives the data its groups.
    is_named: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = True
    # Whether it works with several labels. Its arrays then have the axes (rows, outputs, no and yes).
    is_multi_label: ClassVar[bool] = False
    # Whether `probabilities` can answer for rows without labels. Where a kind does not say, it is tried.
    can_predict: ClassVar[bool | None] = None

    def prepare(self, data: Data) -> Data:
        """The data as the run is to see it, such as with its groups or with planted tokens."""
        return data

    def check(self, task: Task) -> None:
        """Raise InputError for anything that would fail later. It runs before any training."""

    def outside_inputs(self, task: Task) -> Any:
        """JSON or arrays for the user's own files that it reads. A change makes a finished run stale."""
        return None

    def spec(self, task: Task) -> ModelSpec | None:
        """The network behind the probabilities, if there is one."""
        return None

    def declare(self, task: Task, train: Train) -> list[Stage]:
        """The models that it needs. One called "bias" is scored, and is the guide for `away`."""
        return []

    def probabilities(self, context: Context, model: Trained | None) -> np.ndarray:
        """(training rows, classes), in the order of `context.task.labels`."""
        if model is None:
            raise InputError(
                f"The bias kind '{self.kind}' must define `probabilities`, or declare a stage called 'bias'."
            )
        return softmax(context.task.by_class(model.logits(context.task.data.train)).astype(float), axis=-1)

    def eval_logits(self, context: Context, model: Trained | None, name: str) -> np.ndarray | None:
        """Its scores on an evaluation set, which cut that set into a bias-aligned and a conflicting part."""
        task, examples = context.task, context.task.data.evals[name]
        if model is not None:
            return task.by_class(model.logits(examples))
        if self.can_predict is False:
            return None
        # `probabilities` is shown the set in the training set's place. Without labels, and at another
        # length, so that a kind which fits to its rows or reads their answers from a file cannot reply.
        count = len(examples)
        rows = np.arange(count + (count == len(task.data.train))) % count
        table = examples.arrow.take(rows).drop_columns("label")
        shown = Examples.from_arrow(table, examples.name, examples.fields, (), examples.groups)
        view = replace(context, task=replace(task, data=replace(task.data, train=shown)))
        try:
            found = np.reshape(self.probabilities(view, None), (len(rows), len(task.labels)))
        except Exception:
            if self.can_predict:
                raise
            say(f"note: {self.kind} defines no eval_logits, so {name} has no bias-conflicting part.")
            return None
        return np.log(found[:count].astype(np.float64).clip(min=np.finfo(float).tiny))


def with_split(context: Context, bias: Bias) -> Context:
    """The trained bias model's verdict on each training row, and its logits on the evaluation sets."""
    task, model = context.task, context.bias_model
    probabilities = np.asarray(bias.probabilities(context, model), dtype=np.float64)
    shape = task.by_class(np.empty((len(task.data.train), len(task.labels)))).shape
    if (
        probabilities.shape != shape
        or not (probabilities >= 0).all()
        or not np.allclose(probabilities.sum(-1), 1, atol=1e-3)
    ):
        raise InputError(
            f"The bias kind '{bias.kind}' must give {shape} probabilities, each row summing to 1."
        )
    split = Split.at(
        probabilities,
        task.gold,
        bias.threshold,
        bias.is_named or (not task.is_multi_label and is_lopsided(task.gold)),
    )
    # Planted forms are aligned and conflicting by construction.
    found = {
        name: bias.eval_logits(context, model, name) for name in task.data.evals if not task.data.is_planted
    }
    logits = {name: split.without_prior(each) for name, each in found.items() if each is not None}
    return replace(context, known_split=split, bias_logits=logits)
