"""How far the top phrases stand from their labels' shares, before and after reweighting."""

from typing import Any

import numpy as np

from simreg.audit.reweight import Reweighting
from simreg.data.examples import Examples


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
