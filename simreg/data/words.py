"""Texts as folded words, the same whether or not they were tokenized before."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Sequence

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
# Marks are all punctuation but the comma, which parts a list of phrases and so is left out of them.
_MARK = r"[\p{P}\p{S}--,]"
_WORDS, _STOPS, WORDS_AND_STOPS, WORDS_AND_MARKS, WORDS_AND_PUNCTUATION = (
    regex.compile(pattern, regex.VERBOSE | regex.VERSION1)
    for pattern in (_WORD, _STOP, f"{_WORD} | {_STOP}", f"{_WORD} | {_MARK}", f"{_WORD} | {_MARK} | ,")
)
# These part a list too, and no phrase runs across one.
OTHER_COMMAS = "，、،"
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
# Cuts a text into the runs of tokens within which phrases lie.
Cut = Callable[[str], list[list[str]]]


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


def spelt_words(text: str, *, punctuation: bool = False) -> list[str]:
    """In lower case, and with the accents that `words` folds away."""
    cutter = WORDS_AND_PUNCTUATION if punctuation else _WORDS
    return cutter.findall(_with_clitics_apart(unicodedata.normalize("NFKC", text).lower()))


def one_run_of(text: str, *, punctuation: bool = False) -> list[list[str]]:
    return [words(text, punctuation=punctuation)]


def sentences_of(text: str) -> list[list[str]]:
    """The words between the marks that no listed phrase runs across."""
    return [*map(_WORDS.findall, _STOPS.split(fold(text)))]


def marked_runs_of(text: str) -> list[list[str]]:
    """The words and the marks, as a listed phrase with a mark in it is matched."""
    return [WORDS_AND_MARKS.findall(fold(each)) for each in regex.split(f"[{OTHER_COMMAS}]", text)]


def phrases_in(parts: Iterable[Sequence[str]], ngrams: Sequence[int]) -> list[str]:
    return [
        " ".join(tokens[start : start + n])
        for tokens in parts
        for n in ngrams
        for start in range(len(tokens) - n + 1)
    ]


def text_hashes(texts: Iterable[str], seed: int = 0, *, punctuation: bool = False) -> np.ndarray:
    """Equal for texts that have the same words. Stored runs' holdouts follow these, so they never change."""
    spellings = (" ".join([str(seed), *spelt_words(text, punctuation=punctuation)]) for text in texts)
    digests = (hashlib.blake2b(each.encode(), digest_size=8).digest() for each in spellings)
    return np.fromiter(map(int.from_bytes, digests), np.uint64)
