"""A recipe from start to finish: its checks, its folder, its stages in order, its contest and its verdict."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from simreg.bias.base import with_split
from simreg.data.scoring import Metrics
from simreg.data.sheet import Sheet
from simreg.errors import InputError
from simreg.methods.contest.candidates import Candidate, candidates_of
from simreg.methods.contest.contest import Contest
from simreg.methods.contest.sets import Sets
from simreg.runs.finished import Run
from simreg.runs.folder import RunFolder, own_files, read_run
from simreg.runs.pipeline.cautions import announce
from simreg.runs.pipeline.judging import baseline_offsets, judge, score_stages
from simreg.runs.pipeline.labelling import open_sheet, with_known_labels
from simreg.runs.pipeline.publishing import publish
from simreg.runs.recipes.inputs import describe, fit_to_judge, goal_of, open_task, read_data, tidied
from simreg.runs.recipes.schema import Recipe
from simreg.support.console import say
from simreg.support.plugins import code_digest
from simreg.support.ranks import world
from simreg.support.settings import Precision
from simreg.support.storage import layout
from simreg.support.storage.files import read_json
from simreg.training.ds_config import DeepSpeedConfig, default_precision, has_one_gpu
from simreg.training.monitors import sections_for
from simreg.training.stages.runner import NotTrained, Runner
from simreg.training.stages.stage import Context, Stage
from simreg.training.stages.task import Task
from simreg.training.stages.trained import Trained, fingerprint, key_of, stages_in
from simreg.training.stages.validation import Watched
from simreg.verdict import sentences
from simreg.verdict.goal import Goal
from simreg.verdict.rule import Verdict


@dataclass(frozen=True)
class Pipeline:
    """A recipe that has passed every check that needs no training."""

    recipe: Recipe
    folder: RunFolder
    runner: Runner
    goal: Goal
    # The baseline and the bias model, and then the stages of a single method.
    shared_stages: list[Stage]
    method_stages: list[Stage]
    # Empty where the method's last stage is the main model as it stands.
    candidates: list[Candidate]
    # Where the run can do without labels.
    sheet: Sheet | None
    # What `run.json` holds beside the recipe, such as the digests of the files that it reads.
    record: dict[str, Any]

    @classmethod
    def checked(
        cls, recipe: Recipe, reuse: Sequence[Path] = (), allow_code: bool = False, quiet: bool = False
    ) -> Self:
        """A `quiet` one does not describe its data."""
        world.join()
        folder = RunFolder(Path(recipe.output).expanduser(), allow_code)
        records = [*filter(None, [folder.record]), *map(read_run, reuse)]
        recipe = folder.recipe_to_follow(recipe)
        as_read = read_data(recipe, allow_code)
        data = fit_to_judge(as_read)
        if not quiet:
            describe(data)
        task = open_task(recipe, data, allow_code, dict(records[0]["revisions"]) if records else {})
        goal = goal_of(recipe, task)
        shared, own, candidates = _declare(recipe, task, goal)
        watched = _watched(
            recipe, task, goal, [*shared, *(x for each in candidates for x in each.stages), *own]
        )
        goal = replace(goal, is_watched=watched is not None)
        # That of the run begun here, on any device; or else of one that lends stages; or the device's.
        precision = (
            records[0]["default_precision"]
            if records
            else world.on_first(lambda: default_precision(task.model.width))
        )
        began_alone = records[0]["began_alone"] if records else has_one_gpu()
        deepspeed = _deepspeed_config(recipe, precision, began_alone)
        names = [each.name for each in (*shared, *own)]
        every_name = {*names, *(stage.name for each in candidates for stage in each.stages)} - {"main"}
        files, lenders = own_files(folder.path, every_name), [*map(own_files, reuse)]
        runner = Runner(task, recipe.train, deepspeed, files, lenders, watched=watched)
        for each in candidates:
            runner.check([*shared, *each.stages])

        inputs = {
            key: examples.fingerprint for key, examples in tidied(recipe, as_read).by_recipe_key().items()
        }
        inputs |= {"deepspeed": fingerprint(deepspeed.entries)} | code_digest(
            recipe.bias, *recipe.method.parts
        )
        if recipe.bias and (outside := recipe.bias.outside_inputs(task)) is not None:
            inputs["bias"] = fingerprint(outside)
        inputs |= {
            f"the {name} stage's model or data": key for name, key in runner.check([*shared, *own]).items()
        }
        inputs |= {
            f"the labels of {name}": fingerprint(each.output_labels)
            for name, each in data.evals.items()
            if each.output_labels
        }
        runner.adopted = folder.adopted(recipe, inputs, every_name)
        sheet = open_sheet(folder, recipe, task) if recipe.trains_edits else None
        record = {
            "inputs": inputs,
            "default_precision": precision,
            "began_alone": began_alone,
            "revisions": task.revisions,
            "adopted": runner.adopted,
            "filled": sheet and sheet.digest,
        }
        world.on_first(lambda: folder.check(runner.files, recipe, record, [*names, "main"]))
        return cls(recipe, folder, runner, goal, shared, own, candidates, sheet, record)

    def run(self, overwrite: bool = False, recipe_text: str | None = None) -> Run:
        """`recipe_text` is for a recipe that has no file yet, and is kept in the run's folder."""
        recipe, runner, task = self.recipe, self.runner, self.runner.task
        with world.joined(), self.folder as folder:
            if world.on_first(
                lambda: folder.claim(runner.files, recipe, self.record, overwrite, recipe_text)
            ):
                say(f"{folder.path} has finished already.")
                return Run.open(folder.path)
            context = Context(task, recipe.train, MappingProxyType(runner.trained), self.goal)
            for stage in self.shared_stages:
                runner.run(stage, context)
            context = self._with_split(context)
            sets = Sets(
                task.data,
                task.labels,
                self.goal,
                task.has_sigmoids,
                task.kept_edits,
                context.conflicting,
                context.bias_logits,
            )
            announce(recipe, context, sets, runner.files)
            judging = with_known_labels(sets, self.sheet, recipe, context) if self.sheet else sets
            for stage in self.method_stages:
                runner.run(stage, context)
            choice, tried = self._choose(context, sets) if self.candidates else ({}, [])
            has_verdict = "baseline" in runner.trained and not recipe.is_plain
            verdict = judge(recipe, context, judging, choice, self.sheet) if has_verdict else None
            metrics = score_stages(context, sets, choice, verdict)
            publish(recipe, context, verdict, baseline_offsets(choice))
            world.on_first(lambda: self._finish(context, verdict, metrics, tried))
        return Run.open(folder.path)

    def dry_run(self, overwrite: bool = False) -> Iterator[tuple[Stage, Trained | None]]:
        """Each stage, and the finished one that would be taken for it. It writes nothing."""
        runner, record = self.runner, None if overwrite else self.folder.record
        changes = record and "; ".join(self.folder.changes(record, self.recipe, self.record["inputs"]))
        if changes:
            say(
                f"It takes --overwrite to replace the run in {self.folder.path}, which differs in: {changes}."
            )
        runner.is_dry = True
        context = Context(runner.task, self.recipe.train, MappingProxyType(runner.trained), self.goal)
        for stages in (self.shared_stages, self.method_stages):
            for stage in stages:
                with suppress(NotTrained):
                    if not (stage.assemble and stage.sources):
                        runner.run(stage, context)
                yield stage, runner.trained.get(stage.name)
            if stages is self.shared_stages and all(
                x.name in runner.trained for x in stages if x.name != "baseline"
            ):
                context = self._with_split(context)

    def explain_unused(self, lenders: Iterable[Path]) -> None:
        """Call it after `run` or `dry_run`. It says which of these runs had no stage to give, and why."""
        own = {key_of(each.folder) for each in self.runner.trained.values()}
        for lender in lenders if own or self.runner.is_dry else ():
            if own.isdisjoint(map(key_of, stages_in(own_files(lender)))):
                changes = self.folder.changes(read_run(lender), self.recipe, self.record["inputs"])
                cause = f"It differs in: {'; '.join(changes)}" if changes else "It has no finished stage"
                say(f"Nothing is reused from {lender}. {cause}.")

    def _with_split(self, context: Context) -> Context:
        bias = self.recipe.bias
        return with_split(context, bias) if bias and bias.needs_labels else context

    def _choose(self, context: Context, sets: Sets) -> tuple[dict[str, Any], list[Path]]:
        """Makes the main model, unless it exists. Returns the choice, and the candidates' folders."""
        runner, file = self.runner, self.folder.path / layout.CURVE_FILE
        if world.on_first(file.exists) and (main := runner.finished("main")):
            runner.trained["main"] = main
            return read_json(file), [self.folder.path / layout.CANDIDATES]
        contest = Contest(runner, context, sets, self.candidates)
        assembly, choice = (
            contest.among_candidates() if self.recipe.method.is_contest else contest.among_shares()
        )
        runner.run(Stage("main", assemble=lambda _: assembly), context)
        world.on_first(lambda: runner.files.write_json(file, choice))
        return choice, [each.folder for each in contest.trained]

    def _finish(
        self, context: Context, verdict: Verdict | None, metrics: Metrics, tried: Sequence[Path]
    ) -> None:
        files, evals = self.runner.files, context.task.data.evals
        with files.writing(files.root / layout.PARTS_FILE) as draft:
            parts: Any = {evals[name].fingerprint: rows for name, rows in context.conflicting.items()}
            np.savez_compressed(draft, **parts)
        if verdict:
            files.write_json(files.root / layout.VERDICT_FILE, sentences.to_json(verdict))
        self.folder.finish(files, metrics, [*(each.folder for each in context.trained.values()), *tried])


