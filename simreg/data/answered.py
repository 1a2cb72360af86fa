"""The user's own table, with a model's answers beside its rows."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from simreg.data.cells import tidy
from simreg.data.examples import ROLES, Examples
from simreg.data.names import category_name
from simreg.data.reader import source_rows
from simreg.data.source import DataSource


def answered_table(source: DataSource, examples: Examples, answers: Mapping[str, Any]) -> pd.DataFrame:
    """The source's columns, then each row's place, texts and label as they were read, then `answers`.

    A DataFrame keeps its index and its rows without a text. From any other source those are left out.
    """
    read = [name for name in ("row", *ROLES, "label") if name in examples.table.column_names]
    columns = {name: examples.column(name).to_pylist() for name in read}
    columns |= {role: [*map(tidy, columns[role])] for role in ROLES if role in columns}
    added = pd.DataFrame({**columns, **answers}, index=columns["row"])
    if isinstance(frame := getattr(source, "rows", None), pd.DataFrame):
        return _beside(frame.set_axis(range(1, len(frame) + 1)), added).set_axis(frame.index)
    rows = list(source_rows(source, examples, added.index))
    return _beside(pd.DataFrame(rows, index=added.index, dtype=object), added).reset_index(drop=True)


def _beside(own: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """An added column keeps its name. One of the user's that has it too is renamed, unless they agree."""
    added, parts = added.reindex(own.index), []
    for name, column in own.items():
        if name not in added:
            parts.append(column)
        elif _spelt(column) != _spelt(added[name]):
            while name in own or name in added:
                name = f"{name} (input)"
            parts.append(column.rename(name))
    return pd.concat([*parts, added], axis=1)


def _spelt(column: pd.Series) -> list[str]:
    return [
        category_name(None if missing else cell) for cell, missing in zip(column, column.isna(), strict=True)
    ]
