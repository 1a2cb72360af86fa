"""Debiased focal loss (Karimi Mahabadi et al., 2020): reweighting, sharpened by a power."""

from pydantic import Field

from simreg.methods.base import Evidence, Method
from simreg.training.plan import Plan


class DebiasedFocal(Method):
    gamma: float = Field(2.0, ge=0)

    def plan(self, evidence: Evidence) -> Plan:
        return Plan(weights=(1 - evidence.split.gold_probability) ** self.gamma)
