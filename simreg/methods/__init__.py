"""Debiasing methods. Each declares its stages, and turns what a run knows into their plans."""

from simreg.methods.base import Method
from simreg.stages.stage import Context, Stage
from simreg.training.plan import Plan

__all__ = ["Context", "Method", "Plan", "Stage"]
