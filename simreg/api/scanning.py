"""What a saved model leans on: a scan for its phrases, and a test of words that should not matter."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from simreg.api.process import left_as_found
from simreg.api.result import Entries
from simreg.data.edits import edits_in, edits_of
from simreg.data.reader import read_and_describe
from simreg.data.source import DataSource, source_of
from simreg.data.word_list import GivenWords
from simreg.diagnosis.scanning.phrases import Leaning, Scanner
from simreg.diagnosis.scanning.swap import Swapped, answer_copies
from simreg.errors import InputError
from simreg.models.classifier import open_classifier
from simreg.report import scanning as pages
from simreg.verdict.phrasing import quoted


class ScanResult:
    """Prints as `simreg scan` does, and a notebook shows its page."""

    def __init__(self, found: Sequence[Leaning], count: int, model: str, source: DataSource) -> None:
        self._found, self._model, self._source, self.count = found, model, source, count
        self.phrases = [
            Entries(
                phrase=each.phrase,
                label=each.label,
                push=each.push.points,
                interval=[each.push.low, each.push.high],
                flips=each.flips,
                rows=each.rows,
                field=each.field,
                examples=[asdict(x) | {"texts": [*x.texts], "edited": [*x.edited]} for x in each.examples],
            )
            for each in found
        ]

    def to_dict(self) -> dict[str, Any]:
        """What `simreg scan --json` prints."""
        return {"count": self.count, "phrases": [*map(dict, self.phrases)]}

    def to_html(self) -> str:
        """The page that `simreg scan --output` writes."""
        return pages.scan_html(self._found, self.count, self._model, self._source, whole_page=True)

    def __repr__(self) -> str:
        return "\n".join(pages.scan_lines(self._found, self.count, self._model, self._source))

    def _repr_html_(self) -> str:
        return pages.scan_html(self._found, self.count, self._model, self._source, whole_page=False)


class SwapResult:
    """Prints as `simreg swap` does, with a plot in a notebook. Of several lists, the worst counts."""

    def __init__(self, lists: Sequence[Swapped], model: str) -> None:
        self._lists, self._model = sorted(lists, key=lambda each: -each.worst.gap), model
        widest = self._lists[0]
        self.count, self.gap, self.flips = len(widest.templates), widest.gap.points, widest.flips.points
        self.words = {word: shift.points for word, shift in widest.shifts.items()}
        self.worst = Entries(asdict(widest.worst))

    def failure(self, max_gap: float) -> str | None:
        """Why it does not pass `--max-gap`. Texts on which it could not have failed are refused."""
        words, hidden = " and ".join(map(quoted, self.worst.words)), max(x.hidden_gap for x in self._lists)
        if round(self.worst.gap, 3) > max_gap:
            return f"the gap of {self.worst.gap:.3f} points, for {words}, is above --max-gap {max_gap:g}."
        if round(hidden, 3) > max_gap:
            raise InputError(
                "The model is sure of nearly all of these texts, so no gap could show in them. Yet the words "
                f"move its log-odds as far as would make a gap of {hidden:.1f} points in an undecided text. "
                "Give more neutral texts, or take more of these with --sample."
            )
        return None

    def to_dict(self) -> dict[str, Any]:
        """What `simreg swap --json` prints."""
        widest, *others = (each.as_json() for each in self._lists)
        return widest | ({"other_lists": others} if others else {})

    def to_html(self) -> str:
        """The page that `simreg swap --output` writes."""
        return pages.swap_html(self._lists, self._model, whole_page=True)

    def __repr__(self) -> str:
        return "\n".join(line for each in self._lists for line in pages.swap_lines(each)).rstrip()

    def _repr_html_(self) -> str:
        return pages.swap_html(self._lists, self._model, whole_page=False)


def scan(
    model: str | os.PathLike[str], texts: Any, *, top: int = 20, allow_code: bool = False, **reading: Any
) -> ScanResult:
    """Finds the phrases that move a model's answers most. Which of them should not matter is for you to say.

    Args:
        model: a classifier's folder or Hub name.
        texts: a list of texts or of pairs, a DataFrame, a `datasets.Dataset` or a path. It needs no labels.
        top: the most phrases to list.
        reading: how to read `texts`, as in a recipe, such as `columns` and `split`.
    """
    _check_count("top", top)
    source = source_of(texts, **reading)
    examples = read_and_describe(source, need_labels=False, as_written=True)
    with left_as_found():
        classifier = open_classifier(os.fspath(model), examples, source.labels, allow_code)
        return ScanResult(
            Scanner(classifier, examples).leanings(top), len(examples), os.fspath(model), source
        )


def swap(
    model: str | os.PathLike[str],
    texts: Any,
    words: GivenWords | None = None,
    *,
    ignore: GivenWords | None = None,
    sample: int | None = None,
    allow_code: bool = False,
    **reading: Any,
) -> SwapResult:
    """Scores edited copies of each text. Without a list, it takes those that the model was mended for.

    Args:
        model, texts, reading: as for `scan`.
        words: a list of words, or of sets that change together such as `("he", "him")`; or a word file. Each
            text that has one of them, or a `{}` slot, is scored with each in its place.
        ignore: a list or a file of phrases. Each text is scored without them, and with each one.
        sample: the most texts to score, drawn the same every time. By default 100, or fewer if they are long.
    """
    _check_count("sample", 1 if sample is None else sample)
    given, source = edits_of(words, ignore), source_of(texts, **reading)
    examples = read_and_describe(source, need_labels=False, as_written=True)
    with left_as_found():
        classifier = open_classifier(os.fspath(model), examples, source.labels, allow_code)
        edits = given or edits_in(classifier.spec.config)
        if not edits:
            raise InputError(f"{model} has not been mended for any list. Name one with --words or --ignore.")
        classifier.spec.collator(examples.sample(1))
        lists = [answer_copies(classifier, each, examples, sample, anywhere=not given) for each in edits]
    return SwapResult(lists, os.fspath(model))


def _check_count(name: str, count: Any) -> None:
    if not isinstance(count, int) or count < 1:
        raise InputError(f"{name} must be a whole number of 1 or more, not {count!r}.")
