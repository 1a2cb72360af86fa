"""How easily a linear probe reads a property from each layer of a frozen model.

That is measured as the minimum description length, by the online code of Voita and Titov (2020).
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from simreg.diagnosis.analysis.properties import ProbeSet
from simreg.diagnosis.analysis.states import Encoder, chosen_layers
from simreg.models.transformer import TransformerSpec
from simreg.support.console import progress_bar
from simreg.verdict.estimate import Seeds

# Variation below this share of the features' size is float32 rounding, which follows a batch's shape.
_ROUNDING = 1e-5
_MOST_ITERATIONS = 300

BLOCK_ENDS = (0.02, 0.03, 0.044, 0.065, 0.095, 0.14, 0.21, 0.31, 0.457, 0.676, 1.0)
# With one fixed penalty, a probe either overfits its first blocks or cannot be sure of a plain feature.
SPREADS = (0.25, 1.0, 4.0, 16.0, 64.0)

# Not the seed that deals out planted tokens, so that one shuffle cannot undo the other.
_SHUFFLE_SEED = 1


def fit_scaler(features: np.ndarray) -> StandardScaler:
    """Unit variance, but zero for a constant feature, such as any of the first token's embedding."""
    scaler = StandardScaler().fit(features)
    size = np.sqrt(np.mean(scaler.mean_**2 + scaler.var_))
    scaler.scale_[np.sqrt(scaler.var_) <= _ROUNDING * size] = np.inf
    return scaler


def new_classifier(width: int, spread: float) -> LogisticRegression:
    """`spread` is the prior's standard deviation of a logit, so it means the same at any width."""
    return LogisticRegression(C=spread**2 / width, max_iter=_MOST_ITERATIONS, warm_start=True)


def fit(classifier: LogisticRegression, features: np.ndarray, values: np.ndarray) -> LogisticRegression:
    # A fit that stops short is still a classifier, and is judged on rows that it has not seen.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return classifier.fit(features, values)


def compression(features: np.ndarray, values: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
    """For each seed, uniform code length over online. `values` holds each of 0, 1, ... equally often."""
    classes = int(values.max()) + 1
    features = fit_scaler(features).transform(features)
    ends = classes * np.unique([max(round(share * len(values) / classes), 1) for share in BLOCK_ENDS])

    @cache
    def bits(seed: int, spread: float) -> float:
        order = transmission_order(values, seed)
        return online_bits(features[order], values[order], ends, spread)

    # The sender loosens the penalty while the first seed's code shortens, and pays to name the one it keeps.
    turns = (own for own, looser in pairwise(SPREADS) if bits(seeds[0], looser) >= bits(seeds[0], own))
    spread = next(turns, SPREADS[-1])
    lengths = np.array([bits(seed, spread) for seed in seeds]) + math.log2(len(SPREADS))
    return len(values) * math.log2(classes) / lengths


def transmission_order(values: np.ndarray, seed: int) -> np.ndarray:
    """At random, but with the values taking turns, so that every block is balanced."""
    random = np.random.default_rng(seed)
    queues = [random.permutation(np.flatnonzero(values == value)) for value in range(values.max() + 1)]
    return np.stack(queues, axis=1).ravel()


def online_bits(features: np.ndarray, values: np.ndarray, ends: np.ndarray, spread: float) -> float:
    """The first block costs its uniform length; each other is coded by a probe fitted to all before it."""
    probe = new_classifier(features.shape[1], spread)
    bits = ends[0] * math.log2(values.max() + 1)
    for start, end in pairwise(ends):
        scores = fit(probe, features[:start], values[:start]).decision_function(features[start:end])
        logits = np.stack([np.zeros_like(scores), scores], axis=1) if scores.ndim == 1 else scores
        nats = -log_softmax(logits.astype(np.float64), axis=1)[np.arange(end - start), values[start:end]]
        bits += nats.sum() / math.log(2)
    return float(bits)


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
    specs = {each: TransformerSpec.open(each, sets[0].examples, allow_code=allow_code) for each in models}
    chosen = {model: chosen_layers(spec, layers) for model, spec in specs.items()}
    results: list[dict[str, list[Compression]]] = [{} for _ in sets]
    for model, spec in specs.items():
        encoder = Encoder(spec)
        for rows, own in zip(sets, results, strict=True):
            own[model] = probe(encoder, rows, chosen[model], tokens, seeds, shuffle)
    return results
