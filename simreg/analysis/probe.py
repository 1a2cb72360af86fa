"""How easily a linear probe reads a property from each layer of a frozen model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simreg.analysis.online_code import compression
from simreg.analysis.properties import ProbeSet
from simreg.analysis.states import Encoder, chosen_layers
from simreg.console import progress_bar
from simreg.models.transformer import TransformerLearner
from simreg.verdict.estimate import Seeds

# Not the seed that deals out planted tokens, so that one shuffle cannot undo the other.
_SHUFFLE_SEED = 1


@dataclass(frozen=True)
class Compression(Seeds):
    """One layer's compression for each seed, which draws the order of the rows."""

    layer: int

    def __str__(self) -> str:
        return f"{self:.2f}"

    def as_json(self) -> dict[str, Any]:
        figures = {"compression": self.mean, "deviation": self.deviation, "seeds": self.values.tolist()}
        return {"layer": self.layer, **figures}


def probe(
    encoder: Encoder,
    rows: ProbeSet,
    layers: Sequence[int],
    tokens: str,
    seeds: Sequence[int],
    shuffle: bool = False,
) -> list[Compression]:
    """`shuffle` is the control: the same features, with the values dealt out at random."""
    features = encoder.features(rows.examples, tokens, layers)
    values = np.random.default_rng(_SHUFFLE_SEED).permutation(rows.values) if shuffle else rows.values
    results = []
    with progress_bar("probing", len(layers), keep=False) as advance:
        for layer, own in zip(layers, features, strict=True):
            results.append(Compression(compression(own, values, seeds), layer))
            advance("")
    return results


def probe_models(
    models: Sequence[str],
    sets: Sequence[ProbeSet],
    layers: Sequence[int] | None,
    tokens: str,
    seeds: Sequence[int],
    shuffle: bool,
    allow_code: bool,
) -> list[dict[str, list[Compression]]]:
    """For each set, by model. Every model is checked before the first is read."""
    learners = {
        each: TransformerLearner.open(each, sets[0].examples, allow_code=allow_code) for each in models
    }
    chosen = {model: chosen_layers(learner, layers) for model, learner in learners.items()}
    results: list[dict[str, list[Compression]]] = [{} for _ in sets]
    for model, learner in learners.items():
        encoder = Encoder(learner)
        for rows, own in zip(sets, results, strict=True):
            own[model] = probe(encoder, rows, chosen[model], tokens, seeds, shuffle)
    return results
