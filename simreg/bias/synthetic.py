"""A planted shortcut: a token such as `<1>` before the text, which usually gives the label away."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from simreg.bias.trained import TrainedBias
from simreg.data.examples import BATCH_ROWS, Examples, spool
from simreg.data.labels import match_labels
from simreg.errors import InputError

if TYPE_CHECKING:
    from simreg.models.spec import ModelSpec
    from simreg.training.stages.task import Data, Task

NO_TOKEN = -1


class Synthetic(TrainedBias):
    prevalence: float = Field(1.0, gt=0, le=1)
    strength: float = Field(0.95, ge=0, le=1)
    oracle: bool = True

    def prepare(self, data: Data) -> Data:
        from simreg.training.stages.task import Forms

        labels = data.train.label_names
        # The same tokens whatever the training seed, as with any other property of the data.
        random = np.random.default_rng(0)
        count = len(data.train)
        tokens = _draw_tokens(data.train, labels, random.random(count) < self.strength)
        tokens[random.random(count) >= self.prevalence] = NO_TOKEN
        evals, forms = {}, {}
        for name, examples in data.evals.items():
            evals[name] = examples
            forms[name] = Forms(f"{name}/biased", f"{name}/anti-biased")
            for form, truthful in zip(forms[name][:2], (True, False), strict=True):
                planted = _draw_tokens(examples, labels, np.full(len(examples), truthful))
                evals[form] = with_tokens(examples, planted, f"{examples.name} ({form.rpartition('/')[2]})")
        return replace(
            data,
            train=with_tokens(data.train, tokens, f"{data.train.name} (planted)"),
            evals=evals,
            clean_train=data.train if self.oracle else None,
            forms=forms,
        )

    def check(self, task: Task) -> None:
        encoded = {tuple(task.model.tokenizer(f"<{n}>")["input_ids"]) for n in range(len(task.labels))}
        if len(encoded) < len(task.labels):
            raise InputError("The model's tokenizer cannot tell the planted tokens <0>, <1>, ... apart.")

    def spec(self, task: Task) -> ModelSpec:
        return task.model


def _draw_tokens(examples: Examples, labels: tuple[str, ...], truthful: np.ndarray) -> np.ndarray:
    """For each row, at random, a label that would be scored right if `truthful` and wrong if not."""
    match = match_labels(examples, labels)
    allowed = (match.class_of_output == match.gold_ids[:, None]) == truthful[:, None]
    return np.argmax(np.random.default_rng(1).random(allowed.shape) + allowed, axis=1)


def with_tokens(examples: Examples, tokens: np.ndarray, name: str) -> Examples:
    table = examples.arrow
    prefixes = pa.array([*(f"<{token}> " for token in range(tokens.max() + 1)), ""])

    def planted() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in table.to_batches(BATCH_ROWS):
            own = tokens[start : start + len(batch)] % len(prefixes)
            start += len(batch)
            text = pc.binary_join_element_wise(prefixes.take(own), batch["first"], "")
            yield batch.set_column(batch.schema.get_field_index("first"), "first", text)

    return Examples.from_arrow(
        spool(planted(), table.schema), name, examples.fields, examples.label_names, examples.groups
    )
