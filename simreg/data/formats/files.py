"""Opening a file, gzipped or not, as bytes or as lines of text."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from simreg.data.cells import MAX_TEXT_CHARACTERS
from simreg.data.source import DataSource, how_to_set
from simreg.errors import InputError

# Room for columns that are not read, such as parse trees, beside texts at their limit.
MAX_LINE_CHARACTERS = 100 * MAX_TEXT_CHARACTERS
_UNDECODED = re.compile("[\udc80-\udcff]")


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
