"""Whether a set is symmetric: every text occurs equally often with every label, so alone it tells nothing."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from simreg.data.categories import Categories
from simreg.data.cells import CellError, text_of
from simreg.data.columns import Header
from simreg.data.examples import ROLES, Examples
from simreg.data.formats.opening import open_table
from simreg.data.formats.raw_table import Remarks
from simreg.data.labels import labels_to_tell_apart, training_ids
from simreg.data.names import column_key, label_key
from simreg.data.source import DataSource
from simreg.errors import InputError, suggest
from simreg.support.wording import excerpt, listing

_ROWS_SHOWN = 5

_TEXTS = ("claim", "evidence", "opposite_claim", "opposite_evidence")
_LABELS = ("label", "opposite_label")
_USUAL_OPPOSITES = (("supports", "refutes"), ("entailment", "contradiction"))


def text_key(text: str) -> str:
    """Ignores case and spacing, but not punctuation, which may be all that turns a claim round."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def require_pairs(examples: Examples) -> None:
    if len(examples.fields) != 2:
        raise InputError(f"{examples.name} holds single texts, and a symmetric set is made of pairs.")


def check_symmetry(examples: Examples) -> dict[str, Any]:
    """Ready for JSON. `ceiling` is the best accuracy that any model of that field alone can reach here."""
    require_pairs(examples)
    label_ids = np.unique(labels_to_tell_apart(examples), return_inverse=True)[1]
    numbers = examples.column("row").to_numpy()
    text_ids = [_text_ids(examples, role) for role in ROLES]
    fields = {}
    for name, ids in zip(examples.fields, text_ids, strict=True):
        counts = _label_counts(ids, label_ids)
        commonest = counts.max(axis=1).toarray()
        unbalanced = commonest * counts.shape[1] != counts.sum(axis=1)
        fields[name] = {
            "texts": len(commonest),
            "unbalanced": int(unbalanced.sum()),
            "ceiling": float(commonest.sum() / len(ids)),
            "first_rows": numbers[unbalanced[ids]][:_ROWS_SHOWN].tolist(),
        }
    # One pair with two labels balances both of its texts, but no model can get it right.
    pair_ids = np.unique(text_ids[0] * len(examples) + text_ids[1], return_inverse=True)[1]
    conflicting = np.diff(_label_counts(pair_ids, label_ids).indptr) > 1
    return {
        "symmetric": not conflicting.any() and not any(field["unbalanced"] for field in fields.values()),
        "count": len(examples),
        "chance": 1 / (int(label_ids.max()) + 1),
        "fields": fields,
        "conflicts": {
            "pairs": int(conflicting.sum()),
            "first_rows": numbers[conflicting[pair_ids]][:_ROWS_SHOWN].tolist(),
        },
    }


def _text_ids(examples: Examples, role: str) -> np.ndarray:
    ids: dict[str, int] = {}
    return np.array([ids.setdefault(text_key(text), len(ids)) for text in examples.texts_of(role)])


def _label_counts(ids: np.ndarray, label_ids: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(ids), np.int64), (ids, label_ids)))


def opposite_labels(examples: Examples, given: Sequence[str] | None) -> tuple[str, str]:
    """The two labels that change places when the claim or the evidence is turned round."""
    by_key = {label_key(name): name for name in examples.label_names}
    if given is not None:
        for name in given:
            if label_key(name) not in by_key:
                raise InputError(
                    f"{examples.name} has no label '{name}'. {suggest(name, examples.label_names)}"
                )
    usual = [*_USUAL_OPPOSITES, tuple(by_key)]
    for keys in usual if given is None else [tuple(map(label_key, given))]:
        if len(keys) == len(set(keys) & set(by_key)) == 2:
            return by_key[keys[0]], by_key[keys[1]]
    raise InputError(
        f"{examples.name} has the labels {listing(examples.label_names)}. "
        "Name the two that are opposites with --opposites A,B."
    )


def blank_sheet(examples: Examples, opposites: tuple[str, str], rows: int, seed: int) -> dict[str, list[Any]]:
    """Up to `rows` rows with either label, drawn at random, in the order of the file."""
    ids = [examples.label_names.index(name) for name in opposites]
    eligible = np.flatnonzero(np.isin(training_ids(examples), ids))
    if not len(eligible):
        raise InputError(f"{examples.name} has no row labelled {' or '.join(opposites)}.")
    chosen = np.sort(np.random.default_rng(seed).permutation(eligible)[:rows])
    row, claim, evidence, labels = (
        examples.column(name).take(chosen).to_pylist() for name in ("row", "second", "first", "label")
    )
    return {
        "row": row,
        "claim": claim,
        "evidence": evidence,
        "label": labels,
        "opposite_claim": [""] * len(chosen),
        "opposite_evidence": [""] * len(chosen),
        "opposite_label": [opposites[label == opposites[0]] for label in labels],
    }


def crossed_pairs(sheet: DataSource) -> tuple[dict[str, list[Any]], list[str]]:
    """Four pairs from each filled row, and notes on the rows that were left out."""
    remarks = Remarks()
    raw = open_table(sheet, {column_key(name) for name in (*_TEXTS, *_LABELS)}, remarks)
    header = Header(sheet.path, raw.names)
    labels = Categories("label")
    pairs: list[tuple[int, str, str, str, str]] = []
    for number, values in raw.rows([header.require(name) for name in (*_TEXTS, *_LABELS)]):
        try:
            cells = {name: text_of(value, name) for name, value in zip(_TEXTS, values, strict=False)}
            for name, value in zip(_LABELS, values[len(_TEXTS) :], strict=True):
                cells[name] = labels.add(value) or ""
            empty = [name for name, cell in cells.items() if not cell]
            if empty:
                remarks.leave_out(number, f"{' and '.join(empty)} not filled in")
            else:
                pairs += [(number, *pair) for pair in _cross(cells)]
        except CellError as error:
            raise InputError(f"{sheet.path}, {raw.unit} {number}: {error}.") from None
    notes = remarks.lines(raw.unit)
    if not pairs:
        raise InputError("; ".join([f"{sheet.path} has no filled row", *notes]) + ".")
    names = ("sheet_row", "pair", "evidence", "claim", "label")
    columns = dict(zip(names, map(list, zip(*pairs, strict=True)), strict=True))
    spellings = labels.spellings()
    columns["label"] = [spellings[label] for label in columns["label"]]
    by_frequency = [label for label, _ in Counter(columns["label"]).most_common()]
    strays = by_frequency[2:]
    if strays:
        number = columns["sheet_row"][columns["label"].index(strays[0])]
        raise InputError(
            f"{sheet.path}, {raw.unit} {number}: the label '{excerpt(strays[0])}' is neither of the sheet's "
            f"two opposites ({listing(by_frequency[:2])})."
        )
    return columns, notes


def _cross(cells: dict[str, str]) -> list[tuple[str, str, str, str]]:
    for name, key in (("claim", text_key), ("evidence", text_key), ("label", label_key)):
        if key(cells[name]) == key(cells[f"opposite_{name}"]):
            raise CellError(f"opposite_{name} is the same as {name}: '{excerpt(cells[name])}'")
    return [
        ("original", cells["evidence"], cells["claim"], cells["label"]),
        ("both-opposite", cells["opposite_evidence"], cells["opposite_claim"], cells["label"]),
        ("opposite-claim", cells["evidence"], cells["opposite_claim"], cells["opposite_label"]),
        ("opposite-evidence", cells["opposite_evidence"], cells["claim"], cells["opposite_label"]),
    ]
