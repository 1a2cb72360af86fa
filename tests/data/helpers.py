"""Shared by the tests of the reader and of the audit."""

import json
from pathlib import Path

import pytest

from simreg.data.reader import read_examples
from simreg.data.source import DataSource

SHARED = Path(__file__).resolve().parents[3] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/data is absent")


def read(path, need_labels=True, **settings):
    return read_examples(DataSource(path=str(path), **settings), need_labels=need_labels)


def read_text(path, content, need_labels=True, **settings):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(path, need_labels, **settings)


def rows_of(examples, columns=("first", "second", "label")):
    return [tuple(row[name] for name in columns) for row in examples.table]


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def load_jsonl(path):
    with open(path, encoding="utf-8") as file:
        return [json.loads(line) for line in file]
