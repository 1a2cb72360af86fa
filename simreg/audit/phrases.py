"""Give-away phrases by local mutual information (Schuster et al. 2019)."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from simreg.data.examples import Examples, Role
from simreg.data.wording import listing
from simreg.data.words import each_text, phrases_in
from simreg.errors import InputError

LONGEST_PHRASE = 5


@dataclass(frozen=True)
class PhraseMatrix:
    """`holds[i, j]` is 1 if row i holds phrase j, however often."""

    holds: sparse.csr_array
    phrases: np.ndarray

    @classmethod
    def of(
        cls, texts: Iterable[str], ngrams: Sequence[int], phrases: Sequence[str] | None = None
    ) -> "PhraseMatrix":
        """The columns are `phrases`, or else all that occur."""
        if not ngrams or not all(1 <= n <= LONGEST_PHRASE for n in ngrams):
            raise InputError(f"ngrams must be lengths from 1 to {LONGEST_PHRASE}, not [{listing(ngrams)}].")
        lengths = sorted(set(ngrams))
        # Not scikit-learn's CountVectorizer: it sorts the vocabulary, which took most of an audit's time.
        column_of = {} if phrases is None else {phrase: column for column, phrase in enumerate(phrases)}
        columns, starts = array("i"), array("i", [0])
        for text in texts:
            found = dict.fromkeys(phrases_in(text, lengths))
            if phrases is None:
                columns.extend([column_of.setdefault(phrase, len(column_of)) for phrase in found])
            else:
                columns.extend([column_of[phrase] for phrase in found if phrase in column_of])
            starts.append(len(columns))
        shape = (len(starts) - 1, len(column_of))
        holds = sparse.csr_array((np.ones(len(columns), np.float64), columns, starts), shape)
        return cls(holds, np.array(list(column_of), object))

    @classmethod
    def of_field(
        cls, examples: Examples, role: Role, ngrams: Sequence[int], phrases: Sequence[str] | None = None
    ) -> "PhraseMatrix":
        return cls.of(each_text(examples.column(role)), ngrams, phrases)

    def label_counts(
        self, label_ids: np.ndarray, classes: int, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """count(phrase, label), with a row for each phrase."""
        rows = np.arange(len(label_ids))
        mass = np.ones(len(rows)) if weights is None else weights
        by_label = sparse.csr_array((mass, (rows, label_ids)), shape=(len(rows), classes))
        return (self.holds.T @ by_label).toarray()

    def select(self, columns: np.ndarray) -> "PhraseMatrix":
        return PhraseMatrix(self.holds[:, columns], self.phrases[columns])


def local_mutual_information(counts: np.ndarray, label_totals: np.ndarray) -> np.ndarray:
    """p(w, l) · log(p(l | w) / p(l)), with probabilities over rows."""
    rows = label_totals.sum()
    expected = np.outer(counts.sum(axis=1), label_totals)
    return xlogy(
        counts / rows, np.divide(counts * rows, expected, out=np.ones_like(counts), where=expected > 0)
    )


def strongest(lmi: np.ndarray, phrases: np.ndarray, top: int) -> list[np.ndarray]:
    """For each label, the columns of the phrases that favour it, best first. Ties go by the alphabet."""
    chosen = []
    for scores in lmi.T:
        cutoff = np.partition(scores, -top)[-top] if len(scores) > top else 0
        contenders = np.flatnonzero((scores > 0) & (scores >= cutoff))
        chosen.append(contenders[np.lexsort((phrases[contenders], -scores[contenders]))[:top]])
    return chosen
