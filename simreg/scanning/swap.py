"""A saved model's answers to edited copies of texts, and what they show."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from simreg.classifier import Classifier
from simreg.console import say
from simreg.data.edits import SLOT, Edit, Template, Texts
from simreg.data.examples import ROLES, Examples
from simreg.data.word_list import WordSet
from simreg.data.wording import count_of, listing
from simreg.errors import InputError
from simreg.verdict.estimate import Estimate
from simreg.verdict.gap import Gaps, mean_over_texts, most_moved_output, widest_pairs, word_shifts

_PAIRS_SHOWN = 5
_MOST_SETS = 200
_LEAST_TEXTS, _MOST_TEXTS, _MOST_CHARACTERS = 10, 100, 500_000


@dataclass(frozen=True)
class Copy:
    """`p` is the probability of the output `label`."""

    word: str
    texts: Texts
    label: str
    p: float


@dataclass(frozen=True, eq=False)
class Swapped:
    edit: Edit
    # Those of its sets of words that were tried.
    sets: Sequence[WordSet]
    templates: Sequence[Template]
    # (templates, sets of words, outputs)
    probabilities: np.ndarray
    labels: Sequence[str]
    sigmoids: bool

    @property
    def names(self) -> list[str]:
        return [", ".join(each) or "(none)" for each in self.sets]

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
        return dict(sorted(zip(self.names, shifts, strict=True), key=lambda each: -each[1].points))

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
            "label": self.label,
            "words": {word: shift.points for word, shift in self.shifts.items()},
            "pairs": [[asdict(each) | {"texts": list(each.texts)} for each in pair] for pair in self.pairs],
        }


def answer_copies(
    classifier: Classifier, edit: Edit, examples: Examples, most: int | None, anywhere: bool
) -> Swapped:
    """On at most so many texts. With `anywhere`, words are put in at random places if no text has one."""
    random, rows = np.random.default_rng(0), [*examples.texts()]
    sets = _distinct_sets(classifier, edit, random)
    templates = [*filter(None, map(edit.template, rows))]
    if not templates and not (
        anywhere and (templates := edit.templates_from(rows, most or _MOST_TEXTS, random))
    ):
        raise InputError(
            f"No text of {examples.name} holds one of the words. Write texts with {SLOT} where a word "
            f"goes, such as 'It was made in {SLOT}.'"
        )
    if most is None:
        characters = len(sets) * np.mean([sum(map(len, each.texts)) for each in templates])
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
    say(
        f"  {count_of(len(templates), 'text')} to edit"
        + f"; {len(drawn):,} are drawn, and {rest}" * (len(drawn) < len(templates))
    )
    templates = [templates[at] for at in drawn]
    copies = Examples.from_rows(
        "the edited copies", [each.filled(words) for each in templates for words in sets]
    )
    probabilities = classifier.probabilities(classifier.outputs(copies)).reshape(
        len(templates), len(sets), -1
    )
    return Swapped(edit, sets, templates, probabilities, classifier.labels, classifier.has_sigmoids)


def _distinct_sets(classifier: Classifier, edit: Edit, random: np.random.Generator) -> list[WordSet]:
    """Unknown words all read alike, which would pass for fairness, so one of them stands for all."""
    sets = list(edit.sets)
    if len(sets) > _MOST_SETS:
        say(f"  {_MOST_SETS} of the {len(sets):,} entries of the list are drawn")
        sets = edit.drawn(_MOST_SETS, random)
    unknown = [each for each in sets if _is_unknown(classifier, each)]
    names = listing([", ".join(each) for each in unknown])
    if len(unknown) == len(sets):
        raise InputError(
            f"All the words are unknown to the model's tokenizer, so it cannot tell them apart: {names}."
        )
    if unknown:
        say(f"warning: {count_of(len(unknown), 'word')} that the model reads as unknown: {names}")
    return [each for each in sets if each not in unknown[1:]]


def _is_unknown(classifier: Classifier, words: WordSet) -> bool:
    tokenizer = classifier.spec.tokenizer
    pieces = [
        piece for word in words for piece in tokenizer.encode(word.strip("*"), add_special_tokens=False)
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
