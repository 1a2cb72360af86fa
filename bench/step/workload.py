"""The models and rows of the benchmark, built from a config and a seed."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from simreg.step.layers import default_layers

Batch = dict[str, Tensor]
CLASSES = 3
TARGETS = ("plain", "representations", "gradients")
# A gamma distribution fitted to the WordPiece lengths of 19,760 MNLI training pairs.
_MEAN_LENGTH, _GAMMA_SHAPE = 39.6, 4.2
_SHORTEST = 5
# The published base models, but for their sizes.
FAMILIES: dict[str, tuple[Any, dict[str, Any]]] = {
    "bert": (transformers.BertConfig, {}),
    "deberta": (
        transformers.DebertaV2Config,
        {"relative_attention": True, "position_buckets": 256, "pos_att_type": ["p2c", "c2p"]}
        | {"share_att_key": True, "norm_rel_ebd": "layer_norm", "position_biased_input": False},
    ),
    "modernbert": (transformers.ModernBertConfig, {"classifier_pooling": "mean"}),
    "mpnet": (transformers.MPNetConfig, {"max_position_embeddings": 514}),
}


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    examples: int = 64
    # Its texts are so many times as long as MNLI's pairs, and cut at 128 times that, or 512.
    stretch: float = 1
    family: str = "bert"
    # None is the family's own.
    vocabulary: int | None = None

    def layers_for(self, target: str) -> list[int]:
        pairs = [] if target == "plain" else default_layers(target, "toward", self.layers, self.layers)
        return [own for own, _ in pairs]


_BASE = Shape(12, 768, 12)
SHAPES = {
    "tiny": Shape(2, 32, 2, 8, 1 / 4, vocabulary=100),
    "small": Shape(12, 256, 4),
    "mini": Shape(6, 384, 12),
    "base": _BASE,
    "batch": _BASE._replace(examples=256),
    "long": _BASE._replace(examples=16, stretch=6),
    "large": Shape(24, 1024, 16),
    "deberta": _BASE._replace(family="deberta"),
    "modernbert": _BASE._replace(family="modernbert", layers=22),
    "mpnet": _BASE._replace(family="mpnet"),
}


def config_of(shape: Shape) -> Any:
    kind, own = FAMILIES[shape.family]
    inner = shape.width * 3 // 2 if shape.family == "modernbert" else 4 * shape.width
    sizes = {"hidden_size": shape.width, "pooler_hidden_size": shape.width, "intermediate_size": inner}
    sizes |= {"vocab_size": shape.vocabulary, "pad_token_id": 0} if shape.vocabulary else {}
    return kind(
        num_hidden_layers=shape.layers, num_attention_heads=shape.heads, num_labels=CLASSES, **sizes, **own
    )


def build_model(shape: Shape, seed: int, device: torch.device) -> nn.Module:
    torch.manual_seed(seed)
    with device:
        return transformers.AutoModelForSequenceClassification.from_config(config_of(shape))


def draw_lengths(shape: Shape, count: int, seed: int = 0) -> np.ndarray:
    drawn = np.random.default_rng(seed).gamma(_GAMMA_SHAPE, _MEAN_LENGTH / _GAMMA_SHAPE, count)
    return (drawn.clip(max=128) * shape.stretch).round().clip(_SHORTEST, 512).astype(int)


@cache
def build_batch(shape: Shape, seed: int) -> Batch:
    """Random tokens on the host, padded to the longest row."""
    rng, lengths = np.random.default_rng(seed), draw_lengths(shape, shape.examples, seed)
    mask = np.arange(lengths.max()) < lengths[:, None]
    arrays = {
        "input_ids": rng.integers(2, config_of(shape).vocab_size, mask.shape) * mask,
        "attention_mask": mask,
        "labels": rng.integers(CLASSES, size=shape.examples),
    }
    return {name: torch.tensor(array, dtype=torch.long) for name, array in arrays.items()}
