"""A table with one column of probabilities for each label, as `simreg predict` writes it."""

from collections.abc import Sequence

import numpy as np

from simreg.console import say
from simreg.data.examples import Examples
from simreg.data.formats.opening import open_table
from simreg.data.labels import class_key, guessed_classes, warning_of_guess
from simreg.data.names import label_key
from simreg.data.remarks import Remarks
from simreg.data.source import DataSource
from simreg.data.wording import excerpt, listing
from simreg.errors import InputError

# Room for probabilities that were rounded to two decimals.
_SUM_TOLERANCE = 0.02


def read_probabilities(path: str, examples: Examples, labels: Sequence[str]) -> np.ndarray:
    """(examples, labels). A `row` column places each line; without one, the order is that of the examples."""
    remarks = Remarks()
    table = open_table(DataSource(path=path), [*labels, *(f"p({label})" for label in labels)], remarks)
    columns = _columns_of(labels, table.names, path)
    row_column = [name for name in table.names if label_key(name) == "row" and name not in columns]
    lines = []
    for number, cells in table.rows(columns + row_column[:1]):
        place = f"{path}, {table.unit} {number}"
        values = [_number(cell, place, table.decimal_comma) for cell in cells]
        shares = values[: len(labels)]
        if not (min(shares) >= 0 and abs(sum(shares) - 1) <= _SUM_TOLERANCE):
            raise InputError(
                f"{place}: {shares} are not probabilities that sum to 1. Apply a softmax to logits."
            )
        lines.append(values)
    if len(lines) != len(examples):
        raise InputError(
            f"{path} has {len(lines):,} rows, and {examples.name} has {len(examples):,} that are kept. "
            "Give one row for each, as `simreg predict` does."
        )
    found = np.array(lines)
    if row_column:
        found = found[found[:, -1].argsort()]
        if not np.array_equal(found[:, -1], examples.column("row").to_numpy()):
            raise InputError(
                f"{path}: its `row` column does not hold the row numbers of {examples.name}. Write the file "
                "again with `simreg predict`, or drop that column if the rows are in the same order."
            )
    probabilities = found[:, : len(labels)]
    return probabilities / probabilities.sum(axis=1, keepdims=True)


def _columns_of(labels: Sequence[str], names: Sequence[str], path: str) -> list[str]:
    """For each class p(LABEL), matched as a model's output is, or else LABEL."""
    marked = [name for name in names if label_key(name).startswith("p(") and name.endswith(")")]
    outputs = [name[2:-1] for name in marked]
    if guessed_classes(outputs, labels):
        say(f"{path}: {warning_of_guess(outputs, labels)}")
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
