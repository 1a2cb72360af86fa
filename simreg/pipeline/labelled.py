"""The course of a run that learns from labels: a bias model, its split of the rows, and the method."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from simreg.bias.split import Split
from simreg.data.labels import is_lopsided
from simreg.errors import InputError
from simreg.methods.evidence import Evidence
from simreg.pipeline.declared import declare_stages, goal_of
from simreg.pipeline.finished import Run
from simreg.pipeline.inputs import describe, open_task, read_data
from simreg.pipeline.run_folder import RunFolder
from simreg.pipeline.scores import Metrics, bias_logits_by_set, score_stages
from simreg.ranks import world
from simreg.recipes.schema import Recipe
from simreg.stages.stage import Stage
from simreg.stages.task import Data, Task
from simreg.storage.files import replacing
from simreg.storage.layout import PARTS_FILE
from simreg.verdict.goal import Goal
from simreg.verdict.rule import Verdict


@dataclass(frozen=True)
class LabelledCourse:
    recipe: Recipe
    folder: RunFolder
    # Before any token is planted.
    as_read: Data
    task: Task
    goal: Goal

    @classmethod
    def open(cls, recipe: Recipe, folder: RunFolder, allow_code: bool, data: Data | None) -> Self:
        if data is None:
            describe(data := read_data(recipe, folder.trained_on(recipe)))
        task = open_task(recipe, data, allow_code)
        return cls(recipe, folder, data, task, goal_of(recipe, task))

    def declare(self, recipe: Recipe) -> list[Stage]:
        # No plug-in's stage can have this name, which is no plain word.
        return declare_stages(recipe, self.task, self.goal, Stage("bias/split", derive=self._with_split))

    def scores(self, run: Run, evidence: Evidence) -> Metrics:
        def keep_conflicting() -> None:
            parts: Any = {self.task.data.evals[k].fingerprint: v for k, v in evidence.conflicting.items()}
            with replacing(run.folder / PARTS_FILE) as file:
                np.savez_compressed(file.buffer, **parts)

        world.on_first(keep_conflicting)
        return score_stages(evidence.stages, evidence.conflicting, run.baseline_offsets)

    def verdict(self, run: Run, evidence: Evidence) -> Verdict:
        return run.judge(self.task.data, evidence.conflicting, self.goal, evidence.warnings)

    def _with_split(self, evidence: Evidence) -> Evidence:
        runner, bias = evidence.stages, self.recipe.bias
        assert bias is not None
        task, model = self.task, bias.fit(runner)
        probabilities = np.asarray(bias.probabilities(runner, model), dtype=np.float64)
        shape = (len(task.data.train), len(task.labels))
        if (
            probabilities.shape != shape
            or not (probabilities >= 0).all()
            or not np.allclose(probabilities.sum(1), 1, atol=1e-3)
        ):
            raise InputError(
                f"The bias kind '{bias.kind}' must give {shape} probabilities, each row summing to 1."
            )
        # A run that began in format 1 keeps its split.
        allow_for_prior = bias.is_named or (is_lopsided(task.gold) and self.folder.format > 1)
        split = Split.at(probabilities, task.gold, bias.threshold, allow_for_prior)
        logits = {name: split.without_prior(each) for name, each in bias_logits_by_set(runner, bias).items()}
        return replace(evidence, bias_model=model, found=split, bias_logits=logits, bias=bias)
