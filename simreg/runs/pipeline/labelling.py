"""The labels of a run that can do without: those of the texts that it holds out, and those of its sheet."""

from dataclasses import replace

import numpy as np

from simreg.data.gold import filled, gold_of
from simreg.data.labels import NO_CLASS, check_pairing
from simreg.data.sheet import Sheet
from simreg.data.source import DataSource, Holdout
from simreg.errors import InputError
from simreg.methods.contest.sets import Sets
from simreg.models.classifier import read_labelled
from simreg.models.head import are_numbers
from simreg.runs import migration
from simreg.runs.folder import RunFolder
from simreg.runs.recipes.schema import Recipe
from simreg.support.console import say
from simreg.support.settings import development_set
from simreg.support.storage.layout import TO_LABEL_FILE
from simreg.training.stages.stage import Context
from simreg.training.stages.task import Task
from simreg.verdict.answers import answers_of
from simreg.verdict.intervals import Skill

# Numbers may be another task's labels, unless the model goes this fraction beyond chance on them.
_LEAST_SKILL = 0.3


def open_sheet(folder: RunFolder, recipe: Recipe, task: Task) -> Sheet:
    path, source = folder.path / TO_LABEL_FILE, recipe.data.eval[development_set(recipe.data.eval)]
    source = source if isinstance(source, DataSource) else recipe.data.train
    more, examples = migration.further_sheets(path, folder.record), task.data.development
    for each in sorted({*folder.path.glob(f"{path.stem}*")} - {path, path.with_suffix(".xlsx"), *more}):
        say(f"warning: {each} is not read. The labels that count are those in {path.name}.")
    return Sheet.open(path, source, examples, gold_of(examples, task.labels, task.has_sigmoids), more)


def with_known_labels(sets: Sets, sheet: Sheet, recipe: Recipe, context: Context) -> Sets:
    gold = sheet.own
    if isinstance(recipe.data.eval[sets.development], Holdout):
        try:
            gold = filled(gold, _labels_of_held_out(recipe, context))
        except InputError as error:
            context.warn(
                f"the labels of {recipe.data.train.path} are not used. {error} Rows whose labels are this "
                "model's classes can be given with --eval."
            )
        if any((each.gold_ids != NO_CLASS).any() for each in gold.values()):
            say(
                "The held-out rows keep their labels. If the model was trained on them, it may know them by "
                "heart, and other rows with --eval would judge it better."
            )
    return replace(sets, development_gold=filled(gold, sheet.labels))


def _labels_of_held_out(recipe: Recipe, context: Context) -> dict[str, np.ndarray]:
    """As indices into the model's own classes."""
    task, model, held = context.task, str(recipe.baseline), context.task.data.development
    table = read_labelled(
        model, recipe.data.train, task.model.allow_code, need_labels=False, default_split="train"
    )
    place_of = {row: place for place, row in enumerate(table.column("row").to_pylist())}
    # A row that an annotator has rejected is not among those, and takes the blank at their end.
    places = [place_of.get(row, -1) for row in held.column("row").to_pylist()]
    gold = {
        output: replace(each, gold_ids=np.append(each.gold_ids, NO_CLASS)[places])
        for output, each in gold_of(table, task.labels, task.has_sigmoids).items()
    }
    logits, labels = context.trained["baseline"].logits(held), {}
    for rows, (output, match) in zip(answers_of(logits, logits, gold), gold.items(), strict=True):
        rows, outputs = rows[rows.gold != NO_CLASS], match.class_of_output
        if len(rows) and (not output or len(gold) == 1):
            check_pairing(replace(match, gold_ids=rows.gold), rows.before, model, held.name)
            skill = Skill.of(rows.right(rows.before), rows.gold)
            if are_numbers(match.classes) and skill.beyond_chance < _LEAST_SKILL:
                raise InputError(
                    "They may be another task's, since the model's balanced accuracy on them is "
                    f"{skill.balanced_accuracy:.0%}."
                )
        if len({*outputs} - {NO_CLASS}) < (outputs != NO_CLASS).sum():
            raise InputError("Several of the model's classes count as one of theirs.")
        output_of = {each: at for at, each in enumerate(outputs.tolist())} | {NO_CLASS: NO_CLASS}
        labels[output] = np.array([output_of[each] for each in match.gold_ids.tolist()])
    return labels
