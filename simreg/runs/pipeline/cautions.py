"""What a run says of its split and its baseline, before it trains the method's stages."""

import numpy as np

from simreg.data.labels import is_lopsided, match_labels
from simreg.data.scoring import METRIC_NAMES
from simreg.methods.contest.sets import Sets
from simreg.methods.similarity import SimReg
from simreg.runs.recipes.schema import Recipe
from simreg.support.console import say
from simreg.support.plots import plot_confidence, save_figure
from simreg.support.ranks import world
from simreg.support.storage.layout import HISTOGRAM_FILE, SPLIT_FILE
from simreg.support.storage.own_files import OwnFiles
from simreg.support.wording import count_of
from simreg.training.stages.split import Split
from simreg.training.stages.stage import Context
from simreg.training.stages.task import Task
from simreg.verdict.answers import Answers
from simreg.verdict.finding import OWN_GAPS
from simreg.verdict.goal import HARMS
from simreg.verdict.intervals import gain

_LEAST_ROWS_FOR_LINEAR, _MOST_ROWS_FOR_LINEAR = 500, 20_000
# With fewer errors to fix, the candidates differ by a row or two.
_LEAST_ERRORS = 10
# In points.
_LEAST_GAP = 0.5


def announce(recipe: Recipe, context: Context, sets: Sets, files: OwnFiles) -> None:
    if context.known_split:
        _announce_split(recipe, context.task, context.split, files)
    if not recipe.trains_edits:
        _warn_of_baseline(recipe, context)
    if recipe.limit is not None:
        _warn_if_nothing_chooses(context, sets)


def _warn_if_nothing_chooses(context: Context, sets: Sets) -> None:
    baseline, goal = context.trained["baseline"].answers, context.goal
    rows = sets.for_choosing(baseline, baseline)
    if goal.metric == "closing":
        shifts = [each.means("shifts")[0] for name, each in rows.copies.items() if name in OWN_GAPS]
        if max(shifts, default=0) < _LEAST_GAP:
            context.warn(
                f"the listed words move the model by under {_LEAST_GAP} points, so there is little to mend."
            )
        return
    errors = 0
    for each in rows.by_output:
        sides = None if goal.metric == "worst_group" else each.ordinary_and_hard
        hard = goal.harm_and_price(each)[0] if goal.metric in HARMS else sides[1] if sides else each.whole
        errors += int((~hard.right(hard.before)).sum())
    if errors < _LEAST_ERRORS:
        context.warn(
            f"the baseline makes only {count_of(errors, 'error')} that a repair could fix among the rows of "
            f"{sets.development} that choose, so there is next to nothing to choose by. Give it more "
            "rows on which the shortcut misleads."
        )


def _announce_split(recipe: Recipe, task: Task, split: Split, files: OwnFiles) -> None:
    def write() -> None:
        files.write_json(files.root / SPLIT_FILE, summary)
        with files.writing(files.root / HISTOGRAM_FILE) as draft:
            save_figure(plot_confidence(summary), draft)

    summary = split.summary(task.labels)
    world.on_first(write)
    by_label = ", ".join(f"{label} {fraction:.0%}" for label, fraction in summary["biased_share"].items())
    counts = f"{summary['biased']:,} of {summary['count']:,}"
    say(f"split: {counts} rows are biased at {split.threshold:.3g} ({by_label})")
    has_guide = any(isinstance(each, SimReg) and each.uses_unbiased_rows for each in recipe.method.parts)
    if has_guide and task.data.clean_train is None and not split.biased.all():
        for index in split.starved_classes():
            say(
                f"warning: the unbiased part has almost no '{task.labels[index]}' rows. Raise bias.threshold."
            )


def _warn_of_baseline(recipe: Recipe, context: Context) -> None:
    task, baseline = context.task, context.trained.get("baseline")
    if isinstance(recipe.baseline, str) and recipe.train.balance != "none":
        context.warn(
            "train.balance does not apply to your own baseline, so some of the difference may be balance "
            "alone. Compare with method=none to see what the method adds."
        )
    balancers = [each.name for each in recipe.method.parts if each.balances_classes]
    # Among `auto`'s candidates it is no choice of the user's, and the net gain allows for it.
    if (
        balancers
        and not recipe.method.default_max_loss
        and recipe.train.balance == "none"
        and is_lopsided(task.gold)
    ):
        context.warn(
            f"{balancers[0]} balances the classes and the baseline does not, so some of the difference is "
            "that alone. Set train.balance: classes to see what the method adds."
        )
    if baseline is None or task.data.is_planted:
        return
    bias, is_weakened = (
        context.bias_model,
        any(getattr(recipe.bias, key, None) for key in ("train", "sample")),
    )
    is_trained_alike = bias and not is_weakened and bias.spec.identity() == baseline.spec.identity()
    if bias and (is_trained_alike or bias.key == baseline.key):
        context.warn(
            "the bias model is the baseline itself, so any other model will seem to gain on the "
            "bias-conflicting rows. Weaken it with bias.model or bias.train."
        )
    if len(task.data.train) >= _LEAST_ROWS_FOR_LINEAR and not task.is_multi_label:
        _warn_if_below_linear(context, baseline.logits(task.data.development))


def _warn_if_below_linear(context: Context, logits: np.ndarray) -> None:
    from simreg.diagnosis.audit.cheap_models import linear_answers

    task, metric = context.task, context.goal.cost_metric
    train, development = task.data.train.sample(_MOST_ROWS_FOR_LINEAR), task.data.development
    answers = linear_answers(train, task.gold_of(train), development)[metric == "balanced_accuracy"]
    rows = Answers.of(logits, np.eye(len(task.labels))[answers], match_labels(development, task.labels))
    lead = gain(rows, metric)
    if lead.low > 0:
        context.warn(
            f"the audit's linear model of words has {lead.points:.1f} points more {METRIC_NAMES[metric]} on "
            f"{development.name} than the baseline. "
            "A larger model or more training may gain more than any repair."
        )
