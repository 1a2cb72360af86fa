"""A table with one column of probabilities for each label, as `simreg predict` writes it."""

from collections.abc import Sequence

import numpy as np

from simreg.data.examples import Examples
from simreg.data.formats.opening import open_table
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
    columns = [_column_of(label, table.names, path) for label in labels]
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


def _column_of(label: str, names: Sequence[str], path: str) -> str:
    matches = [name for name in names if label_key(name) in (label_key(label), label_key(f"p({label})"))]
    if len(matches) != 1:
        raise InputError(
            f"{path} needs one column named '{label}' or 'p({label})'. It has: {listing(names)}."
        )
    return matches[0]


def _number(cell: object, place: str, decimal_comma: bool) -> float:
    try:
        return float(str(cell).replace(",", ".") if decimal_comma else str(cell))
    except ValueError:
        raise InputError(f"{place}: '{excerpt('' if cell is None else cell)}' is not a number.") from None
