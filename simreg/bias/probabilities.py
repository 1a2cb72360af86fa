"""The user's own bias model, as tables of its probabilities, such as `simreg predict` writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from simreg.bias.base import Bias
from simreg.data.cells import text_of, tidy
from simreg.data.columns import Header
from simreg.data.examples import Examples
from simreg.data.formats.opening import open_table
from simreg.data.formats.raw_table import Remarks
from simreg.data.labels import check_pairing, class_key, guessed_classes, match_labels, paired
from simreg.data.names import label_key
from simreg.data.source import DataSource
from simreg.errors import InputError, suggest
from simreg.support.console import say_once
from simreg.support.wording import excerpt, listing

if TYPE_CHECKING:
    from simreg.training.stages.stage import Context
    from simreg.training.stages.task import Task
    from simreg.training.stages.trained import Trained

# Room for probabilities that were rounded to two decimals.
_SUM_TOLERANCE = 0.02


class Probabilities(Bias):
    path: str = Field(min_length=1)
    # Files for evaluation sets, by name. With them a run can score the aligned and conflicting parts.
    eval: dict[str, str] = Field(default_factory=dict)

    def check(self, task: Task) -> None:
        for name in self.eval:
            if name not in task.data.evals:
                raise InputError(
                    f"bias.eval: no evaluation set is '{name}'. {suggest(name, task.data.evals)}"
                )
        self.outside_inputs(task)

    def outside_inputs(self, task: Task) -> list[np.ndarray]:
        files = [(self.path, task.data.train), *((path, task.data.evals[n]) for n, path in self.eval.items())]
        return [read_probabilities(path, examples, task.labels) for path, examples in files]

    def probabilities(self, context: Context, model: Trained | None) -> np.ndarray:
        return read_probabilities(self.path, context.task.data.train, context.task.labels)

    def eval_logits(self, context: Context, model: Trained | None, name: str) -> np.ndarray | None:
        if name not in self.eval:
            return None
        probabilities = read_probabilities(
            self.eval[name], context.task.data.evals[name], context.task.labels
        )
        return np.log(probabilities.clip(min=np.finfo(float).tiny))


def read_probabilities(path: str, examples: Examples, labels: Sequence[str]) -> np.ndarray:
    """(examples, labels). Lines are placed by their texts, or by a `row` column, or else by their order."""
    table = open_table(DataSource(path=path), [*labels, *(f"p({label})" for label in labels)], Remarks())
    columns, header = _columns_of(labels, table.names, path), Header(path, table.names)
    texts = [name for name in map(header.find, examples.fields) if name]
    keys: list[Any]
    if len(texts) == len(examples.fields):
        key_columns, keys = texts, [tuple(map(tidy, each)) for each in examples.texts()]
    elif row := header.choose(None, ["row"], columns):
        key_columns, keys = [row], [(str(number),) for number in examples.column("row").to_pylist()]
    else:
        key_columns, keys = [], [*range(len(examples))]
    lines: dict[Any, tuple[int, Sequence[object]]] = {}
    for number, cells in table.rows(columns + key_columns):
        key = tuple(tidy(text_of(cell, path)) for cell in cells[len(columns) :])
        lines[key or len(lines)] = number, cells[: len(columns)]
    if any(key not in lines for key in keys) or (not key_columns and len(lines) > len(keys)):
        raise InputError(
            f"{path} has {len(lines):,} different rows, which are not the {len(examples):,} rows of "
            f"{examples.name} that are kept. Write it with `simreg predict`."
        )
    found = np.empty((len(keys), len(labels)))
    for at, key in enumerate(keys):
        number, cells = lines[key]
        place = f"{path}, {table.unit} {number}"
        found[at] = [_number(cell, place, table.decimal_comma) for cell in cells]
        if not (found[at].min() >= 0 and abs(found[at].sum() - 1) <= _SUM_TOLERANCE):
            raise InputError(
                f"{place}: {found[at].tolist()} are not probabilities that sum to 1. "
                "Apply a softmax to logits."
            )
    outputs = [name[2:-1] for name in columns]
    if all(name.endswith(")") for name in columns) and guessed_classes(outputs, labels):
        check_pairing(match_labels(examples, outputs), found, path, examples.name)
    return found / found.sum(axis=1, keepdims=True)


def _columns_of(labels: Sequence[str], names: Sequence[str], path: str) -> list[str]:
    """For each class p(LABEL), matched as a model's output is, or else LABEL."""
    marked = [name for name in names if label_key(name).startswith("p(") and name.endswith(")")]
    outputs = [name[2:-1] for name in marked]
    if guessed_classes(outputs, labels):
        say_once(f"{path}: the classes are paired in order: {paired(outputs, labels)}")
        return marked
    columns = []
    for count, label in enumerate(labels, 1):
        found = [
            name
            for name, output in zip(marked, outputs, strict=True)
            if class_key(output) == class_key(label)
        ]
        columns += found or [name for name in names if label_key(name) == label_key(label)]
        if len(columns) != count:
            raise InputError(
                f"{path} needs one column named '{label}' or 'p({label})'. It has: {listing(names)}."
            )
    return columns


def _number(cell: object, place: str, decimal_comma: bool) -> float:
    try:
        return float(str(cell).replace(",", ".") if decimal_comma else str(cell))
    except ValueError:
        raise InputError(f"{place}: '{excerpt('' if cell is None else cell)}' is not a number.") from None
