"""Whether a set is symmetric: every text occurs equally often with every label, so alone it tells nothing."""

import unicodedata
from typing import Any

import numpy as np
from scipy import sparse

from simreg.data.examples import ROLES, Examples
from simreg.data.labels import labels_to_tell_apart
from simreg.errors import InputError

_ROWS_SHOWN = 5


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
