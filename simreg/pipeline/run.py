"""A recipe from start to finish: its checks, its folder, its stages in order, and its verdict."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from simreg.bias.swaps import SwappedWords
from simreg.console import say
from simreg.errors import InputError
from simreg.methods.evidence import Evidence
from simreg.pipeline.card import write_card
from simreg.pipeline.finished import Run
from simreg.pipeline.format_1 import FormerKeys
from simreg.pipeline.labelled import LabelledCourse
from simreg.pipeline.run_folder import RunFolder, read_run
from simreg.pipeline.swapping import SwapCourse
from simreg.ranks import world
from simreg.recipes.schema import Recipe
from simreg.stages.runner import NotTrained, Runner
from simreg.stages.stage import Stage
from simreg.stages.task import Data
from simreg.stages.trained import Trained, fingerprint, key_of
from simreg.storage.files import write_json
from simreg.storage.layout import VERDICT_FILE
from simreg.training.ds_config import DeepSpeedConfig


@dataclass(frozen=True)
class Pipeline:
    """A recipe that has passed every check that needs no training."""

    recipe: Recipe
    folder: RunFolder
    runner: Runner
    # What differs between a run that learns from labels and one that swaps words.
    course: LabelledCourse | SwapCourse
    stages: list[Stage]
    # Digests of the files that it reads.
    inputs: dict[str, str]

    @classmethod
    def checked(
        cls, recipe: Recipe, reuse: Sequence[Path] = (), allow_code: bool = False, data: Data | None = None
    ) -> Self:
        """`data` spares reading and describing the recipe's files again."""
        world.join()
        folder = RunFolder(Path(recipe.output).expanduser(), allow_code)
        records = [*filter(None, [folder.record]), *map(read_run, reuse)]
        course: LabelledCourse | SwapCourse
        if isinstance(recipe.bias, SwappedWords):
            course = SwapCourse.open(recipe, recipe.bias, allow_code)
        else:
            course = LabelledCourse.open(recipe, folder, allow_code, data)
        folder.settle_precision(records, course.task.model.width)
        deepspeed = _deepspeed_config(recipe, folder)
        inputs = {key: examples.fingerprint for key, examples in course.as_read.by_recipe_key().items()}
        inputs["deepspeed"] = fingerprint(deepspeed.entries)
        if recipe.bias and (outside := recipe.bias.outside_inputs(course.task)) is not None:
            inputs["bias"] = fingerprint(outside)
        recipe = folder.recipe_to_follow(recipe, inputs)
        runner = Runner(course.task, recipe.train, deepspeed, folder.path, reuse)
        if former := next((each for each in records if each["format"] == 1), None):
            runner.former_key = FormerKeys(recipe, runner, former["versions"])
        stages = course.declare(recipe)
        for alternative in stages[-1].alternatives:
            runner.check([*stages[:-1], *alternative])
        inputs |= {f"the {name} stage's model or data": key for name, key in runner.check(stages).items()}
        return cls(recipe, folder, runner, course, stages, inputs)

    def run(self, overwrite: bool = False, recipe_text: str | None = None) -> Run:
        """`recipe_text` is for a recipe that has no file yet, and is kept in the run's folder."""
        recipe, runner = self.recipe, self.runner
        with world.joined(), self.folder as folder:
            if world.on_first(lambda: folder.claim(recipe, self.inputs, overwrite, recipe_text)):
                say(f"{folder.path} has finished already.")
                return Run.open(folder.path)
            evidence = Evidence(runner, goal=self.course.goal)
            for stage in self.stages:
                evidence = runner.advance(stage, evidence)
            run = Run(folder.path, recipe.model_dump(mode="json"), self.inputs, {})
            run = replace(run, metrics=self.course.scores(run, evidence))

            def finish() -> None:
                if "baseline" in run.metrics:
                    verdict = self.course.verdict(run, evidence)
                    write_json(folder.path / VERDICT_FILE, verdict.to_json())
                    write_card(run, verdict)
                folder.finish(run.metrics, [each.folder for each in runner.trained.values()])

            world.on_first(finish)
        return run

    def dry_run(self, overwrite: bool = False) -> Iterator[tuple[Stage, Trained | None]]:
        """Each stage, and the finished one that would be taken for it. It writes nothing."""
        self.folder.is_finished(self.recipe, self.inputs, overwrite=True)
        record = None if overwrite else self.folder.record
        if changes := record and "; ".join(self.folder.changes(record, self.recipe, self.inputs)):
            say(
                f"It takes --overwrite to replace the run in {self.folder.path}, which differs in: {changes}."
            )
        self.runner.is_dry, evidence = True, Evidence(self.runner, goal=self.course.goal)
        for stage in self.stages:
            with suppress(NotTrained):
                if not (stage.assemble and stage.sources):
                    evidence = self.runner.advance(stage, evidence)
            yield stage, self.runner.trained.get(stage.name)

    def explain_unused(self, lenders: Sequence[Path]) -> None:
        """Call it after `run` or `dry_run`. It says which of these runs had no stage to give, and why."""
        own = {key_of(each.folder) for each in self.runner.trained.values()}
        for lender in lenders if own or self.runner.is_dry else ():
            if own.isdisjoint(map(key_of, lender.glob("[!.]*"))):
                changes = self.folder.changes(read_run(lender), self.recipe, self.inputs)
                cause = f"It differs in: {'; '.join(changes)}" if changes else "It has no finished stage"
                say(f"Nothing is reused from {lender}. {cause}.")


def _deepspeed_config(recipe: Recipe, folder: RunFolder) -> DeepSpeedConfig:
    deepspeed = DeepSpeedConfig.open(recipe.deepspeed, recipe.precision, folder.default_precision)
    deepspeed.resolve(recipe.train, world.size())
    if deepspeed.stage == 3 and recipe.method.takes_second_derivative:
        raise InputError(
            "ZeRO-3 cannot take the second derivative that method.target: gradients needs. "
            "Use deepspeed=zero2."
        )
    if deepspeed.precision == "bf16" and world.device().type == "cuda" and not world.gpu_has_bf16():
        say("warning: this GPU only emulates bf16, which is slower than float32. Set precision to fp16.")
    if recipe.precision is None and deepspeed.precision != "fp32":
        say(f"The recipe sets no precision, so training is in {deepspeed.precision}.")
    return deepspeed
