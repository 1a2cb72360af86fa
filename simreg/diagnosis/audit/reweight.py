"""Weights for the training rows under which give-away phrases give less away (Schuster et al. 2019).

With b[j, l] the weighted p(label l | phrase j), they minimise Σ_j max_l b[j, l] + λ‖α‖₂ over α ≥ 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, sparse
from scipy.special import logsumexp, softmax

from simreg.data.examples import Examples
from simreg.data.labels import labels_to_tell_apart
from simreg.diagnosis.audit import PENALTY, PHRASES_PER_LABEL
from simreg.diagnosis.audit.phrases import PhraseMatrix, local_mutual_information, strongest
from simreg.errors import InputError

# A rarer phrase favours a label by chance, and could only be balanced by a huge weight on one row.
MIN_ROWS_PER_PHRASE = 5
# The max has a kink just where the optimum lies, so it is softened, less at each stage.
_TEMPERATURES = (0.1, 0.02, 0.004)
_STEPS_PER_STAGE = 150


@dataclass(frozen=True)
class Reweighting:
    """`factors` is 1 + α. It multiplies `base`, the weights that the data brought, or ones."""

    factors: np.ndarray
    base: np.ndarray
    label_ids: np.ndarray
    matrix: PhraseMatrix
    # For each label, its columns of `matrix`, strongest first.
    ranked: list[np.ndarray]


def learn_weights(
    examples: Examples,
    *,
    field: str | None = None,
    ngrams: Sequence[int] = (2,),
    phrases: int = PHRASES_PER_LABEL,
    penalty: float = PENALTY,
) -> Reweighting:
    """Balances each label's top `phrases`, with λ = penalty · phrases / √rows, to suit any size of data."""
    if not 0 < penalty < np.inf:
        raise InputError(f"The penalty must be above zero, not {penalty}.")
    label_ids, classes = labels_to_tell_apart(examples), len(examples.label_names)
    weighted = "weight" in examples.table.column_names
    base = examples.column("weight").to_numpy() if weighted else np.ones(len(examples))
    matrix = PhraseMatrix.of_field(examples, examples.field_role(field), ngrams)
    matrix = matrix.select(np.flatnonzero(matrix.holds.sum(axis=0) >= MIN_ROWS_PER_PHRASE))
    counts = matrix.label_counts(label_ids, classes, base)
    lmi = local_mutual_information(counts, np.bincount(label_ids, base, classes))
    ranked = strongest(lmi, matrix.phrases, phrases)
    columns = np.unique(np.concatenate(ranked))
    matrix = matrix.select(columns)
    alpha = minimise(matrix.holds, label_ids, base, penalty * len(columns) / np.sqrt(len(examples)))
    return Reweighting(1 + alpha, base, label_ids, matrix, [np.searchsorted(columns, top) for top in ranked])


def minimise(holds: sparse.csr_array, label_ids: np.ndarray, base: np.ndarray, strength: float) -> np.ndarray:
    """α for the objective above, with λ = `strength`."""
    alpha = np.zeros(len(label_ids))
    # The other rows only add to the norm, so their α is 0.
    involved = np.flatnonzero(holds.sum(axis=1))
    if not len(involved):
        return alpha
    objective = SoftObjective(holds[involved], label_ids[involved], base[involved], strength)
    # Not from 0, where the norm has no gradient.
    solution = np.full(len(involved), 0.01)
    for temperature in _TEMPERATURES:
        solution = optimize.minimize(
            objective,
            solution,
            args=(temperature,),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(0, np.inf),
            # Each row's gradient shrinks as rows are added, so only the objective says when to stop.
            options={"maxiter": _STEPS_PER_STAGE, "ftol": 1e-7, "gtol": 0},
        ).x
    alpha[involved] = solution
    return alpha


class SoftObjective:
    """The objective with log-sum-exp for the max, and its gradient, in two sparse products."""

    def __init__(
        self, holds: sparse.csr_array, label_ids: np.ndarray, base: np.ndarray, strength: float
    ) -> None:
        self.strength = strength
        self.shape = (holds.shape[1], int(label_ids.max()) + 1)
        rows, phrases = holds.nonzero()
        # Maps 1 + α to the flattened count(phrase, label).
        cells = phrases * self.shape[1] + label_ids[rows]
        self.to_counts = sparse.csc_array((base[rows], (cells, rows)), shape=(np.prod(self.shape), len(base)))

    def __call__(self, alpha: np.ndarray, temperature: float) -> tuple[float, np.ndarray]:
        counts = (self.to_counts @ (1 + alpha)).reshape(self.shape)
        totals = counts.sum(axis=1, keepdims=True)
        bias = counts / totals
        focus = softmax(bias / temperature, axis=1)
        by_count = (focus - (focus * bias).sum(axis=1, keepdims=True)) / totals
        norm = np.sqrt(alpha @ alpha + 1e-12)
        value = temperature * logsumexp(bias / temperature, axis=1).sum() + self.strength * norm
        return float(value), self.to_counts.T @ by_count.ravel() + self.strength * alpha / norm


def balance_report(examples: Examples, reweighting: Reweighting, top: int) -> dict[str, Any]:
    """Ready for JSON. The excess of a phrase is its largest p(label | phrase) less that label's share."""
    label_ids, names = reweighting.label_ids, examples.label_names
    weights = {"before": reweighting.base, "after": reweighting.base * reweighting.factors}
    shown = [columns[:top] for columns in reweighting.ranked]
    p, shares, excess = {}, {}, {}
    for stage, mass in weights.items():
        counts = reweighting.matrix.label_counts(label_ids, len(names), mass)
        p[stage] = counts / counts.sum(axis=1, keepdims=True)
        shares[stage] = np.bincount(label_ids, mass, len(names)) / mass.sum()
        listed = p[stage][np.concatenate(shown)]
        excess[stage] = (
            float(np.mean(listed.max(axis=1) - shares[stage][listed.argmax(axis=1)])) if len(listed) else 0.0
        )
    rows = reweighting.matrix.holds.sum(axis=0)
    after = weights["after"]
    return {
        "count": len(examples),
        "excess": excess,
        "shares": {
            name: {stage: float(shares[stage][label]) for stage in weights}
            for label, name in enumerate(names)
        },
        "max_weight": float(after.max()),
        # Kish's effective sample size.
        "effective_count": float(after.sum() ** 2 / (after @ after)),
        "phrases": {
            name: [
                {"phrase": reweighting.matrix.phrases[column], "count": int(rows[column])}
                | {stage: float(p[stage][column, label]) for stage in weights}
                for column in shown[label]
            ]
            for label, name in enumerate(names)
        },
    }
