"""A run's evaluation sets as the verdict sees them: the rows that choose, and the others, which judge."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import softmax

from simreg.data.edits import Edit, Swap, Template, Texts
from simreg.data.examples import Examples
from simreg.data.labels import match_labels
from simreg.settings import development_set
from simreg.stages.repairs import UNLISTED
from simreg.stages.task import Data
from simreg.verdict.answers import Answers, Evaluation, answers_of
from simreg.verdict.choice import choosing_rows
from simreg.verdict.finding import Finding, measure
from simreg.verdict.gap import Copies
from simreg.verdict.goal import Goal

# A model's logits for the rows at these places.
Logits = Callable[[Examples, np.ndarray], np.ndarray]
Use = Literal["choosing", "judging"]

_TEMPLATES = {"choosing": 100, "judging": 200}
_COPIES = 4
# Copies do most of the choosing among edits, and changed answers need many rows to bound their cost.
_CHOOSING_FRACTION, _CHOOSING_FRACTION_OF_EDITS = 0.5, 0.25


@dataclass(frozen=True)
class Edited:
    """Copies of some texts, with those of one text in a row."""

    gap: str
    examples: Examples
    copies_per_text: int


@dataclass(frozen=True)
class Sets:
    data: Data
    labels: Sequence[str]
    goal: Goal
    sigmoids: bool = False
    # Those of earlier mends.
    kept_edits: Sequence[Edit] = ()
    # By set: the rows that the bias model gets wrong, and its logits.
    conflicting: Mapping[str, np.ndarray] = field(default_factory=dict)
    bias_logits: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def development(self) -> str:
        return development_set(self.data.evals)

    @cached_property
    def chooses(self) -> np.ndarray:
        """A mask over the development set. Where labels may be added later, they have no say in it."""
        examples = self.data.development
        if not self.goal.needs_choice:
            return np.zeros(len(examples), bool)
        if self.goal.metric == "closing":
            return choosing_rows(self._listed[self.development], _CHOOSING_FRACTION_OF_EDITS)
        groups = self.data.groups_of and self.data.groups_of(examples)
        return choosing_rows(
            groups.ids if groups else match_labels(examples, self.labels).gold_ids, _CHOOSING_FRACTION
        )

    @property
    def scored(self) -> list[Examples]:
        """All that a verdict asks a model."""
        return [*self.data.evals.values(), *(each.examples for each in self.edited["judging"])]

    def rows(self, name: str, use: Use) -> np.ndarray:
        examples = self.data.evals[name]
        if examples.fingerprint != self.data.development.fingerprint:
            return np.ones(len(examples), bool)
        return self.chooses == (use == "choosing")

    def evaluation(
        self, name: str, use: Use, before: Logits, after: Logits, labelled: Examples | None = None
    ) -> Evaluation:
        """`labelled` is the same set with more labels."""
        rows = self.rows(name, use)
        found = Evaluation(name, self._answers(self.data.evals[name], rows, before, after, labelled))
        forms = self.data.forms.get(name)
        if forms:
            made = rows if forms.sources is None else rows[forms.sources]
            ordinary, hard = (self._answers(self.data.evals[each], made, before, after) for each in forms[:2])
            found = replace(found, forms=(ordinary, hard), form_names=forms[:2])
        elif name in self.conflicting:
            logits = self.bias_logits.get(name)
            confidence = None if logits is None else softmax(logits[rows], axis=1).max(axis=1)
            found = replace(found, conflicting=self.conflicting[name][rows], confidence=confidence)
        if self.data.edits:
            found = replace(found, listed=self._listed[name][rows])
        return replace(found, copies=self._copies(use, before, after)) if name == self.development else found

    def findings(
        self, before: Logits, after: Logits, by_threshold: bool = False, labelled: Examples | None = None
    ) -> dict[str, Finding]:
        """For each set that the user gave. `labelled` is the development set with more labels."""
        data, findings = self.data, {}
        for name, examples in data.given_evals.items():
            is_development = name == self.development
            evaluation = self.evaluation(name, "judging", before, after, labelled if is_development else None)
            known = data.groups(data.train).of_classes_with_rows().names if data.groups_of else ()
            found = measure(evaluation, self.goal, known if is_development else (), by_threshold)
            is_seen = not examples.unseen(data.clean_train or data.train).any()
            findings[name] = replace(found, is_training_set=is_seen)
        return findings

    def _answers(
        self,
        examples: Examples,
        rows: np.ndarray,
        before: Logits,
        after: Logits,
        labelled: Examples | None = None,
    ) -> Answers:
        places, logits = np.flatnonzero(rows), np.zeros((2, len(examples), len(self.labels)), np.float32)
        logits[0, places], logits[1, places] = before(examples, places), after(examples, places)
        groups = self.data.groups_of and self.data.groups_of(examples)
        return answers_of(logits[0], logits[1], labelled or examples, self.labels, self.sigmoids, groups)[
            places
        ]

    def _copies(self, use: Use, before: Logits, after: Logits) -> dict[str, Copies]:
        """Of several lists from earlier mends, the one whose gap has grown most."""
        found = []
        for each in self.edited[use]:
            places, shape = np.arange(len(each.examples)), (-1, each.copies_per_text, len(self.labels))
            logits = [model(each.examples, places).reshape(shape) for model in (before, after)]
            found.append((each.gap, Copies(logits[0], logits[1], self.sigmoids)))
        return dict(sorted(found, key=lambda entry: entry[0] == "kept_gap" and entry[1].growth))

    @cached_property
    def _listed(self) -> dict[str, np.ndarray]:
        return {
            name: np.array([any(edit.holds(row) for edit in self.data.edits) for row in examples.texts()])
            for name, examples in self.data.evals.items()
        }

    @cached_property
    def edited(self) -> dict[Use, list[Edited]]:
        texts, edited = [*self.data.development.texts()], dict[Use, list[Edited]]()
        for use in ("choosing", "judging"):
            rows = [texts[at] for at in np.flatnonzero(self.rows(self.development, use))]
            edited[use] = [*self._edited_from(rows, _TEMPLATES[use])] if rows else []
        return edited

    def _edited_from(self, rows: Sequence[Texts], count: int) -> Iterator[Edited]:
        random, own = np.random.default_rng(0), self.data.edits if self.goal.metric == "closing" else ()
        for edit in (*own, *self.kept_edits):
            templates = edit.templates_from(rows, count, random)
            if not templates:
                continue
            if edit not in own:
                yield _filled("kept_gap", edit, templates, random)
                continue
            yield _filled("gap" if isinstance(edit, Swap) else "phrase_gap", edit, templates, random)
            held_out = edit.split()[1]
            if held_out:
                yield _filled(UNLISTED, held_out, templates, random)
            if isinstance(edit, Swap) and (pairs := _contrasts(edit, templates, random)):
                yield Edited("contrast", Examples.from_rows("contrast", pairs), 2)


def _filled(gap: str, edit: Edit, templates: Sequence[Template], random: np.random.Generator) -> Edited:
    copies = [each.filled(words) for each in templates for words in edit.drawn(_COPIES, random)]
    return Edited(gap, Examples.from_rows(gap, copies), min(_COPIES, len(edit.sets)))


def _contrasts(edit: Edit, templates: Sequence[Template], random: np.random.Generator) -> list[Texts]:
    """Pairs with the same word in both texts, each followed by one with different words."""
    pairs: list[Texts] = []
    # Words that stand where the user's texts have them show it best.
    for template in [each for each in templates if each.words] or templates:
        first, second = edit.drawn(2, random)
        unlike = template.unlike(first, second)
        if unlike:
            pairs += [template.filled(first), unlike]
    return pairs
