"""The SimReg training step, exact for the whole batch and run in chunks."""

from simreg.regularizer.api import Regularizer
from simreg.regularizer.guide import Guide
from simreg.regularizer.step import StepStats

__all__ = ["Guide", "Regularizer", "StepStats"]
