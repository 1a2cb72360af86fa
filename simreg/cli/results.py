"""Scores and the verdict, for the terminal."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from simreg.data.scoring import METRIC_NAMES, SHORTCUT_GROUPS, is_challenge, metric_of, other_measures
from simreg.report.scores import group_tables
from simreg.report.verdict_tables import candidate_table, pairs_table, parts_table, parts_title
from simreg.runs.finished import Run
from simreg.support.ranks import world
from simreg.support.storage.layout import REPORT_FILE
from simreg.support.tables import percent, print_table, show
from simreg.training.stages.stage import Stage
from simreg.training.stages.trained import Trained
from simreg.verdict import sentences
from simreg.verdict.advice import advice, gate_reason
from simreg.verdict.rule import Outcome, Verdict

if TYPE_CHECKING:
    from simreg.runs.pipeline.run import Pipeline

_MOST_GROUP_VALUES = 12
_STATUS = {"passed": 0, "failed": 1, "too few rows": 2}


def print_run(run: Run, allow_code: bool, fail_on: Outcome | None) -> int:
    """Returns the exit status. Only the first rank prints, or fails."""
    if world.rank():
        return 0
    verdict = run.verdict(allow_code)
    print_metrics(run.metrics, run.metric)
    if verdict and not verdict.is_accepted:
        show(f"{run.served} holds the baseline. The model that was not accepted is in {run.model('main')}")
    else:
        show(f"The model is in {run.served}")
        if not run.is_one_model:
            show("It is two models, so from_pretrained cannot open it. Use simreg predict or evaluate.")
    if (run.folder / REPORT_FILE).is_file():
        show(f"The report is {run.folder / REPORT_FILE}")
    if verdict:
        print_verdict(verdict)
    return gate_status(verdict, fail_on)


def gate_status(verdict: Verdict | None, fail_on: Outcome | None) -> int:
    if verdict is None or fail_on is None:
        return 0
    gate = verdict.gate(fail_on)
    if gate != "passed":
        reason = gate_reason(verdict, has_failed=gate == "failed")
        print(f"{'failed' if gate == 'failed' else 'error'}: {reason}", file=sys.stderr)
    return _STATUS[gate]


def print_metrics(metrics: Mapping[str, Mapping[str, Any]], metric: str = "accuracy") -> None:
    rows = []
    for name, scores in metrics["main"].items():
        if "accuracy" not in scores:
            continue
        settings = f"{name}/biased" not in metrics["main"], metric, is_challenge(name, metrics["main"])
        parts = [dict(_parts(name, each[name], *settings)) for each in metrics.values()]
        for part, (count, _) in parts[0].items():
            majority = [percent(scores["majority"]) if part == name else ""] if metric == "accuracy" else []
            rows.append([part, count, *majority, *(percent(each[part][1]) for each in parts)])
    title = METRIC_NAMES[metric]
    headings = ["", "rows", *(["majority"] if metric == "accuracy" else []), *metrics]
    if rows:
        print_table(f"{title[0].upper()}{title[1:]} (%)", headings, rows)
    print_groups(metrics)


def print_groups(metrics: Mapping[str, Mapping[str, Any]]) -> None:
    for name, (headings, rows) in group_tables(metrics, _MOST_GROUP_VALUES).items():
        print_table(f"Errors in each group of {name} (%), with 95% intervals", headings, rows)


def print_stages(stages: Sequence[tuple[Stage, Trained | None]], pipeline: "Pipeline") -> None:
    rows = []
    for stage, finished in stages:
        source = (
            stage.start or getattr(stage.model or pipeline.runner.task.model, "source", None) or "new weights"
        )
        changes = " ".join(f"{key}={value}" for key, value in stage.train.items())
        action = f"reuse {finished.folder}" if finished else "put together" if stage.assemble else "train"
        rows.append([stage.name, "" if stage.assemble else source, ", ".join(stage.sources), changes, action])
    if pipeline.candidates:
        rows.append(["main", "", ", ".join(each.name for each in pipeline.candidates), "", "put together"])
    if world.rank() == 0:
        print_table("Stages", ["", "starts from", "needs", "own settings", "action"], rows)


def print_verdict(verdict: Verdict) -> None:
    print()
    if verdict.candidates:
        print_table("What was tried, on the development rows that chose", *candidate_table(verdict))
    if verdict.shown.pairs:
        print_table("Edited copies of texts, in points", *pairs_table(verdict))
    if verdict.shown.parts:
        print_table(parts_title(verdict), *parts_table(verdict))
    show(sentences.summary(verdict), style="bold")
    show(
        *sentences.notes(verdict),
        advice(verdict),
        *(f"warning: {each}" for each in verdict.warnings),
    )


def print_scores(name: str, scores: Mapping[str, Any]) -> None:
    rows = [["accuracy", f"{scores['count']:,}", percent(scores["accuracy"])]]
    rows += [[part, f"{each['count']:,}", percent(each["accuracy"])] for part, each in _groups(scores, None)]
    rows += [
        [METRIC_NAMES[key], "", percent(scores[key])] for key in ("balanced_accuracy", "macro_f1", "auc")
    ]
    worst = scores.get("worst_group")
    if worst:
        rows += [[f"worst group: {worst['name']}", f"{worst['count']:,}", percent(worst["accuracy"])]]
    rows += [["majority class", "", percent(scores["majority"])]]
    rows += [[f"F1 {label}", "", percent(value)] for label, value in scores["f1"].items()]
    print_table(name, ["", "rows", "%"], rows)


def _parts(
    name: str, scores: Mapping[str, Any], with_bias_parts: bool, metric: str, with_auc: bool
) -> Iterator[tuple[str, tuple[str, float | None]]]:
    """Each line's name, with its count and its figure."""
    yield name, (f"{scores['count']:,}", metric_of(scores, metric))
    for other in other_measures(scores, metric, with_auc):
        yield f"  {METRIC_NAMES[other]}", ("", metric_of(scores, other))
    has_bias_parts = with_bias_parts and metric != "worst_group"
    parts = [(f"  bias-{p}", scores[p]) for p in ("aligned", "conflicting") if has_bias_parts and p in scores]
    for part, each in [*parts, *(_groups(scores, _MOST_GROUP_VALUES) if "/" not in name else ())]:
        yield part, (f"{each['count']:,}", metric_of(each, metric))


def _groups(scores: Mapping[str, Any], most_values: int | None) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for column, values in scores["groups"].items():
        if column != SHORTCUT_GROUPS and (most_values is None or len(values) <= most_values):
            yield from ((f"  {column}: {value}", each) for value, each in values.items())
