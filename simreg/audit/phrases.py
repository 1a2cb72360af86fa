"""Give-away phrases by local mutual information (Schuster et al. 2019)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import xlogy
from sklearn.feature_extraction.text import CountVectorizer

from simreg.audit.words import each_text, phrases_in
from simreg.data.examples import Examples, Role
from simreg.data.wording import listing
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
        """The columns are `phrases`, or else all that occur, in alphabetical order."""
        if not ngrams or not all(1 <= n <= LONGEST_PHRASE for n in ngrams):
            raise InputError(f"ngrams must be lengths from 1 to {LONGEST_PHRASE}, not [{listing(ngrams)}].")
        # The vectorizer refuses an empty vocabulary, which short texts give. So column 0 is a blank.
        vectorizer = CountVectorizer(
            analyzer=partial(_phrases_and_blank, ngrams=sorted(set(ngrams))),
            vocabulary=None if phrases is None else ["", *phrases],
            binary=True,
            dtype=np.int32,
        )
        holds = sparse.csr_array(vectorizer.fit_transform(texts))
        return cls(holds[:, 1:], vectorizer.get_feature_names_out()[1:])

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


def _phrases_and_blank(text: str, ngrams: Sequence[int]) -> list[str]:
    return ["", *phrases_in(text, ngrams)]


def local_mutual_information(counts: np.ndarray, label_totals: np.ndarray) -> np.ndarray:
    """p(w, l) · log(p(l | w) / p(l)), with probabilities over rows."""
    rows = label_totals.sum()
    expected = np.outer(counts.sum(axis=1), label_totals)
    return xlogy(
        counts / rows, np.divide(counts * rows, expected, out=np.ones_like(counts), where=expected > 0)
    )


def strongest(lmi: np.ndarray, top: int) -> list[np.ndarray]:
    """For each label, the phrases that favour it, best first. Ties keep the order of the columns."""
    chosen = []
    for scores in lmi.T:
        favouring = np.flatnonzero(scores > 0)
        chosen.append(favouring[np.argsort(-scores[favouring], kind="stable")[:top]])
    return chosen
