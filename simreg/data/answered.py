"""The user's own table with a model's answers beside its rows."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from simreg.data.examples import Examples
from simreg.data.reader import source_table
from simreg.data.source import DataSource


def answered_table(source: DataSource, examples: Examples, answers: Mapping[str, Any]) -> pd.DataFrame:
    """One row for each of the source's, blank where it has no text. A DataFrame keeps its index."""
    own = source_table(source, examples)
    added = pd.DataFrame(answers, index=examples.column("row").to_numpy()).reindex(own.index)
    table = pd.concat([own.rename(columns=lambda name: _apart(name, own, added)), added], axis=1)
    frame = getattr(source, "rows", None)
    return table.set_axis(frame.index[own.index - 1] if isinstance(frame, pd.DataFrame) else range(len(own)))


def _apart(name: Any, own: pd.DataFrame, added: pd.DataFrame) -> Any:
    """An added column keeps its name, and one of the user's that has it too gives way."""
    if name in added:
        while name in own or name in added:
            name = f"{name} (input)"
    return name
