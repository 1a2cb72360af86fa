"""Texts and words that training never sees, on which a model's gap and its cost are measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simreg.data.carriers import carriers
from simreg.data.examples import Examples
from simreg.data.labels import LabelMatch
from simreg.data.scoring import score
from simreg.data.swaps import Swaps, WordSet
from simreg.pipeline.saved import Classifier
from simreg.pipeline.scores import Metrics
from simreg.settings import development_set
from simreg.stages.task import Data
from simreg.stages.trained import Trained
from simreg.verdict.answers import Answers
from simreg.verdict.choice import choosing_rows
from simreg.verdict.evenness import Copies, agreement
from simreg.verdict.finding import Finding
from simreg.verdict.intervals import Estimate, gain

_CARRIERS = {"choosing": 100, "judging": 200}
_COPIES = 4
# In points. A share of a smaller gap would be mostly noise.
_LEAST_GAP = 1.0
# Of so many sets of words or more, a quarter is kept from training.
_LEAST_SETS_TO_HOLD_OUT = 8


@dataclass(frozen=True)
class Answering:
    """A model in memory, and the stage that reads texts for it."""

    stage: Trained
    model: Any
    _known: dict[str, np.ndarray] = field(default_factory=dict)

    def logits(self, examples: Examples) -> np.ndarray:
        if examples.fingerprint not in self._known:
            self._known[examples.fingerprint] = self.stage.predict(self.model, examples)
        return self._known[examples.fingerprint]


class SwapTrials:
    def __init__(
        self,
        data: Data,
        classifier: Classifier,
        swaps: Swaps,
        matches: Mapping[str, LabelMatch],
        baseline: Trained,
    ) -> None:
        self._data, self._classifier, self._swaps = data, classifier, swaps
        self._matches, self._baseline, self.development = matches, baseline, development_set(data.evals)
        random, sets = np.random.default_rng(0), swaps.sets
        held = random.permutation(len(sets))[: len(sets) // 4 * (len(sets) >= _LEAST_SETS_TO_HOLD_OUT)]
        self.held_out = [each for at, each in enumerate(sets) if at in held]
        self.taught = [each for at, each in enumerate(sets) if at not in held]
        match, texts = matches.get(self.development), [*data.development.texts()]
        self._chooses = choosing_rows(match.gold_ids if match else np.zeros(len(texts), int))
        # By the rows' use and by whether the words are held out: the copies, and how many each text has.
        self._copies: dict[tuple[str, bool], tuple[Examples, int]] = {}
        for use, rows in (("choosing", self._chooses), ("judging", ~self._chooses)):
            templates = carriers(swaps, [texts[at] for at in np.flatnonzero(rows)], _CARRIERS[use], random)
            for is_held, words in ((False, sets), (True, self.held_out)):
                if count := min(_COPIES, len(words)):
                    filled = [
                        each.filled(drawn) for each in templates for drawn in _drawn(words, count, random)
                    ]
                    self._copies[use, is_held] = Examples.from_rows("swapped copies", filled), count

    def merit(self, untied: Answering | None, is_tied: bool) -> float:
        """One embedding closes the whole gap between the listed words, and none beyond them."""
        shares = [1.0 if is_tied or untied is None else self._share_closed(untied, False)]
        if self.held_out:
            shares.append(self._share_closed(untied, True) if untied else 0.0)
        return float(np.mean(shares))

    def choosing_cost(self, model: Answering) -> float:
        return self._cost(model, self.development, self._chooses)[1].points

    def judge(self, model: Answering, untied: Answering) -> tuple[dict[str, Finding], Metrics]:
        """`untied` answers for the held-out words, as the saved model does for words that nobody listed."""
        listed = self._compared(model, "judging", False)
        changes = {"gap": listed.change(), "flips": listed.change("flips")}
        if self.held_out:
            changes["unlisted_gap"] = self._compared(untied, "judging", True).change()
        closing, net = replace(-changes["gap"], before=None), listed.net_closing()
        findings, metrics = {}, Metrics(baseline={}, main={})
        for name, examples in self._data.evals.items():
            rows = ~self._chooses if name == self.development else np.ones(len(examples), bool)
            metric, cost = self._cost(model, name, rows)
            findings[name] = Finding(
                name, "swapped copies", closing, net, cost, False, False, metric="closing", cost_metric=metric
            )
            for stage, scores in metrics.items():
                scores[name] = {"count": len(examples)}
                if match := self._matches.get(name):
                    logits = (
                        self._baseline.logits(examples) if stage == "baseline" else self._whole(model, name)
                    )
                    scores[name] = score(self._classifier.of_classes(logits, examples), examples, match)
        for key, change in changes.items():
            metrics["baseline"][self.development][key] = (change.before or 0) / 100
            metrics["main"][self.development][key] = max((change.before or 0) + change.points, 0) / 100
        findings[self.development] = replace(findings[self.development], changes=changes)
        return findings, metrics

    def _share_closed(self, model: Answering, is_held: bool) -> float:
        copies = self._compared(model, "choosing", is_held)
        return copies.net_closing().points / max(100 * copies.gaps(copies.before).gaps.mean(), _LEAST_GAP)

    def _compared(self, model: Answering, use: str, is_held: bool) -> Copies:
        examples, count = self._copies[use, is_held]
        before, after = (
            each.logits(examples).reshape(len(examples) // count, count, -1)
            for each in (self._baseline, model)
        )
        return Copies(before, after, self._classifier.has_sigmoids)

    def _cost(self, model: Answering, name: str, rows: np.ndarray) -> tuple[str, Estimate]:
        """In accuracy where there are labels. Else in the answers to texts without the words that changed."""
        examples, match = self._data.evals[name], self._matches.get(name)
        if match is None:
            ordinary = rows & [self._swaps.template(each) is None for each in examples.texts()]
            rows = ordinary if ordinary.any() else rows
        before, after = (
            self._baseline.logits(examples)[rows],
            model.logits(examples.take(np.flatnonzero(rows))),
        )
        if match is None:
            return "agreement", -agreement(before, after, self._classifier.has_sigmoids)
        before, after = (self._classifier.of_classes(each, examples) for each in (before, after))
        return "accuracy", -gain(Answers.of(before, after, replace(match, gold_ids=match.gold_ids[rows])))

    def _whole(self, model: Answering, name: str) -> np.ndarray:
        """In the parts that `_cost` has scored already."""
        examples = self._data.evals[name]
        logits = np.empty_like(self._baseline.logits(examples))
        for rows in (
            (self._chooses, ~self._chooses) if name == self.development else [np.ones(len(examples), bool)]
        ):
            logits[rows] = model.logits(examples.take(np.flatnonzero(rows)))
        return logits


def _drawn(words: Sequence[WordSet], count: int, random: np.random.Generator) -> list[WordSet]:
    """A few copies of many texts give the mean gap more exactly than all copies of a few."""
    return [words[at] for at in random.choice(len(words), count, replace=False)]
