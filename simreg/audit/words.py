"""Texts as lower-cased words, the same whether or not they were tokenized before."""

import unicodedata
from collections.abc import Iterator, Sequence

import pyarrow as pa
import regex

from simreg.data.store import BATCH_ROWS

_TOKEN = regex.compile(
    r"""
    -[lr][rsc]b- (*SKIP)(*FAIL)                             # Treebank brackets, as in FEVER
    | n't\b | '(?:s|re|ve|ll|d|m)\b
    | [\w--[\p{Han}\p{Hiragana}\p{Katakana}]]+
    | [\p{Han}\p{Hiragana}\p{Katakana}\p{So}]               # scripts without spaces, and emoji
    """,
    regex.VERBOSE | regex.VERSION1,
)


def words(text: str) -> list[str]:
    """`Didn't` and `did n't` both give did, n't. Punctuation is dropped."""
    plain = unicodedata.normalize("NFKC", text).lower().replace("’", "'")
    return _TOKEN.findall(plain.replace("n't", " n't"))


def phrases_in(text: str, ngrams: Sequence[int]) -> list[str]:
    tokens = words(text)
    return [" ".join(tokens[start : start + n]) for n in ngrams for start in range(len(tokens) - n + 1)]


def each_text(column: pa.ChunkedArray) -> Iterator[str]:
    """Only one batch is in Python objects at a time."""
    for start in range(0, len(column), BATCH_ROWS):
        yield from column.slice(start, BATCH_ROWS).to_pylist()
