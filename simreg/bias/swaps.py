"""Words that must not change the answer. They need no bias model, and no labels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from simreg.bias.base import Bias
from simreg.data.swaps import Swaps

if TYPE_CHECKING:
    from simreg.stages.task import Task


class SwappedWords(Bias):
    # A file, or a list of words or of sets that change together.
    words: str | list[str | list[str]]

    def outside_inputs(self, task: Task) -> Any:
        return Swaps.read(self.words).sets
