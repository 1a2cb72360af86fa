"""What a run says of its split and its baseline, before it trains the method's stages."""

import numpy as np

from simreg.bias.split import Split
from simreg.console import say
from simreg.data.labels import is_lopsided, match_labels
from simreg.data.scoring import METRIC_NAMES
from simreg.data.source import Holdout
from simreg.methods.evidence import Evidence
from simreg.methods.similarity import SimReg
from simreg.plots import plot_confidence, save_figure
from simreg.ranks import world
from simreg.recipes.schema import Recipe
from simreg.stages.runner import Runner
from simreg.storage.files import write_json
from simreg.storage.layout import HISTOGRAM_FILE, SPLIT_FILE
from simreg.verdict.answers import Answers
from simreg.verdict.intervals import gain

_LEAST_ROWS_FOR_LINEAR, _MOST_ROWS_FOR_LINEAR = 500, 20_000


def announce(recipe: Recipe, evidence: Evidence) -> None:
    if evidence.known_split:
        _announce_split(recipe, evidence.stages, evidence.split)
    _warn_of_baseline(recipe, evidence)


def _announce_split(recipe: Recipe, runner: Runner, split: Split) -> None:
    task, summary = runner.task, split.summary(runner.task.labels)
    world.on_first(lambda: write_json(runner.output / SPLIT_FILE, summary))
    world.on_first(lambda: save_figure(plot_confidence(summary), runner.output / HISTOGRAM_FILE))
    shares = ", ".join(f"{label} {share:.0%}" for label, share in summary["biased_share"].items())
    counts = f"{summary['biased']:,} of {summary['count']:,}"
    say(f"split: {counts} rows are biased at {split.threshold:.3g} ({shares})")
    has_guide = any(isinstance(each, SimReg) and each.uses_unbiased_rows for each in recipe.method.parts)
    if has_guide and task.data.clean_train is None and not split.biased.all():
        for index in split.starved_classes():
            say(
                f"warning: the unbiased part has almost no '{task.labels[index]}' rows. Raise bias.threshold."
            )


def _warn_of_baseline(recipe: Recipe, evidence: Evidence) -> None:
    task, baseline = evidence.task, evidence.trained.get("baseline")
    if isinstance(recipe.baseline, str):
        if any(isinstance(source, Holdout) for source in recipe.data.eval.values()):
            evidence.warn(
                f"if {recipe.baseline} was trained on this file, it has seen the held-out rows, and its "
                "score is too high. Put rows that it has not seen under data.eval, or after --eval."
            )
        if recipe.train.balance != "none":
            evidence.warn(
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
        evidence.warn(
            f"{balancers[0]} balances the classes and the baseline does not, so some of the difference is "
            "that alone. Set train.balance: classes to see what the method adds."
        )
    if baseline is None or task.data.counterparts:
        return
    if evidence.bias_model and evidence.bias_model.key == baseline.key:
        evidence.warn(
            "the bias model is the baseline itself, so any other model will seem to gain on the "
            "bias-conflicting rows. Weaken it with bias.model or bias.train."
        )
    if len(task.data.train) >= _LEAST_ROWS_FOR_LINEAR:
        _warn_if_below_linear(evidence, baseline.logits(task.data.development))


def _warn_if_below_linear(evidence: Evidence, logits: np.ndarray) -> None:
    from simreg.audit.cheap_models import linear_answers

    task, metric = evidence.task, evidence.goal.cost_metric
    train, development = task.data.train.sample(_MOST_ROWS_FOR_LINEAR), task.data.development
    answers = linear_answers(train, task.gold_of(train), development)[metric == "balanced_accuracy"]
    rows = Answers.of(logits, np.eye(len(task.labels))[answers], match_labels(development, task.labels))
    if (lead := gain(rows, metric)).low > 0:
        evidence.warn(
            f"the audit's linear model of words has {lead.points:.1f} points more {METRIC_NAMES[metric]} on "
            f"{development.name} than the baseline. "
            "A larger model or more training may gain more than any repair."
        )
