"""Cross-validation folds in which a repeated text never stands on both sides."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from simreg.data.words import text_hashes

FOLDS = 5


@dataclass(frozen=True)
class Folds:
    """`rows` are the sampled rows in the file's order, and `text_of` numbers their distinct texts."""

    rows: np.ndarray
    text_of: np.ndarray

    @classmethod
    def by_text(cls, texts: Iterable[str], most_rows: int, seed: int) -> "Folds":
        """Samples and deals out whole groups of rows that have the same words."""
        hashes = text_hashes(texts, seed)
        # Groups are numbered in the order of their seeded hashes, which shuffles them.
        _, group_of, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
        groups_taken = max(FOLDS, int(np.searchsorted(np.cumsum(sizes), most_rows, side="right")))
        rows = np.flatnonzero(group_of < groups_taken)
        return cls(rows, group_of[rows])

    def splits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Training and test positions in `rows`. One text alone leaves nothing to train on."""
        fold_of = self.text_of % FOLDS
        for fold in np.unique(fold_of):
            yield np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)

    def repeats(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row whose text has occurred before, and the last row before it with that text."""
        order = np.argsort(self.text_of, kind="stable")
        again = np.flatnonzero(np.diff(self.text_of[order]) == 0)
        return self.rows[order[again + 1]], self.rows[order[again]]
