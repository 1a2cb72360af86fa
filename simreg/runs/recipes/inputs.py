"""Everything that a recipe names, read once and checked before any training."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from simreg.bias.named import Column
from simreg.data.cells import tidy
from simreg.data.examples import Examples
from simreg.data.gold import gold_of
from simreg.data.groups import column_names
from simreg.data.holdout import hold_out_texts, read_sets
from simreg.data.labels import match_labels, positive_output
from simreg.data.reader import read_examples
from simreg.data.source import Holdout
from simreg.errors import InputError
from simreg.methods.contest.sets import Sets
from simreg.models.classifier import is_two_models, read_labelled
from simreg.models.last_layer import output_bias
from simreg.runs.recipes.schema import Recipe
from simreg.support.console import say
from simreg.support.settings import development_set
from simreg.training.stages.task import Data, Task
from simreg.verdict.goal import Goal

_LEAST_TEXTS = 4


def read_data(recipe: Recipe, allow_code: bool = False) -> Data:
    if recipe.trains_edits:
        data = _read_texts(recipe, allow_code)
    else:
        keep = column_names(recipe.bias.column) if isinstance(recipe.bias, Column) else []
        # A model that was trained elsewhere is shown each text as it will meet it.
        as_written = isinstance(recipe.baseline, str)
        data = Data(*read_sets(recipe.data.train, recipe.data.eval, keep=keep, as_written=as_written))
        # Its own classes count for such a model, and `open_task` checks those.
        for examples in () if as_written or data.train.outputs else data.evals.values():
            match_labels(examples, data.train.label_names, owner="the training set")
    for examples in data.evals.values():
        if len(examples.fields) != len(data.train.fields):
            raise InputError(
                f"{data.train.name} has {len(data.train.fields)} text columns and {examples.name} has "
                f"{len(examples.fields)}. Name them with `columns: {{first: A, second: B}}`."
            )
    return data


def tidied(recipe: Recipe, data: Data) -> Data:
    """Without outer spaces, which do not make it other data."""
    if recipe.trains_edits or not isinstance(recipe.baseline, str):
        return data
    evals = {name: x.with_texts(tuple(map(tidy, row)) for row in x.texts()) for name, x in data.evals.items()}
    return replace(data, evals=evals)


def fit_to_judge(data: Data, unseen: Callable[[Examples, Examples], np.ndarray] = Examples.unseen) -> Data:
    """No row that a model has trained on is left to judge it."""
    train = data.train if data.train.label_names else data.unscored(data.train)
    evals = {name: each.without_seen_rows(unseen(each, train)) for name, each in data.evals.items()}
    return replace(data, train=train, evals=evals)


def describe(data: Data) -> None:
    say(replace(data.train, label_names=data.train.label_names or data.optional_labels).describe())
    for examples in data.evals.values():
        say(examples.describe())
        # A class that only the user's model has is not among those of the training set.
        with suppress(InputError):
            if (
                scoring := data.train.label_names
                and not data.train.outputs
                and match_labels(examples, data.train.label_names).describe()
            ):
                say(f"  {scoring}")


def open_task(
    recipe: Recipe, data: Data, allow_code: bool = False, revisions: dict[str, str] | None = None
) -> Task:
    baseline = recipe.baseline if isinstance(recipe.baseline, str) else None
    development = recipe.data.eval[development_set(recipe.data.eval)]
    if baseline and isinstance(development, Holdout) and not recipe.trains_edits:
        raise InputError(
            f"{baseline} may have learnt the rows of {recipe.data.train.path} by heart, so none of them "
            "can judge it. Give rows that it has not seen, with --eval FILE or under data.eval."
        )
    if data.train.outputs and recipe.bias and not recipe.bias.is_multi_label:
        raise InputError(
            f"bias.kind: {recipe.bias.kind} does not take several labels. Use words, column, partial-input, "
            "weak-model or saved-model."
        )
    data = recipe.bias.prepare(data) if recipe.bias else data
    settings = recipe.data.max_length, allow_code, recipe.lora, recipe.data.train.labels
    task = Task.open(data, recipe.model, *settings, baseline, revisions)
    for examples in data.evals.values() if baseline else ():
        task.model.collator(examples)
        gold_of(examples, task.labels, task.has_sigmoids)
    if recipe.bias:
        recipe.bias.check(task)
    for each in recipe.method.contestants:
        (each.without_labels() if recipe.trains_edits else each).check(task, recipe.bias)
    return task


def goal_of(recipe: Recipe, task: Task) -> Goal:
    metric = "closing" if recipe.trains_edits else recipe.reduce or recipe.metric
    goal = Goal(metric, recipe.limit, recipe.train.balance != "none", recipe.false_positive_rate)
    examples = task.data.development
    if goal.needs_choice and len(examples) < 2:
        raise InputError(f"{examples.name} has one row, and some must choose while others judge.")
    if not goal.moves_threshold:
        return goal
    if len(task.labels) != 2 or task.is_multi_label:
        key = "reduce" if recipe.reduce else "false_positive_rate"
        has = "several labels" if task.is_multi_label else len(task.labels)
        raise InputError(f"{key} needs two classes, and the model has {has}.")
    output_bias(task.model)
    match, chooses = match_labels(examples, task.labels), Sets(task.data, task.labels, goal).chooses
    goal = replace(goal, positive=positive_output(recipe.positive, match, "positive=NAME", task.gold))
    negatives, name = (
        (match.gold_ids != match.class_of_output[goal.positive])[chooses],
        task.labels[goal.positive],
    )
    rate = goal.false_positive_rate
    if rate and negatives.sum() + 1 < 1 / rate:
        raise InputError(
            f"false_positive_rate: {rate:g} is set on half of {examples.name}, and takes {1 / rate:,.0f} "
            f"rows there that are not '{name}'. It has {negatives.sum():,}."
        )
    if negatives.all() or not negatives.any():
        raise InputError(f"{examples.name} needs several rows that are '{name}', and several that are not.")
    other = "" if recipe.positive else " To name the other class, set positive=NAME."
    say(f"A positive is a row that the model calls '{name}'.{other}")
    return goal


def _read_texts(recipe: Recipe, allow_code: bool) -> Data:
    """The training labels may be another task's, so they wait until the model's answers bear them out."""
    model, evals = str(recipe.baseline), {}
    if is_two_models(model):
        raise InputError(f"{model} holds two models, and only one can be mended.")
    texts = read_examples(recipe.data.train, default_split="train", need_labels=False)
    for name, source in recipe.data.eval.items():
        if isinstance(source, Holdout):
            texts, evals[name] = hold_out_texts(texts, source, name)
        else:
            evals[name] = read_labelled(model, source, allow_code, need_labels=False)
        if len(set(evals[name].texts())) < _LEAST_TEXTS:
            raise InputError(f"{evals[name].name} has too few texts to choose a model by, and to judge it.")
    return Data(replace(texts, label_names=()), evals, optional_labels=texts.label_names)
