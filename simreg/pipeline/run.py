"""A recipe from start to finish: baseline, bias model, split, the method's stages, scores, verdict."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from simreg.bias.split import Split, is_lopsided
from simreg.console import say
from simreg.data.source import Holdout
from simreg.errors import InputError
from simreg.methods.base import Evidence
from simreg.pipeline.card import write_card
from simreg.pipeline.declared import declare_stages, goal_of
from simreg.pipeline.finished import Run
from simreg.pipeline.format_1 import FormerKeys
from simreg.pipeline.inputs import describe, open_task, read_data
from simreg.pipeline.run_folder import RunFolder, read_run
from simreg.pipeline.scores import bias_logits_by_set, score_stages
from simreg.plots import plot_confidence, save_figure
from simreg.ranks import world
from simreg.recipes.schema import Recipe
from simreg.stages.runner import NotTrained, Runner
from simreg.stages.stage import Stage
from simreg.stages.task import Data
from simreg.stages.trained import Trained, fingerprint
from simreg.storage.files import replacing, write_json
from simreg.storage.layout import HISTOGRAM_FILE, PARTS_FILE, SPLIT_FILE, VERDICT_FILE
from simreg.training.ds_config import DeepSpeedConfig
from simreg.verdict.goal import Goal


@dataclass(frozen=True)
class Pipeline:
    """A recipe that has passed every check that needs no training."""

    recipe: Recipe
    folder: RunFolder
    runner: Runner
    goal: Goal
    stages: tuple[list[Stage], list[Stage]]
    # Digests of the files that it reads.
    inputs: dict[str, str]

    @classmethod
    def checked(
        cls, recipe: Recipe, reuse: Sequence[Path] = (), allow_code: bool = False, data: Data | None = None
    ) -> Self:
        """`data` spares reading and describing the recipe's files again."""
        world.join()
        folder = RunFolder(Path(recipe.output).expanduser(), allow_code)
        records = [folder.record, *map(read_run, reuse)]
        if data is None:
            describe(data := read_data(recipe, folder.trained_on(recipe)))
        deepspeed = DeepSpeedConfig.open(recipe.deepspeed, recipe.precision, folder.default_precision)
        deepspeed.resolve(recipe.train, world.size())
        if deepspeed.stage == 3 and recipe.method.takes_second_derivative:
            raise InputError(
                "ZeRO-3 cannot take the second derivative that method.target: gradients needs. "
                "Use deepspeed=zero2."
            )
        if deepspeed.precision == "bf16" and world.device().type == "cuda" and not world.gpu_has_bf16():
            say("warning: this GPU only emulates bf16, which is slower than float32. Set precision to fp16.")
        task = open_task(recipe, data, allow_code)
        inputs = {key: examples.fingerprint for key, examples in data.by_recipe_key().items()}
        inputs["deepspeed"] = fingerprint(deepspeed.entries)
        if recipe.bias and (outside := recipe.bias.outside_inputs(task)) is not None:
            inputs["bias"] = fingerprint(outside)
        recipe = folder.recipe_to_follow(recipe, inputs)
        runner = Runner(task, recipe.train, deepspeed, folder.path, reuse)
        if former := next((each for each in records if each and each["format"] == 1), None):
            runner.former_key = FormerKeys(recipe, runner, former["versions"])
        first, later = declare_stages(recipe, task, goal := goal_of(recipe, task))
        for stages in later[-1].alternatives:
            runner.check([*first, *stages])
        inputs |= {
            f"the {name} stage's model or data": key for name, key in runner.check(first + later).items()
        }
        return cls(recipe, folder, runner, goal, (first, later), inputs)

    def run(self, overwrite: bool = False, recipe_text: str | None = None) -> Run:
        """`recipe_text` is for a recipe that has no file yet, and is kept in the run's folder."""
        recipe, runner, (first, later) = self.recipe, self.runner, self.stages
        with world.joined(), self.folder as folder:
            if world.on_first(lambda: folder.claim(recipe, self.inputs, overwrite, recipe_text)):
                say(f"{folder.path} has finished already.")
                return Run.open(folder.path)
            for stage in first:
                runner.run(stage)
            evidence = _gather_evidence(self)
            _announce_split(evidence)
            _warn_of_unfair_baseline(recipe, evidence)
            for stage in later:
                runner.run(stage, evidence)
            run = Run(folder.path, recipe.model_dump(mode="json"), self.inputs, {})
            conflicting = evidence.conflicting
            run = replace(run, metrics=(metrics := score_stages(runner, conflicting, run.baseline_offsets)))

            def finish() -> None:
                with replacing(folder.path / PARTS_FILE) as file:
                    parts: Any = {runner.task.data.evals[k].fingerprint: v for k, v in conflicting.items()}
                    np.savez_compressed(file.buffer, **parts)
                if "baseline" in metrics:
                    verdict = run.judge(runner.task.data, conflicting, self.goal, evidence.warnings)
                    write_json(folder.path / VERDICT_FILE, verdict.to_json())
                    write_card(run, verdict)
                folder.finish(metrics, [each.folder for each in runner.trained.values()])

            world.on_first(finish)
        return run

    def dry_run(self, overwrite: bool = False) -> Iterator[tuple[Stage, Trained | None]]:
        """Each stage, and the finished one that would be taken for it. It writes nothing."""
        self.folder.is_finished(self.recipe, self.inputs, overwrite)
        runner, (first, later) = self.runner, self.stages
        runner.is_dry, evidence = True, Evidence(runner)
        for stage in (*first, *later):
            if stage is later[0]:
                with suppress(NotTrained):
                    evidence = _gather_evidence(self)
            is_known = stage not in later or evidence.known_split or not self.recipe.method.uses_bias
            with suppress(NotTrained):
                if is_known and not (stage.assemble and stage.sources):
                    runner.run(stage, evidence)
            yield stage, runner.trained.get(stage.name)


