"""JSON Lines, JSON documents that hold records or columns, and Label Studio's export."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from simreg.data.formats.raw_table import (
    RawTable,
    Remarks,
    choose_split,
    format_suffix,
    read_lines,
    records_table,
)
from simreg.data.source import DataSource
from simreg.errors import InputError
from simreg.support.wording import excerpt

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


def label_studio_rows(tasks: list[Any], source: DataSource, remarks: Remarks) -> list[Any]:
    """A row for each task, with a column for each question. Records of any other kind stay as they are."""
    if not all(
        isinstance(task, dict) and isinstance(task.get("data"), dict) and "annotations" in task
        for task in tasks
    ):
        return tasks
    try:
        answers = [_answers(task["annotations"], number, remarks) for number, task in enumerate(tasks, 1)]
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{source.path}: its `annotations` are not as Label Studio exports them.") from None
    questions = list(dict.fromkeys(name for each in answers for name in each))
    # The only question is the label, whatever the project calls it.
    columns = {"label": questions[0]} if len(questions) == 1 and not source.columns.label else {}
    columns = columns or {name: name for name in questions}
    return [
        {
            "id": task.get("id"),
            **task["data"],
            **{column: given.get(name) for column, name in columns.items()},
        }
        for task, given in zip(tasks, answers, strict=True)
    ]


def _answers(annotations: list[Any], number: int, remarks: Remarks) -> dict[str, Any]:
    """By question. Where annotators disagree, and none is marked as right, there is no answer."""
    done = [each for each in annotations if not each.get("was_cancelled")]
    given: dict[str, list[Any]] = {}
    for annotation in [each for each in done if each.get("ground_truth")] or done:
        own: dict[str, list[Any]] = {}
        for result in filter(lambda result: "from_name" in result, annotation["result"]):
            value = result["value"]
            is_whole = result["type"] in ("choices", "rating") and "start" not in value
            own.setdefault(result["from_name"], []).append(value[result["type"]] if is_whole else value)
        for name, values in own.items():
            given.setdefault(name, []).append(values[0] if len(values) == 1 else values)
    disputed = [name for name, values in given.items() if values.count(values[0]) < len(values)]
    for name in disputed:
        remarks.note(number, f"the annotators disagree on '{name}'")
    return {name: None if name in disputed else values[0] for name, values in given.items()}
