"""Parquet and Arrow files, `datasets` folders, Hub data sets, and tables in memory with their copies."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from simreg.data.examples import BATCH_ROWS
from simreg.data.formats.raw_table import (
    NumberedRow,
    RawTable,
    Remarks,
    choose_split,
    format_suffix,
    local_path,
    open_bytes,
    told_apart,
)
from simreg.data.source import DataSource, InMemory
from simreg.errors import InputError
from simreg.support.wording import excerpt

Batches = Callable[[list[str]], Iterable[pa.RecordBatch | pa.Table]]

_FRAME_FILE = "rows.jsonl"


def open_arrow_file(source: DataSource) -> RawTable:
    with _explained(source):
        if source.path.lower().endswith(".gz"):
            # Both formats need to seek.
            with open_bytes(source) as packed:
                file = pa.BufferReader(packed.read())
        else:
            file = pa.memory_map(str(local_path(source)))
        if format_suffix(source) == ".parquet":
            parquet = pq.ParquetFile(file)
            return _table(
                source, parquet.schema_arrow, lambda names: parquet.iter_batches(BATCH_ROWS, columns=names)
            )
        # `datasets` writes Arrow's stream form; pandas and Polars write its file form, which starts so.
        is_file_form = file.read_at(6, 0) == b"ARROW1"
        table = (pa.ipc.open_file if is_file_form else pa.ipc.open_stream)(file).read_all()
    return _table(source, table.schema, lambda names: table.select(names).to_batches(BATCH_ROWS))


def open_dataset(source: DataSource, default_split: str | None, remarks: Remarks) -> RawTable:
    """A folder that `save_to_disk` wrote, a copy of a Hub repository, or a Hub id."""
    folder = local_path(source)
    with _explained(source):
        if (folder / "state.json").exists() or (folder / "dataset_dict.json").exists():
            loaded = datasets.load_from_disk(str(folder))
        else:
            name = str(folder) if folder.is_dir() else source.path
            loaded = datasets.load_dataset(name, source.config, revision=source.revision)
    return _open_loaded(source, loaded, default_split, remarks)


def open_in_memory(source: InMemory, default_split: str | None, remarks: Remarks) -> RawTable:
    """Rows are numbered by their position, from 1."""
    if isinstance(source.rows, datasets.Dataset | datasets.DatasetDict):
        return _open_loaded(source, transformed(source), default_split, remarks)
    frame = _as_frame(source)
    names = told_apart([str(_plain(name)) for name in frame.columns])

    def rows(columns: Sequence[str]) -> Iterator[NumberedRow]:
        for start in range(0, len(frame), BATCH_ROWS):
            parts = (frame.iloc[start : start + BATCH_ROWS, names.index(name)] for name in columns)
            yield from enumerate(zip(*map(_plain_values, parts), strict=True), start + 1)

    return RawTable(names, rows, "row")


def transformed(source: InMemory) -> Any:
    """A Dataset or DatasetDict with the columns that its transform gives, if it has one, over its own."""

    def apply(dataset: datasets.Dataset) -> datasets.Dataset:
        if dataset.format["type"] != "custom":
            return dataset
        # A fingerprint spares pickling the transform, and memory spares the user's cache folder.
        return dataset.with_format(None).map(
            lambda _, rows: dataset[rows],
            with_indices=True,
            batched=True,
            keep_in_memory=True,
            new_fingerprint="transformed",
        )

    with _explained(source):
        if isinstance(source.rows, datasets.Dataset):
            return apply(source.rows)
        return datasets.DatasetDict({split: apply(each) for split, each in source.rows.items()})


def _as_frame(source: InMemory) -> pd.DataFrame:
    rows = source.rows
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, list | tuple | pd.Series | np.ndarray):
        if len(rows) and all(isinstance(row, list | tuple | np.ndarray) and len(row) == 2 for row in rows):
            return pd.DataFrame(list(rows), columns=["text1", "text2"])
        if any(isinstance(row, str | bytes) for row in rows):
            return pd.DataFrame({"text": list(rows)})
    raise InputError(
        f"Cannot read {source.path}. Give a path, a pandas DataFrame, a Dataset or a list of texts."
    )


def _plain_values(column: pd.Series) -> list[object]:
    cells = zip(column.tolist(), column.isna(), strict=True)
    return [None if missing else _plain(value) for value, missing in cells]


def _plain(value: object) -> object:
    """Python's own types, as a file of text gives them."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="surrogateescape")
    if isinstance(value, list | tuple | set):
        return [*map(_plain, value)]
    return None if isinstance(value, float) and value != value else value


def _open_loaded(source: DataSource, loaded: Any, default_split: str | None, remarks: Remarks) -> RawTable:
    if isinstance(loaded, datasets.DatasetDict):
        loaded = loaded[choose_split(source, [str(split) for split in loaded], default_split, remarks)]
    return _table(
        source,
        loaded.features.arrow_schema,
        lambda names: loaded.with_format("arrow", names).iter(BATCH_ROWS),
    )


def _table(source: DataSource, schema: pa.Schema, batches: Batches) -> RawTable:
    def rows(columns: Sequence[str]) -> Iterator[NumberedRow]:
        number = 1
        with _explained(source):
            for batch in batches(list(dict.fromkeys(columns))):
                cells = (map(_plain, batch[name].to_pylist()) for name in columns)
                yield from enumerate(zip(*cells, strict=True), number)
                number += len(batch)

    # Only `datasets` stores the names of integer labels, under this key.
    features = (
        datasets.Features.from_arrow_schema(schema) if b"huggingface" in (schema.metadata or {}) else {}
    )
    kinds = {name: getattr(kind, "feature", kind) for name, kind in features.items()}
    class_names = {name: kind.names for name, kind in kinds.items() if isinstance(kind, datasets.ClassLabel)}
    return RawTable(schema.names, rows, "row", class_names)


@contextmanager
def _explained(source: DataSource) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    # Arrow, `datasets` and the Hub's HTTP client share no narrower base class.
    except Exception as error:
        cause = excerpt(" ".join(str(error.__cause__ or error).split()), 400)
        if isinstance(source, InMemory) or local_path(source).exists():
            raise InputError(f"Cannot read {source.path}: {cause}") from error
        raise InputError(f"{source.path} is no file here, and did not load from the Hub: {cause}") from error


def keep_table(source: InMemory, folder: Path) -> Path:
    """The copy is named by its content, so equal tables share one."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        draft = Path(scratch, "table")
        is_dataset = isinstance(source.rows, datasets.Dataset | datasets.DatasetDict)
        if is_dataset:
            transformed(source).save_to_disk(draft)
        else:
            _write_frame(source, draft)
        digest = hashlib.sha256()
        # A saved data set's state holds a fingerprint that need not follow from its rows.
        for path in sorted(each for each in draft.rglob("*.*") if each.name != "state.json"):
            with path.open("rb") as file:
                digest.update(
                    f"{path.relative_to(draft)}".encode() + hashlib.file_digest(file, "sha256").digest()
                )
        kept = folder.resolve() / digest.hexdigest()[:12]
        if not kept.exists():
            draft.rename(kept)
    return kept if is_dataset else kept / _FRAME_FILE


def _write_frame(source: InMemory, folder: Path) -> None:
    """As JSON Lines, which unlike Parquet takes a column of mixed types."""
    table = open_in_memory(source, None, Remarks())
    folder.mkdir()
    with (folder / _FRAME_FILE).open("w", encoding="utf-8") as file:
        for _, values in table.rows(table.names):
            file.write(json.dumps(dict(zip(table.names, values, strict=True)), default=str) + "\n")
