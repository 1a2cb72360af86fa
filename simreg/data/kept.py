"""A copy on disk of a table in memory, so that a run can go on, and be reported on, in another process."""

import hashlib
import json
import tempfile
from pathlib import Path

import datasets

from simreg.data.formats.arrow import open_in_memory, transformed
from simreg.data.remarks import Remarks
from simreg.data.source import InMemory

_FRAME_FILE = "rows.jsonl"


def keep_table(source: InMemory, folder: Path) -> Path:
    """The copy is named by its content, so equal tables share one."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        draft = Path(scratch, "table")
        if is_dataset := isinstance(source.rows, datasets.Dataset | datasets.DatasetDict):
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
