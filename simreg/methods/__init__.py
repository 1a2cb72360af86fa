"""Debiasing methods. Each turns what a run knows into a plan for the one training loop."""

from simreg.methods.base import Evidence, Method
from simreg.training.plan import Plan

__all__ = ["Evidence", "Method", "Plan"]
