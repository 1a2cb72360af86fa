"""Tiny models and random rows, which stand in for `from_pretrained` and a tokenized data set."""

import torch
from transformers import BertConfig, BertForSequenceClassification

VOCABULARY, TOKENS = 100, 16


def load_model(seed: int = 0, width: int = 32, layers: int = 2) -> BertForSequenceClassification:
    torch.manual_seed(seed)
    config = BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=2,
        intermediate_size=2 * width,
        initializer_range=0.2,
    )
    return BertForSequenceClassification(config)


def load_guide() -> BertForSequenceClassification:
    return load_model(seed=1).eval().requires_grad_(False)


def load_rows(count: int = 32) -> list[dict[str, torch.Tensor]]:
    generator = torch.Generator().manual_seed(0)
    masks = (torch.arange(TOKENS) < torch.randint(4, TOKENS + 1, (count, 1), generator=generator)).long()
    ids = torch.randint(1, VOCABULARY, (count, TOKENS), generator=generator) * masks
    return [
        {"input_ids": row, "attention_mask": mask, "labels": row[1] % 2}
        for row, mask in zip(ids, masks, strict=True)
    ]
