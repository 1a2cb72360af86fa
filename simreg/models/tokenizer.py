"""What a classifier needs of its tokenizer, set so that the saved one does the same in plain Transformers."""

import copy
from typing import Any

from tokenizers import processors
from transformers import PreTrainedTokenizerFast

from simreg.errors import InputError

# Plain text, where the end-of-text token would tell a language model that the first text no longer counts.
_SEPARATOR = "\n###\n"


def set_option(tokenizer: Any, name: str, value: Any) -> None:
    """Only the options that a tokenizer was made with are saved."""
    setattr(tokenizer, name, value)
    tokenizer.init_kwargs[name] = value


def pads_left(config: Any) -> bool:
    """Models that classify from their last position need the padding out of the way. For the others,
    padding on the left would shift each token's position."""
    return getattr(config, "summary_type", None) == "last"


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
    # Some classes, such as GPT-NeoX's, write their own template whenever they load. The general one does not.
    kept = (
        "model_input_names",
        "model_max_length",
        "padding_side",
        "truncation_side",
        "split_special_tokens",
    )
    options = {name: getattr(tokenizer, name) for name in kept}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **options, **tokenizer.special_tokens_map)
