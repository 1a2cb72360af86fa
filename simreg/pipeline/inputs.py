"""Everything that a run reads, checked before any training."""

from pathlib import Path

from simreg.bias.named import Column
from simreg.console import say
from simreg.data.groups import column_names
from simreg.data.holdout import read_sets
from simreg.data.labels import match_labels
from simreg.errors import InputError
from simreg.pipeline.format_1 import training_source
from simreg.pipeline.run_folder import RunFolder
from simreg.recipes.schema import Recipe
from simreg.stages.task import Data, Task
from simreg.stages.trained import fingerprint


def read_data(recipe: Recipe, trained_on: str | None = None) -> Data:
    """`trained_on` is the fingerprint of the training set of a stored run."""
    source, keep = recipe.data.train, kept_columns(recipe)
    train, evals = read_sets(source, recipe.data.eval, keep=keep)
    if (
        trained_on not in (None, train.fingerprint)
        and (former := training_source(source, trained_on, keep)) != source
    ):
        train, evals = read_sets(former, recipe.data.eval, keep=keep)
    for examples in evals.values():
        match_labels(examples, train.label_names, owner="the training set")
        if len(examples.fields) != len(train.fields):
            raise InputError(
                f"{train.name} has {len(train.fields)} text columns and {examples.name} has "
                f"{len(examples.fields)}. Name them with `columns: {{first: A, second: B}}`."
            )
    return Data(train, evals)


def kept_columns(recipe: Recipe) -> list[str]:
    return column_names(recipe.bias.column) if isinstance(recipe.bias, Column) else []


def describe(data: Data) -> None:
    say(data.train.describe())
    for examples in data.evals.values():
        scoring = match_labels(examples, data.train.label_names).describe()
        say(examples.describe() + (f"\n  {scoring}" if scoring else ""))


def open_task(recipe: Recipe, data: Data, allow_code: bool) -> Task:
    planted = recipe.bias.plant(data) if recipe.bias else data
    baseline = recipe.baseline if isinstance(recipe.baseline, str) else None
    task = Task.open(
        planted,
        recipe.model,
        recipe.data.max_length,
        allow_code,
        recipe.lora,
        recipe.data.train.labels,
        baseline,
    )
    if task.labels != planted.train.label_names and _began_with(recipe, earlier := task.in_order_of_data()):
        task = earlier
    if recipe.bias:
        recipe.bias.check(task)
    recipe.method.check(task, recipe.bias)
    return task


def _began_with(recipe: Recipe, task: Task) -> bool:
    """Whether the recipe's folder holds a run that started from this very model."""
    record = RunFolder(Path(recipe.output).expanduser()).record
    return record is not None and fingerprint(task.model.identity(), None) in record["inputs"].values()
