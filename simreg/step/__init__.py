"""The similarity loss and the exact training step, generic or packed, on torch and Triton alone."""

from simreg.step.generic import StepStats
from simreg.step.guide import Guide
from simreg.step.regularizer import Regularizer

__all__ = ["Guide", "Regularizer", "StepStats"]
