"""The user's own bias model, as a file of its probabilities for the training set."""

from __future__ import annotations

from typing import TYPE_CHECKING

from simreg.bias.base import Bias

if TYPE_CHECKING:
    pass


class Probabilities(Bias):
    path: str
