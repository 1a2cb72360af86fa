"""Parquet and Arrow files, saved `datasets` folders, Hub data sets, and tables in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from simreg.data.formats.files import format_suffix, local_path, open_bytes
from simreg.data.formats.raw_table import NumberedRow, RawTable, choose_split
from simreg.data.remarks import Remarks
from simreg.data.source import DataSource, InMemory
from simreg.data.store import BATCH_ROWS
from simreg.data.wording import excerpt
from simreg.errors import InputError

Batches = Callable[[list[str]], Iterable[pa.RecordBatch | pa.Table]]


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
        return _open_loaded(source, source.rows, default_split, remarks)
    if not isinstance(frame := source.rows, pd.DataFrame):
        raise InputError(f"Cannot read {source.path}. Give a path, a pandas DataFrame or a datasets.Dataset.")
    names = [str(name) for name in frame.columns]

    def rows(columns: Sequence[str]) -> Iterator[NumberedRow]:
        for start in range(0, len(frame), BATCH_ROWS):
            parts = (frame.iloc[start : start + BATCH_ROWS, names.index(name)] for name in columns)
            yield from enumerate(zip(*map(_plain_values, parts), strict=True), start + 1)

    return RawTable(names, rows, "row")


def _plain_values(column: pd.Series) -> list[object]:
    """Python's own types, as a file gives them, with None for each of pandas' missing values."""
    cells = zip(column.tolist(), column.isna(), strict=True)
    return [None if missing else _plain(value) for value, missing in cells]


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [*map(_plain, value)] if isinstance(value, list | tuple | set) else value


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
                yield from enumerate(zip(*(batch[name].to_pylist() for name in columns), strict=True), number)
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
