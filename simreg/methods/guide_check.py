"""Whether the guide learnt anything, asked before a model is trained to resemble it."""

import numpy as np
from scipy.special import softmax

from simreg.data.labels import match_labels
from simreg.settings import development_set
from simreg.stages.context import Context
from simreg.stages.split import Split
from simreg.storage.layout import LOG_FILE, NOTES
from simreg.verdict.intervals import Skill

_NEAR_CHANCE = 0.03, 0.1
# With fewer held-out rows of the guide's own kind, the whole development set is used.
_LEAST_ROWS = 30
# A bias model this close to the baseline's accuracy has learnt the task, and not a shortcut.
_AS_GOOD = 0.05
_FEW_STEPS = 200


def check_guide(context: Context, has_unbiased_rows: bool) -> None:
    split, bias_logits = context.known_split, context.bias_logits
    development = development_set(context.task.data.evals)
    examples = context.task.data.evals[development]
    match = match_labels(examples, context.task.labels)

    def right(logits: np.ndarray) -> np.ndarray:
        return match.predicted_ids(logits) == match.gold_ids

    rows, kind, bias_accuracy = np.ones(len(examples), dtype=bool), "rows", None
    # A guide of weighted rows, or of data of its own, has no rows of its own kind in the set.
    split = split if has_unbiased_rows else None
    if split and (logits := bias_logits.get(development)) is not None:
        bias_accuracy = float(right(logits).mean())
        biased = split.are_biased(right(logits), softmax(logits.astype(np.float64), axis=1).max(axis=1))
        if (~biased).sum() >= _LEAST_ROWS and len(np.unique(match.gold_ids[~biased])) > 1:
            rows, kind = ~biased, "unbiased rows"
    skill = Skill.of(right(context.trained["guide"].logits(examples))[rows], match.gold_ids[rows])
    if not skill.is_near_chance(*_NEAR_CHANCE):
        return
    baseline = context.trained.get("baseline")
    solves_task = (
        baseline is not None
        and bias_accuracy is not None
        and bias_accuracy >= right(baseline.logits(examples)).mean() - _AS_GOOD
        and bias_accuracy >= np.bincount(match.gold_ids).max() / len(examples) + 2 * _AS_GOOD
    )
    context.warn(
        f"the guide learnt next to nothing: its balanced accuracy on the {rows.sum():,} {kind} of "
        f"{development} is {skill.balanced_accuracy:.0%}, where chance is {skill.chance:.0%}, so moving "
        f"toward it is likely to do harm. {_likely_cause(context, split, solves_task)}"
    )


def _likely_cause(context: Context, split: Split | None, solves_task: bool) -> str:
    steps = (context.trained["guide"].folder / NOTES / LOG_FILE).read_bytes().count(b"\n")
    if split and context.task.data.clean_train is None:
        rows = int((~split.biased).sum())
        if solves_task:
            return (
                "The bias model is about as accurate as the baseline, so it has learnt the task and left the "
                f"guide only its {rows:,} hardest rows. Weaken it with bias.sample or bias.train, or choose "
                "a bias.kind that sees only the shortcut."
            )
        if starved := split.starved_classes():
            return f"It saw almost no '{context.task.labels[starved[0]]}' rows. Raise bias.threshold."
    if steps < _FEW_STEPS:
        return f"It had only {steps:,} steps. Raise method.guide.train.epochs."
    return (
        "Its rows may be hard or noisy. Raise method.guide.train.epochs or bias.threshold, or try a larger "
        "method.guide.model."
    )
