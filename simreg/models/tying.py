"""One embedding for words that must not matter, so that a model cannot tell them apart.

The tokenizer itself puts a new token in their place. Words that merely contain one keep their own pieces.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import regex
import torch
from tokenizers import AddedToken, Regex, normalizers

from simreg.data.word_list import WordSet, is_acronym
from simreg.data.words import UNSPACED
from simreg.models.tokenizer import with_backend
from simreg.models.transformer import TransformerSpec

# A letter of a script with spaces, as Oniguruma writes it.
_LETTER = r"[\p{L}\p{N}\p{M}&&[^\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]]"


def can_tie(spec: TransformerSpec) -> bool:
    """In a pair, "born in India" would then entail "born in France"."""
    return spec.tokenizer.is_fast and len(spec.fields) == 1


class Tying:
    """`spec` reads with the new tokens."""

    def __init__(self, spec: TransformerSpec, sets: Sequence[WordSet]) -> None:
        backend, config = copy.deepcopy(spec.tokenizer.backend_tokenizer), copy.deepcopy(spec.config)
        kinds = {f"simregword{len(spec.tokenizer) + at}x": each for at, each in enumerate(_kinds(sets))}
        own = [] if backend.normalizer is None else [backend.normalizer]
        steps = [normalizers.Replace(Regex(_pattern(words)), token) for token, words in kinds.items()]
        self._replacing = normalizers.Sequence(steps)
        backend.normalizer = normalizers.Sequence([*steps, *own])
        backend.add_tokens([AddedToken(token, lstrip=True, normalized=True) for token in kinds])
        # For each new token, the pieces that its words were read as.
        self._pieces = {
            backend.token_to_id(token): [
                spec.tokenizer.encode(f" {word.strip('*')}", add_special_tokens=False) for word in words
            ]
            for token, words in kinds.items()
        }
        text_config = config.get_text_config()
        text_config.vocab_size = max(text_config.vocab_size, max(self._pieces) + 1)
        tokenizer = with_backend(spec.tokenizer, backend)
        self.spec = replace(spec, tokenizer=tokenizer, config=config)

    def changes(self, text: str) -> bool:
        return bool(self._replacing.normalize_str(text) != text)

    @torch.no_grad()
    def applied_to(self, model: Any) -> Any:
        with torch.random.fork_rng(devices=[]):
            size = self.spec.config.get_text_config().vocab_size
            table = model.resize_token_embeddings(size, mean_resizing=False).weight
        for number, pieces in self._pieces.items():
            # The pieces of a rare word mean something else, so whole words decide where there are some.
            whole = [each for each in pieces if len(each) == 1] or pieces
            table[number] = torch.stack([table[each].mean(dim=0) for each in whole]).mean(dim=0)
        return model


def _kinds(sets: Sequence[WordSet]) -> list[list[str]]:
    """The words that stand in one place of the sets. "her" stands in two, which makes those one."""
    kinds: list[set[str]] = []
    for column in zip(*sets, strict=True):
        words = {*column}
        joined = words.union(*(each for each in kinds if each & words))
        kinds = [*(each for each in kinds if not each & words), joined]
    return [sorted(each, key=lambda word: (-len(word), word)) for each in kinds]


def _pattern(words: Sequence[str]) -> str:
    """Matches them as a `WordList` does: whole, and in any letter case unless they are acronyms."""
    by_ends: dict[tuple[str, str], list[str]] = {}
    for word in words:
        stem = r"\s+".join("".join(map(_literal, part)) for part in word.strip("*").split())
        before, after = (
            "" if end == "*" or regex.match(UNSPACED, end) else f"({look}{_LETTER})"
            for end, look in ((word[0], "?<!"), (word[-1], "?!"))
        )
        by_ends.setdefault((before, after), []).append(stem if is_acronym(word) else f"(?i:{stem})")
    return "|".join(f"{before}(?:{'|'.join(stems)}){after}" for (before, after), stems in by_ends.items())


def _literal(character: str) -> str:
    return character if character.isalnum() else f"\\x{{{ord(character):x}}}"
