"""What every format shares: opening a file, the table that it hands to the reader, and its remarks."""

import codecs
import gzip
import io
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simreg.data.cells import MAX_TEXT_CHARACTERS
from simreg.data.names import category_name
from simreg.data.source import DataSource, how_to_set
from simreg.errors import InputError, suggest
from simreg.support.wording import count_of, listing

_PLACES_SHOWN = 5

RAGGED = "more or fewer cells than the header has"
NumberedRow = tuple[int, Sequence[object]]

# Room for columns that are not read, such as parse trees, beside texts at their limit.
MAX_LINE_CHARACTERS = 100 * MAX_TEXT_CHARACTERS
_UNDECODED = re.compile("[\udc80-\udcff]")


class Remarks:
    """Counts rows by what happened to them, and keeps the first few places of each kind."""

    def __init__(self) -> None:
        self.split: str | None = None
        self.only_part: str | None = None
        # The rows that a `split` column calls training rows, where every row is read.
        self.training_rows: list[int] = []
        self._muted = False
        self._general: list[str] = []
        self._counts: Counter[tuple[str, str]] = Counter()
        self._places: defaultdict[tuple[str, str], list[int]] = defaultdict(list)

    def say(self, remark: str) -> None:
        self._general.append(remark)

    def leave_out(self, number: int, reason: str) -> None:
        self._add(("left out", reason), number)

    def keep(self, number: int, remark: str) -> None:
        self._add(("kept", remark), number)

    def note(self, number: int, remark: str) -> None:
        self._add(("in", remark), number)

    def first_place(self, reason: str) -> int | None:
        """Of the rows that were left out for this reason."""
        return next(iter(self._places.get(("left out", reason), ())), None)

    @contextmanager
    def muted(self) -> Iterator[None]:
        """For a second pass over the rows, which would count them twice."""
        self._muted = True
        try:
            yield
        finally:
            self._muted = False

    def lines(self, unit: str, place: Callable[[int], str] = str) -> list[str]:
        lines = [f"split: {self.split}"] if self.split else []
        lines += self._general
        for (fate, reason), count in self._counts.items():
            places = listing([*map(place, self._places[fate, reason])], _PLACES_SHOWN)
            lines.append(
                f"{fate} {count_of(count, 'row')} ({unit}{'s' if count > 1 else ''} {places}): {reason}"
            )
        return lines

    def _add(self, kind: tuple[str, str], number: int) -> None:
        if self._muted:
            return
        self._counts[kind] += 1
        if len(self._places[kind]) <= _PLACES_SHOWN:
            self._places[kind].append(number)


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


def local_path(source: DataSource) -> Path:
    return Path(source.path).expanduser()


def format_suffix(source: DataSource) -> str:
    return Path(source.path.lower().removesuffix(".gz")).suffix


@contextmanager
def open_bytes(source: DataSource) -> Iterator[Any]:
    path = local_path(source)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {source.path}: {getattr(error, 'strerror', None) or error}.") from None


def read_lines(source: DataSource, *, limited: bool = True) -> Iterator[str]:
    """Each line with its line end, which may be LF, CRLF or CR."""
    encoding = codecs.lookup(source.encoding or "utf-8").name
    with open_bytes(source) as raw:
        # Bad bytes become surrogates, so that the error can name their line.
        text = io.TextIOWrapper(raw, "utf-8-sig" if encoding == "utf-8" else encoding, "surrogateescape", "")
        number = 1
        try:
            while line := text.readline(MAX_LINE_CHARACTERS + 1 if limited else -1):
                if not line.isascii() and _UNDECODED.search(line):
                    raise UnicodeError
                if limited and len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{source.path}, line {number}: longer than the limit of {MAX_LINE_CHARACTERS:,} "
                        f"characters for a line. The limit for one text is {MAX_TEXT_CHARACTERS:,}."
                    )
                yield line
                number += 1
        except UnicodeError:
            raise InputError(
                f"{source.path}, line {number}: these bytes are not {encoding.upper()}. Name the file's "
                f"encoding with {how_to_set('encoding: cp1252', '--encoding cp1252')}. Excel on Windows "
                "saves CSV as cp1252 in Western languages, and Unicode Text as utf-16."
            ) from None
