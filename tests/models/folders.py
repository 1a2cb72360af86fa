"""Tiny checkpoints, saved as a user's would be."""

import json

import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from simreg.data.examples import Examples
from simreg.models.spec import predict_logits
from simreg.models.tokenizer import new_tokenizer
from simreg.training.stages.task import Data, Task
from tests.trainer.small import fact_checks

ROWS = fact_checks(24, 0)
FIRST, SECOND, LABELS = ([row[key] for row in ROWS] for key in ("evidence", "claim", "label"))
PAIRS = Examples.from_columns("facts", FIRST, SECOND, LABELS)
SHAPE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}


def save_encoder(folder, kind=tf.AutoModelForSequenceClassification, family="bert", **settings):
    tokenizer = new_tokenizer(PAIRS)
    tokenizer.save_pretrained(folder)
    usual = SHAPE | {"vocab_size": len(tokenizer), "pad_token_id": 0, "initializer_range": 0.3}
    torch.manual_seed(0)
    model = kind.from_config(tf.AutoConfig.for_model(family, **usual | settings)).eval()
    model.save_pretrained(folder)
    return model


def byte_pairs(*special):
    """The vocabulary and merges of a byte-level tokenizer."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=[*special], initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([*FIRST, *SECOND], trainer)
    model = json.loads(backend.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


def save_decoder(folder, kind=tf.AutoModelForCausalLM, family="gpt2", tokenizer=None, **settings):
    """By default as GPT-2 comes: no pad token, and nothing between two texts."""
    tokenizer = tokenizer or tf.GPT2Tokenizer(**byte_pairs("<|endoftext|>"))
    tokenizer.save_pretrained(folder)
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    usual = SHAPE | ends | {"vocab_size": len(tokenizer), "initializer_range": 0.3}
    torch.manual_seed(0)
    model = kind.from_config(tf.AutoConfig.for_model(family, **usual | settings)).eval()
    model.save_pretrained(folder)
    return model


def task_on(model, examples=PAIRS, **options):
    return Task.open(Data(examples, {}), str(model), None, False, **options)


def logits_by(spec, examples=PAIRS, model=None):
    model = model or spec.build(None)
    return torch.from_numpy(predict_logits(model, spec.collator(examples), len(spec.labels), "test"))


@torch.no_grad()
def plain_logits(model, tokenizer_folder):
    """Of PAIRS, one at a time and so without padding."""
    tokenizer = tf.AutoTokenizer.from_pretrained(tokenizer_folder)
    encoded = (tokenizer(*pair, return_tensors="pt") for pair in zip(FIRST, SECOND, strict=True))
    return torch.cat([model.eval()(**inputs).logits for inputs in encoded])


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def rewrite_weights(folder, change, name="model.safetensors"):
    file = folder / name
    save_file(change({key: value.clone() for key, value in load_file(file).items()}), file)
