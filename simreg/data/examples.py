"""A data set as every command sees it. Its columns are mapped from disk, so rows take no memory."""

import hashlib
import json
import mmap
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from simreg.data.cells import tidy
from simreg.data.names import column_key, in_order
from simreg.data.words import text_hashes
from simreg.errors import InputError, suggest
from simreg.support.wording import count_of, printable

Role = Literal["first", "second"]
ROLES: tuple[Role, Role] = ("first", "second")

BATCH_ROWS = 4096
# The column of `table` that has a digit for each of several labels.
MULTI_HOT = "multi-hot"


@dataclass(frozen=True)
class Examples:
    """`table` has `first`, `row`, one column per group and, where they exist, `second`, `label`, `weight`."""

    table: Dataset
    name: str
    fields: tuple[str, ...]
    label_names: tuple[str, ...]
    groups: tuple[str, ...]
    fingerprint: str
    # Where the other columns came from, and what was left out or changed on the way.
    other_columns: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    split: str | None = None
    # Every column of the source, that of the label, and those that are no text, label or weight.
    header: tuple[str, ...] = ()
    label_column: str | None = None
    spare_columns: tuple[str, ...] = ()
    # The values of the source's `split` column, if `split` is one of them.
    splits: tuple[str, ...] = ()
    # Where all splits were read unasked: the `row` of those that the column calls training rows.
    training_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int), compare=False)
    # For a model with several sigmoids: by output and by `row`, the 0 or 1 in the column of its name.
    output_labels: Mapping[str, Mapping[int, int]] = field(default_factory=dict, compare=False)
    # The label columns, where there are several. A row's `label` then lists those that it has a 1 in.
    outputs: tuple[str, ...] = ()

    @classmethod
    def from_arrow(
        cls,
        table: pa.Table,
        name: str,
        fields: Sequence[str],
        label_names: Sequence[str],
        groups: Sequence[str] = (),
        **details: Any,
    ) -> "Examples":
        # Without `row`, so that a title or a blank line does not make it another data set.
        fingerprint = content_hash(table.drop_columns("row"), label_names)
        rows = Dataset(table, fingerprint=fingerprint)
        return cls(rows, name, tuple(fields), tuple(label_names), tuple(groups), fingerprint, **details)

    @classmethod
    def from_columns(
        cls, name: str, first: Sequence[str], second: Sequence[str] | None, labels: Sequence[str] | None
    ) -> "Examples":
        given = {"first": first, "second": second, "label": labels}
        columns = {key: pa.array(values, pa.string()) for key, values in given.items() if values is not None}
        table = pa.table({**columns, "row": np.arange(1, len(first) + 1)})
        label_names = in_order({str(label) for label in labels}) if labels is not None else []
        return cls.from_arrow(table, name, [role for role in ROLES if role in columns], label_names)

    @classmethod
    def from_rows(cls, name: str, rows: Sequence[tuple[str, ...]], label: str | None = None) -> "Examples":
        """Each row is one text or two. A stage's rows need a `label`, though its loss may not read it."""
        first, *second = zip(*rows, strict=True)
        return cls.from_columns(name, first, second[0] if second else None, label and [label] * len(rows))

    @property
    def arrow(self) -> pa.Table:
        return self.table.with_format("arrow")[:]

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: np.ndarray, name: str | None = None, **changes: Any) -> "Examples":
        """The rows at these positions, as a data set of its own."""
        table = self.arrow.take(rows)
        part = Examples.from_arrow(table, self.name, self.fields, self.label_names)
        return replace(
            self, table=part.table, fingerprint=part.fingerprint, name=name or self.name, **changes
        )

    def with_texts(self, rows: Iterable[tuple[str, ...]]) -> "Examples":
        """The same rows, labels and groups with other texts."""
        table = self.arrow
        for role, texts in zip(self.roles, zip(*rows, strict=True), strict=True):
            table = table.set_column(table.column_names.index(role), role, pa.array(texts, pa.string()))
        changed = Examples.from_arrow(table, self.name, self.fields, self.label_names)
        return replace(self, table=changed.table, fingerprint=changed.fingerprint)

    def unseen(self, trained_on: "Examples | None" = None) -> np.ndarray:
        """Whether each row is new to a model: no `split` column calls it a training row, nor is it one."""
        is_new = ~np.isin(self.column("row").to_numpy(), self.training_rows)
        return is_new if trained_on is None else is_new & ~np.isin(self.hashes, trained_on.hashes)

    def without_seen_rows(self, is_new: np.ndarray) -> "Examples":
        """A set of seen rows alone stays whole, to be scored. No verdict finds a gain on it."""
        if is_new.all() or not is_new.any():
            return self
        note = f"left out {count_of(int((~is_new).sum()), 'training row')}, which cannot judge a model"
        return self.take(np.flatnonzero(is_new), notes=(*self.notes, note))

    @cached_property
    def hashes(self) -> np.ndarray:
        """Equal for rows that differ only in letter case and spacing, which a model may read alike."""
        roles = enumerate(self.roles)
        return np.add.reduce([text_hashes(self.texts_of(x), seed, punctuation=True) for seed, x in roles])

    @cached_property
    def ids(self) -> np.ndarray:
        return np.array([*map(text_id, self.texts())])

    def sample(self, most: int | None, seed: int = 0) -> "Examples":
        if most is None or len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(seed).choice(len(self), most, replace=False)))

    def column(self, name: str) -> pa.ChunkedArray:
        """A column of `table` without a copy into Python objects."""
        return self.table.with_format("arrow", columns=[name])[:][name]

    def texts_of(self, role: str, rows: np.ndarray | None = None) -> Iterator[str]:
        """Only one batch is in Python objects at a time."""
        column = self.column(role) if rows is None else self.column(role).take(rows)
        for start in range(0, len(column), BATCH_ROWS):
            yield from column.slice(start, BATCH_ROWS).to_pylist()

    @property
    def roles(self) -> tuple[Role, ...]:
        return ROLES[: len(self.fields)]

    def texts(self) -> Iterator[tuple[str, ...]]:
        """Each row's one text, or its two."""
        return zip(*map(self.texts_of, self.roles), strict=True)

    def label_counts(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        if self.label_names:
            counts.update(
                {row["values"]: row["counts"] for row in pc.value_counts(self.column("label")).tolist()}
            )
        return {name: counts[name] for name in self.label_names}

    def multi_hot(self, outputs: Sequence[str] | None = None) -> np.ndarray:
        """For each row, the 0 or 1 of each of its outputs, or of those in another order."""
        digits = np.frombuffer("".join(self.texts_of(MULTI_HOT)).encode(), np.uint8).reshape(len(self), -1)
        keys = [*map(column_key, self.outputs)]
        order = [keys.index(column_key(each)) for each in outputs or self.outputs]
        return (digits[:, order] == ord("1")).astype(np.int64)

    def field_role(self, name: str | None) -> Role:
        """The role of a text column. None picks the claim or hypothesis of a pair, or the only text."""
        roles = self.roles
        if name is None:
            return roles[-1]
        for role, known in (*zip(roles, self.fields, strict=True), *zip(roles, roles, strict=True)):
            if column_key(known) == column_key(name):
                return role
        raise InputError(f"{self.name} has no text column '{name}'. {suggest(name, self.fields)}")

    def field_name(self, role: Role) -> str:
        return self.fields[ROLES.index(role)]

    def describe(self) -> str:
        """What was understood, in a few lines of plain text."""
        roles = ROLES if len(self.fields) == 2 else ("text",)
        texts = [f"{role} = {column}" for role, column in zip(roles, self.fields, strict=True)]
        labels = ", ".join(f"{name} ({count:,})" for name, count in self.label_counts().items())
        if self.outputs:
            counts = zip(self.outputs, self.multi_hot().sum(axis=0), strict=True)
            labels = ", ".join(f"{name} (1 in {count:,})" for name, count in counts)
        details = [f"columns: {', '.join([*texts, *self.other_columns])}", f"labels: {labels or 'none'}"]
        lines = [f"{self.name}: {count_of(len(self), 'row')} kept"]
        lines += [f"  {line}" for line in (*details, *self.notes)]
        return "\n".join(map(printable, lines))


def text_id(texts: Sequence[str]) -> str:
    """Equal for rows with the same characters. Users' sheets of labels hold these, so they never change."""
    # The letter keeps a spreadsheet from taking it for a number.
    return "t" + hashlib.sha256("\0".join(map(tidy, texts)).encode()).hexdigest()[:15]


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
