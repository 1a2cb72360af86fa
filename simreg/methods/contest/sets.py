"""A run's evaluation sets as the verdict sees them: the rows that choose, and the others, which judge."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np
from scipy.special import softmax

from simreg.data.edits import Edit, Swap, entries_by_row
from simreg.data.examples import Examples
from simreg.data.gold import Gold, distinct_rows, gold_of
from simreg.data.groups import Groups
from simreg.methods.contest.copies import Edited, edited_copies
from simreg.support.settings import development_set
from simreg.training.stages.task import Data
from simreg.verdict.answers import Answers, Evaluation, answers_of
from simreg.verdict.choice import choosing_rows
from simreg.verdict.finding import Finding, measure
from simreg.verdict.gap import Copies
from simreg.verdict.goal import Goal
from simreg.verdict.thresholds import against_drift

# A model's logits for the rows at these places.
Logits = Callable[[Examples, np.ndarray], np.ndarray]
Use = Literal["choosing", "judging", "all"]

_TEMPLATES = {"choosing": 100, "judging": 200}
# Copies do most of the choosing among edits, and changed answers need many rows to bound their cost.
_CHOOSING_FRACTION, _CHOOSING_FRACTION_OF_EDITS = 0.5, 0.25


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
    # Where more labels are known of the development set than it has itself.
    development_gold: Gold | None = None
    # The baseline alone decides these, so they serve every candidate.
    _choosing_copies: list[Edited] = field(default_factory=list)

    @property
    def development(self) -> str:
        return development_set(self.data.evals)

    @cached_property
    def chooses(self) -> np.ndarray:
        """A mask over the development set. Where labels may be added later, they have no say in it."""
        examples = self.data.development
        if not (self.goal.needs_choice or self.goal.is_watched):
            return np.zeros(len(examples), bool)
        if self.goal.metric == "closing":
            strata, fraction = self._words[self.development].astype(bool), _CHOOSING_FRACTION_OF_EDITS
        else:
            groups, fraction = self._groups(self.development), _CHOOSING_FRACTION
            labels = [each.gold_ids for each in self._gold[self.development].values()]
            keys = np.column_stack([*labels, *([groups.attribute] if groups else [])])
            strata = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        # The repeats of a text go where it goes.
        _, firsts, text_of = np.unique(examples.ids, return_index=True, return_inverse=True)
        chosen = np.zeros(len(examples), bool)
        chosen[np.sort(firsts)] = choosing_rows(strata[np.sort(firsts)], fraction)
        return chosen[firsts[text_of]]

    def rows(self, name: str, use: Use) -> np.ndarray:
        """A mask, with each text once."""
        is_split = use != "all" and self.data.evals[name].fingerprint == self.data.development.fingerprint
        return self._distinct[name] & (self.chooses == (use == "choosing") if is_split else True)

    def unchosen(self, name: str) -> np.ndarray:
        """A mask without the rows that choose, and without those that were made from them."""
        examples, forms = self.data.evals[name], self.data.forms.get(self.development)
        if forms and name in forms[:2]:
            return ~self.chooses if forms.sources is None else ~self.chooses[forms.sources]
        is_split = examples.fingerprint == self.data.development.fingerprint
        return ~self.chooses if is_split else np.ones(len(examples), bool)

    def evaluation(self, name: str, use: Use, before: Logits, after: Logits) -> Evaluation:
        rows, words = self.rows(name, use), self._words.get(name)
        answers = partial(self._answers, before=before, after=after)
        found = Evaluation(name, answers(name, rows), words=None if words is None else words[rows])
        forms = self.data.forms.get(name)
        if forms:
            made = rows if forms.sources is None else rows[forms.sources]
            (ordinary,), (hard,) = (answers(each, made) for each in forms[:2])
            found = replace(found, forms=(ordinary, hard), form_names=forms[:2])
        elif name in self.conflicting:
            logits = self.bias_logits.get(name)
            confidence = None if logits is None else softmax(logits[rows], axis=-1).max(axis=-1)
            found = replace(found, conflicting=self.conflicting[name][rows], confidence=confidence)
        return found

    def for_choosing(self, before: Logits, after: Logits) -> Evaluation:
        if not self._choosing_copies:
            self._choosing_copies.extend(self.edited("choosing", before))
        found = self.evaluation(self.development, "choosing", before, after)
        return replace(found, copies=self._answered(self._choosing_copies, before, after))

    def findings(self, before: Logits, after: Logits, by_threshold: bool = False) -> dict[str, Finding]:
        """For each set that the user gave."""
        data, findings = self.data, {}
        for name, examples in data.given_evals.items():
            judged, missing = self.evaluation(name, "judging", before, after), []
            # A row that chose and has no label would only add to those that the user is asked for.
            all_rows = self.evaluation(name, "all", before, after) if judged.is_labelled else None
            if name == self.development:
                judged = replace(
                    judged, copies=self._answered(self.edited("judging", before, after), before, after)
                )
                missing = data.groups(examples).missing(data.groups(data.train)) if data.groups_of else []
            is_seen = not examples.unseen(data.clean_train or data.train).any()
            found = measure(judged, self.goal, by_threshold, all_rows)
            findings[name] = replace(found, is_training_set=is_seen, missing_groups=missing)
        return findings

    def edited(self, use: Use, *models: Logits) -> list[Edited]:
        """`models` are the baseline and, to judge, the repair."""
        own = self.data.edits if self.goal.metric == "closing" else ()
        places = np.flatnonzero(self.chooses == (use == "choosing"))
        if not (len(places) and (own or self.kept_edits)):
            return []
        texts = [*dict.fromkeys(self.data.development.take(places).texts())]
        on_all = [partial(_on_all, each) for each in models]
        return [
            each
            for edit in (*own, *self.kept_edits)
            for each in edited_copies(edit, edit not in own, texts, _TEMPLATES[use], on_all, self.sigmoids)
        ]

    def offsets(self, before: Logits, after: Logits) -> tuple[np.ndarray, np.ndarray]:
        """For the baseline's logits and the model's: those that the goal asks for, or that undo a drift."""
        if self.goal.moves_threshold:
            return self.goal.offsets(self.evaluation(self.development, "choosing", before, after))
        unmoved, places = np.zeros(len(self.labels)), np.flatnonzero(self.chooses)
        only_swaps = self.goal.metric == "closing" and all(isinstance(x, Swap) for x in self.data.edits)
        if not (only_swaps and len(places)):
            return unmoved, unmoved
        # Texts hold the words that push most more often than the others, so levelling them moves the model.
        first, second = (each(self.data.development, places) for each in (before, after))
        return unmoved, against_drift(first, second, self.sigmoids)

    def _answers(self, name: str, rows: np.ndarray, before: Logits, after: Logits) -> list[Answers]:
        examples, places = self.data.evals[name], np.flatnonzero(rows)
        logits = np.zeros((2, len(examples), len(self.labels)), np.float32)
        logits[0, places], logits[1, places] = before(examples, places), after(examples, places)
        return [
            each[places] for each in answers_of(logits[0], logits[1], self._gold[name], self._groups(name))
        ]

    def _answered(self, edited: Sequence[Edited], before: Logits, after: Logits) -> dict[str, Copies]:
        """Of several lists from earlier mends, the one whose gap has grown most."""
        models = partial(_on_all, before), partial(_on_all, after)
        found = [(each.gap, each.answered(*models, self.sigmoids)) for each in edited]
        return dict(sorted(found, key=lambda x: x[0] == "kept_gap" and x[1].change().points))

    def _groups(self, name: str) -> Groups | None:
        return self.data.groups_of(self.data.evals[name]) if self.data.groups_of else None

    @cached_property
    def _gold(self) -> dict[str, Gold]:
        own = {name: gold_of(each, self.labels, self.sigmoids) for name, each in self.data.evals.items()}
        return own | ({self.development: self.development_gold} if self.development_gold else {})

    @cached_property
    def _distinct(self) -> dict[str, np.ndarray]:
        return {
            name: distinct_rows(x, self._gold[name], self._groups(name))
            for name, x in self.data.evals.items()
        }

    @cached_property
    def _words(self) -> dict[str, np.ndarray]:
        edits = self.data.edits
        return {name: entries_by_row(each, edits) for name, each in self.data.evals.items() if edits}


def _on_all(model: Logits, examples: Examples) -> np.ndarray:
    return model(examples, np.arange(len(examples)))
