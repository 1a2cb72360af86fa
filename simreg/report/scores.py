"""Each model's score on each set and group, and the rows that the figures and examples show."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simreg.data.scoring import METRIC_NAMES, SHORTCUT_GROUPS, is_challenge, metric_of, other_measures
from simreg.errors import InputError, suggest
from simreg.report.study import Model, Study
from simreg.runs.finished import Run
from simreg.verdict.estimate import Seeds

Table = tuple[list[str], list[list[str]]]
_STAGES = {"baseline": "baseline", "main": "repaired"}
_MOST_GROUP_VALUES = 40
# A set is taken for a challenge when a model that was not repaired does this much worse on it.
_CHALLENGE_DROP = 0.05


class Part(NamedTuple):
    """An evaluation set, or some of its rows."""

    set: str
    rows: str = ""

    def __str__(self) -> str:
        return f"{self.set} {self.rows}".strip()


@dataclass(frozen=True)
class Focus:
    """Where a gain is looked for, and where its cost would show."""

    challenge: Part | None
    cost: Part

    @property
    def pair(self) -> list[Part]:
        return [self.challenge, self.cost] if self.challenge else [self.cost]


@dataclass(frozen=True)
class ScoreRow:
    part: Part
    count: int
    # For each model, the mean and the standard deviation over seeds.
    cells: list[tuple[float, float | None] | None]


def scores_of(run: Run, stage: str) -> dict[Part, Mapping[str, Any]]:
    """Each part's "count" and "score". A group's score is its accuracy, and a set's is the run's metric."""
    parts: dict[Part, tuple[Mapping[str, Any], str]] = {}
    for name, scores in run.metrics[stage].items():
        if "accuracy" not in scores:
            continue
        parts[Part(name)] = scores, run.metric
        parts |= {
            Part(name, METRIC_NAMES[each]): (scores, each)
            for each in other_measures(scores, run.metric, is_challenge(name, run.metrics[stage]))
        }
        # With planted tokens these are sets of their own.
        if not run.is_planted and run.metric != "worst_group":
            kinds = [rows for rows in ("aligned", "conflicting") if rows in scores]
            parts |= {Part(name, rows): (scores[rows], run.metric) for rows in kinds}
        for column, values in scores["groups"].items():
            for value, each in values.items() if len(values) <= _MOST_GROUP_VALUES else ():
                rows = value if column == SHORTCUT_GROUPS else f"{column}: {value or '(empty)'}"
                parts[Part(name, f"{rows} (tiny)" if each.get("tiny") else rows)] = each, "accuracy"
    return {
        part: {"count": scores["count"], "score": metric_of(scores, metric)}
        for part, (scores, metric) in parts.items()
        if scores["count"]
    }


def percents(model: Model, part: Part) -> np.ndarray | None:
    """One for each seed, or None unless every seed has this part."""
    found = [scores_of(run, model.stage).get(part) for run in model.runs]
    return np.array([100 * each["score"] for each in found if each]) if all(found) else None


def score_table(study: Study) -> list[ScoreRow]:
    counts: dict[Part, int] = {}
    for main in study.mains:
        counts = {part: each["count"] for part, each in scores_of(main.run, "main").items()} | counts
    sets = list(study.run.metrics["main"])
    return [
        ScoreRow(part, counts[part], [_mean_and_deviation(percents(model, part)) for model in study.models])
        for part in sorted(counts, key=lambda part: sets.index(part.set))
    ]


def choose_focus(study: Study, challenge: str | None) -> Focus:
    """No debiased model has a say in the choice, so it cannot flatter one."""
    run = study.run
    everywhere = [
        part
        for part in scores_of(run, "main")
        if all(percents(main, part) is not None for main in study.mains)
    ]
    cost = Part(f"{run.development}/biased" if run.is_planted else run.development)
    if cost not in everywhere:
        return Focus(None, cost)
    sets = [part for part in everywhere if not part.rows and part != cost]
    conflicting = [part for part in everywhere if part == Part(run.development, "conflicting")]
    if challenge is not None:
        named = {str(part): part for part in (*sets, *conflicting)}
        if challenge not in named:
            advice = suggest(challenge, named) if named else "It has only its development set."
            raise InputError(f"--challenge: {run.folder} has no challenge set '{challenge}'. {advice}")
        candidates = [named[challenge]]
    elif run.metric == "worst_group":
        candidates = []
    elif run.is_planted:
        candidates = [Part(f"{run.development}/anti-biased")]
    else:
        candidates = [*_hardest(study, sets, cost), *conflicting]
    return Focus(candidates[0] if candidates else None, cost)


def paired_outcomes(study: Study, run: Run, part: Part) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The part's rows in its set, and whether the baseline and the main model are right on each."""
    found = run.parts(study.data).get(str(part))
    if found is None:
        raise InputError(f"{run.folder} does not record which rows make up {part}.")
    rows = np.flatnonzero(found[1])
    before, after = (run.right(stage, study.data, part.set)[rows] for stage in ("baseline", "main"))
    return rows, before, after


def group_tables(metrics: Mapping[str, Mapping[str, Any]], most_groups: int) -> dict[str, Table]:
    """Each group's own errors, for each evaluation set. Of too many groups, the worst are kept."""
    stages, tables = [stage for stage in _STAGES if stage in metrics], {}
    for name, scores in metrics["main"].items():
        groups = scores.get("groups", {}).get(SHORTCUT_GROUPS, {})
        worst = sorted(groups, key=lambda group: groups[group]["accuracy"])[:most_groups]
        rows = [
            [
                f"{group}: {_mistake(group, list(scores['f1']))}"
                + (" (the worst)" if group == worst[0] else ""),
                f"{each['count']:,} (tiny)" if each["tiny"] else f"{each['count']:,}",
                *(_errors(metrics[stage][name]["groups"][SHORTCUT_GROUPS][group]) for stage in stages),
            ]
            for group, each in groups.items()
            if group in worst
        ]
        if rows:
            tables[name] = (
                ["", "rows", *(_STAGES[stage] if len(stages) > 1 else "model" for stage in stages)],
                rows,
            )
    return tables


def _mistake(group: str, classes: list[str]) -> str:
    others = [name for name in classes if not group.startswith(f"{name}, ")]
    return f"called {others[0]}" if len(others) == 1 else "called something else"


def _errors(scores: Mapping[str, Any]) -> str:
    ends = (scores["accuracy"], *reversed(scores["interval"]))
    return "{:.0f} ({:.0f} to {:.0f})".format(*(100 * (1 - each) for each in ends))


def _hardest(study: Study, sets: list[Part], development: Part) -> list[Part]:
    judge = next((model for model in study.models if model.stage in ("baseline", "bias")), None)
    if judge is None:
        return []
    accuracy = {part: each["score"] for part, each in scores_of(judge.run, judge.stage).items()}
    hard = [part for part in sets if accuracy[part] <= accuracy[development] - _CHALLENGE_DROP]
    return sorted(hard, key=accuracy.__getitem__)


def _mean_and_deviation(values: np.ndarray | None) -> tuple[float, float | None] | None:
    return None if values is None else (Seeds(values).mean, Seeds(values).deviation)
