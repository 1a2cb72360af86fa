"""Rows with several labels, each in a column of 0 and 1."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from simreg.data.categories import is_no_label
from simreg.data.columns import Header
from simreg.data.examples import MULTI_HOT, Examples
from simreg.data.gold import no_or_yes
from simreg.data.logits import spelt_answers
from simreg.data.names import category_name, column_key, in_order
from simreg.data.reader import read_examples, source_table
from simreg.data.source import DataSource
from simreg.errors import InputError
from simreg.support.wording import count_of, excerpt, listing

NO_LABEL = "none"


def read_any_labels(source: DataSource, like: Examples | None = None, **reading: Any) -> Examples:
    """As `read_examples`, and it takes several label columns too: those named, or those that `like` has."""
    outputs = source.columns.outputs
    if like and (outputs or like.outputs):
        if source.columns.label and {*map(column_key, outputs)} != {*map(column_key, like.outputs)}:
            wanted = f"the label columns {listing(like.outputs)}" if like.outputs else "one label column"
            raise InputError(f"{source.path} needs {wanted}, as {like.name} has.")
        outputs = like.outputs
    if not outputs:
        return read_examples(source, **reading)
    if source.labels:
        raise InputError(f"{source.path}: several label columns hold 0 and 1, and take no `labels`.")
    source = source.with_columns(label=outputs)
    reading.update(need_labels=False, uses_labels=False)
    return _with_outputs(source, read_examples(source, **reading))


def check_outputs(examples: Examples) -> None:
    """Of a training set."""
    for name, column in zip(examples.outputs, examples.multi_hot().T, strict=True):
        if column.min() == column.max():
            raise InputError(f"Every row of {examples.name} has a {column[0]} in '{name}'. It needs 0 and 1.")


def _with_outputs(source: DataSource, examples: Examples) -> Examples:
    """A row that lacks a label is left out."""
    columns = [*map(Header(source.path, examples.header).require, source.columns.outputs)]
    cells = source_table(source, examples, examples.column("row").to_numpy())[columns]
    values = cells.map(no_or_yes).to_numpy(float, na_value=np.nan)
    for row, place in np.argwhere(np.isnan(values)):
        # -1 may stand for no, and those rows must not go unnoticed.
        if (found := category_name(cells.iat[row, place])) == "-1" or not is_no_label(found):
            text = excerpt(examples.table[int(row)]["first"])
            raise InputError(
                f"{source.path}: '{columns[place]}' is {excerpt(found)} in the row of '{text}', and each of "
                "several label columns holds 0 or 1. Cut scores at a threshold first."
            )
    is_whole = ~np.isnan(values).any(axis=1)
    if not is_whole.any():
        raise InputError(f"No row of {source.path} has a 0 or 1 in each of its label columns.")
    names, values = tuple(each.strip() for each in columns), values[is_whole].astype(int)
    labels = [each or NO_LABEL for each in spelt_answers(values, names, sigmoids=True)]
    table = examples.arrow.filter(is_whole).drop_columns("label").append_column("label", pa.array(labels))
    table = table.append_column(MULTI_HOT, pa.array("".join(map(str, row)) for row in values.tolist()))
    whole = Examples.from_arrow(table, examples.name, examples.fields, in_order({*labels}))
    left_out = f"left out {count_of(int((~is_whole).sum()), 'row')} without every label"
    return replace(
        examples,
        table=whole.table,
        fingerprint=whole.fingerprint,
        label_names=whole.label_names,
        outputs=names,
        other_columns=(f"labels = {' and '.join(names)}", *examples.other_columns[1:]),
        notes=examples.notes if is_whole.all() else (*examples.notes, left_out),
    )
