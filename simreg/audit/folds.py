"""Cross-validation folds in which a repeated text never stands on both sides."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from simreg.audit.words import words

FOLDS = 5


@dataclass(frozen=True)
class Folds:
    """`rows` are the sampled rows in the file's order, and `fold_of` gives the fold of each."""

    rows: np.ndarray
    fold_of: np.ndarray

    @classmethod
    def by_text(cls, texts: Iterable[str], most_rows: int, seed: int) -> "Folds":
        """Samples and deals out whole groups of rows that have the same words."""
        hashes = np.fromiter((_hash(text, seed) for text in texts), np.uint64)
        # Groups are numbered in the order of their seeded hashes, which shuffles them.
        _, group_of, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
        groups_taken = max(FOLDS, int(np.searchsorted(np.cumsum(sizes), most_rows, side="right")))
        rows = np.flatnonzero(group_of < groups_taken)
        return cls(rows, group_of[rows] % FOLDS)

    def splits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Training and test positions in `rows`. One text alone leaves nothing to train on."""
        for fold in np.unique(self.fold_of):
            yield np.flatnonzero(self.fold_of != fold), np.flatnonzero(self.fold_of == fold)


def _hash(text: str, seed: int) -> int:
    return int.from_bytes(
        hashlib.blake2b(" ".join([str(seed), *words(text)]).encode(), digest_size=8).digest()
    )
