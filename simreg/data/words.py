"""Texts as folded words, the same whether or not they were tokenized before."""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import regex

# Scripts written without spaces, in which each character counts as a word. SA is Thai, Lao, Khmer and kin.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Yi}\p{Javanese}\p{Balinese}\p{Line_Break=SA}]"
_WORD = rf"""
    -[lr][rsc]b- (*SKIP)(*FAIL)                             # Treebank brackets, as in FEVER
    | n't\b | '(?:s|re|ve|ll|d|m)\b
    | [\w--{UNSPACED}]+
    | {UNSPACED}\p{{M}}* | \p{{So}}                         # So: emoji
"""
# No phrase runs past a sentence's end or, where each character is a word, past any punctuation.
_STOP = rf"\p{{Sentence_Terminal}} | (?<={UNSPACED})\p{{P}}"
_WORDS, _STOPS, WORDS_AND_STOPS, WORDS_AND_PUNCTUATION = (
    regex.compile(pattern, regex.VERBOSE | regex.VERSION1)
    for pattern in (_WORD, _STOP, f"{_WORD} | {_STOP}", rf"{_WORD} | [\p{{P}}\p{{S}}]")
)
# These part two words, and folding would join them: an unseen space, a keycap, emoji that fold to letters.
_BETWEEN_WORDS = regex.compile(r"[\N{ZERO WIDTH SPACE}\p{Me}™ℹⓂ]")
# What a writer may leave out of a word and still have written it.
_OPTIONAL = regex.compile(
    r"""
    \p{Default_Ignorable_Code_Point} | \N{ARABIC TATWEEL}
    | (?<=[\p{Greek}\p{Hebrew}]\p{Mn}*) \p{Mn}              # Greek capitals drop their accents
    | [\p{Mn}&&\p{Script_Extensions=Arabic}]                # vowel marks
    | (?<=i) \N{COMBINING DOT ABOVE}                        # of the Turkish İ
    """,
    regex.VERBOSE | regex.VERSION1,
)


def fold(text: str) -> str:
    """One spelling for all that a reader takes for the same: Unicode's caseless form, less optional marks."""
    if text.isascii():
        return _with_clitics_apart(text.lower())
    letters = unicodedata.normalize("NFKD", _BETWEEN_WORDS.sub(" ", text)).casefold()
    letters = unicodedata.normalize("NFC", _OPTIONAL.sub("", letters)).replace("ı", "i")
    return _with_clitics_apart(letters)


def _with_clitics_apart(text: str) -> str:
    return text.replace("’", "'").replace("n't", " n't")


def words(text: str, *, punctuation: bool = False) -> list[str]:
    """`Didn't` and `did n't` both give did, n't. A punctuation mark is dropped, or else a word."""
    return (WORDS_AND_PUNCTUATION if punctuation else _WORDS).findall(fold(text))


def spelt_words(text: str) -> list[str]:
    """In lower case, and with the marks that `words` folds away."""
    return _WORDS.findall(_with_clitics_apart(unicodedata.normalize("NFKC", text).lower()))


def sentences_of(text: str) -> list[list[str]]:
    """The words between the marks that no listed phrase runs across."""
    return [*map(_WORDS.findall, _STOPS.split(fold(text)))]


def phrases_in(
    text: str, ngrams: Sequence[int], *, punctuation: bool = False, stops: bool = False
) -> list[str]:
    """With `stops`, only those that a word list would find."""
    parts = sentences_of(text) if stops else [words(text, punctuation=punctuation)]
    return [
        " ".join(tokens[start : start + n])
        for tokens in parts
        for n in ngrams
        for start in range(len(tokens) - n + 1)
    ]


def text_hashes(texts: Iterable[str], seed: int = 0) -> np.ndarray:
    """Equal for texts that have the same words. Stored runs' holdouts follow these, so they never change."""
    digests = (
        hashlib.blake2b(" ".join([str(seed), *spelt_words(text)]).encode(), digest_size=8).digest()
        for text in texts
    )
    return np.fromiter(map(int.from_bytes, digests), np.uint64)
