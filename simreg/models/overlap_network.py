"""The spec of the overlap MLP. Word vectors are the main model's input embeddings before training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from simreg.data.examples import Examples
from simreg.data.overlap import FEATURES, overlap_features
from simreg.models.transformer import TransformerSpec

_WIDTH = 32
_WEIGHTS_FILE = "model.safetensors"
_WORDS_REMEMBERED = 100_000


class OverlapNetwork(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.lower = nn.Sequential(nn.Linear(len(FEATURES), _WIDTH), nn.Tanh())
        self.upper = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.Tanh())
        self.head = nn.Linear(_WIDTH, classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.upper(self.lower(features)))


class FeatureFeed:
    def __init__(self, features: np.ndarray) -> None:
        self._features = features
        self.lengths = np.ones(len(features), dtype=np.int64)

    def __call__(self, rows: np.ndarray) -> dict[str, Tensor]:
        return {"features": torch.from_numpy(self._features[rows])}


@dataclass(frozen=True)
class OverlapSpec:
    embedder: TransformerSpec

    hidden_layers = ("lower", "upper")

    def identity(self) -> Any:
        return ["lexical-overlap", self.embedder.identity()]

    def collator(self, examples: Examples) -> FeatureFeed:
        rows = (overlap_features(first, second, self._unit_vectors) for first, second in examples.texts())
        return FeatureFeed(np.fromiter(rows, np.dtype((np.float32, len(FEATURES))), len(examples)))

    def build(self, dropout: float | None, start: Path | None = None) -> nn.Module:
        network = OverlapNetwork(len(self.embedder.labels))
        if start:
            network.load_state_dict(load_file(start / _WEIGHTS_FILE))
        return network

    def save(self, module: nn.Module, weights: dict[str, Tensor], folder: Path) -> None:
        save_file(weights, folder / _WEIGHTS_FILE)

    def has_saved(self, folder: Path) -> bool:
        # Its file does not say in which order the classes stand, and it trains in seconds.
        return False

    def untrained_model(self) -> Any:
        # A new model's embeddings are random, and must be the same ones whenever this runs.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return self.embedder.build(None)

    @cached_property
    def _unit_vectors(self) -> Callable[[Sequence[str]], np.ndarray]:
        table = self.untrained_model().get_input_embeddings().weight.detach().numpy()

        @lru_cache(_WORDS_REMEMBERED)
        def unit_vector(word: str) -> np.ndarray:
            vector = table[self.embedder.tokenizer(f" {word}", add_special_tokens=False)["input_ids"]].sum(
                axis=0
            )
            return vector / (np.linalg.norm(vector) or 1)

        return lambda words: np.stack([unit_vector(word) for word in words])
