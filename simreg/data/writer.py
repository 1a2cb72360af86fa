"""Files that commands write: whole or not at all, and never over another one unasked."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simreg.data.cells import guard
from simreg.errors import InputError
from simreg.support.storage.files import replacing

if TYPE_CHECKING:
    import pandas as pd

TABLE_SUFFIXES = (".jsonl", ".csv", ".tsv")
_NEEDS_QUOTES = re.compile(r'["\t\r\n]')


def check_output(
    path: str | Path, *, overwrite: bool, suffixes: Sequence[str] = TABLE_SUFFIXES, reading: str | None = None
) -> Path:
    """Call before long work, to refuse at once a path that writing would refuse."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
    if target.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if (
        reading
        and target.exists()
        and (read := Path(reading).expanduser()).exists()
        and target.samefile(read)
    ):
        raise InputError(f"Cannot write {path}: it is the file being read. Choose another name.")
    if target.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
    return target


def write_table(
    path: str | Path, table: pd.DataFrame | Mapping[str, Any], *, overwrite: bool = False
) -> None:
    """Writes JSON Lines, CSV or TSV, by the suffix."""
    import pandas as pd

    target, frame = check_output(path, overwrite=overwrite), pd.DataFrame(table, dtype=object)
    frame, suffix = frame.where(frame.notna(), None), target.suffix.lower()
    if suffix == ".jsonl":
        # pandas would round the numbers.
        with replacing(target) as file:
            for record in frame.to_dict("records"):
                file.write(_encodable(json.dumps(record, ensure_ascii=False, default=_as_json)) + "\n")
        return
    # Many TSV files hold quotes as text. Quoting every text tells a reader that these ones enclose cells.
    encloses = suffix == ".tsv" and frame.astype(str).map(_NEEDS_QUOTES.search, "ignore").any(axis=None)
    cells = pd.DataFrame([[*map(_as_cell, row)] for row in frame.values], dtype=object)
    # Excel reads UTF-8 only after a byte-order mark.
    with replacing(target, "utf-8-sig") as file:
        cells.reindex(columns=range(frame.shape[1])).to_csv(
            file,
            sep="\t" if suffix == ".tsv" else ",",
            header=[*map(_as_cell, frame.columns)],
            index=False,
            quoting=csv.QUOTE_NONNUMERIC if encloses else csv.QUOTE_MINIMAL,
            lineterminator="\r\n",
        )


def _as_json(value: Any) -> Any:
    """NumPy's numbers, and what a user's own column may hold, such as dates."""
    return value.item() if hasattr(value, "item") else str(value)


def _as_cell(value: Any) -> Any:
    return guard(_encodable(value)) if isinstance(value, str) else value


def _encodable(text: str) -> str:
    """A column that is only passed on may hold half of a character."""
    return text.encode(errors="backslashreplace").decode()
