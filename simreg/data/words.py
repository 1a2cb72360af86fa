"""Texts as lower-cased words, the same whether or not they were tokenized before."""

import hashlib
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import regex

from simreg.data.store import BATCH_ROWS

# Scripts written without spaces, in which each character counts as a word. SA is Thai, Lao, Khmer and kin.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Yi}\p{Javanese}\p{Balinese}\p{Line_Break=SA}]"
_WORD = rf"""
    -[lr][rsc]b- (*SKIP)(*FAIL)                             # Treebank brackets, as in FEVER
    | n't\b | '(?:s|re|ve|ll|d|m)\b
    | [\w--{UNSPACED}]+
    | {UNSPACED}\p{{M}}* | \p{{So}}                         # So: emoji
"""
_WORDS = regex.compile(_WORD, regex.VERBOSE | regex.VERSION1)
_WORDS_AND_PUNCTUATION = regex.compile(rf"{_WORD} | [\p{{P}}\p{{S}}]", regex.VERBOSE | regex.VERSION1)


def words(text: str, *, punctuation: bool = False) -> list[str]:
    """`Didn't` and `did n't` both give did, n't. A punctuation mark is dropped, or else a word."""
    plain = unicodedata.normalize("NFKC", text).lower().replace("’", "'").replace("n't", " n't")
    return (_WORDS_AND_PUNCTUATION if punctuation else _WORDS).findall(plain)


def phrases_in(text: str, ngrams: Sequence[int], *, punctuation: bool = False) -> list[str]:
    tokens = words(text, punctuation=punctuation)
    return [" ".join(tokens[start : start + n]) for n in ngrams for start in range(len(tokens) - n + 1)]


def each_text(column: pa.ChunkedArray) -> Iterator[str]:
    """Only one batch is in Python objects at a time."""
    for start in range(0, len(column), BATCH_ROWS):
        yield from column.slice(start, BATCH_ROWS).to_pylist()


def text_hashes(texts: Iterable[str], seed: int = 0) -> np.ndarray:
    """Equal for texts that have the same words."""
    digests = (
        hashlib.blake2b(" ".join([str(seed), *words(text)]).encode(), digest_size=8).digest()
        for text in texts
    )
    return np.fromiter(map(int.from_bytes, digests), np.uint64)
