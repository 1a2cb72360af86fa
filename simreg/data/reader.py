"""The one reader that every command shares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simreg.data.categories import (
    LIST_THE_CLASSES,
    MAX_CLASSES,
    SEVERAL_LABELS,
    Categories,
    Labels,
    as_renames,
    why_unlabelled,
)
from simreg.data.cells import CellError, text_of, tidy, weight_of
from simreg.data.columns import Header, Layout, expected_names, find_layout, known_names
from simreg.data.examples import BATCH_ROWS, ROLES, Examples, spool
from simreg.data.formats.opening import open_table
from simreg.data.formats.raw_table import RAGGED, RawTable, Remarks, distinct_values
from simreg.data.names import are_scores, column_key, is_integer, label_key
from simreg.data.selection import accepted_rows, rows_of_split, submitted_responses
from simreg.data.source import Columns, DataSource, InMemory, how_to_set, with_hub_defaults
from simreg.errors import InputError
from simreg.support.console import say
from simreg.support.wording import excerpt

_known: ContextVar[dict[tuple, Examples] | None] = ContextVar("known_sources", default=None)


def read_and_describe(source: DataSource, **reading: Any) -> Examples:
    examples = read_examples(source, **reading)
    say(examples.describe())
    return examples


def read_examples(
    source: DataSource,
    *,
    need_labels: bool = True,
    default_split: str | None = None,
    keep: Sequence[str] = (),
    as_written: bool = False,
    uses_labels: bool = False,
    classes: Sequence[str] = (),
) -> Examples:
    """Without `need_labels`, unlabelled rows are kept, with None for a label if others have one. The labels
    that there are go unchecked then, unless the caller `uses_labels`.

    The columns of `keep` are read as group columns, where the source has them. Texts `as_written` keep
    their outer spaces, as they must for a model that was trained elsewhere. `classes` are those of the
    model or the training set, which tell whether -1 is one.
    """
    if need_labels and source.columns.outputs:
        raise InputError(f"{source.path}: this takes one label column, and several are named. Name one.")
    known = _known.get()
    options = need_labels, default_split, tuple(keep), as_written, need_labels or uses_labels, "-1" in classes
    if known is None or isinstance(source, InMemory):
        return _read(source, *options)
    key = source.model_dump_json(), options
    if key not in known:
        known[key] = _read(source, *options)
    return known[key]


@contextmanager
def reading_once() -> Iterator[None]:
    """Within it, a file that is asked for again in the same way is not read again."""
    token = _known.set({} if _known.get() is None else _known.get())
    try:
        yield
    finally:
        _known.reset(token)


def _read(
    source: DataSource,
    need_labels: bool,
    default_split: str | None,
    keep: Sequence[str],
    as_written: bool,
    uses_labels: bool,
    knows_minus_one: bool,
) -> Examples:
    source, remarks = with_hub_defaults(source), Remarks()
    raw, layout = _open(source, remarks, need_labels, default_split, keep)
    raw, splits = rows_of_split(source, raw, layout, default_split, remarks)
    if uses_labels and layout.label:
        raw = submitted_responses(accepted_rows(source, raw, layout, remarks), layout.label, remarks)
    cleaner = _RowCleaner(source, raw, layout, remarks, need_labels, as_written, uses_labels)
    table = spool(cleaner.batches(), cleaner.schema)
    signed = cleaner.labels and cleaner.labels.signed_classes(knows_minus_one)
    if signed:
        source = source.model_copy(update={"labels": signed})
        return _read(source, need_labels, default_split, keep, as_written, uses_labels, knows_minus_one)
    cleaner.check_whole(table)

    for name, categories in cleaner.groups.items():
        table = _respell(table, name, categories, remarks)
        if are_scores(categories.counts):
            remarks.say(f"warning: '{name}' holds scores, and each is a group. Cut it at a threshold first")
    label_names: list[str] = []
    if cleaner.labels and cleaner.labels.counts:
        table = _respell(table, "label", cleaner.labels, remarks)
        label_names = cleaner.labels.names()
        renamed = sorted(cleaner.labels.renamed.items())
        if renamed:
            remarks.say(f"labels named: {', '.join(f'{old} = {new}' for old, new in renamed)}")
    elif cleaner.labels:
        table = table.drop_columns("label")

    others = {"label": layout.label, "weight": layout.weight, "groups": " and ".join(layout.groups)}
    return Examples.from_arrow(
        table,
        source.path,
        [name.strip() for name in layout.texts],
        label_names,
        list(layout.groups),
        other_columns=tuple(f"{role} = {column}" for role, column in others.items() if column),
        notes=tuple(remarks.lines(raw.unit, raw.place)),
        split=remarks.split,
        header=tuple(raw.names),
        label_column=layout.label,
        spare_columns=tuple(name for name in raw.names if name.strip() and name not in layout.used),
        splits=splits,
        training_rows=np.array(remarks.training_rows, int),
    )


def source_table(source: DataSource, examples: Examples, numbers: np.ndarray | None = None) -> pd.DataFrame:
    """Every column of the source of `examples`, indexed by their `row`: all rows, or those `numbers`."""
    source, remarks = with_hub_defaults(source), Remarks()
    if isinstance(source, InMemory) and isinstance(source.rows, pd.DataFrame) and not examples.splits:
        table = source.rows.set_axis(range(1, len(source.rows) + 1))
        return table if numbers is None else table.loc[numbers]
    raw, layout = _open(source, remarks, False, examples.split)
    raw, _ = rows_of_split(source, raw, layout, examples.split, remarks)
    if numbers is not None:
        wanted = {*numbers.tolist()}
        found = {number: cells for number, cells in raw.rows(raw.names) if number in wanted}
        return pd.DataFrame(
            [*map(found.get, numbers.tolist())], index=numbers, columns=raw.names, dtype=object
        )
    rows = dict(raw.rows(raw.names))
    number = remarks.first_place(RAGGED)
    if number:
        raise InputError(f"{source.path}, {raw.unit} {number}: {RAGGED}. Correct that row.")
    if len(raw.names) == 1 and raw.unit == "line":
        # Blank lines at the end of a file are no rows.
        while rows and not str(rows[next(reversed(rows))][0]).strip():
            rows.popitem()
    return pd.DataFrame([*rows.values()], index=[*rows], columns=raw.names, dtype=object)


def with_label_among(names: Sequence[str], source: DataSource) -> DataSource:
    """A source that names no label column takes the first of these that it has."""
    if not names or source.columns.label is not None:
        return source
    raw = open_table(with_hub_defaults(source), expected_names(source.columns), Remarks())
    label = Header(source.path, raw.names).choose(None, names)
    return source.with_columns(label=label)


def with_settings_of(model: DataSource, source: DataSource) -> DataSource:
    """A source that names no columns or no labels of its own takes those of `model`, where they fit it."""
    if source.columns == Columns():
        source = _with_columns(model, source)
    if model.labels and not with_hub_defaults(source).labels and _labels_fit(model.labels, source):
        return source.model_copy(update={"labels": model.labels})
    return source


def _with_columns(model: DataSource, source: DataSource) -> DataSource:
    given = model.columns
    named = {column_key(name) for name in (given.first, given.second, given.first_label) if name}
    if model.header and not named:
        return source
    raw = open_table(with_hub_defaults(source), expected_names(given), Remarks())
    columns = Columns(first=given.first, second=given.second, label=given.label)
    if not model.header and raw.may_lack_header and not known_names(raw.names, expected_names(Columns())):
        return source.model_copy(update={"columns": columns, "header": False})
    has_them = named <= set(map(column_key, raw.names))
    return source.model_copy(update={"columns": columns}) if has_them else source


def _labels_fit(labels: list[str] | dict[str, str], source: DataSource) -> bool:
    raw, layout = _open(with_hub_defaults(source), remarks := Remarks(), need_labels=True)
    found = {*map(label_key, distinct_values(raw, layout.label or "", MAX_CLASSES, remarks))}
    renamed = found & {*map(label_key, as_renames(labels))}
    if isinstance(labels, dict):
        return bool(renamed)
    # HANS's 0 and 1 are not the first two of MNLI's three classes.
    return any(map(is_integer, renamed)) and not (renamed == {"0", "1"} and len(labels) > 2)


def _open(
    source: DataSource,
    remarks: Remarks,
    need_labels: bool,
    default_split: str | None = None,
    keep: Sequence[str] = (),
) -> tuple[RawTable, Layout]:
    raw = open_table(source, expected_names(source.columns), remarks, default_split, need_labels=need_labels)
    columns = source.columns if source.header else _numbered_columns(source, raw, remarks)
    header = Header(source.path, raw.names, may_be_data=raw.may_lack_header)
    return raw, find_layout(header, columns, need_labels=need_labels, keep=keep)


def _numbered_columns(source: DataSource, raw: RawTable, remarks: Remarks) -> Columns:
    """With no header, the user gives the columns' numbers, unless they are plainly a text and a label."""
    given, names = source.columns, raw.names
    if len(names) == 1:
        return given.model_copy(update={"first": given.first or names[0]})
    if len(names) == 2 and not given.second and given.label != "":
        label = given.first_label or next((name for name in names if given.first not in (None, name)), None)
        if label is None:
            counts = {name: len(distinct_values(raw, name, 2 * MAX_CLASSES, remarks)) for name in names}
            label = next((name for name in names if 2 * counts[name] <= max(counts.values())), None)
        if label is not None:
            first = given.first or next(name for name in names if name != label)
            return given.model_copy(update={"first": first, "label": label})
    if not given.first:
        setting = how_to_set("columns: {first: 2, label: 1}", "--first-column 2 --label-column 1")
        raise InputError(
            f"{source.path} has {len(names)} columns and no header. Give the numbers of those that hold the "
            f"texts and the label, such as {setting}."
        )
    return given


