"""The models and batches of the benchmark, built from a config and a seed."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import BertConfig, BertForSequenceClassification

Batch = dict[str, Tensor]
CLASSES = 3
# A gamma distribution fitted to the WordPiece lengths of 19,760 MNLI training pairs.
_MEAN_LENGTH, _GAMMA_SHAPE = 39.6, 4.2
_SHORTEST = 5


class Shape(NamedTuple):
    layers: int
    width: int
    examples: int = 64
    max_tokens: int = 128
    vocabulary: int = 30_522


SHAPES = {"tiny": Shape(2, 64, 8, 32, 100), "small": Shape(12, 256), "base": Shape(12, 768)}


def build_model(shape: Shape, seed: int, device: torch.device) -> nn.Module:
    torch.manual_seed(seed)
    config = BertConfig(
        vocab_size=shape.vocabulary,
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.width // 64,
        intermediate_size=4 * shape.width,
        num_labels=CLASSES,
    )
    with torch.device("meta" if device.type == "meta" else "cpu"):
        return BertForSequenceClassification(config).to(device)


def build_batch(shape: Shape, seed: int, *, ragged: bool = True) -> Batch:
    """Random tokens on the host, padded to the longest row. Unless `ragged`, each has the mean length."""
    rng = np.random.default_rng(seed)
    drawn = rng.gamma(_GAMMA_SHAPE, _MEAN_LENGTH / _GAMMA_SHAPE, shape.examples)
    lengths = np.where(ragged, drawn, _MEAN_LENGTH).round().clip(_SHORTEST, shape.max_tokens)
    mask = np.arange(lengths.max()) < lengths[:, None]
    arrays = {
        "input_ids": rng.integers(1, shape.vocabulary, mask.shape) * mask,
        "attention_mask": mask,
        "labels": rng.integers(CLASSES, size=shape.examples),
    }
    return {name: torch.tensor(array, dtype=torch.long) for name, array in arrays.items()}
