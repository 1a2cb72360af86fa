import numpy as np

from simreg.data.groups import Groups
from simreg.data.labels import LabelMatch
from simreg.verdict.answers import Answers
from simreg.verdict.estimate import Estimate
from simreg.verdict.finding import Finding
from simreg.verdict.rule import Verdict


def finding(gain, net_gain, cost, hard_rows="dev conflicting", reach=0.5, **flags):
    """Each interval reaches so far either way."""
    estimates = (Estimate(points, points - reach, points + reach) for points in (gain, net_gain, cost))
    return Finding("dev", hard_rows, *estimates, **{"at_chance": False, "baseline_at_chance": False} | flags)


def verdict_of(found, max_loss=None, **more):
    return Verdict("dev", {"dev": found}, max_loss, {"name": "poe"}, **more)


def answers(gold, attribute, before, after):
    """`before` and `after` are classes, or else the second class's lead."""
    names = tuple("abc"[: gold.max() + 1])
    logits = (
        np.eye(len(names))[said] if said.dtype.kind == "i" else np.column_stack([0 * said, said])
        for said in (before, after)
    )
    match = LabelMatch(names, names, np.arange(len(names)), gold)
    return Answers.of(*logits, match, Groups(attribute, ("x", "y"), gold, names))
