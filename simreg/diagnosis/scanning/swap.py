"""A saved model's answers to edited copies of texts, and what they show."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from simreg.data.edits import SLOT, Edit, Ignore, Swap, Template, Texts, slotted
from simreg.data.examples import ROLES, Examples
from simreg.data.logits import probabilities
from simreg.data.word_list import WordSet, starred
from simreg.errors import InputError
from simreg.models.classifier import Classifier
from simreg.support.console import say
from simreg.support.wording import count_of, listing
from simreg.verdict.estimate import Estimate
from simreg.verdict.gap import (
    Gaps,
    copies_of,
    deciding_odds,
    mean_over_texts,
    shift_of,
    strongest_sets,
    widest_pairs,
)

_PAIRS_SHOWN = 5
_MOST_SETS = 200
_LEAST_TEXTS, _MOST_TEXTS, _MOST_CHARACTERS = 10, 100, 500_000
# Beyond these log-odds, or 95%, a model is sure. A gap shows only if it is unsure of this fraction of texts.
_SURE_ODDS, _LEAST_UNSURE = 3.0, 0.1


@dataclass(frozen=True)
class Copy:
    """`p` is the probability of the output `label`."""

    word: str
    texts: Texts
    label: str
    p: float


@dataclass(frozen=True)
class Worst:
    """The phrase, or the two words, with the widest gap. The figures are in points."""

    words: list[str]
    gap: float
    flips: float


@dataclass(frozen=True, eq=False)
class Swapped:
    edit: Edit
    # Those of its sets of words that were measured.
    sets: Sequence[WordSet]
    templates: Sequence[Template]
    # (templates, sets of words, outputs)
    logits: np.ndarray
    labels: Sequence[str]
    sigmoids: bool

    @property
    def names(self) -> list[str]:
        return [", ".join(each) or "(none)" for each in self.sets]

    @cached_property
    def probabilities(self) -> np.ndarray:
        return probabilities(self.logits, self.sigmoids)

    @cached_property
    def by_text(self) -> Gaps:
        return Gaps.of(self.logits, self.sigmoids)

    @cached_property
    def worst(self) -> Worst:
        """Unlike the mean over all pairs, it does not shrink as harmless entries are added."""
        chances = self.probabilities
        firsts = range(1 if isinstance(self.edit, Ignore) else len(self.sets))
        gaps = np.array([abs(chances - chances[:, [at]]).max(axis=2).mean(axis=0) for at in firsts])
        pair = [*np.unravel_index((gaps - np.eye(*gaps.shape)).argmax(), gaps.shape)]
        found, words = Gaps.of(self.logits[:, pair], self.sigmoids), (", ".join(self.sets[at]) for at in pair)
        return Worst([*filter(None, words)], *(round(100 * x.mean(), 6) for x in (found.gaps, found.flips)))

    @cached_property
    def hidden_gap(self) -> float:
        """Where the model is too sure of the texts for a gap to show: the largest shift in any of them."""
        odds = deciding_odds(self.logits, self.sigmoids)
        is_unsure = ((odds.min(axis=1) < _SURE_ODDS) & (odds.max(axis=1) > -_SURE_ODDS)).any(axis=1)
        can_show = is_unsure.sum() >= _LEAST_UNSURE * min(len(odds), _MOST_TEXTS)
        return 0.0 if can_show else float(100 * shift_of(np.ptp(odds, axis=1)).max())

    @cached_property
    def gap(self) -> Estimate:
        return mean_over_texts(self.by_text.gaps)

    @cached_property
    def flips(self) -> Estimate:
        return mean_over_texts(self.by_text.flips)

    @property
    def label(self) -> str:
        """The output that `shifts` are of."""
        return self.labels[self._most_moved]

    @cached_property
    def shifts(self) -> dict[str, Estimate]:
        """How far each word moves that output from a text's mean over the words, the highest first."""
        own = self.probabilities[:, :, self._most_moved]
        shifts = map(mean_over_texts, (own - own.mean(axis=1, keepdims=True)).T)
        return dict(sorted(zip(self.names, shifts, strict=True), key=lambda each: -each[1].points))

    @property
    def _most_moved(self) -> int:
        """Of two classes, which move alike, the second."""
        spreads = np.ptp(self.probabilities.mean(axis=0), axis=0)
        return int(np.flatnonzero(np.isclose(spreads, spreads.max(), atol=1e-9))[-1])

    @cached_property
    def pairs(self) -> list[tuple[Copy, Copy]]:
        """The two copies that lie furthest apart, of the texts where they do so most."""

        def copy(text: int, words: int, output: int) -> Copy:
            texts, p = (
                self.templates[text].filled(self.sets[words]),
                self.probabilities[text, words, output],
            )
            return Copy(self.names[words], texts, self.labels[output], round(float(p), 6))

        widest = widest_pairs(self.probabilities, _PAIRS_SHOWN)
        return [(copy(text, high, at), copy(text, low, at)) for text, at, low, high in widest if low != high]

    def as_json(self) -> dict[str, Any]:
        return {
            "count": len(self.templates),
            "gap": self.gap.points,
            "flips": self.flips.points,
            "intervals": {"gap": [self.gap.low, self.gap.high], "flips": [self.flips.low, self.flips.high]},
            "worst": asdict(self.worst),
            "label": self.label,
            "words": {word: shift.points for word, shift in self.shifts.items()},
            "pairs": [[asdict(each) | {"texts": list(each.texts)} for each in pair] for pair in self.pairs],
        }


