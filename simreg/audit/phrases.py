"""Give-away phrases by local mutual information (Schuster et al. 2019)."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import regex
from scipy import sparse
from scipy.special import xlogy

from simreg.data.examples import Examples, Role
from simreg.data.wording import listing
from simreg.data.words import UNSPACED, phrases_in, spelt_words, words
from simreg.errors import InputError

LONGEST_PHRASE = 5
# With the characters that stand beside it in some rows.
FRAGMENTS_PER_WORD = 30
_SAME_ROWS = 0.8
_ROWS_FOR_SCRIPT = 500
_ROWS_FOR_SPELLING = 9
_UNSPACED = regex.compile(UNSPACED)


@dataclass(frozen=True)
class PhraseMatrix:
    """`holds[i, j]` is 1 if row i holds phrase j, however often."""

    holds: sparse.csr_array
    phrases: np.ndarray
    ngrams: Sequence[int]
    punctuation: bool = False
    stops: bool = False

    @classmethod
    def of(
        cls,
        texts: Iterable[str],
        ngrams: Sequence[int],
        phrases: Sequence[str] | None = None,
        *,
        punctuation: bool = False,
        stops: bool = False,
    ) -> "PhraseMatrix":
        """The columns are `phrases`, or else all that occur."""
        if not ngrams or not all(1 <= n <= LONGEST_PHRASE for n in ngrams):
            raise InputError(f"ngrams must be lengths from 1 to {LONGEST_PHRASE}, not [{listing(ngrams)}].")
        lengths = sorted(set(ngrams))
        # Not scikit-learn's CountVectorizer: it sorts the vocabulary, which took most of an audit's time.
        column_of = {} if phrases is None else {phrase: column for column, phrase in enumerate(phrases)}
        columns, starts = array("i"), array("i", [0])
        for text in texts:
            found = dict.fromkeys(phrases_in(text, lengths, punctuation=punctuation, stops=stops))
            if phrases is None:
                columns.extend([column_of.setdefault(phrase, len(column_of)) for phrase in found])
            else:
                columns.extend([column_of[phrase] for phrase in found if phrase in column_of])
            starts.append(len(columns))
        shape = (len(starts) - 1, len(column_of))
        holds = sparse.csr_array((np.ones(len(columns), np.float64), columns, starts), shape)
        return cls(holds, np.array(list(column_of), object), lengths, punctuation, stops)

    @classmethod
    def of_field(
        cls, examples: Examples, role: Role, ngrams: Sequence[int], *, stops: bool = False
    ) -> "PhraseMatrix":
        return cls.of(examples.texts_of(role), ngrams, stops=stops)

    def in_field(self, examples: Examples, role: Role) -> "PhraseMatrix":
        """The same phrases, in other rows."""
        texts = examples.texts_of(role)
        return self.of(texts, self.ngrams, list(self.phrases), punctuation=self.punctuation, stops=self.stops)

    def label_counts(
        self, label_ids: np.ndarray, classes: int, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """count(phrase, label), with a row for each phrase."""
        rows = np.arange(len(label_ids))
        mass = np.ones(len(rows)) if weights is None else weights
        by_label = sparse.csr_array((mass, (rows, label_ids)), shape=(len(rows), classes))
        return (self.holds.T @ by_label).toarray()

    def select(self, columns: np.ndarray) -> "PhraseMatrix":
        return replace(self, holds=self.holds[:, columns], phrases=self.phrases[columns])

    def spelling(self, column: int, texts: pa.ChunkedArray) -> str:
        """A phrase as its rows mostly write it. Folded, `straße` is `strasse`, and `καλός` is `καλοσ`."""
        phrase, rows = self.phrases[column].split(), self.holds[:, [column]].nonzero()[0][:_ROWS_FOR_SPELLING]
        found = Counter(
            " ".join(tokens[at : at + len(phrase)])
            for tokens in (spelt_words(text) for text in texts.take(rows).to_pylist() if not text.isascii())
            for at in range(len(tokens))
            if words(" ".join(tokens[at : at + len(phrase)])) == phrase
        )
        return max(found, key=found.__getitem__, default=self.phrases[column])

    def without_fragments(self, ranked: np.ndarray, top: int) -> list[int]:
        """The `top` places in `ranked`, a list of columns, once each word of an unspaced script counts once.

        Such a word yields a phrase for each run of its characters, all in much the same rows.
        """
        ranked = ranked[: top * FRAGMENTS_PER_WORD]
        phrases, holds = self.phrases[ranked], self.holds[:, ranked]
        shared = (holds.T @ holds).tocsr()
        counts, left = shared.diagonal(), list(range(len(ranked)))
        kept: list[int] = []
        while left and len(kept) < top:
            best, characters = left[0], set(_UNSPACED.findall(phrases[left[0]]))
            with_best = shared[[best]].toarray()[0]
            kin = [
                at
                for at in left
                if characters & set(phrases[at]) and with_best[at] >= _SAME_ROWS * counts[at]
            ]
            whole = [at for at in kin if with_best[at] >= _SAME_ROWS * counts[best]]
            kept.append(max(whole, key=lambda at: len(phrases[at]), default=best))
            left = [at for at in left[1:] if at not in kin]
        return kept


def is_unspaced(examples: Examples, role: Role) -> bool:
    """Whether much of a field is in a script without spaces, whose phrases take more characters than two."""
    rows = np.arange(0, len(examples), max(len(examples) // _ROWS_FOR_SCRIPT, 1))
    tokens = [token for text in examples.texts_of(role, rows) for token in words(text)]
    return 3 * sum(map(bool, map(_UNSPACED.match, tokens))) > len(tokens)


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