class _RowCleaner:
    """Turns a file's rows into the columns of `Examples`, and records each row that it leaves out."""

    def __init__(
        self,
        source: DataSource,
        raw: RawTable,
        layout: Layout,
        remarks: Remarks,
        need_labels: bool,
        as_written: bool,
        uses_labels: bool,
    ) -> None:
        self.file, self.raw, self.layout = source.path, raw, layout
        self.remarks, self.need_labels, self.as_written = remarks, need_labels, as_written
        self.labels, self.uses_labels = None, uses_labels
        self.groups = {name: Categories(column) for name, column in layout.groups.items()}
        self.columns = (
            dict(zip(ROLES, layout.texts, strict=False))
            | {
                name: column
                for name, column in {"label": layout.label, "weight": layout.weight}.items()
                if column
            }
            | layout.groups
        )
        if layout.label:
            self.labels = Labels(
                layout.label, source.labels, raw.class_names.get(layout.label, ()), strict=uses_labels
            )
        self.schema = pa.schema(
            [
                *((name, pa.float64() if name == "weight" else pa.string()) for name in self.columns),
                ("row", pa.int64()),
            ]
        )

    def batches(self) -> Iterator[pa.RecordBatch]:
        rows = []
        for number, values in self.raw.rows(list(self.columns.values())):
            try:
                row = self._clean(number, values)
            except CellError as error:
                raise InputError(f"{self._place(number)}: {error}.") from None
            if row:
                rows.append(row)
            if len(rows) == BATCH_ROWS:
                yield self._batch(rows)
                rows = []
        if rows:
            yield self._batch(rows)

    def check_whole(self, table: pa.Table) -> None:
        """Refuses what only shows once every row is read."""
        if not len(table):
            notes = self.remarks.lines(self.raw.unit, self.raw.place)
            raise InputError("; ".join([f"{self.file} has no rows to use", *notes]) + ".")
        if self.layout.weight and not pc.max(table["weight"]).as_py():
            raise InputError(f"{self.file}: every weight in '{self.layout.weight}' is zero.")
        if not (self.uses_labels and self.labels and self.labels.counts):
            return
        for label, fault in (
            (
                self.labels.total(table["first"][-1].as_py(), table["label"][-1].as_py()),
                "the label {} is the sum of those above it. Remove the row of totals",
            ),
            (self.labels.joined(), f"'{{}}' {SEVERAL_LABELS}"),
            (
                self.labels.stray(),
                f"with '{{}}' the labels mix numbers and words. Correct it, or {LIST_THE_CLASSES}",
            ),
        ):
            if label:
                number = table["row"][pc.index(table["label"], label).as_py()].as_py()
                raise InputError(f"{self._place(number)}: {fault.replace('{}', excerpt(label), 1)}.")

    def _place(self, number: int) -> str:
        return f"{self.file}, {self.raw.unit} {self.raw.place(number)}"

    def _batch(self, rows: list[list[object]]) -> pa.RecordBatch:
        return pa.record_batch(list(zip(*rows, strict=True)), schema=self.schema)

    def _clean(self, number: int, values: Sequence[object]) -> list[object] | None:
        cells = iter(values)
        written = [text_of(next(cells), column) for column in self.layout.texts]
        texts = [*map(tidy, written)]
        # In fact verification, a claim that cannot be checked has no evidence.
        lacks_evidence = (
            not texts[0] and texts[-1] and column_key(self.layout.texts[0]).startswith("evidence")
        )
        if not all(texts) and not lacks_evidence:
            self.remarks.leave_out(number, f"no text in '{self.layout.texts[texts.index('')]}'")
            return None
        row: list[object] = [*(written if self.as_written else texts)]
        if self.labels:
            value = next(cells)
            label = self.labels.add(value)
            if label is None and self.need_labels:
                self.remarks.leave_out(number, why_unlabelled(value))
                return None
            row.append(label)
        if self.layout.weight:
            row.append(weight_of(next(cells), self.layout.weight, decimal_comma=self.raw.decimal_comma))
        if lacks_evidence:
            self.remarks.keep(number, f"no text in '{self.layout.texts[0]}'")
        row += [group.add(self.raw.named(group.column, next(cells))) for group in self.groups.values()]
        return [*row, number]


def _respell(table: pa.Table, name: str, categories: Categories, remarks: Remarks) -> pa.Table:
    spellings = categories.spellings()
    changes = [f"'{excerpt(old)}' as '{excerpt(new)}'" for old, new in spellings.items() if old != new]
    if not changes:
        return table
    remarks.say(
        f"in '{categories.column}', read {', '.join(changes[:10])}{', ...' if len(changes) > 10 else ''}"
    )
    seen, chosen = pa.array(list(spellings)), pa.array(list(spellings.values()))
    batches = (pa.record_batch({name: chosen.take(pc.index_in(chunk, seen))}) for chunk in table[name].chunks)
    column = spool(batches, pa.schema({name: pa.string()}))[name]
    return table.set_column(table.column_names.index(name), name, column)
