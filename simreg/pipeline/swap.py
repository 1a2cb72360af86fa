"""A saved model's answers to texts whose words are swapped, and what they show."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simreg.console import say
from simreg.data.examples import Examples
from simreg.data.swaps import Swaps, Template, Texts
from simreg.data.wording import count_of, listing
from simreg.errors import InputError
from simreg.pipeline.saved import Classifier
from simreg.verdict.gap import Gaps, mean_over_texts, most_moved_output, widest_pairs, word_shifts
from simreg.verdict.intervals import Estimate

_PAIRS_SHOWN = 5


@dataclass(frozen=True)
class Copy:
    """`p` is the probability of the output `label`."""

    word: str
    texts: Texts
    label: str
    p: float


@dataclass(frozen=True, eq=False)
class Swapped:
    swaps: Swaps
    templates: Sequence[Template]
    # (templates, sets of words, outputs)
    probabilities: np.ndarray
    labels: Sequence[str]
    sigmoids: bool

    @cached_property
    def by_text(self) -> Gaps:
        return Gaps.of(self.probabilities, self.sigmoids)

    @cached_property
    def gap(self) -> Estimate:
        return mean_over_texts(self.by_text.gaps)

    @cached_property
    def flips(self) -> Estimate:
        return mean_over_texts(self.by_text.flips)

    @property
    def label(self) -> str:
        """The output that `shifts` are of."""
        return self.labels[most_moved_output(self.probabilities)]

    @cached_property
    def shifts(self) -> dict[str, Estimate]:
        """By word, from the highest to the lowest."""
        shifts = word_shifts(self.probabilities, most_moved_output(self.probabilities))
        return dict(sorted(zip(self.swaps.names, shifts, strict=True), key=lambda each: -each[1].points))

    @cached_property
    def pairs(self) -> list[tuple[Copy, Copy]]:
        """The two copies that lie furthest apart, of the texts where they do so most."""

        def copy(text: int, words: int, output: int) -> Copy:
            texts, p = (
                self.templates[text].filled(self.swaps.sets[words]),
                self.probabilities[text, words, output],
            )
            return Copy(self.swaps.names[words], texts, self.labels[output], round(float(p), 6))

        widest = widest_pairs(self.probabilities, _PAIRS_SHOWN)
        return [(copy(text, high, at), copy(text, low, at)) for text, at, low, high in widest if low != high]

    def as_json(self) -> dict[str, Any]:
        return {
            "count": len(self.templates),
            "gap": self.gap.points,
            "flips": self.flips.points,
            "intervals": {"gap": [self.gap.low, self.gap.high], "flips": [self.flips.low, self.flips.high]},
            "label": self.label,
            "words": {word: shift.points for word, shift in self.shifts.items()},
            "pairs": [[asdict(each) | {"texts": list(each.texts)} for each in pair] for pair in self.pairs],
        }


def answer_copies(classifier: Classifier, swaps: Swaps, templates: Sequence[Template]) -> Swapped:
    learner = classifier.learner
    # Unknown words all read alike, which would pass for fairness.
    if unknown := [
        name for name, words in zip(swaps.names, swaps.sets, strict=True) if _is_unknown(classifier, words)
    ]:
        say(f"warning: {count_of(len(unknown), 'word')} that the model reads as unknown: {listing(unknown)}")
    probabilities = classifier.probabilities(swaps.copies(templates, "the swapped copies"))
    if not np.isfinite(probabilities).all():
        raise InputError(f"{learner.source} gives answers that are not numbers.")
    shape = (len(templates), len(swaps.sets), -1)
    return Swapped(swaps, templates, probabilities.reshape(shape), learner.labels, classifier.has_sigmoids)


def _is_unknown(classifier: Classifier, words: Sequence[str]) -> bool:
    stems = [word.strip("*") for word in words]
    return classifier.learner.unknown_share(Examples.from_columns("words", stems, None, None)) == 1
