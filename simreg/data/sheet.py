"""The sheet on which the user labels the rows that a verdict asks for. An id ties each to its text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from simreg.data.categories import Labels, as_renames
from simreg.data.cells import CellError, text_of
from simreg.data.columns import Header
from simreg.data.examples import Examples, content_hash, text_id
from simreg.data.formats.opening import open_table
from simreg.data.formats.raw_table import RAGGED, Remarks
from simreg.data.gold import NO_OR_YES, Gold, filled
from simreg.data.labels import NO_CLASS, class_key
from simreg.data.names import category_name, column_key, in_order
from simreg.data.reader import source_table
from simreg.data.source import DataSource
from simreg.data.writer import write_table
from simreg.errors import InputError
from simreg.support.wording import count_of, excerpt, listing

ID, _LABEL = "simreg_id", "label"
# The reader's advice is on settings, and those are for the data.
_FROM_A_SETTING = re.compile(r"\. [^.]*`.*", re.DOTALL)


@dataclass
class Sheet:
    """It is the user's file. Rows are added to it, and none is changed."""

    path: Path
    # The set that it labels, and the labels that the set has itself.
    source: DataSource
    examples: Examples
    own: Gold
    _table: pd.DataFrame = field(default_factory=pd.DataFrame)
    # By output and by id: the class, and the place that gives it.
    _given: dict[str, dict[str, tuple[int, str]]] = field(default_factory=dict)

    @classmethod
    def open(
        cls, path: Path, source: DataSource, examples: Examples, own: Gold, more: Sequence[Path] = ()
    ) -> Self:
        """Excel may have saved it as a workbook of the same name. That counts too, and so do `more`."""
        sheet = cls(path, source, examples, own, _given={output: {} for output in own})
        for file in filter(Path.is_file, (path, path.with_suffix(".xlsx"), *more)):
            table = sheet._read(file)
            sheet._table = table if file == path else sheet._table
        return sheet

    @property
    def labels(self) -> dict[str, np.ndarray]:
        """By output, the class that it gives each row of the set."""
        ids = self.examples.ids
        return {
            output: np.array([given[each][0] if each in given else NO_CLASS for each in ids])
            for output, given in self._given.items()
        }

    @property
    def digest(self) -> str | None:
        """Of the set with these labels. None while there are none."""
        if not any(self._given.values()):
            return None
        table, names = self.examples.arrow.select(self.examples.roles), {*self.examples.label_names}
        for output, match in filled(self.own, self.labels).items():
            labels = [match.classes[each] if each != NO_CLASS else None for each in match.gold_ids]
            table = table.append_column(self._column(output), pa.array(labels, pa.string()))
            names |= {*filter(None, labels)}
        return content_hash(table, in_order(names))

    def ask_for(self, rows: np.ndarray) -> str | None:
        """Adds those of these rows that it lacks, with the user's columns. Returns what to tell the user."""
        examples = self.examples
        rows = rows[~np.isin(examples.ids[rows], self._table.get(ID, []))]
        if not len(rows):
            return None
        added = source_table(self.source, examples, examples.column("row").to_numpy()[rows])
        taken = {
            column_key(each) for each in (ID, _LABEL, examples.label_column or _LABEL, *self.own) if each
        }
        added = added.drop(columns=[name for name in added if column_key(str(name)) in taken]).rename(
            columns=str
        )
        added.insert(0, ID, examples.ids[rows])
        blanks = {self._column(output): None for output, each in self.own.items() if not each.is_labelled}
        write_table(self.path, pd.concat([self._table, added.assign(**blanks)]), overwrite=True)
        (match, *others), verb = self.own.values(), "Added" if len(self._table) else "Wrote"
        wanted = f"0 or 1 in the columns {listing([*blanks])}" if others else listing(match.classes)
        return f"{verb} {count_of(len(rows), 'row')} to {self.path}. The labels to give them are {wanted}."

    def _column(self, output: str) -> str:
        return output if len(self.own) > 1 else _LABEL

    def _read(self, file: Path) -> pd.DataFrame:
        table, unit = _cells_of(file, [ID, *map(self._column, self.own), *self.examples.fields])
        if len(self.own) > 1 and table.columns.intersection([*self.own]).empty:
            table = table.rename(columns={_LABEL: self.examples.label_column or next(iter(self.own))})
        outputs = [each for each in self.own if self._column(each) in table]
        if not outputs:
            names = listing([*map(self._column, self.own)])
            raise InputError(f"{file} has no column of labels. Give it one, named {names}.")
        known, classes = {*self.examples.ids}, {output: self._classes(output) for output in outputs}
        ids = []
        for number, cells in zip(table.index, table.to_dict("records"), strict=True):
            place = f"{file}, {unit} {number}"
            try:
                ids.append(self._id_of(cells, known))
                for output in outputs:
                    self._take(output, ids[-1], cells[self._column(output)], classes[output], place)
            except CellError as error:
                raise InputError(f"{place}: {error}.") from None
        return table.assign(**{ID: ids})

    def _id_of(self, cells: Mapping[str, object], known: set[str]) -> str:
        """A spreadsheet may alter a text, so that counts only where a row has no id."""
        of_text = text_id([text_of(cells.get(name), name) for name in self.examples.fields])
        given = category_name(cells.get(ID)).lower() or of_text
        if given not in known:
            raise CellError(
                f"that text is not in {self.examples.name}. Change only the labels, or move the file away "
                "to get a new one"
            )
        if of_text in known and of_text != given:
            raise CellError(f"its {ID} is that of another text. Sort whole rows, and not single columns")
        return given

    def _classes(self, output: str) -> dict[str, int]:
        """By each name that the model, the set or its `labels` setting has for one."""
        match = self.own[output]
        found = dict(NO_OR_YES) if output else {}
        found |= dict(zip(map(class_key, match.model_labels), match.class_of_output.tolist(), strict=True))
        found |= {class_key(name): at for at, name in enumerate(match.classes)}
        renames = {
            class_key(old): class_key(new) for old, new in as_renames(self.source.labels or {}).items()
        }
        return {old: found[new] for old, new in renames.items() if new in found} | found

    def _take(self, output: str, key: str, cell: object, classes: Mapping[str, int], place: str) -> None:
        name = category_name(cell)
        label = name if class_key(name) in classes else Labels(_LABEL, None, strict=False).add(cell)
        if label is None:
            return
        if class_key(label) not in classes:
            names = listing(self.own[output].classes)
            raise CellError(f"'{excerpt(label)}' is not one of the labels {names}. Write one of those")
        earlier, there = self._given[output].setdefault(key, (classes[class_key(label)], place))
        if earlier != classes[class_key(label)]:
            raise CellError(f"this and {there} give the same text different labels. Settle on one")


def _cells_of(file: Path, wanted: Sequence[str]) -> tuple[pd.DataFrame, str]:
    """Indexed by what the second value counts, and with the `wanted` columns under those very names."""
    remarks = Remarks()
    try:
        raw = open_table(DataSource(path=str(file)), {*map(column_key, (_LABEL, *wanted))}, remarks)
        rows, header = dict(raw.rows(raw.names)), Header(str(file), raw.names)
        names = {header.find(each): each for each in (_LABEL, *wanted)}
    except InputError as error:
        cause = _FROM_A_SETTING.sub(".", str(error))
        remedy = "Open the file in a spreadsheet and save it as CSV UTF-8, or move it away to get a new one."
        raise InputError(f"{cause} {remedy}") from None
    if number := remarks.first_place(RAGGED):
        raise InputError(f"{file}, {raw.unit} {number}: {RAGGED}. Correct that row.")
    columns = [names.get(each, each) for each in raw.names]
    return pd.DataFrame([*rows.values()], index=[*rows], columns=columns, dtype=object), raw.unit
