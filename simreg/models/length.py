"""How many tokens a model reads."""

from typing import Any

from simreg.errors import InputError

_DEFAULT_LENGTH = 512
# A tokenizer that states no length gives 1e30.
_UNSTATED = 10**9
_POSITION_KEYS = ("max_encoder_position_embeddings", "max_position_embeddings", "max_seq_len")


def checked_length(model: Any, tokenizer: Any, wanted: int | None) -> int:
    limit = _positions(model)
    if wanted is None:
        stated = [n for n in (tokenizer.model_max_length, limit) if 0 < n < _UNSTATED]
        return min(stated, default=_DEFAULT_LENGTH)
    # The tokenizer's own figure may be an earlier run's choice, so it sets no limit.
    if 0 < limit < wanted:
        raise InputError(f"data.max_length is {wanted}, but the model reads at most {limit} tokens.")
    return wanted


def _positions(model: Any) -> int:
    """Not above 0 where positions have no limit."""
    config = model.config.get_text_config()
    count = next((n for key in _POSITION_KEYS if (n := getattr(config, key, None))), 0)
    for name, table in model.named_modules():
        if name.endswith("position_embeddings") and getattr(table, "padding_idx", None) is not None:
            # RoBERTa and its kin number their positions from just after the padding's.
            return min(count, len(table.weight) - table.padding_idx - 1)
    return count
