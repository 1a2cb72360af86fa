"""Columns kept on disk and mapped into memory, so that resident memory does not follow the rows."""

import hashlib
import json
import mmap
import tempfile
from collections.abc import Iterable, Sequence

import pyarrow as pa

BATCH_ROWS = 4096


def spool(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    """The batches as one table over a nameless temporary file, which goes when the table does."""
    with tempfile.TemporaryFile() as file:
        with pa.ipc.new_stream(file, schema) as stream:
            for batch in batches:
                stream.write_batch(batch)
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return pa.ipc.open_stream(pa.py_buffer(mapped)).read_all()


def content_hash(table: pa.Table, label_names: Sequence[str]) -> str:
    """The same for the same values, however the table is cut into chunks."""
    digest = hashlib.sha256(json.dumps(list(label_names)).encode())
    for start in range(0, len(table), BATCH_ROWS):
        digest.update(json.dumps(table.slice(start, BATCH_ROWS).to_pydict(), sort_keys=True).encode())
    return digest.hexdigest()[:32]
