"""Texts that come with no table: plain lines, fastText's lines, and a folder of files for each class."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from simreg.data.cells import MAX_TEXT_CHARACTERS
from simreg.data.columns import HEADER_WITHIN_LINES, known_names
from simreg.data.formats.raw_table import (
    RawTable,
    Remarks,
    choose_split,
    local_path,
    read_lines,
    records_table,
)
from simreg.data.source import Columns, DataSource
from simreg.support.wording import count_of, excerpt

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__([^\s,;]*)(?:\s*[,;])?")
# IMDb's name for its folder of unlabelled texts.
_NO_CLASS = "unsup"
_NOT_CLASSES = ("__MACOSX", "__pycache__")
_SPLITS = {"train", "test", "validation", "valid", "val", "dev"}
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".arrow")


def is_fasttext(source: DataSource) -> bool:
    return bool(_FASTTEXT_LABEL.search(next(filter(str.strip, read_lines(source)), "")))


def open_fasttext(source: DataSource) -> RawTable:
    def records() -> Iterator[tuple[int, dict[str, object]]]:
        for number, line in enumerate(read_lines(source), 1):
            if line.strip():
                line = line.lstrip("\ufeff")
                yield number, {"text": _FASTTEXT_LABEL.sub("", line), "label": _FASTTEXT_LABEL.findall(line)}

    return records_table(("text", "label"), records, "line")


def is_list_of_texts(source: DataSource, expected: Collection[str]) -> bool:
    """Whether nothing says that the file is a table: no named column, no tab and no header."""
    top = [line.strip() for line in islice(read_lines(source), HEADER_WITHIN_LINES) if line.strip()]
    # Below the first line, one known name may be a word of a sentence.
    names = [known_names(re.split('[,;|"]', line), expected) for line in top]
    has_header = any(names[:1]) or max(names, default=0) > 1
    return (
        source.header
        and source.columns == Columns()
        and not has_header
        and not any("\t" in line for line in top)
    )


def open_lines(source: DataSource, remarks: Remarks) -> RawTable:
    def records() -> Iterator[tuple[int, dict[str, object]]]:
        lines = enumerate(read_lines(source), 1)
        return ((number, {"text": line.rstrip("\r\n").lstrip("\ufeff")}) for number, line in lines)

    remarks.say("each line is read as one text")
    return records_table(("text",), records, "line")


def has_class_folders(folder: Path) -> bool:
    """Directly, or in a folder for each split. Beside tables, as in a Hub repository, texts are notes."""
    folders = [folder, *_folders_in(folder)]
    if any(path.suffix.lower() in _TABLES for each in folders for path in each.iterdir()):
        return False
    return any(map(_holds_classes, folders))


def open_class_folders(source: DataSource, default_split: str | None, remarks: Remarks) -> RawTable:
    root = local_path(source)
    splits = [folder.name for folder in _folders_in(root) if _holds_classes(folder)]
    if splits:
        root /= choose_split(source, splits, default_split, remarks)
    found = [file for folder in _folders_in(root) for file in _files_in(folder)]
    files = list(filter(_is_text, found))
    others = [file.relative_to(root) for file in found if not _is_text(file)]
    if others:
        remarks.say(f"skipped {count_of(len(others), 'file')} of other kinds, such as {excerpt(others[0])}")

    def records() -> Iterator[tuple[int, dict[str, object]]]:
        for number, file in enumerate(files, 1):
            # More lines than this are over the limit for one text, whatever they hold.
            lines = islice(read_lines(source.model_copy(update={"path": str(file)})), MAX_TEXT_CHARACTERS + 1)
            label = file.relative_to(root).parts[0]
            text = "\n".join(map(str.rstrip, lines))
            yield number, {"text": text, "label": None if label == _NO_CLASS else label}

    table = records_table(("text", "label"), records, "file")
    return replace(table, place=lambda number: str(files[number - 1].relative_to(root)))


def _holds_classes(folder: Path) -> bool:
    names = {each.name.lower() for each in _folders_in(folder) if any(map(_is_text, each.iterdir()))}
    return len(names) > 1 and not names <= _SPLITS


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _folders_in(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_dir() and path.name not in _NOT_CLASSES]


def _files_in(folder: Path) -> list[Path]:
    nested = [file for inner in _folders_in(folder) if not inner.is_symlink() for file in _files_in(inner)]
    return [*filter(Path.is_file, _visible(folder)), *nested]


def _is_text(file: Path) -> bool:
    return file.suffix.lower() in (".txt", ".text", ".md") or (not file.suffix and file.name.isdigit())
