"""A recipe as the goal of its run, and as the stages that lead there."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from simreg.data.labels import class_key, match_labels
from simreg.errors import InputError, suggest
from simreg.models.threshold import output_bias
from simreg.pipeline.cautions import announce
from simreg.recipes.schema import Recipe
from simreg.stages.evaluation import rows_that_choose
from simreg.stages.stage import Stage
from simreg.stages.task import Task
from simreg.verdict.goal import Goal


def goal_of(recipe: Recipe, task: Task) -> Goal:
    rate = recipe.false_positive_rate
    positive = 1 if rate is None else _positive_output(recipe.positive, rate, task)
    goal = Goal(recipe.metric, recipe.limit, recipe.train.balance != "none", rate, positive)
    if goal.needs_choice and len(task.data.development) < 2:
        raise InputError(
            f"{task.data.development.name} has one row, and some must choose while others judge."
        )
    return goal


def declare_stages(recipe: Recipe, task: Task, goal: Goal, split: Stage) -> list[Stage]:
    """The baseline, the bias model's stages, its `split` of the training rows, and the method's stages."""
    first = recipe.bias.declare(task, recipe.train) if recipe.bias else []
    if recipe.bias:
        first = [*first, replace(split, needs=tuple(stage.name for stage in first))]
    method = recipe.method.keyed(recipe.method.declare(task, recipe.train), [stage.name for stage in first])
    if goal.needs_choice:
        method = recipe.method.with_choice(method)
    if isinstance(recipe.baseline, str):
        first = [_own_baseline(recipe, recipe.baseline, task, method), *first]
    elif recipe.baseline or any("baseline" in stage.sources for stage in method):
        first = [Stage("baseline"), *first]
    if first:
        first[-1] = replace(first[-1], review=partial(announce, recipe))
    return first + method


def _own_baseline(recipe: Recipe, name: str, task: Task, method: Sequence[Stage]) -> Stage:
    learner = task.classifier(name)
    learner.feed(task.data.development)
    is_blended = recipe.limit is not None and (len(method) > 1 or method[0].alternatives)
    needs_its_weights = is_blended or any(stage.start == "baseline" for stage in method)
    if needs_its_weights and task.learner(name).identity() != task.model.identity():
        part = recipe.method.name if recipe.max_loss is None else "max_loss"
        raise InputError(
            f"{part} builds on the baseline's weights, so the repair must start from them. "
            f"Set model: {name}, or leave `model` out."
        )
    return Stage.of_classifier("baseline", learner)


def _positive_output(name: str | None, rate: float, task: Task) -> int:
    if len(task.labels) != 2:
        raise InputError(f"false_positive_rate needs two classes, and the model has {len(task.labels)}.")
    output_bias(task.model)
    examples = task.data.development
    match = match_labels(examples, task.labels)
    outputs = {class_key(match.classes[each]): place for place, each in enumerate(match.class_of_output)}
    outputs |= {class_key(label): place for place, label in enumerate(task.labels)}
    if name is not None and class_key(name) not in outputs:
        raise InputError(f"positive: there is no class '{name}'. {suggest(name, task.labels)}")
    counts = np.bincount(task.gold, minlength=2)
    positive = int(counts[1] <= counts[0]) if name is None else outputs[class_key(name)]
    negatives = (match.gold_ids != match.class_of_output[positive])[rows_that_choose(task.data, task.labels)]
    if negatives.sum() + 1 < 1 / rate:
        raise InputError(
            f"false_positive_rate: {rate:g} is set on half of {examples.name}, and takes {1 / rate:,.0f} "
            f"rows there that are not '{task.labels[positive]}'. It has {negatives.sum():,}."
        )
    return positive
