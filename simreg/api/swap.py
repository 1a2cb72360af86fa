"""Testing a saved model on words that should not matter."""

import os
from typing import Any

from simreg.api.process import left_as_found
from simreg.console import say
from simreg.data.reader import read_and_describe
from simreg.data.source import source_of
from simreg.data.swaps import GivenWords, Swaps
from simreg.data.wording import count_of
from simreg.errors import InputError
from simreg.pipeline.saved import open_classifier
from simreg.pipeline.swap import Swapped, answer_copies
from simreg.report.swap import html_of, lines_of


class SwapResult:
    """Prints as `simreg swap` does, and a notebook shows it with a plot."""

    def __init__(self, found: Swapped, model: str) -> None:
        self._found, self._model = found, model
        self.count, self.gap, self.flips = len(found.templates), found.gap.points, found.flips.points
        self.words = {word: shift.points for word, shift in found.shifts.items()}

    def to_dict(self) -> dict[str, Any]:
        """What `simreg swap --json` prints."""
        return self._found.as_json()

    def to_html(self) -> str:
        """The page that `simreg swap --output` writes."""
        return html_of(self._found, self._model, whole_page=True)

    def __repr__(self) -> str:
        return "\n".join(lines_of(self._found)).rstrip()

    def _repr_html_(self) -> str:
        return html_of(self._found, self._model, whole_page=False)


def swap(
    model: str | os.PathLike[str],
    texts: Any,
    words: GivenWords,
    *,
    sample: int | None = None,
    allow_code: bool = False,
    **reading: Any,
) -> SwapResult:
    """Scores each text that has one of the words, or a `{}` slot, with each of the words in its place.

    Args:
        model: a classifier's folder or Hub name.
        texts: a list of texts or of pairs, a DataFrame, a `datasets.Dataset` or a path. It needs no labels.
        words: a list of words, or of sets that change together such as `("he", "him")`; or a word file.
        sample: the most texts to score, drawn the same every time. By default 100, or fewer if they are long.
        reading: how to read `texts`, as in a recipe, such as `columns` and `split`.
    """
    if sample is not None and (not isinstance(sample, int) or sample < 1):
        raise InputError(f"sample must be a whole number of 1 or more, not {sample!r}.")
    swaps, source = Swaps.read(words), source_of(texts, **reading)
    examples = read_and_describe(source, need_labels=False, as_written=True)
    templates, available = swaps.sample(examples, sample)
    drawn = f"; {len(templates):,} are drawn, and --sample N takes more" * (available > len(templates))
    say(f"  {count_of(available, 'text')} with one of the words or a slot{drawn}")
    with left_as_found():
        classifier = open_classifier(os.fspath(model), examples, source.labels, allow_code)
        return SwapResult(answer_copies(classifier, swaps, templates), os.fspath(model))
