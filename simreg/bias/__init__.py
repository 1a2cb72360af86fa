"""Bias models: what finds the examples that a shortcut solves."""

from simreg.bias.base import Bias

__all__ = ["Bias"]
