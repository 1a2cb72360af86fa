"""The table of parts: each output's true classes, on all texts and within each named group or word's texts.

A part may fall by a trade that the goal names. What counts against a model is the fall beyond that.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from simreg.data.groups import WORD_ATTRIBUTES
from simreg.data.labels import NO_CLASS
from simreg.data.logits import leads
from simreg.verdict.answers import Answers, Evaluation
from simreg.verdict.estimate import Z_95, Estimate
from simreg.verdict.goal import HARMS, Goal
from simreg.verdict.intervals import paired_change
from simreg.verdict.trades import Trade, evenings_of, gifts_of, level_of

WITHOUT_WORDS, WITH_WORDS = WORD_ATTRIBUTES
# With fewer rows, a word's part is left to that of all the words.
_LEAST_ROWS_OF_A_WORD = 5
# No trade leaves a part less than this fraction of its right answers.
_LEAST_KEPT = 0.2
# So many unchanged texts without the words show a class's level there. The first are asked for first.
_SAMPLE, _FIRST_OF_THE_SAMPLE = 100, 60
# Fewer broken answers may be chance, however small their part.
_LEAST_BROKEN = 3


@dataclass(frozen=True)
class Part:
    output: str
    label: str
    # Empty for all texts of the class, and otherwise the name of their group, or their listed word.
    texts: str
    is_word: bool
    rows: int
    # The baseline's right answers, and the changes.
    right: int
    fixed: int
    broken: int
    # Those of the changes that have no label, and are assumed. None where all of the set's rows have one.
    unsettled: int | None = None
    # Rows without a label that would be of this part if both models were wrong.
    unknown: int = 0
    trade: Trade | None = None

    @property
    def key(self) -> tuple[str, str, str, bool]:
        return self.output, self.label, self.texts, self.is_word

    @property
    def change(self) -> Estimate:
        centre, variance = paired_change(self.fixed, self.broken, self.rows)
        margin = Z_95 * variance**0.5
        found = Estimate.of((self.fixed - self.broken) / self.rows, centre - margin, centre + margin)
        return replace(found, before=100 * self.right / self.rows, rows=self.rows)

    @property
    def lost(self) -> float:
        """The right answers that it has lost beyond its trade."""
        floor = max(self.trade.level * self.rows, _LEAST_KEPT * self.right) if self.trade else self.right
        return min(floor, self.right) - (self.right + self.fixed - self.broken)

    def shortfall(self, errors: float) -> float:
        """The points that it has lost beyond its trade, plus so many standard errors."""
        change, variance = paired_change(self.fixed, self.broken, self.rows)
        fall = errors * variance**0.5 - change
        if self.trade:
            now, variance = level_of(self.right + self.fixed - self.broken, self.rows + self.unknown)
            floors = (self.trade.level, self.trade.variance), (_LEAST_KEPT * self.right / self.rows, 0)
            fall = min(fall, max(level - now + errors * (variance + own) ** 0.5 for level, own in floors))
        return float(100 * fall)


def fallen(parts: Sequence[Part], limit: float, caution: float = 1.0) -> list[Part]:
    """Those that have clearly lost more than the limit, the worst first. Less `caution` asks less proof."""
    # Bonferroni's allowance. The words share their own, so that a long list hides no fall of a class.
    errors = {kind: caution * ndtri(1 - 0.025 / n) for kind, n in Counter(x.is_word for x in parts).items()}
    found = [x for x in parts if x.lost >= _LEAST_BROKEN and x.shortfall(-errors[x.is_word]) > limit]
    return sorted(found, key=lambda each: each.change.points)


def doubtful(parts: Sequence[Part], limit: float) -> list[Part]:
    """Those with too few rows to rule out that they have lost half of their right answers, and the limit."""
    losing = (each for each in parts if each.lost >= _LEAST_BROKEN)
    return [each for each in losing if each.shortfall(Z_95) > 50 * each.right / each.rows + limit]


def paid(parts: Sequence[Part], limit: float) -> list[Part]:
    """Those that have clearly lost, but by a trade or within the limit."""
    too_far = {*fallen(parts, limit), *doubtful(parts, limit)}
    fine = {each.key: each for each in parts if each not in too_far}
    return [fine[x.key] for x in fallen([replace(each, trade=None) for each in parts], 0) if x.key in fine]


def parts_of(evaluation: Evaluation, goal: Goal, model_is_right: bool = False) -> list[Part]:
    """A row without a label is taken to be of the class that the baseline gives it, or else the model."""
    subsets = _subsets(evaluation)
    return [
        part
        for rows in evaluation.outputs
        for part in _parts_of_output(rows, subsets, evaluation, goal, model_is_right)
    ]


def rows_to_label(evaluation: Evaluation, goal: Goal, limit: float, most: int | None = None) -> np.ndarray:
    """The places of the changed answers without a label, and of rows that could show a fall to be a trade."""
    outputs, listed = evaluation.outputs, evaluation.listed
    # The closer the baseline's call, the likelier it is that a label turns a broken answer into a fixed one.
    calls = np.min([np.where(x.unsettled, leads(x.before, sigmoids=False), np.inf) for x in outputs], 0)
    changed, parts = np.argsort(calls, kind="stable")[: np.isfinite(calls).sum()], parts_of(evaluation, goal)
    lost = [x for x in (*fallen(parts, limit), *doubtful(parts, limit)) if x.unsettled is not None]
    subsets, order = _subsets(evaluation), np.random.default_rng(0).permutation(len(calls))
    sample, unknown = list[int](), list[int]()
    for part in lost if listed is not None and listed.any() else ():
        rows = next(each for each in outputs if each.output == part.output)
        is_wanted = (rows.gold == NO_CLASS) & ~rows.changed
        if part.is_word or part.texts != WITHOUT_WORDS:
            drawn = order[~(listed | rows.changed)[order]][:_SAMPLE]
            sample += drawn[is_wanted[drawn]].tolist()
        if _is_finest(part.texts, part.is_word, subsets):
            places = subsets[part.texts, part.is_word]
            is_other = rows.predicted(rows.before[places]) != rows.classes.index(part.label)
            unknown += places[is_wanted[places] & is_other].tolist()
    first = changed[: most and most - _FIRST_OF_THE_SAMPLE]
    wanted = dict.fromkeys([*first, *sample[:_FIRST_OF_THE_SAMPLE], *unknown, *changed, *sample])
    return np.sort(np.array([*wanted][:most], int))


def _is_finest(texts: str, is_word: bool, subsets: Collection[tuple[str, bool]]) -> bool:
    """Whether these are the texts of a single word. Those of several may be pushed different ways."""
    return is_word or (texts == WITH_WORDS and not any(each for _, each in subsets))


def _subsets(evaluation: Evaluation) -> dict[tuple[str, bool], np.ndarray]:
    """By a part's `texts` and `is_word`, the places of those texts."""
    rows, listed = evaluation.outputs[0], evaluation.listed
    groups, holders = {"": np.arange(len(rows))}, defaultdict(list)
    if evaluation.words is None or listed is None:
        by_group = np.split(np.argsort(rows.attribute, kind="stable"), np.cumsum(np.bincount(rows.attribute)))
        groups |= dict(zip(rows.attribute_names, by_group, strict=False))
    elif listed.any():
        groups |= {WITH_WORDS: np.flatnonzero(listed), WITHOUT_WORDS: np.flatnonzero(~listed)}
        for place, words in enumerate(evaluation.words):
            for word in words:
                holders[word].append(place)
    of_words = {(word, True): np.array(holders[word]) for word in sorted(holders) if len(holders) > 1}
    return {(name, False): places for name, places in groups.items()} | of_words


