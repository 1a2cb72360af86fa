"""What every format hands to the reader, and the choice of one part of a source that has several."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from simreg.data.names import category_name
from simreg.data.remarks import Remarks
from simreg.data.source import DataSource, how_to_set
from simreg.data.wording import listing
from simreg.errors import InputError, suggest

RAGGED = "more or fewer cells than the header has"
NumberedRow = tuple[int, Sequence[object]]


@dataclass(frozen=True)
class RawTable:
    names: Sequence[str]
    # Given column names, yields each row's number in the file and its values in those columns.
    rows: Callable[[Sequence[str]], Iterator[NumberedRow]]
    # What the numbers count: "line", "row" or "file".
    unit: str
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    decimal_comma: bool = False
    # The names are the cells of a first line, which may be data.
    may_lack_header: bool = False
    # What messages call the row of a number.
    place: Callable[[int], str] = str

    def named(self, column: str, value: object) -> object:
        names = self.class_names.get(column, ())
        return names[value] if isinstance(value, int) and 0 <= value < len(names) else value

    def category(self, column: str, value: object) -> str:
        return category_name(self.named(column, value))


def told_apart(names: Sequence[str]) -> list[str]:
    """Columns that share a name get spaces after it: each can be read, and the name still means them all."""
    return [
        name + " " * names[: at + 1].count(name) * (names.count(name) > 1) for at, name in enumerate(names)
    ]


def records_table(
    names: Sequence[str], records: Callable[[], Iterable[tuple[int, Mapping[str, object]]]], unit: str
) -> RawTable:
    def rows(columns: Sequence[str]) -> Iterator[NumberedRow]:
        return ((number, [record.get(column) for column in columns]) for number, record in records())

    return RawTable(names, rows, unit)


def distinct_values(raw: RawTable, column: str, most: int, remarks: Remarks) -> list[str]:
    """A column's values in the order of the file. It stops at one more than `most`."""
    values: dict[str, None] = {}
    with remarks.muted():
        for _, (value,) in raw.rows([column]):
            values[raw.category(column, value)] = None
            if len(values) > most:
                break
    return list(values)


def choose_split(source: DataSource, splits: Sequence[str], default: str | None, remarks: Remarks) -> str:
    if len(splits) == 1:
        # `split` may yet mean a value of this part's own `split` column.
        remarks.only_part = splits[0]
        return splits[0]
    split = source.split or (default if default in splits else None)
    if split is None:
        setting = how_to_set("split: NAME", "--split NAME")
        raise InputError(f"{source.path} has the splits {listing(splits)}. Choose one with {setting}.")
    if split not in splits:
        raise InputError(f"{source.path} has no split '{split}'. {suggest(split, splits)}")
    remarks.split = split
    return split
