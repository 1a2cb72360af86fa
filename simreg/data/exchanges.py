"""Texts with two of their nouns exchanged. Such a text has all the words of the first, and says something else.

The nouns are learnt from the training set, as the words that tend to stand between an article and another
common word. They need no tagger, and the labels come from that rule alone.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import regex

from simreg.data.examples import Examples
from simreg.data.overlap import word_overlap

_TOKEN = regex.compile(r"\p{L}[\p{L}\p{M}'’-]*|\S")
_ARTICLES = {"the", "a", "an", "his", "her", "their", "its", "our", "your", "my"}
# Two nouns that only these part are a list, whose order means nothing.
_LISTING = {"and", "or", "nor", ",", "/", "&", *_ARTICLES}
_COMMON_WORDS, _ROWS_READ = 80, 20_000
# Of a noun's occurrences, at least this fraction stands in that frame.
_IN_FRAME = 0.15
_WORDS = 5, 35
_HIGH_OVERLAP = 0.98


class Exchanges:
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
            if exchanged := self._exchanged(text, random):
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
