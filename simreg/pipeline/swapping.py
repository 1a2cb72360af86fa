"""The course of a run that takes out words which must not matter. It needs no labels."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from simreg.bias.swaps import SwappedWords
from simreg.data.examples import Examples
from simreg.data.reader import read_and_describe
from simreg.data.source import Holdout
from simreg.data.swaps import Swaps
from simreg.data.words import text_hashes
from simreg.errors import InputError
from simreg.methods.evidence import Evidence
from simreg.pipeline.finished import Run
from simreg.pipeline.saved import Classifier, open_classifier, read_labelled
from simreg.pipeline.scores import Metrics
from simreg.pipeline.swap_contest import Outcome, SwapContest
from simreg.recipes.schema import Recipe
from simreg.stages.stage import Assembly, Stage
from simreg.stages.task import Data, Task
from simreg.verdict.goal import Goal
from simreg.verdict.rule import Verdict

_MOST_HELD_OUT = 2000
_LEAST_TEXTS = 4


@dataclass
class SwapCourse:
    as_read: Data
    task: Task
    classifier: Classifier
    swaps: Swaps
    goal: Goal
    _outcome: Outcome = field(init=False)

    @classmethod
    def open(cls, recipe: Recipe, bias: SwappedWords, allow_code: bool) -> Self:
        assert isinstance(recipe.baseline, str)
        swaps, sources = Swaps.read(bias.words), recipe.data.eval
        texts = read_and_describe(recipe.data.train, default_split="train", need_labels=False)
        classifier = open_classifier(recipe.baseline, texts, recipe.data.train.labels, allow_code)
        if classifier.bias:
            raise InputError(f"{recipe.baseline} holds two models, and only one can be mended.")
        evals = {}
        for name, source in sources.items():
            if isinstance(source, Holdout):
                texts, evals[name] = _held_out(texts, source, name)
            else:
                evals[name] = read_labelled(recipe.baseline, source, allow_code, need_labels=False)
            if len(set(evals[name].texts())) < _LEAST_TEXTS:
                raise InputError(
                    f"{evals[name].name} has too few texts to choose a model by, and to judge it."
                )
            classifier.learner.feed(evals[name])
        data = Data(texts, evals)
        task = Task(replace(data, train=data.unscored(texts)), classifier.learner, None)
        return cls(data, task, classifier, swaps, Goal("gap", recipe.limit))

    def declare(self, recipe: Recipe) -> list[Stage]:
        # Labels that do not fit the model are refused here, before any training.
        matches = {
            name: self.classifier.match(each)
            for name, each in self.task.data.evals.items()
            if each.label_names
        }

        def assemble(evidence: Evidence) -> Assembly:
            contest = SwapContest(evidence, self.classifier, self.swaps, matches)
            self._outcome, assembly = contest.run(recipe.method.name)
            return assembly

        main = Stage("main", needs=("baseline",), assemble=assemble)
        return [Stage.of_classifier("baseline", self.task.model), main]

    def scores(self, run: Run, evidence: Evidence) -> Metrics:
        return self._outcome.metrics

    def verdict(self, run: Run, evidence: Evidence) -> Verdict:
        return replace(self._outcome.verdict, method=run.recipe["method"], warnings=evidence.warnings)


def _held_out(texts: Examples, holdout: Holdout, name: str) -> tuple[Examples, Examples]:
    """Without their labels, which the model may have learnt by heart, or which may be of another task."""
    hashes = text_hashes(map(" ".join, texts.texts()), holdout.seed)
    distinct = np.unique(hashes)
    is_held = np.isin(hashes, distinct[: min(round(holdout.holdout * len(distinct)), _MOST_HELD_OUT)])
    if not 0 < is_held.sum() < len(texts):
        raise InputError(f"{texts.name} has too few texts to hold some out. Give others with --eval.")
    held = texts.take(np.flatnonzero(is_held), f"{texts.name} (held out as {name})", label_names=())
    return texts.take(np.flatnonzero(~is_held)), held
