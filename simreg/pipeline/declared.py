"""The stages of a recipe, in their order. `max_loss` and `subtract` put the main model together."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from simreg.console import say
from simreg.errors import InputError
from simreg.methods.base import Evidence
from simreg.methods.subtract import Subtract
from simreg.pipeline.max_loss import trace_curve
from simreg.pipeline.repairs import Blend, Repair, Subtraction
from simreg.pipeline.scores import conflicting_rows
from simreg.ranks import world
from simreg.recipes.schema import Recipe
from simreg.settings import FREE_KEYS, development_set
from simreg.stages.stage import Assembly, Stage
from simreg.stages.task import Task
from simreg.storage.files import write_json
from simreg.storage.layout import CURVE_FILE, UNBLENDED


def declare_stages(recipe: Recipe, task: Task) -> tuple[list[Stage], list[Stage]]:
    """Those before the bias model splits the training set, and the method's."""
    bias = recipe.bias.declare(task, recipe.train) if recipe.bias else []
    needs = tuple(stage.name for stage in bias if recipe.method.uses_bias)
    keys = recipe.method.model_dump(mode="json", exclude=FREE_KEYS, exclude_defaults=True)
    method = [
        replace(stage, needs=(*needs, *stage.needs), depends_on=[stage.name, keys, stage.depends_on])
        for stage in recipe.method.declare(task, recipe.train)
    ]
    if not method or method[-1].name != "main":
        raise InputError(f"The last stage of the method '{recipe.method.name}' must be called 'main'.")
    if isinstance(recipe.method, Subtract):
        method = [_repair_stage(recipe, ["baseline", "bias"][: 1 + bool(bias)])]
    elif recipe.max_loss is not None:
        method[-1:] = [replace(method[-1], name=UNBLENDED), _repair_stage(recipe, ["baseline", UNBLENDED])]
    has_baseline = bool(recipe.baseline) or any("baseline" in stage.sources for stage in method)
    if isinstance(recipe.baseline, str):
        return [_own_baseline(recipe, recipe.baseline, task, method), *bias], method
    return [Stage("baseline")] * has_baseline + bias, method


def _own_baseline(recipe: Recipe, name: str, task: Task, method: Sequence[Stage]) -> Stage:
    learner = task.classifier(name)
    learner.feed(task.data.development)
    needs_its_weights = any(stage.start == "baseline" or stage.name == UNBLENDED for stage in method)
    if needs_its_weights and task.learner(name).identity() != task.model.identity():
        part = recipe.method.name if recipe.max_loss is None else "max_loss"
        raise InputError(
            f"{part} builds on the baseline's weights, so the repair must start from them. "
            f"Set model: {name}, or leave `model` out."
        )
    return Stage.of_classifier("baseline", learner)


def _repair_stage(recipe: Recipe, needs: Sequence[str]) -> Stage:
    return Stage("main", needs=tuple(needs), assemble=partial(_repair, recipe))


def _repair(recipe: Recipe, evidence: Evidence) -> Assembly:
    stages, share = evidence.stages, 1.0
    repair: Repair
    if isinstance(recipe.method, Subtract):
        repair = Subtraction(evidence.baseline(), stages.trained["bias"], recipe.method.strength)
    else:
        repair = Blend(evidence.baseline(), stages.trained[UNBLENDED])
    if recipe.max_loss is not None:
        conflicting = conflicting_rows(stages.task, evidence.bias_logits)
        development = development_set(recipe.data.eval)
        curve = trace_curve(repair, stages.task, development, conflicting, recipe.max_loss, recipe.metric)
        world.on_first(lambda: write_json(stages.output / CURVE_FILE, curve))
        share = curve["share"]
        say(f"main: {share:.0%} of the repair fits within max_loss: {recipe.max_loss:g}")
    logits = {each.fingerprint: repair.logits(share, each) for each in stages.task.data.evals.values()}
    return Assembly([repair.identity(), share], partial(repair.save, share), logits)
