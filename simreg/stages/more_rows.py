"""Rows that a stage trains on beside the training set's."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pyarrow as pa

from simreg.data.examples import Examples
from simreg.data.reader import read_examples
from simreg.data.source import DataSource
from simreg.errors import InputError

if TYPE_CHECKING:
    from simreg.stages.task import Task


def read_more_rows(task: Task, source: DataSource) -> Examples:
    """The user's own, less those that an evaluation set has too."""
    examples = task.data.unscored(read_examples(source, default_split="train"))
    if len(examples.fields) != len(task.data.train.fields):
        raise InputError(f"{examples.name} needs as many texts per row as the training set.")
    return examples


def with_more_rows(task: Task, examples: Examples, more: Examples) -> Examples:
    """One data set of both. The added rows have weight 1 unless they state one, and no group's value."""
    tables = []
    for part in (examples, more):
        table = part.arrow
        labels = pa.array(task.labels).take(task.gold_of(part))
        tables.append(table.set_column(table.column_names.index("label"), "label", labels))
    both = pa.concat_tables(tables, promote_options="permissive")
    for place, name in enumerate(both.column_names):
        if both[name].null_count:
            both = both.set_column(place, name, both[name].fill_null(1.0 if name == "weight" else ""))
    name = f"{examples.name} and {more.name}"
    return Examples.from_arrow(both, name, examples.fields, task.labels, examples.groups)
