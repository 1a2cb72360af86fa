"""A run's scores and its verdict."""

from dataclasses import replace
from typing import Any

import numpy as np

from simreg.data.examples import Examples
from simreg.data.scoring import Metrics
from simreg.data.sheet import Sheet
from simreg.methods.contest.sets import Sets
from simreg.runs.recipes.schema import Recipe
from simreg.support.console import say
from simreg.support.ranks import world
from simreg.support.settings import development_set
from simreg.support.storage.layout import SCORED_STAGES
from simreg.training.stages.stage import Context
from simreg.verdict.parts import rows_to_label
from simreg.verdict.rule import Verdict
from simreg.verdict.scores import PART_METRICS, scores_on

_MOST_LABELS_AT_ONCE = 200


def judge(
    recipe: Recipe, context: Context, sets: Sets, choice: dict[str, Any], sheet: Sheet | None
) -> Verdict:
    """`choice` is the contest's record, if there was one."""

    def before(examples: Examples, places: np.ndarray) -> np.ndarray:
        return context.trained["baseline"].answers(examples, places) + baseline_offsets(choice)

    after, share, name = context.trained["main"].answers, choice.get("share"), sets.development
    findings = sets.findings(before, after, choice.get("by_threshold", False))
    verdict = Verdict(
        name,
        findings,
        context.goal.max_loss,
        recipe.method.model_dump(mode="json"),
        [*context.warnings, *choice.get("warnings", ())],
        share,
        findings[name] if share == 0 else None,
        choice.get("candidates", ()),
        choice.get("method"),
        recipe.false_positive_rate is not None,
        choice.get("threshold"),
    )
    if not (sheet and verdict.wants_labels):
        return verdict
    judged = sets.evaluation(name, "judging", before, after)
    wanted = rows_to_label(judged, context.goal, verdict.part_limit, _MOST_LABELS_AT_ONCE)
    if not len(wanted):
        return verdict
    if remark := world.on_first(lambda: sheet.ask_for(np.flatnonzero(sets.rows(name, "judging"))[wanted])):
        say(remark)
    return replace(verdict, to_label=str(sheet.path))


def baseline_offsets(choice: dict[str, Any]) -> np.ndarray:
    """Those that put the baseline at the run's false-positive rate."""
    return np.array(choice.get("baseline_offsets", 0.0))


def score_stages(context: Context, sets: Sets, choice: dict[str, Any], verdict: Verdict | None) -> Metrics:
    """Without the rows that were watched in training."""
    task, data = context.task, context.task.data
    metrics: Metrics = {stage: {} for stage in SCORED_STAGES if stage in context.trained}
    for name, whole in data.evals.items():
        rows = np.flatnonzero(sets.unchosen(name)) if context.goal.is_watched else np.arange(len(whole))
        examples = whole if len(rows) == len(whole) else whole.take(rows)
        groups = data.groups(examples) if data.groups_of else None
        wrong = (
            context.conflicting[name][rows]
            if name in context.conflicting and name in data.given_evals
            else None
        )
        for stage, scores in metrics.items():
            logits = context.trained[stage].answers(whole, rows)
            logits = logits + baseline_offsets(choice) if stage == "baseline" else logits
            scores[name] = scores_on(examples, logits, task.labels, task.has_sigmoids, groups, wrong)
    for scores in metrics.values():
        for name, forms in data.forms.items() if data.is_planted else ():
            for part, form in (("aligned", forms.ordinary), ("conflicting", forms.hard)):
                scores[name][part] = {key: scores[form][key] for key in ("count", *PART_METRICS)}
    for key, change in verdict.finding.changes.items() if verdict else ():
        if key.endswith("gap") or key == "flips":
            name, before = development_set(data.evals), change.before or 0
            metrics["baseline"][name][key], metrics["main"][name][key] = (
                before / 100,
                max(before + change.points, 0) / 100,
            )
    return metrics
