"""Debiasing methods, each of which declares its stages, and the one contest among them."""

from simreg.methods.base import Method
from simreg.training.plan import Plan
from simreg.training.stages.stage import Context, Stage

__all__ = ["Context", "Method", "Plan", "Stage"]
