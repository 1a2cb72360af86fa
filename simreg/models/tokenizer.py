"""A classifier's tokenizer, which must read alike in plain Transformers, or a new one for a new model."""

import copy
import json
import re
from typing import Any

import pyarrow.compute as pc
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import BertConfig, PreTrainedTokenizerFast

from simreg.data.cells import tidy
from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.models.head import has_trained_head
from simreg.support.settings import NewModel

# Plain text, where the end-of-text token would tell a language model that the first text no longer counts.
_SEPARATOR = "\n###\n"
_UNTIDY = " cafe\u0301\r\nau lait \n"
# Not `Strip`, which would leave nothing of an added token that is all spaces.
_OUTER_SPACES = r"\A[\s\x1c-\x1f]+(?=\S)|(?<=\S)[\s\x1c-\x1f]+\z"

_MOST_WORDS = 30_000
_POSITIONS = 512
_SPECIAL_TOKENS = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}


def set_option(tokenizer: Any, name: str, value: Any) -> None:
    """Only the options that a tokenizer was made with are saved."""
    setattr(tokenizer, name, value)
    tokenizer.init_kwargs[name] = value


def pads_left(config: Any) -> bool:
    """Models that classify from their last position need the padding out of the way. For the others,
    padding on the left would shift each token's position."""
    return getattr(config, "summary_type", None) == "last"


def embedding_rows(config: Any) -> float:
    return getattr(config.get_text_config(), "vocab_size", None) or float("inf")


def settle_special_tokens(tokenizer: Any, config: Any, examples: Examples) -> bool:
    """Has `</s>` in a text read as text. Returns whether these texts are read as if so.

    A trained classifier reads as it always did, and so do texts that are marked up with tokens such as [E1].
    """
    special = {str(token) for token in tokenizer.added_tokens_decoder.values() if token.special}
    own = special - {str(token) for token in tokenizer.special_tokens_map.values()}
    # An encoder-decoder fails on a batch whose texts differ in their number of end tokens.
    is_trained = has_trained_head(config) and not getattr(config, "is_encoder_decoder", False)
    is_marked_up = _holds_any(examples, special if is_trained else own)
    if not (is_trained or is_marked_up):
        set_option(tokenizer, "split_special_tokens", True)
    return tokenizer.split_special_tokens or not is_marked_up


def _holds_any(examples: Examples, tokens: set[str]) -> bool:
    pattern = "|".join(map(re.escape, tokens))
    columns = (examples.column(role) for role in examples.roles)
    return bool(tokens) and any(pc.any(pc.match_substring_regex(each, pattern)).as_py() for each in columns)


def settle_padding(tokenizer: Any, config: Any, is_trained: bool) -> None:
    """A decoder classifies from its last token that is not the pad token, which it may not have."""
    text_config = config.get_text_config()
    choices = [token for token in (tokenizer.pad_token, tokenizer.eos_token, tokenizer.unk_token) if token]
    if is_trained and choices:
        # If every text ends with the token, it must stay padding or no padding, as it was in training.
        last, own = tokenizer("a")["input_ids"][-1:], getattr(text_config, "pad_token_id", None)
        if last == [own] and own in tokenizer.all_special_ids:
            choices.insert(0, tokenizer.convert_ids_to_tokens(own))
        elif last == tokenizer.convert_tokens_to_ids(choices[:1]):
            choices = [token for token in (*choices, tokenizer.bos_token) if token and token != choices[0]]
    # A pad token that was added to the tokenizer alone has no embedding.
    choices = [token for token in choices if tokenizer.convert_tokens_to_ids(token) < embedding_rows(config)]
    if not choices:
        raise InputError(
            f"The tokenizer of {tokenizer.name_or_path} has no token to pad with. Set its pad_token to one "
            "that no text ends with, and save it again."
        )
    if tokenizer.pad_token != choices[0]:
        tokenizer.pad_token = choices[0]
    config.pad_token_id = text_config.pad_token_id = tokenizer.pad_token_id
    set_option(tokenizer, "padding_side", "left" if pads_left(config) else "right")


