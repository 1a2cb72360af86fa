"""Texts cut to what a model reads, tokenized once, kept on disk, and padded a batch at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from simreg.data.examples import Examples, Role, spool
from simreg.errors import InputError
from simreg.models.tokenizer import embedding_rows, pads_left
from simreg.support.wording import excerpt

_ROWS_AT_ONCE = 1024

_DEFAULT_LENGTH = 512
# A tokenizer that states no length gives 1e30.
_UNSTATED = 10**9
_POSITION_KEYS = ("max_encoder_position_embeddings", "max_position_embeddings", "max_seq_len")


class TokenCollator:
    def __init__(
        self,
        examples: Examples,
        tokenizer: Any,
        fields: Sequence[Role],
        max_length: int,
        config: Any,
    ) -> None:
        self._pad_left = pads_left(config)
        # CANINE pools so many characters into one, and fails on fewer.
        self._least_width = getattr(config, "downsampling_rate", 1)
        self._padding = {"input_ids": tokenizer.pad_token_id}
        if "token_type_ids" in tokenizer("a", "b"):
            self._padding["token_type_ids"] = tokenizer.pad_token_type_id
        self.truncated = 0
        schema = pa.schema(dict.fromkeys(self._padding, pa.list_(pa.int32())))
        self._batches = spool(
            self._encode(examples, tokenizer, fields, max_length, schema), schema
        ).to_batches()
        highest = max(pc.max(pc.list_flatten(b["input_ids"])).as_py() or 0 for b in self._batches)
        if highest >= embedding_rows(config):
            raise InputError(
                f"{examples.name} holds '{excerpt(tokenizer.convert_ids_to_tokens(highest))}', which the "
                f"tokenizer of {tokenizer.name_or_path} has and the model has no embedding for. Use the "
                "model's own tokenizer, or call resize_token_embeddings and save the model again."
            )
        # Views of the mapped file. A row takes several times as long through Arrow's own indexing.
        self._values = {
            name: [each[name].values.to_numpy() for each in self._batches] for name in self._padding
        }
        self._starts = np.concatenate([each["input_ids"].offsets.to_numpy()[:-1] for each in self._batches])
        self.lengths = np.concatenate(
            [pc.list_value_length(b["input_ids"]).to_numpy() for b in self._batches]
        )

    def __call__(self, rows: np.ndarray) -> dict[str, Tensor]:
        lengths = self.lengths[rows]
        live = np.arange(max(lengths.max(), self._least_width)) < lengths[:, None]
        if self._pad_left:
            live = live[:, ::-1]
        inputs = {"attention_mask": torch.from_numpy(live.astype(np.int64))}
        starts = self._starts[rows]
        places = np.stack([rows // _ROWS_AT_ONCE, starts, starts + lengths], axis=1).tolist()
        for name, padding in self._padding.items():
            padded, values = np.full(live.shape, padding, dtype=np.int64), self._values[name]
            padded[live] = np.concatenate([values[batch][start:end] for batch, start, end in places])
            inputs[name] = torch.from_numpy(padded)
        return inputs

    def _encode(
        self, examples: Examples, tokenizer: Any, fields: Sequence[Role], max_length: int, schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        columns = [examples.column(field) for field in fields]
        stubborn = _special_tokens_in_the_vocabulary(tokenizer) if tokenizer.split_special_tokens else []
        for start in range(0, len(examples), _ROWS_AT_ONCE):
            texts = [column.slice(start, _ROWS_AT_ONCE).to_pylist() for column in columns]
            for token in stubborn:
                texts = [[text.replace(token, f"{token[0]} {token[1:]}") for text in each] for each in texts]
            encoded = tokenizer(*texts, truncation=True, max_length=max_length, return_attention_mask=False)
            full = [row for row, ids in enumerate(encoded["input_ids"]) if len(ids) == max_length]
            if full:
                whole = tokenizer(*([column[row] for row in full] for column in texts), verbose=False)
                self.truncated += sum(len(ids) > max_length for ids in whole["input_ids"])
            yield pa.record_batch({name: encoded[name] for name in schema.names}, schema=schema)


def _special_tokens_in_the_vocabulary(tokenizer: Any) -> list[str]:
    """SentencePiece finds these as ordinary pieces, even when told to split them. A space breaks them up."""
    return [
        token
        for token, number in zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True)
        if number != tokenizer.unk_token_id and number in tokenizer.encode(token, add_special_tokens=False)
    ]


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
