"""A run's scores and its verdict, and the rows whose labels would settle that."""

from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np

from simreg.console import say
from simreg.data.answered import read_to_label, with_labels_from, write_to_label
from simreg.data.examples import Examples
from simreg.data.scoring import Metrics, score
from simreg.data.source import DataSource
from simreg.ranks import world
from simreg.recipes.schema import Recipe
from simreg.repair.sets import Sets
from simreg.settings import development_set
from simreg.stages.stage import Context
from simreg.stages.task import Task
from simreg.storage.layout import SCORED_STAGES, TO_LABEL_FILE
from simreg.verdict.answers import Answers, classes_of
from simreg.verdict.rule import Verdict

_PART_METRICS = ("accuracy", "balanced_accuracy", "macro_f1")


@dataclass(frozen=True)
class Labelling:
    """The files of rows to label in a run's folder. They are the user's, and are never written over."""

    folder: Path
    source: DataSource
    task: Task
    files: dict[Path, Examples]
    # The development set, with the labels that they hold.
    labelled: Examples

    @classmethod
    def open(cls, folder: Path, recipe: Recipe, task: Task) -> Self:
        source, examples = recipe.data.eval[development_set(recipe.data.eval)], task.data.development
        source = source if isinstance(source, DataSource) else recipe.data.train
        paths = sorted(folder.glob(TO_LABEL_FILE.replace(".", "*."))) if recipe.trains_edits else []
        files = {path: read_to_label(path, source, examples) for path in paths}
        return cls(
            folder,
            source,
            task,
            files,
            with_labels_from([*files.values()], examples, task.labels, task.has_sigmoids),
        )

    @property
    def digest(self) -> str | None:
        return None if self.labelled is self.task.data.development else self.labelled.fingerprint

    def ask_for(self, rows: np.ndarray) -> Path:
        task, first = self.task, self.folder / TO_LABEL_FILE
        for path, asked in self.files.items():
            if np.isin(task.data.development.hashes[rows], asked.hashes).all():
                return path
        names = (first.with_stem(f"{first.stem}-{number}") if number > 1 else first for number in count(1))
        path = next(each for each in names if not each.exists())
        say(write_to_label(path, self.source, task.data.development, rows, task.labels, task.has_sigmoids))
        return path


def judge(
    recipe: Recipe, context: Context, sets: Sets, choice: dict[str, Any], labelling: Labelling
) -> Verdict:
    """`choice` is the contest's record, if there was one."""

    def before(examples: Examples, places: np.ndarray) -> np.ndarray:
        return context.trained["baseline"].answers(examples, places) + baseline_offsets(choice)

    after, share, name = context.trained["main"].answers, choice.get("share"), sets.development
    findings = sets.findings(before, after, choice.get("by_threshold", False), labelling.labelled)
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
    )
    if not verdict.wants_labels:
        return verdict
    unsettled = sets.evaluation(name, "judging", before, after, labelling.labelled).whole.unsettled
    rows = np.flatnonzero(sets.rows(name, "judging"))[unsettled]
    return replace(verdict, to_label=str(world.on_first(lambda: labelling.ask_for(rows))))


def baseline_offsets(choice: dict[str, Any]) -> np.ndarray:
    """Those that put the baseline at the run's false-positive rate."""
    return np.array(choice.get("baseline_offsets", 0.0))


def score_stages(context: Context, choice: dict[str, Any], verdict: Verdict | None) -> Metrics:
    task, data = context.task, context.task.data
    metrics: Metrics = {stage: {} for stage in SCORED_STAGES if stage in context.trained}
    for stage, scores in metrics.items():
        for name, examples in data.evals.items():
            logits = context.trained[stage].logits(examples) + (
                baseline_offsets(choice) if stage == "baseline" else 0
            )
            logits, match = classes_of(logits, examples, task.labels, task.has_sigmoids)
            if not match.is_labelled:
                scores[name] = {"count": len(examples)}
                continue
            scores[name] = score(logits, examples, match, data.groups_of and data.groups_of(examples))
            if name in context.conflicting and name in data.given_evals:
                answers, wrong = Answers.of(logits, logits, match), context.conflicting[name]
                scores[name] |= {"aligned": _part(answers[~wrong]), "conflicting": _part(answers[wrong])}
        for name, forms in data.forms.items() if data.is_planted else ():
            for part, form in (("aligned", forms.ordinary), ("conflicting", forms.hard)):
                scores[name][part] = {key: scores[form][key] for key in ("count", *_PART_METRICS)}
    for key, change in verdict.finding.changes.items() if verdict else ():
        if key.endswith("gap") or key == "flips":
            name, before = development_set(data.evals), change.before or 0
            metrics["baseline"][name][key], metrics["main"][name][key] = (
                before / 100,
                max(before + change.points, 0) / 100,
            )
    return metrics


def _part(rows: Answers) -> dict[str, Any]:
    scores = {metric: rows.score(rows.after, metric) if len(rows) else None for metric in _PART_METRICS}
    return scores | {"count": len(rows)}
