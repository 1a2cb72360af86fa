"""Columns that say which rows to use: `split`, an annotator's `answer`, and a response's `status`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from simreg.data.categories import listed_values
from simreg.data.columns import Header, Layout
from simreg.data.formats.raw_table import NumberedRow, RawTable, Remarks, distinct_values
from simreg.data.names import category_name, column_key, label_key
from simreg.data.source import DataSource, how_to_set
from simreg.errors import InputError, suggest
from simreg.support.wording import listing

EVERY_ROW = "all"
_MOST_SPLITS = 100
_SPELLINGS = {"training": "train"}
# As Prodigy stores them.
_REFUSALS = ("reject", "ignore")
_MOST_ANSWERS = 10


def rows_of_split(
    source: DataSource, raw: RawTable, layout: Layout, default: str | None, remarks: Remarks
) -> tuple[RawTable, tuple[str, ...]]:
    """The rows that `split` picks by a column of that name, and the splits that the column names."""
    if remarks.split:
        return raw, ()
    column = Header(source.path, raw.names).choose(None, ["split"], layout.used)
    values = distinct_values(raw, column, _MOST_SPLITS, remarks) if column else []
    splits = {_split_key(name): name for name in sorted(values) if name and len(values) <= _MOST_SPLITS}
    names = tuple(splits.values())
    wanted = _split_key(source.split or default or "")
    if not column or wanted not in splits:
        if source.split not in (None, EVERY_ROW, remarks.only_part):
            known = names or [*filter(None, [remarks.only_part])]
            if not known:
                raise InputError(f"{source.path} has no splits. Leave `split` out.")
            raise InputError(
                f"{source.path} has no split '{source.split}'. {suggest(source.split or '', known)}"
            )
        if column and source.split != EVERY_ROW and len(splits) > 1:
            remarks.say(
                f"the column '{column}' names the splits {listing(names)}. To read one alone, use "
                f"{how_to_set('split: NAME', '--split NAME')}"
            )
            with remarks.muted():
                marked = _where(raw, column, lambda _, value: _split_key(value) == "train")
                remarks.training_rows = [number for number, _ in marked.rows([])]
        remarks.split = source.split or remarks.only_part
        return raw, ()
    remarks.split = splits[wanted]
    others = [name for key, name in splits.items() if key != wanted]
    if others:
        remarks.say(f"left out the other splits of the column '{column}': {listing(others)}")

    def is_wanted(number: int, value: str) -> bool:
        if not value:
            remarks.leave_out(number, f"no value in '{column}'")
        return _split_key(value) == wanted

    return _where(raw, column, is_wanted), names


def accepted_rows(source: DataSource, raw: RawTable, layout: Layout, remarks: Remarks) -> RawTable:
    """Without the rows whose label an annotator rejected or passed over."""
    column = Header(source.path, raw.names).choose(None, ["answer"], layout.used)
    answers = [*map(label_key, distinct_values(raw, column, _MOST_ANSWERS, remarks))] if column else []
    # The answers to questions are many, and may hold these words too.
    if not column or len(answers) > _MOST_ANSWERS or not {*answers} & {*_REFUSALS}:
        return raw

    def is_accepted(number: int, value: str) -> bool:
        refused = label_key(value) in _REFUSALS
        if refused:
            remarks.leave_out(number, f"'{column}' is {label_key(value)}")
        return not refused

    return _where(raw, column, is_accepted)


def submitted_responses(raw: RawTable, label: str, remarks: Remarks) -> RawTable:
    """Argilla lists each annotator's response and its status. A label is what the submitted ones agree on."""
    if not column_key(label).endswith(".responses"):
        return raw
    status = next((each for each in raw.names if column_key(each) == column_key(f"{label}.status")), "")

    def agreed(number: int, responses: object, statuses: object) -> object:
        given = listed_values(responses) or [responses]
        states = [*map(category_name, listed_values(statuses) or [statuses or "submitted"] * len(given))]
        pairs = zip(given, states, strict=False)
        submitted = {label_key(category_name(each)): each for each, state in pairs if state == "submitted"}
        if len(submitted) > 1:
            remarks.note(number, "the annotators disagree")
        elif not submitted:
            remarks.note(number, f"no response was submitted, only: {listing(sorted({*states}))}")
        return submitted.popitem()[1] if len(submitted) == 1 else None

    def rows(columns: Sequence[str]) -> Iterator[NumberedRow]:
        for number, values in raw.rows([*columns, status] if status else columns):
            cells = dict(zip([*columns, status], values, strict=False))
            if label in cells:
                cells[label] = agreed(number, cells[label], cells.get(status))
            yield number, [cells[name] for name in columns]

    return replace(raw, rows=rows)


def _split_key(name: str) -> str:
    return _SPELLINGS.get(key := label_key(name), key)


def _where(raw: RawTable, column: str, test: Callable[[int, str], bool]) -> RawTable:
    def rows(columns: Sequence[str]) -> Iterator[NumberedRow]:
        for number, values in raw.rows([*columns, column]):
            if test(number, raw.category(column, values[-1])):
                yield number, values[:-1]

    return replace(raw, rows=rows)
