from simreg.verdict.bootstrap import Estimate
from simreg.verdict.finding import Finding
from simreg.verdict.rule import Verdict


def finding(gain, net_gain, cost, hard_rows="dev conflicting", **flags):
    """Each interval reaches one point either way."""
    estimates = (Estimate(points, points - 1, points + 1) for points in (gain, net_gain, cost))
    return Finding("dev", hard_rows, *estimates, **{"at_chance": False, "baseline_at_chance": False} | flags)


def verdict_of(found, max_loss=None, **more):
    return Verdict("dev", {"dev": found}, max_loss, {"name": "poe"}, **more)
