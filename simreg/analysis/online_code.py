"""Minimum description length by the online code (Voita and Titov 2020)."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from scipy.special import log_softmax

from simreg.analysis.linear import fit, fit_scaler, new_classifier

BLOCK_ENDS = (0.02, 0.03, 0.044, 0.065, 0.095, 0.14, 0.21, 0.31, 0.457, 0.676, 1.0)
# With one fixed penalty, a probe either overfits its first blocks or cannot be sure of a plain feature.
SPREADS = (0.25, 1.0, 4.0, 16.0, 64.0)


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
