"""From a source's path to the module that reads it."""

import re
from collections.abc import Callable, Collection
from difflib import get_close_matches
from inspect import signature

from simreg.data.formats.arrow import open_arrow_file, open_dataset, open_in_memory
from simreg.data.formats.delimited import open_delimited
from simreg.data.formats.demo import open_demo
from simreg.data.formats.json_records import open_json
from simreg.data.formats.plain_texts import (
    has_class_folders,
    is_fasttext,
    is_list_of_texts,
    open_class_folders,
    open_fasttext,
    open_lines,
)
from simreg.data.formats.raw_table import RawTable, Remarks, format_suffix, local_path
from simreg.data.formats.workbook import open_workbook
from simreg.data.source import DataSource, InMemory
from simreg.errors import InputError

_DELIMITED = (".csv", ".tsv", ".txt")
_WORKBOOKS = (".xlsx", ".xlsm")
# By suffix. Each reader takes the arguments of `open_table` that it names.
_READERS: dict[str, Callable[..., RawTable]] = {
    **dict.fromkeys(_DELIMITED, open_delimited),
    **dict.fromkeys((".jsonl", ".json", ".ndjson"), open_json),
    **dict.fromkeys((".parquet", ".arrow", ".feather"), open_arrow_file),
    **dict.fromkeys(_WORKBOOKS, open_workbook),
}
# fastText has no suffix of its own.
_FASTTEXT = (*_DELIMITED, ".train", ".valid", ".dev", ".test", ".ft", "")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def open_table(
    source: DataSource,
    expected: Collection[str],
    remarks: Remarks,
    default_split: str | None = None,
    *,
    need_labels: bool = True,
) -> RawTable:
    path, suffix = local_path(source), format_suffix(source)
    if source.sheet is not None and suffix not in _WORKBOOKS:
        raise InputError(f"{source.path} is no workbook. Leave `sheet` out.")
    if not source.header and suffix not in (*_DELIMITED, *_WORKBOOKS):
        raise InputError(f"`header: false` is for CSV, TSV and workbooks. Leave it out for {source.path}.")
    if isinstance(source, InMemory):
        return open_in_memory(source, default_split, remarks)
    if source.path.startswith("demo:") and not path.exists():
        return open_demo(source.path)
    if path.is_dir() and has_class_folders(path):
        return open_class_folders(source, default_split, remarks)
    if path.is_dir() or _is_hub_id(source):
        return open_dataset(source, default_split, remarks)
    if not path.exists():
        nearest = get_close_matches(path.name, [file.name for file in path.parent.glob("*")], n=1)
        hint = f" Did you mean {path.with_name(nearest[0])}?" if nearest else ""
        raise InputError(f"{source.path} does not exist.{hint}")
    if not path.is_file():
        raise InputError(
            f"{source.path} is not a regular file. Save the data to one, as it is read more than once."
        )
    if suffix in _FASTTEXT and source.header and is_fasttext(source):
        return open_fasttext(source)
    if not need_labels and suffix == ".txt" and is_list_of_texts(source, expected):
        return open_lines(source, remarks)
    reader = _READERS.get(suffix)
    if reader is None:
        raise InputError(
            f"{source.path}: cannot read this kind of file. Save it as one of {', '.join(_READERS)}, "
            "which may be gzipped."
        )
    given = {"source": source, "expected": expected, "remarks": remarks, "default_split": default_split}
    return reader(**{name: given[name] for name in signature(reader).parameters})


def _is_hub_id(source: DataSource) -> bool:
    """`data/trian` is a mistyped path, not an id, where `data` is a folder here."""
    looks_like_one = _HUB_ID.fullmatch(source.path) and format_suffix(source) not in _READERS
    return bool(looks_like_one) and not local_path(source).parent.is_dir()
