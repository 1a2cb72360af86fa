"""One embedding for words that must not matter, so that a model cannot tell them apart."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import regex
import torch
from tokenizers import AddedToken

from simreg.data.words import UNSPACED
from simreg.models.transformer import TransformerLearner


class Tying:
    """Each word becomes a token of its own, in each letter case. `learner` reads with those tokens."""

    def __init__(self, learner: TransformerLearner, sets: Sequence[Sequence[str]]) -> None:
        tokenizer, config = copy.deepcopy(learner.tokenizer), copy.deepcopy(learner.config)
        # For each kind of word: the pieces that each was read as, and the tokens that they all are now.
        self._kinds: list[tuple[list[list[int]], list[int]]] = []
        for words in _kinds(sets):
            pieces = [learner.tokenizer.encode(f" {each}", add_special_tokens=False) for each in words]
            spellings: dict[str, str] = {}
            for spelling in (
                s for each in words for s in (each, each.lower(), each.upper(), each[:1].upper() + each[1:])
            ):
                # Spellings that the tokenizer already reads alike must not become two tokens.
                spellings.setdefault(_normalized(tokenizer, spelling), spelling)
            tokenizer.add_tokens([_token(each) for each in spellings.values()])
            ids = {
                number
                for each in spellings.values()
                for number in tokenizer.encode(each, add_special_tokens=False)[-1:]
            }
            self._kinds.append((pieces, sorted(ids)))
        text_config = config.get_text_config()
        text_config.vocab_size = max(text_config.vocab_size, len(tokenizer))
        self.learner = replace(learner, tokenizer=tokenizer, config=config)

    @torch.no_grad()
    def applied_to(self, model: Any) -> Any:
        table = model.get_input_embeddings().weight
        means = []
        for pieces, _ in self._kinds:
            # The pieces of a rare word mean something else, so whole words decide where there are some.
            whole = [each for each in pieces if len(each) == 1] or pieces
            means.append(torch.stack([table[each].mean(dim=0) for each in whole]).mean(dim=0))
        with torch.random.fork_rng(devices=[]):
            size = self.learner.config.get_text_config().vocab_size
            table = model.resize_token_embeddings(size, mean_resizing=False).weight
        for mean, (_, ids) in zip(means, self._kinds, strict=True):
            table[ids] = mean
        return model


def _kinds(sets: Sequence[Sequence[str]]) -> list[list[str]]:
    """The words that stand in one place of the sets. "her" stands in two, which makes those one."""
    kinds: list[set[str]] = []
    for column in zip(*sets, strict=True):
        words = {each.strip("*") for each in column}
        kinds = [
            *(each for each in kinds if not each & words),
            words.union(*(each for each in kinds if each & words)),
        ]
    return [sorted(each) for each in kinds]


def _normalized(tokenizer: Any, word: str) -> str:
    normalizer = tokenizer.is_fast and tokenizer.backend_tokenizer.normalizer
    return normalizer.normalize_str(word) if normalizer else word


def _token(word: str) -> AddedToken:
    return AddedToken(word, single_word=not regex.search(UNSPACED, word), lstrip=True, normalized=True)