def runs_pairs_together(tokenizer: Any) -> bool:
    """Whether a pair has no more tokens than its texts, and those that stand around one text."""
    return tokenizer.num_special_tokens_to_add(pair=True) <= tokenizer.num_special_tokens_to_add(pair=False)


def with_separator(tokenizer: Any) -> Any:
    """A copy whose own template for pairs puts a separator between the texts."""
    between = tokenizer(_SEPARATOR, add_special_tokens=False)["input_ids"]
    if not between or tokenizer.unk_token_id in between:
        between = tokenizer.convert_tokens_to_ids(
            [tokenizer.sep_token or tokenizer.eos_token or tokenizer.pad_token]
        )
    one = tokenizer("a", return_special_tokens_mask=True)
    ids, is_added = one["input_ids"], one["special_tokens_mask"]
    pieces = {
        "before": ids[: is_added.index(0)],
        "between": between,
        "after": ids[len(ids) - is_added[::-1].index(0) :],
    }
    backend = copy.deepcopy(tokenizer.backend_tokenizer)
    backend.post_processor = processors.TemplateProcessing(
        single=[part for part in ("before", "$A", "after") if pieces.get(part, True)],
        pair=[part for part in ("before", "$A", "between", "$B", "after") if pieces.get(part, True)],
        special_tokens=[
            {"id": name, "ids": each, "tokens": tokenizer.convert_ids_to_tokens(each)}
            for name, each in pieces.items()
            if each
        ],
    )
    return with_backend(tokenizer, backend)


def tidying(tokenizer: Any) -> Any:
    """A copy that does to a text what the reader did to the training texts, where that makes a difference."""
    if not tokenizer.is_fast or tokenizer.tokenize(_UNTIDY) == tokenizer.tokenize(tidy(_UNTIDY)):
        return copy.deepcopy(tokenizer)
    rules = json.loads(tokenizer.backend_tokenizer.to_str())
    for token in rules["added_tokens"]:
        # Otherwise the text is cut at the token first, and each piece loses its outer spaces.
        token["normalized"] |= not (token["special"] and tokenizer.split_special_tokens)
    backend = Tokenizer.from_str(json.dumps(rules))
    steps = [
        normalizers.NFC(),
        normalizers.Replace("\r\n", "\n"),
        normalizers.Replace(Regex(_OUTER_SPACES), ""),
    ]
    own = [] if backend.normalizer is None else [backend.normalizer]
    backend.normalizer = normalizers.Sequence([*steps, *own])
    return with_backend(tokenizer, backend)


def with_backend(tokenizer: Any, backend: Tokenizer) -> Any:
    """Most classes write their own rules whenever they load. The general one does not."""
    kept = (
        "model_input_names",
        "model_max_length",
        "padding_side",
        "truncation_side",
        "split_special_tokens",
    )
    options = {name: getattr(tokenizer, name) for name in kept}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **options, **tokenizer.special_tokens_map)


def new_tokenizer(examples: Examples) -> PreTrainedTokenizerFast:
    words = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    words.normalizer = normalizers.BertNormalizer()
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    roles = examples.roles
    texts = (chunk.to_pylist() for role in roles for chunk in examples.column(role).chunks)
    special = list(_SPECIAL_TOKENS.values())
    trainer = trainers.WordLevelTrainer(vocab_size=_MOST_WORDS, special_tokens=special, show_progress=False)
    words.train_from_iterator(texts, trainer)
    words.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[(token, words.token_to_id(token)) for token in ("[CLS]", "[SEP]")],
    )
    inputs = ["input_ids", "token_type_ids", "attention_mask"]
    return PreTrainedTokenizerFast(tokenizer_object=words, model_input_names=inputs, **_SPECIAL_TOKENS)


def new_config(shape: NewModel, vocabulary_size: int) -> BertConfig:
    return BertConfig(
        vocab_size=vocabulary_size,
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        intermediate_size=4 * shape.width,
        max_position_embeddings=_POSITIONS,
        # BERT's 0.02 suits a width of 768; a narrow model would start with almost no signal.
        initializer_range=0.02 * (768 / shape.width) ** 0.5,
    )
