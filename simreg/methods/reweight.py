"""Example reweighting (Clark et al., 2019): an example counts as much as the bias model doubts its label."""

from simreg.methods.base import Evidence, Method
from simreg.training.plan import Plan


class Reweight(Method):
    def plan(self, evidence: Evidence) -> Plan:
        return Plan(weights=1 - evidence.split.gold_probability)
