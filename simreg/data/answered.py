"""The user's own table with a model's answers beside its rows, and the rows of it that need a label."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simreg.data.examples import Examples
from simreg.data.labels import match_labels, yes_or_no
from simreg.data.names import column_key, in_order, is_integer, label_key
from simreg.data.reader import read_examples, source_table
from simreg.data.selection import EVERY_ROW
from simreg.data.source import Columns, DataSource
from simreg.data.wording import count_of, listing
from simreg.data.writer import write_table
from simreg.errors import InputError


def answered_table(source: DataSource, examples: Examples, answers: Mapping[str, Any]) -> pd.DataFrame:
    """One row for each of the source's, blank where it has no text. A DataFrame keeps its index."""
    own = source_table(source, examples)
    added = pd.DataFrame(answers, index=examples.column("row").to_numpy()).reindex(own.index)
    table = pd.concat([own.rename(columns=lambda name: _apart(name, own, added)), added], axis=1)
    frame = getattr(source, "rows", None)
    return table.set_axis(frame.index[own.index - 1] if isinstance(frame, pd.DataFrame) else range(len(own)))


def write_to_label(
    path: Path,
    source: DataSource,
    examples: Examples,
    rows: np.ndarray,
    outputs: Sequence[str],
    sigmoids: bool,
) -> str:
    """These rows, with the user's columns and an empty `label`. Returns what to tell the user."""
    table = source_table(source, examples, examples.column("row").to_numpy()[rows])
    labels = [name for name in table if name == examples.label_column or column_key(str(name)) == "label"]
    write_table(path, table.drop(columns=labels).assign(label=None))
    wanted = listing(examples.label_names or outputs)
    if sigmoids and not examples.label_names:
        wanted = f"1 for '{outputs[0]}', and otherwise 0"
    return f"Wrote {count_of(len(rows), 'row')} to {path}. The labels to give them are {wanted}."


def read_to_label(path: Path, source: DataSource, examples: Examples) -> Examples:
    """Such a file, with as many labels as have been filled in."""
    first, *second = examples.fields
    columns = Columns(first=first, second=second[0] if second else "", label="label", weight="", groups=())
    reading = DataSource(path=str(path), columns=columns, split=EVERY_ROW)
    rows = read_examples(reading, need_labels=False)
    if source.labels and any(map(is_integer, rows.label_names)):
        rows = read_examples(reading.model_copy(update={"labels": source.labels}), need_labels=False)
    is_known = np.isin(rows.hashes, examples.hashes)
    if not is_known.all():
        raise InputError(
            f"{path}, row {rows.column('row')[int(is_known.argmin())]}: that text is not in "
            f"{examples.name}. Change only the labels, or move the file away to get a new one."
        )
    return rows


def with_labels_from(
    files: Sequence[Examples], examples: Examples, outputs: Sequence[str], sigmoids: bool
) -> Examples:
    """Rows without a label take that of the same text in these files. `outputs` are the model's."""
    filled = {
        key: label
        for each in files
        if each.label_names
        for key, label in zip(each.hashes.tolist(), each.column("label").to_pylist(), strict=True)
        if label is not None
    }
    if not filled:
        return examples
    own = examples.column("label").to_pylist() if examples.label_names else [None] * len(examples)
    spelling = {label_key(name): name for name in (*filled.values(), *examples.label_names)}
    labels = [label or filled.get(key) for label, key in zip(own, examples.hashes.tolist(), strict=True)]
    column = pa.array([label and spelling[label_key(label)] for label in labels], pa.string())
    table = examples.arrow.select([*examples.roles, "row"]).append_column("label", column)
    name, names = " and ".join(each.name for each in files), in_order({*spelling.values()})
    # Of several outputs with a sigmoid, the labels are of the one that the set names, or else the first.
    output = examples.label_column if examples.label_names else outputs[0]
    labelled = Examples.from_arrow(table, name, examples.fields, names, label_column=output)
    if sigmoids:
        yes_or_no(labelled, outputs)
    elif match_labels(labelled, outputs).is_guess and not examples.label_names:
        # On rows where two models disagree, their answers cannot bear a guess out.
        raise InputError(f"{name} numbers its labels. Write the model's names for them: {listing(outputs)}.")
    return labelled


def _apart(name: Any, own: pd.DataFrame, added: pd.DataFrame) -> Any:
    """An added column keeps its name, and one of the user's that has it too gives way."""
    if name in added:
        while name in own or name in added:
            name = f"{name} (input)"
    return name
