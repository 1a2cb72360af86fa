"""Tiny checkpoints, saved as a user's would be."""

import torch
import transformers as tf
from safetensors.torch import load_file, save_file

from simreg.data.examples import Examples
from simreg.models.new_model import new_tokenizer
from tests.trainer.small import fact_checks

ROWS = fact_checks(24, 0)
PAIRS = Examples.from_columns(
    "facts", *([row[key] for row in ROWS] for key in ("evidence", "claim", "label"))
)
SHAPE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}


def save_encoder(folder, kind=tf.AutoModelForSequenceClassification, family="bert", **settings):
    tokenizer = new_tokenizer(PAIRS)
    tokenizer.save_pretrained(folder)
    usual = SHAPE | {"vocab_size": len(tokenizer), "pad_token_id": 0, "initializer_range": 0.3}
    torch.manual_seed(0)
    model = kind.from_config(tf.AutoConfig.for_model(family, **usual | settings)).eval()
    model.save_pretrained(folder)
    return model


def rewrite_weights(folder, change):
    file = folder / "model.safetensors"
    save_file(change({name: value.clone() for name, value in load_file(file).items()}), file)