def _declare(recipe: Recipe, task: Task, goal: Goal) -> tuple[list[Stage], list[Stage], list[Candidate]]:
    shared = recipe.bias.declare(task, recipe.train) if recipe.bias else []
    code = code_digest(recipe.bias)
    if code:
        shared = [replace(each, depends_on=[each.depends_on, code]) for each in shared]
    candidates = candidates_of(recipe.method, task, recipe.train, [each.name for each in shared])
    stages = [stage for each in candidates for stage in each.stages]
    is_chosen = goal.needs_choice or not stages
    builds_on_baseline = any(each.start == "baseline" for each in stages) or (
        recipe.limit is not None and bool(stages)
    )
    if isinstance(recipe.baseline, str):
        shared = [_own_baseline(recipe, recipe.baseline, task, builds_on_baseline), *shared]
    elif recipe.baseline or is_chosen or any("baseline" in each.sources for each in stages):
        shared = [Stage("baseline"), *shared]
    if recipe.method.is_contest:
        return shared, [], candidates
    if is_chosen:
        return (
            shared,
            [*stages[:-1], *(replace(each, name=layout.UNBLENDED) for each in stages[-1:])],
            candidates,
        )
    return shared, stages, []


def _watched(recipe: Recipe, task: Task, goal: Goal, stages: Sequence[Stage]) -> Watched | None:
    """The development rows that are scored during training, if any stage asks for that."""
    plans = [each.declared for each in stages if not each.assemble]
    if not any(recipe.train.overridden(x.train).is_watched and x.held_out is None for x in plans):
        return None
    if recipe.trains_edits:
        raise InputError(
            "train.patience and train.eval_steps need labels, which a swap or an ignore has not."
        )
    chooses = Sets(task.data, task.labels, replace(goal, is_watched=True), task.has_sigmoids).chooses
    if not chooses.any():
        raise InputError(
            f"{task.data.development.name} has one text, and some must choose while others judge."
        )
    return Watched(task, np.flatnonzero(chooses), recipe.metric)


def _own_baseline(recipe: Recipe, name: str, task: Task, is_built_on: bool) -> Stage:
    if recipe.trains_edits:
        return Stage.of_classifier("baseline", task.model)
    spec = task.classifier(name)
    spec.collator(task.data.development)
    if is_built_on and task.spec(name).identity() != task.model.identity():
        part = recipe.method.name if recipe.max_loss is None else "max_loss"
        raise InputError(
            f"{part} builds on the baseline's weights, so the repair must start from them. "
            f"Set model: {name}, or leave `model` out."
        )
    return Stage.of_classifier("baseline", spec)


def _deepspeed_config(recipe: Recipe, precision: Precision, began_alone: bool) -> DeepSpeedConfig:
    deepspeed = DeepSpeedConfig.open(recipe.deepspeed, recipe.precision, precision, began_alone)
    deepspeed = replace(deepspeed, monitors=sections_for(recipe.report_to, deepspeed.monitors))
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
