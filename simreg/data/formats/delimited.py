"""CSV and TSV, as data set authors and spreadsheets save them."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from simreg.data.cells import unguard
from simreg.data.columns import HEADER_WITHIN_LINES, known_names, numbered_names
from simreg.data.formats.raw_table import (
    MAX_LINE_CHARACTERS,
    RAGGED,
    NumberedRow,
    RawTable,
    Remarks,
    format_suffix,
    read_lines,
    told_apart,
)
from simreg.data.source import DataSource, how_to_set
from simreg.errors import InputError
from simreg.support.wording import count_of


@dataclass(frozen=True)
class _HeaderLine:
    number: int
    separator: str
    names: list[str]
    cell_count: int
    quoted: bool


def open_delimited(source: DataSource, expected: Collection[str], remarks: Remarks) -> RawTable:
    """`expected` holds the keys of likely column names, which tell the header from a title above it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    header = _find_header(source, expected)
    if header.number > 1:
        remarks.say(f"skipped {count_of(header.number - 1, 'line')} above the header")
    quoted = _is_quoted(source, header, remarks)
    width = len(header.names)

    def rows(columns: Sequence[str]) -> Iterator[NumberedRow]:
        positions = [header.names.index(column) for column in columns]
        for number, cells in _records(source, header, quoted, remarks):
            if not any(map(str.strip, cells)):
                # With one column, that is how an empty text is written.
                yield from [(number, [""] * len(columns))] if width == 1 else []
                continue
            if len(cells) < width or any(map(str.strip, cells[header.cell_count :])):
                remarks.leave_out(number, RAGGED)
                continue
            values = [cells[position] for position in positions]
            if source.header and [values[0].lstrip("\ufeff").strip(), *values[1:]] == list(columns):
                remarks.leave_out(number, "a repeat of the header")
                continue
            plain = [unguard(value) for value in values]
            if plain != values:
                remarks.keep(
                    number, "dropped the apostrophe that guards a leading =, +, - or @ in spreadsheets"
                )
            yield number, plain

    return RawTable(
        header.names, rows, "line", decimal_comma=header.separator == ";", may_lack_header=source.header
    )


def _find_header(source: DataSource, expected: Collection[str]) -> _HeaderLine:
    separators = ",;\t|" if format_suffix(source) == ".csv" else "\t,;|"
    candidates = [
        _as_header(number, line, separator)
        for number, line in enumerate(islice(read_lines(source), HEADER_WITHIN_LINES), 1)
        if line.strip()
        for separator in separators
    ]
    if not candidates:
        raise InputError(f"{source.path} is empty.")

    if not source.header:
        # The separator is the one that gives most lines the same number of cells.
        shapes = Counter((line.separator, len(line.names)) for line in candidates if len(line.names) > 1)
        separator, width = max(shapes, key=shapes.__getitem__, default=(separators[0], 1))
        cell_count = max(
            (
                line.cell_count
                for line in candidates
                if (line.separator, len(line.names)) == (separator, width)
            ),
            default=1,
        )
        first = next(filter(str.strip, read_lines(source))).strip().split(separator)
        quoted = all(cell.startswith('"') and cell.endswith('"') for cell in first)
        return _HeaderLine(0, separator, numbered_names(width), cell_count, quoted)
    best = max(candidates, key=lambda line: known_names(line.names, expected))
    if known_names(best.names, expected):
        return best
    # No name is known. The first line that splits is the one to list in the error that follows.
    first_split = next((line.number for line in candidates if len(line.names) > 1), candidates[0].number)
    return max((line for line in candidates if line.number == first_split), key=lambda line: len(line.names))


def _as_header(number: int, line: str, separator: str) -> _HeaderLine:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    names = [unguard(cell).strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return _HeaderLine(number, separator, told_apart(names), len(cells), '"' in line)


def _is_quoted(source: DataSource, header: _HeaderLine, remarks: Remarks) -> bool:
    if source.quoting:
        return source.quoting == "csv"
    if header.separator != "\t" or header.quoted:
        return True
    quoting = _tsv_quoting(islice(read_lines(source), header.number, None), header.cell_count)
    if quoting:
        meaning, other = ("CSV quoting", "none") if quoting == "csv" else ("text", "csv")
        setting = how_to_set(f"quoting: {other}", f"--quoting {other}")
        remarks.say(f"quotes are read as {meaning}; change that with {setting}")
    return quoting == "csv"


def _records(
    source: DataSource, header: _HeaderLine, quoted: bool, remarks: Remarks
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        islice(read_lines(source), header.number, None),
        delimiter=header.separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    number = header.number + 1
    try:
        for cells in reader:
            following = header.number + reader.line_num + 1
            if following > number + 1 and len(cells) < len(header.names):
                raise csv.Error("the row runs over several lines and lacks cells")
            if following > number + 1:
                remarks.keep(number, "a quoted cell runs over several lines")
            yield number, cells
            number = following
    except csv.Error as error:
        raise InputError(
            f"{source.path}, line {number}: a cell opens with a quote that does not close at the cell's end "
            f"({error}). Correct it or, if quotes are plain text here, use "
            f"{how_to_set('quoting: none', '--quoting none')}."
        ) from None


def _tsv_quoting(lines: Iterable[str], width: int) -> Literal["csv", "none"] | None:
    """CSV quoting as in QQP, or text as in MNLI, by what only a CSV writer leaves. None if no cell tells."""
    for_csv = for_text = 0
    opens_with_quote = quoted_comma = bare_comma = False
    for line in lines:
        if '"' not in line:
            bare_comma = bare_comma or "," in line
            continue
        cells = [cell.strip() for cell in line.split("\t")]
        for cell in cells:
            opens, closes = cell.startswith('"'), cell.endswith('"')
            opens_with_quote |= opens
            if '"' in cell.strip('"').replace('""', ""):
                for_text += 1
            elif opens and '""' in cell[1:-1]:
                for_csv += 1
            elif opens != closes or cell == '"':
                # A quoted tab or line break splits its row, which a quote that is text does not.
                for_csv += len(cells) != width
            elif "," in cell:
                quoted_comma |= opens
                bare_comma |= not opens
    if not opens_with_quote:
        return None
    # Excel quotes every cell that holds a comma, even between tabs.
    for_csv += quoted_comma and not bare_comma
    return "csv" if for_csv > for_text else "none"