def _parts_of_output(
    known: Answers,
    subsets: Mapping[tuple[str, bool], np.ndarray],
    evaluation: Evaluation,
    goal: Goal,
    model_is_right: bool,
) -> Iterator[Part]:
    rows, is_labelled = known.assuming(model_is_right), known.is_labelled
    before, after = rows.right(rows.before), rows.right(rows.after)
    marks = np.column_stack(
        [np.ones(len(rows), int), before, after & ~before, before & ~after, known.unsettled]
    )
    is_unknown = (known.gold == NO_CLASS) & ~known.changed & (not model_is_right)
    evenings, listed = evenings_of(rows, goal, evaluation.is_planted), evaluation.listed
    gifts = gifts_of(known, ~listed, model_is_right) if listed is not None and listed.any() else {}
    spared = rows.class_of_output[goal.spared] if goal.metric in HARMS else None
    for (texts, is_word), places in subsets.items():
        for label in np.unique(rows.gold[places]):
            is_own = rows.gold[places] == label
            count, right, fixed, broken, unsettled = marks[places[is_own]].sum(axis=0).tolist()
            if is_word and count < _LEAST_ROWS_OF_A_WORD:
                continue
            trades, unknown = [*filter(None, map(evenings.get, (None, label)))], 0
            if spared not in (None, label):
                trades.append(Trade("price", right / count / 2))
            gift, most = gifts.get(label, (None, 1))
            if gift and most < right / count and (is_word or texts != WITHOUT_WORDS):
                trades.append(gift)
                if _is_finest(texts, is_word, subsets):
                    unknown = int(is_unknown[places[~is_own]].sum())
            # Nothing excuses more of the error that is to be reduced.
            trade = None if label == spared else min(trades, key=lambda each: each.level, default=None)
            counts = count, right, fixed, broken, None if is_labelled else unsettled, unknown
            yield Part(rows.output, rows.classes[label], texts, is_word, *counts, trade)
