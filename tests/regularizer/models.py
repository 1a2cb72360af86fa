"""Small models built from configs, and ragged batches for them."""

import torch
import transformers as tf
from torch import nn

VOCABULARY, CLASSES = 40, 3
_ENCODER = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 24}
_RELATIVE = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_biased_input": False}
CONFIGS = {
    "bert": (tf.BertConfig, _ENCODER),
    "roberta": (tf.RobertaConfig, _ENCODER),
    "distilbert": (tf.DistilBertConfig, {"dim": 16, "n_layers": 3, "n_heads": 2, "hidden_dim": 24}),
    "deberta-v1": (tf.DebertaConfig, _ENCODER | _RELATIVE | {"pooler_hidden_size": 16}),
    "deberta-v3": (
        tf.DebertaV2Config,
        _ENCODER
        | _RELATIVE
        | {
            "pooler_hidden_size": 16,
            "position_buckets": 8,
            "share_att_key": True,
            "norm_rel_ebd": "layer_norm",
        },
    ),
    "gpt2": (tf.GPT2Config, {"n_embd": 16, "n_layer": 3, "n_head": 2, "bos_token_id": 1, "eos_token_id": 1}),
    "albert": (tf.AlbertConfig, _ENCODER | {"embedding_size": 8}),
}


class PlainNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 12)
        self.first = nn.Linear(12, 10)
        self.activation = nn.ReLU(inplace=True)
        self.dropout = nn.Dropout(0.1)
        self.second = nn.Sequential(nn.Linear(10, 8), nn.Tanh())
        self.head = nn.Linear(8, CLASSES)

    def forward(self, input_ids, attention_mask):
        return self.layers(input_ids, attention_mask)[0]

    def layers(self, input_ids, attention_mask):
        """The logits and the layers' outputs, so that the textbook step needs no hooks."""
        embedded = self.embed(input_ids)
        first = self.first(embedded)
        hidden = self.dropout(self.activation(first if not self.keep_first else first.clone()))
        mask = attention_mask[..., None]
        second = self.second((hidden * mask).sum(1) / mask.sum(1))
        return self.head(second), {"embed": embedded, "first": first, "second": second}

    keep_first = False


def build(name, seed, dtype=torch.float64, head=tf.AutoModelForSequenceClassification, **changes):
    torch.manual_seed(seed)
    if name == "plain":
        return PlainNetwork().to(dtype).eval()
    config_class, settings = CONFIGS[name]
    common = {"vocab_size": VOCABULARY, "num_labels": CLASSES, "pad_token_id": 0, "initializer_range": 0.3}
    return head.from_config(config_class(**common | settings | changes)).to(dtype).eval()


def padded_on_the_left(batch):
    return {name: value.flip(1) if value.ndim == 2 else value for name, value in batch.items()}


def checked(regularizer):
    """After its one check of the networks, whose passes a test would otherwise count."""
    regularizer.loss(ragged_batch(seed=99, examples=2))
    return regularizer


def ragged_batch(seed=0, examples=7, longest=11):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(3, longest + 1, (examples,), generator=generator)
    mask = torch.arange(longest) < lengths[:, None]
    ids = torch.randint(2, VOCABULARY, (examples, longest), generator=generator) * mask
    labels = torch.randint(CLASSES, (examples,), generator=generator)
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": labels}