def _gather_evidence(pipeline: Pipeline) -> Evidence:
    bias, runner = pipeline.recipe.bias, pipeline.runner
    if bias is None:
        return Evidence(runner, goal=pipeline.goal)
    if any(stage.name not in ("baseline", *runner.trained) for stage in pipeline.stages[0]):
        raise NotTrained
    task, model = runner.task, bias.fit(runner)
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
    allow_for_prior = bias.is_named or (is_lopsided(task.gold) and pipeline.folder.format > 1)
    split = Split.at(probabilities, task.gold, bias.threshold, allow_for_prior)
    logits = {name: split.without_prior(each) for name, each in bias_logits_by_set(runner, bias).items()}
    return Evidence(runner, bias, model, split, logits, pipeline.goal)


def _warn_of_unfair_baseline(recipe: Recipe, evidence: Evidence) -> None:
    if isinstance(recipe.baseline, str):
        if any(isinstance(source, Holdout) for source in recipe.data.eval.values()):
            evidence.warn(
                f"if {recipe.baseline} was trained on this file, it has seen the held-out rows, and its "
                "score is too high. Put rows that it has not seen under data.eval."
            )
        if recipe.train.balance != "none":
            evidence.warn(
                "train.balance does not apply to your own baseline, so some of the difference may be balance "
                "alone. Compare with method=none to see what the method adds."
            )
    balancers = [each.name for each in recipe.method.parts if each.balances_classes]
    if (
        balancers
        and recipe.train.balance == "none"
        and is_lopsided(evidence.stages.task.gold)
        and not recipe.limit
    ):
        evidence.warn(
            f"{balancers[0]} balances the classes and the baseline does not, so some of the difference is "
            "that alone. Set train.balance: classes to see what the method adds."
        )


def _announce_split(evidence: Evidence) -> None:
    runner, task, split, model = (
        evidence.stages,
        evidence.stages.task,
        evidence.known_split,
        evidence.bias_model,
    )
    if split is None:
        return
    summary = split.summary(task.labels)
    world.on_first(lambda: write_json(runner.output / SPLIT_FILE, summary))
    world.on_first(lambda: save_figure(plot_confidence(summary), runner.output / HISTOGRAM_FILE))
    shares = ", ".join(f"{label} {share:.0%}" for label, share in summary["biased_share"].items())
    counts = f"{summary['biased']:,} of {summary['count']:,}"
    say(f"split: {counts} rows are biased at {split.threshold:.3g} ({shares})")
    if task.data.clean_train is None and not split.biased.all():
        for index in split.starved_classes():
            say(
                f"warning: the unbiased part has almost no '{task.labels[index]}' rows. Raise bias.threshold."
            )
    baseline = runner.trained.get("baseline")
    if model and baseline and model.key == baseline.key and not task.data.counterparts:
        evidence.warn(
            "the bias model is the baseline itself, so any other model will seem to gain on the "
            "bias-conflicting rows. Weaken it with bias.model or bias.train."
        )
