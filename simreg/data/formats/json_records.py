"""JSON Lines, and JSON documents that hold a list of records or a set of columns."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from simreg.data.formats.files import format_suffix, read_lines
from simreg.data.formats.label_studio import label_studio_rows
from simreg.data.formats.raw_table import RawTable, choose_split, records_table
from simreg.data.remarks import Remarks
from simreg.data.source import DataSource
from simreg.data.wording import excerpt
from simreg.errors import InputError

Records = Callable[[], Iterable[tuple[int, Any]]]


def open_json(source: DataSource, default_split: str | None, remarks: Remarks) -> RawTable:
    if _is_one_document(source):
        document = _parse("".join(read_lines(source, limited=False)), source, 1)
        records = label_studio_rows(_records_in(document, source, default_split, remarks), source, remarks)
        return _table(source, lambda: enumerate(records, 1), "row")

    def lines() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(read_lines(source), 1):
            if line.strip():
                yield number, _parse(line.rstrip(), source, number)

    return _table(source, lines, "line")


def _is_one_document(source: DataSource) -> bool:
    """Each suffix is used for both forms: `datasets` writes JSON Lines to .json."""
    named_json = format_suffix(source) == ".json"
    lines = filter(None, map(str.strip, read_lines(source, limited=not named_json)))
    opening = next(lines, "")
    if not opening:
        raise InputError(f"{source.path} is empty.")
    if opening.startswith("[") or not named_json:
        return opening.startswith("[")
    return not (opening.endswith("}") and next(lines, "").startswith("{"))


def _parse(text: str, source: DataSource, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}"
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except (RecursionError, ValueError) as error:
        place, cause = f"line {first_line}", excerpt(error, 80)
    raise InputError(f"{source.path}, {place}: not valid JSON: {cause}.")


def _records_in(document: Any, source: DataSource, default_split: str | None, remarks: Remarks) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    parts = [
        key
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if parts:
        return list(document[choose_split(source, parts, default_split, remarks)])
    if values and all(isinstance(column, list) for column in values):
        if len(set(map(len, values))) > 1:
            raise InputError(
                f"{source.path}: its lists differ in length, so they are not the columns of a table."
            )
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        # pandas writes {column: {row number: value}}; others write {id: record}.
        if all(key.isdigit() for key in values[0]):
            row_keys = dict.fromkeys(key for column in values for key in column)
            return [{name: column.get(key) for name, column in document.items()} for key in row_keys]
        return values
    return [document]


def _table(source: DataSource, records: Records, unit: str) -> RawTable:
    # A pass of its own: any record may lack a key, the first one too.
    names: dict[str, None] = {}
    for number, record in records():
        if not isinstance(record, dict):
            raise InputError(
                f"{source.path}, {unit} {number}: expected an object with named values: {excerpt(record)}"
            )
        names.update(dict.fromkeys(record))
    if not names:
        raise InputError(f"{source.path} has no rows.")
    return records_table(list(names), records, unit)
