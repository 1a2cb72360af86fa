"""Give-away phrases by local mutual information (Schuster et al. 2019)."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import regex
from scipy import sparse
from scipy.special import xlogy

from simreg.data.examples import Examples, Role
from simreg.data.words import UNSPACED, Cut, one_run_of, phrases_in, sentences_of, spelt_words, words
from simreg.errors import InputError
from simreg.support.wording import listing

LONGEST_PHRASE = 5
# To look at so many fragments for each whole phrase that is wanted.
FRAGMENTS_PER_PHRASE = 30
# A fragment grows by a word that stands beside it in so much of its rows.
_SAME_ROWS = 0.8
_LEAST_ROWS_TO_GROW, _MOST_ROWS_READ, _LONGEST_JOINED = 3, 300, 16
_ROWS_FOR_SCRIPT = 500
_ROWS_FOR_SPELLING = 9
_UNSPACED = regex.compile(UNSPACED)


@dataclass(frozen=True)
class PhraseMatrix:
    """`holds[i, j]` is 1 if row i holds phrase j, however often."""

    holds: sparse.csr_array
    phrases: np.ndarray
    ngrams: Sequence[int]
    cut: Cut

    @classmethod
    def of(
        cls,
        texts: Iterable[str],
        ngrams: Sequence[int],
        phrases: Sequence[str] | None = None,
        *,
        cut: Cut = one_run_of,
    ) -> "PhraseMatrix":
        """The columns are `phrases`, or else all that occur."""
        if phrases is None and not (ngrams and all(1 <= n <= LONGEST_PHRASE for n in ngrams)):
            raise InputError(f"ngrams must be lengths from 1 to {LONGEST_PHRASE}, not [{listing(ngrams)}].")
        lengths = sorted(set(ngrams))
        # Not scikit-learn's CountVectorizer: it sorts the vocabulary, which took most of an audit's time.
        column_of = {} if phrases is None else {phrase: column for column, phrase in enumerate(phrases)}
        columns, starts = array("i"), array("i", [0])
        for text in texts:
            found = dict.fromkeys(phrases_in(cut(text), lengths))
            if phrases is None:
                columns.extend([column_of.setdefault(phrase, len(column_of)) for phrase in found])
            else:
                columns.extend([column_of[phrase] for phrase in found if phrase in column_of])
            starts.append(len(columns))
        shape = (len(starts) - 1, len(column_of))
        holds = sparse.csr_array((np.ones(len(columns), np.float64), columns, starts), shape)
        return cls(holds, np.array(list(column_of), object), lengths, cut)

    @classmethod
    def of_field(
        cls, examples: Examples, role: Role, ngrams: Sequence[int], *, cut: Cut = one_run_of
    ) -> "PhraseMatrix":
        return cls.of(examples.texts_of(role), ngrams, cut=cut)

    def in_field(self, examples: Examples, role: Role) -> "PhraseMatrix":
        """The same phrases, in other rows."""
        texts = examples.texts_of(role)
        return self.of(texts, self.ngrams, list(self.phrases), cut=self.cut)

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

    def with_phrases(self, phrases: Sequence["Phrase"]) -> "PhraseMatrix":
        """Of the same rows."""
        rows, starts = [each.rows for each in phrases], np.cumsum([0, *(len(each.rows) for each in phrases)])
        entries = np.ones(starts[-1]), np.concatenate([np.zeros(0, int), *rows]), starts
        holds = sparse.csc_array(entries, (self.holds.shape[0], len(phrases))).tocsr()
        names, lengths = (
            np.array([each.words for each in phrases], object),
            [len(each.words.split()) for each in phrases],
        )
        return replace(self, holds=holds, phrases=names, ngrams=lengths)

    def joined(
        self,
        columns: np.ndarray,
        texts: pa.ChunkedArray,
        link: np.ndarray | None = None,
        cut: Cut = sentences_of,
    ) -> Iterator["Phrase"]:
        """The whole phrases that these are fragments of, each once, in their order.

        Rows count alike, or by `link`, which says how far each leans to the label above the average row.
        """
        link = np.ones(len(texts)) if link is None else link
        holds, found = self.holds[:, columns].tocsc(), list[Phrase]()
        for at, column in enumerate(columns):
            fragment = Phrase(self.phrases[column], holds.indices[holds.indptr[at] : holds.indptr[at + 1]])
            if not any(fragment.is_part_of(each, link) for each in found):
                whole = fragment.grown(texts, link, cut)
                if all(whole.words != each.words for each in found):
                    found.append(whole)
                    yield whole


@dataclass(frozen=True, eq=False)
class Phrase:
    """Folded words with a space between them, and the rows that hold them."""

    words: str
    rows: np.ndarray

    def holds(self, other: "Phrase") -> bool:
        return f" {other.words} " in f" {self.words} "

    def is_part_of(self, whole: "Phrase", link: np.ndarray) -> bool:
        return whole.holds(self) and link[whole.rows].sum() >= _SAME_ROWS * link[self.rows].sum()

    def grown(self, texts: pa.ChunkedArray, link: np.ndarray, cut: Cut) -> "Phrase":
        rows = self.rows[:: max(len(self.rows) // _MOST_ROWS_READ, 1)]
        tokens, own = [_tokens(text, cut) for text in texts.take(rows).to_pylist()], self.words.split()
        places = [
            (n, at)
            for n, each in enumerate(tokens)
            for at in range(len(each))
            if each[at : at + len(own)] == own
        ]
        while len(own) < _LONGEST_JOINED:
            # By the side and the word there: where the longer phrase would start.
            beside: dict[tuple[int, str], list[tuple[int, int]]] = defaultdict(list)
            for n, at in places:
                for side, other in ((0, at - 1), (1, at + len(own))):
                    if 0 <= other < len(tokens[n]) and tokens[n][other]:
                        beside[side, tokens[n][other]].append((n, min(at, other)))
            holders = {
                key: rows[[*{n for n, _ in each}]]
                for key, each in beside.items()
                if len(each) >= _LEAST_ROWS_TO_GROW
            }
            best = max(holders, key=lambda key: link[holders[key]].sum(), default=None)
            if (
                best is None
                or link[holders[best]].sum() < _SAME_ROWS * link[rows[[*{n for n, _ in places}]]].sum()
            ):
                break
            own, places = [*own, best[1]] if best[0] else [best[1], *own], beside[best]
        phrase = " ".join(own)
        if phrase == self.words:
            return self
        holding = [
            f" {phrase} " in f" {' '.join(_tokens(text, cut))} " for text in texts.take(self.rows).to_pylist()
        ]
        return Phrase(phrase, self.rows[holding])

    def spelling(self, texts: pa.ChunkedArray) -> str:
        """As its rows mostly write it, in lower case. Folding turns `straße` into `strasse`."""
        phrase = self.words.split()
        found = Counter(
            " ".join(tokens[at : at + len(phrase)])
            for tokens in (spelt_words(text) for text in self.some_texts(texts) if not text.isascii())
            for at in range(len(tokens))
            if words(" ".join(tokens[at : at + len(phrase)])) == phrase
        )
        return max(found, key=found.__getitem__, default=self.words)

    def some_texts(self, texts: pa.ChunkedArray) -> list[str]:
        return texts.take(self.rows[:_ROWS_FOR_SPELLING]).to_pylist()


def _tokens(text: str, cut: Cut) -> list[str]:
    """An empty one stands between two runs, which no listed phrase crosses."""
    return [token for run in cut(text) for token in (*run, "")]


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
