"""Debiasing methods. Each declares its stages, and turns what a run knows into their plans."""

from simreg.methods.base import Evidence, Method
from simreg.stages.stage import Stage
from simreg.training.plan import Plan

__all__ = ["Evidence", "Method", "Plan", "Stage"]