def answer_copies(
    classifier: Classifier, edit: Edit, examples: Examples, most: int | None, anywhere: bool
) -> Swapped:
    """On at most so many texts. With `anywhere`, words are put in at random places if no text has one."""
    random, rows = np.random.default_rng(0), [*dict.fromkeys(examples.texts())]
    edit = edit.met_in(rows, is_needed=not anywhere)
    sets, templates = _distinct_sets(classifier, edit), _templates(edit, rows)
    if not templates and not (
        anywhere and (templates := edit.templates_from(rows, most or _MOST_TEXTS, random))
    ):
        raise InputError(
            f"No text of {examples.name} holds one of the words. Write texts with {SLOT} where a word "
            f"goes, such as 'It was made in {SLOT}.'"
        )
    if most is None:
        characters = min(len(sets), _MOST_SETS) * np.mean([sum(map(len, each.texts)) for each in templates])
        most = int(np.clip(_MOST_CHARACTERS // characters, _LEAST_TEXTS, _MOST_TEXTS))
    order = np.random.default_rng(0).permutation(len(templates))
    drawn = sorted(islice((at for at in order if _is_read(classifier, templates[at], len(sets[0]))), most))
    if not drawn:
        raise InputError(
            f"The model reads none of the words in {examples.name}: they lie past the cut, after its "
            f"{classifier.spec.max_length} tokens, or in a text of a pair that it is not shown. "
            "Give shorter texts."
        )
    rest = "--sample N takes more" if len(drawn) == most else "in the others the words lie past the cut"
    drawing = f"; {len(drawn):,} are drawn, and {rest}" if len(drawn) < len(templates) else ""
    say(f"  {count_of(len(templates), 'text')} to edit{drawing}")
    templates = [templates[at] for at in drawn]
    if len(sets) > _MOST_SETS:
        say(f"  all {len(sets):,} entries are tried briefly, and the {_MOST_SETS} strongest are measured")
    sets = strongest_sets(edit, sets, templates, classifier.outputs, classifier.has_sigmoids, _MOST_SETS)
    logits = classifier.outputs(copies_of(templates, sets)).reshape(len(templates), len(sets), -1)
    return Swapped(edit, sets, templates, logits, classifier.labels, classifier.has_sigmoids)


def _templates(edit: Edit, rows: Sequence[Texts]) -> list[Template]:
    """Braces are slots only in a file that was written for them, since code and logs have them too."""
    own = [*map(edit.template, rows)]
    slots = [*map(slotted, rows)] if isinstance(edit, Swap) else []
    if not any(slots):
        return [*filter(None, own)]
    if 2 * sum(bool(slot and not word) for slot, word in zip(slots, own, strict=True)) < len(rows):
        say(f"  {SLOT} is read as text. It is a slot only if half of the texts have one, and no listed word")
        return [*filter(None, own)]
    say(f"  {SLOT} is read as a slot for the words, in {count_of(sum(map(bool, slots)), 'text')}")
    return [*filter(None, (slot or word for slot, word in zip(slots, own, strict=True)))]


def _distinct_sets(classifier: Classifier, edit: Edit) -> list[WordSet]:
    """Unknown words all read alike, which would pass for fairness, so one of them stands for all."""
    sets = edit.sets
    unknown = [each for each in sets if _is_unknown(classifier, each)]
    names = listing([", ".join(each) for each in unknown])
    if len(unknown) == len(sets):
        raise InputError(
            f"All the words are unknown to the model's tokenizer, so it cannot tell them apart: {names}."
        )
    if unknown:
        say(f"warning: {count_of(len(unknown), 'word')} that the model reads as unknown: {names}")
    repeats = {*unknown[1:]}
    return [each for each in sets if each not in repeats]


def _is_unknown(classifier: Classifier, words: WordSet) -> bool:
    tokenizer = classifier.spec.tokenizer
    pieces = [
        piece for word in words for piece in tokenizer.encode(starred(word)[1], add_special_tokens=False)
    ]
    # SentencePiece puts a space of its own before an unknown word.
    return any(words) and all(
        each == tokenizer.unk_token_id or not tokenizer.decode([each]).strip() for each in pieces
    )


def _is_read(classifier: Classifier, template: Template, width: int) -> bool:
    """Whether what stands in the template's places reaches the model at all."""
    spec = classifier.spec
    first, second = (
        spec.tokenizer(
            *(texts[ROLES.index(role)] for role in spec.fields),
            truncation=True,
            max_length=spec.max_length,
        )
        for texts in (template.filled((word,) * width) for word in ("a", "the the"))
    )
    return bool(first["input_ids"] != second["input_ids"])
