"""Files that commands write: whole or not at all, and never over another one unasked."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from simreg.data.cells import guard
from simreg.errors import InputError
from simreg.storage.files import replacing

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
    if reading and target.resolve() == Path(reading).expanduser().resolve():
        raise InputError(f"Cannot write {path}: it is the file being read. Choose another name.")
    if target.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
    return target


def write_rows(path: str | Path, columns: Mapping[str, Sequence[Any]], *, overwrite: bool = False) -> None:
    """Writes JSON Lines, CSV or TSV, by the suffix. A column may be a NumPy array."""
    target = check_output(path, overwrite=overwrite)
    suffix = target.suffix.lower()
    rows = zip(*columns.values(), strict=True)
    if suffix == ".jsonl":
        with replacing(target) as file:
            for row in rows:
                record = dict(zip(columns, row, strict=True))
                file.write(_encodable(json.dumps(record, ensure_ascii=False, default=_as_json)) + "\n")
        return
    separator = "\t" if suffix == ".tsv" else ","
    # Many TSV files hold quotes as text. A quoted header tells a reader that these ones enclose cells.
    encloses = suffix == ".tsv" and any(
        isinstance(cell, str) and _NEEDS_QUOTES.search(cell) for column in columns.values() for cell in column
    )
    # Excel reads UTF-8 only after a byte-order mark.
    with replacing(target, "utf-8-sig") as file:
        header = csv.writer(
            file, delimiter=separator, quoting=csv.QUOTE_ALL if encloses else csv.QUOTE_MINIMAL
        )
        header.writerow(map(_as_cell, columns))
        writer = csv.writer(file, delimiter=separator)
        writer.writerows(map(_as_cell, row) for row in rows)


def _as_json(value: Any) -> Any:
    """NumPy's numbers, and what a user's own column may hold, such as dates."""
    return value.item() if hasattr(value, "item") else str(value)


def _as_cell(value: Any) -> Any:
    return guard(_encodable(value)) if isinstance(value, str) else value


def _encodable(text: str) -> str:
    """A column that is only passed on may hold half of a character."""
    return text.encode(errors="backslashreplace").decode()
