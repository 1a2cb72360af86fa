"""Word overlap in a pair: how far the second text repeats the first, and made rows in which that misleads."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import regex

from simreg.data.examples import Examples
from simreg.data.words import UNSPACED

FEATURES = (
    "all words in the first",
    "subsequence",
    "share of words in the first",
    "length difference",
    "mean nearest-word similarity",
    "least nearest-word similarity",
)
# Stored overlap models were trained on these words, in which an apostrophe parts `don` from `t`.
_WORD = regex.compile(
    rf"{UNSPACED}\p{{M}}*|[[\p{{L}}\p{{N}}\p{{M}}_]--\p{{Inherited}}--{UNSPACED}]+", regex.VERSION1
)

_TOKEN = regex.compile(r"\p{L}[\p{L}\p{M}'’-]*|\S")
_ARTICLES = {"the", "a", "an", "his", "her", "their", "its", "our", "your", "my"}
# Two nouns that only these part are a list, whose order means nothing.
_LISTING = {"and", "or", "nor", ",", "/", "&", *_ARTICLES}
_COMMON_WORDS, _ROWS_READ = 80, 20_000
# Of a noun's occurrences, at least this fraction stands in that frame.
_IN_FRAME = 0.15
_WORDS = 5, 35
_HIGH_OVERLAP = 0.98


def word_overlap(firsts: Iterable[str], seconds: Iterable[str]) -> np.ndarray:
    """For each pair, the first three of `FEATURES` and the share of the first text's words in the second."""
    pairs = zip(map(_words, firsts), map(_words, seconds), strict=True)
    return np.array([[*_overlap(first, second), _share(first, second)] for first, second in pairs])


def overlap_features(
    first: str, second: str, unit_vectors: Callable[[Sequence[str]], np.ndarray]
) -> list[float]:
    premise, hypothesis = _words(first), _words(second)
    if not premise or not hypothesis:
        return [0.0] * len(FEATURES)
    nearest = (unit_vectors(hypothesis) @ unit_vectors(sorted(set(premise))).T).max(axis=1)
    longer = (len(premise) - len(hypothesis)) / (len(premise) + len(hypothesis))
    return [*_overlap(premise, hypothesis), longer, float(nearest.mean()), float(nearest.min())]


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _overlap(first: list[str], second: list[str]) -> list[float]:
    """Subsequence is HANS's: the second text's words stand in the first in a row."""
    share = _share(second, first)
    return [float(share == 1), float(share == 1 and f" {' '.join(second)} " in f" {' '.join(first)} "), share]


def _share(words: list[str], other: list[str]) -> float:
    return sum(map(set(other).__contains__, words)) / max(len(words), 1)


class Exchanges:
    """Texts with two nouns exchanged. Such a text has all the words of the first, and says something else.

    The nouns are learnt from the training set, as the words that tend to stand between an article and another
    common word. They need no tagger, and the labels come from that rule alone.
    """

    def __init__(self, train: Examples) -> None:
        sample = train.sample(_ROWS_READ)
        texts = [_TOKEN.findall(text.lower()) for role in sample.roles for text in sample.texts_of(role)]
        counts = Counter(word for words in texts for word in words)
        common = [word for word, _ in counts.most_common(_COMMON_WORDS)]
        # In another language the commonest words stand in for the articles.
        articles = _ARTICLES if "the" in common[:10] else {*[word for word in common if word.isalpha()][:8]}
        frames = (
            frame for words in texts for frame in zip(words, words[1:], [*words[2:], "."], strict=False)
        )
        followers = {*common, "."}
        framed = Counter(word for before, word, after in frames if before in articles and after in followers)
        self._nouns = {
            word for word, count in framed.items() if count >= _IN_FRAME * counts[word] and len(word) > 2
        }
        self._nouns -= {*common}
        overlap = word_overlap(*map(sample.texts_of, sample.roles))[:, 2]
        labels = np.array(sample.column("label").to_pylist())[overlap >= np.quantile(overlap, _HIGH_OVERLAP)]
        # The class that overlap suggests, such as entailment.
        self.label: str = Counter(labels.tolist()).most_common(1)[0][0]

    def of(self, texts: Iterable[str], most: int, random: np.random.Generator) -> list[tuple[int, str, str]]:
        """For different texts at random: a place at which one stands, the text, and its exchanged form."""
        distinct, made = [*{text: at for at, text in enumerate(texts)}.items()], list[tuple[int, str, str]]()
        for text, at in (distinct[each] for each in random.permutation(len(distinct))):
            if len(made) == most:
                break
            exchanged = self._exchanged(text, random)
            if exchanged:
                made.append((at, text, exchanged))
        return made

    def _exchanged(self, text: str, random: np.random.Generator) -> str | None:
        tokens = [*_TOKEN.finditer(text)]
        words = [each[0] for each in tokens]
        if not _WORDS[0] <= len(words) <= _WORDS[1]:
            return None
        # A capital within a sentence makes a name.
        kinds = {
            at: (word[0].isupper(), word.islower() and word.endswith("s"))
            for at, word in enumerate(words)
            if word in self._nouns or (at and word.istitle() and len(word) > 2 and words[at - 1].isalpha())
        }
        pairs = [
            (first, second)
            for first in kinds
            for second in kinds
            if first < second
            and kinds[first] == kinds[second]
            and words[first] != words[second]
            and any(words[at].lower() not in _LISTING and at not in kinds for at in range(first + 1, second))
        ]
        if not pairs:
            return None
        a, b = (tokens[at] for at in pairs[random.integers(len(pairs))])
        return text[: a.start()] + b[0] + text[a.end() : b.start()] + a[0] + text[b.end() :]
