"""Excel workbooks."""

import io
import warnings
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from simreg.data.columns import HEADER_WITHIN_LINES, known_names, numbered_names
from simreg.data.formats.raw_table import NumberedRow, RawTable, Remarks, open_bytes, told_apart
from simreg.data.names import label_key
from simreg.data.source import DataSource, how_to_set
from simreg.errors import InputError, suggest
from simreg.support.wording import count_of, excerpt, listing

# A workbook's texts are all in memory while it is read, and a small file can unpack to a huge one.
MAX_UNPACKED_BYTES = 256 * 2**20
_MOST_ROWS = 2**20


def open_workbook(source: DataSource, expected: Collection[str], remarks: Remarks) -> RawTable:
    with _explained(source):
        sheets = {sheet.title: sheet for sheet in _load(source).worksheets}
        tops = {title: list(islice(_rows(sheet), HEADER_WITHIN_LINES)) for title, sheet in sheets.items()}
    visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible" and tops[title]]
    with_names = [title for title in visible if any(known_names(row, expected) for _, row in tops[title])]
    title = _choose_sheet(source, list(sheets), with_names or visible)
    top = tops[title]
    if not top:
        raise InputError(f"{source.path}: the sheet '{excerpt(title)}' is empty.")
    if len(sheets) > 1:
        remarks.say(f"sheet: {title}")
    if source.header:
        # Without a known name, the first row of several cells is more likely the header than a title is.
        start, cells = max(top, key=lambda row: (known_names(row[1], expected), len(row[1]) > 1))
        names = told_apart(["" if cell is None else str(cell).strip() for cell in cells])
        if start > top[0][0]:
            remarks.say(f"skipped {count_of(start - 1, 'row')} above the header")
    else:
        start, names = 0, numbered_names(max(len(row) for _, row in top))

    def rows(columns: Sequence[str]) -> Iterator[NumberedRow]:
        positions = [names.index(column) for column in columns]
        with _explained(source):
            last = start
            for number, cells in _rows(sheets[title], len(names)):
                if len(names) == 1:
                    # With one column, a blank row is an empty text.
                    yield from ((blank, [None] * len(columns)) for blank in range(last + 1, number))
                    last = max(last, number)
                values = [cells[position] if position < len(cells) else None for position in positions]
                if number > start and values == list(columns):
                    remarks.leave_out(number, "a repeat of the header")
                elif number > start:
                    yield number, values

    return RawTable(names, rows, "row", may_lack_header=source.header)


def _load(source: DataSource) -> Any:
    from openpyxl import load_workbook

    with open_bytes(source) as file:
        packed = file.read(MAX_UNPACKED_BYTES + 1)
    # `zipfile` reads no further than the sizes that the archive states.
    if (
        len(packed) > MAX_UNPACKED_BYTES
        or sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(packed)).infolist()) > MAX_UNPACKED_BYTES
    ):
        raise InputError(
            f"{source.path} unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB, the limit for a workbook. "
            "Save the sheet as CSV."
        )
    with warnings.catch_warnings(action="ignore"):
        return load_workbook(io.BytesIO(packed), read_only=True, data_only=True, keep_links=False)


def _rows(sheet: Any, width: int | None = None) -> Iterator[tuple[int, list[Any]]]:
    """The rows that are not blank, without their last blank cells."""
    from openpyxl.utils.escape import unescape

    # Some programs state a wrong size, to which the rows would be cut.
    sheet.reset_dimensions()
    for number, values in enumerate(sheet.iter_rows(max_col=width, values_only=True), 1):
        if number > _MOST_ROWS:
            raise ValueError(f"a sheet has at most {_MOST_ROWS:,} rows")
        cells = [unescape(value) if isinstance(value, str) else value for value in values]
        while cells and (cells[-1] is None or not str(cells[-1]).strip()):
            cells.pop()
        if cells:
            yield number, cells


def _choose_sheet(source: DataSource, titles: Sequence[str], likely: Sequence[str]) -> str:
    if source.sheet is not None:
        named = [title for title in titles if label_key(title) == label_key(source.sheet)]
        if named:
            return named[0]
        raise InputError(f"{source.path} has no sheet '{source.sheet}'. {suggest(source.sheet, titles)}")
    if not likely:
        raise InputError(f"{source.path} is empty.")
    if len(likely) > 1:
        setting = how_to_set("sheet: NAME", "--sheet NAME")
        raise InputError(f"{source.path} has the sheets {listing(likely)}. Choose one with {setting}.")
    return likely[0]


@contextmanager
def _explained(source: DataSource) -> Iterator[None]:
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    # A damaged archive fails in `zipfile`, the XML parser or openpyxl, which share no narrower base class.
    except Exception as error:
        raise InputError(
            f"Cannot read {source.path} as an Excel workbook ({excerpt(error, 200)}). Save it again as .xlsx "
            "with no password, or as CSV."
        ) from error
