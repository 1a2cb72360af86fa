"""Plain fine-tuning."""

from typing import ClassVar

from simreg.methods.base import Evidence, Method
from simreg.training.plan import Plan


class NoDebiasing(Method):
    needs_bias: ClassVar[bool] = False

    def plan(self, evidence: Evidence) -> Plan:
        return Plan()
