"""Scores and the verdict, for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from simreg.cli.printing import print_table, show
from simreg.data.scoring import METRIC_NAMES, SHORTCUT_GROUPS, metric_of, other_measures
from simreg.report.tables import candidate_table, group_tables
from simreg.storage.layout import REPORT_FILE
from simreg.verdict.rule import Outcome, Verdict

if TYPE_CHECKING:
    from simreg.pipeline.finished import Run
    from simreg.stages.runner import Runner
    from simreg.stages.stage import Stage
    from simreg.stages.trained import Trained

_MOST_GROUP_VALUES = 12


def print_run(run: "Run", allow_code: bool, fail_on: Outcome | None) -> int:
    """Returns the exit status. Only the first rank prints, or fails."""
    from simreg.ranks import world

    if world.rank():
        return 0
    if not run.swaps_words:
        print_metrics(run.metrics, run.metric)
    show(f"The model is in {run.model('main')}")
    if not run.is_one_model:
        show("It is two models, so from_pretrained cannot open it. Use simreg predict or evaluate.")
    if (report := run.folder / REPORT_FILE).is_file():
        show(f"The report is {report}")
    if verdict := run.verdict(allow_code):
        print_verdict(verdict)
    return int(verdict is not None and verdict.is_as_bad_as(fail_on))


def print_metrics(metrics: Mapping[str, Mapping[str, Any]], metric: str = "accuracy") -> None:
    rows = []
    for name, scores in metrics["main"].items():
        parts = [
            dict(_parts(name, each[name], f"{name}/biased" not in each, metric)) for each in metrics.values()
        ]
        for part, (count, _) in parts[0].items():
            majority = [percent(scores["majority"]) if part == name else ""] * (metric == "accuracy")
            rows.append([part, count, *majority, *(percent(each[part][1]) for each in parts)])
    title = METRIC_NAMES[metric]
    headings = ["", "rows", *["majority"] * (metric == "accuracy"), *metrics]
    print_table(f"{title[0].upper()}{title[1:]} (%)", headings, rows)
    print_groups(metrics)


def print_groups(metrics: Mapping[str, Mapping[str, Any]]) -> None:
    for name, (headings, rows) in group_tables(metrics, _MOST_GROUP_VALUES).items():
        print_table(f"Errors in each group of {name} (%), with 95% intervals", headings, rows)


def print_stages(stages: "Sequence[tuple[Stage, Trained | None]]", runner: "Runner") -> None:
    rows = []
    for stage, finished in stages:
        model = stage.model or runner.task.model
        changes = [f"{key}={value}" for key, value in stage.train.items()]
        action = f"reuse {finished.folder}" if finished else "put together" if stage.assemble else "train"
        source = stage.start or getattr(model, "source", None) or "new weights"
        if stage.derive:
            source, action = "", "compute"
        details = [source if not stage.assemble else "", ", ".join(stage.sources), " ".join(changes)]
        rows.append([stage.name, *details, action])
    print_table("Stages", ["", "starts from", "needs", "own settings", "action"], rows)


def print_verdict(verdict: Verdict) -> None:
    print()
    if verdict.candidates:
        print_table("What was tried, on the development rows that chose", *candidate_table(verdict))
    show(verdict.summary, style="bold")
    show(*verdict.notes, verdict.advice, *(f"warning: {each}" for each in verdict.warnings))


def print_scores(name: str, scores: Mapping[str, Any]) -> None:
    rows = [["accuracy", f"{scores['count']:,}", percent(scores["accuracy"])]]
    rows += [[part, f"{each['count']:,}", percent(each["accuracy"])] for part, each in _groups(scores, None)]
    rows += [
        [METRIC_NAMES[key], "", percent(scores[key])] for key in ("balanced_accuracy", "macro_f1", "auc")
    ]
    if worst := scores.get("worst_group"):
        rows += [[f"worst group: {worst['name']}", f"{worst['count']:,}", percent(worst["accuracy"])]]
    rows += [["majority class", "", percent(scores["majority"])]]
    rows += [[f"F1 {label}", "", percent(value)] for label, value in scores["f1"].items()]
    print_table(name, ["", "rows", "%"], rows)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def _parts(
    name: str, scores: Mapping[str, Any], with_bias_parts: bool, metric: str
) -> Iterator[tuple[str, tuple[str, float | None]]]:
    """Each line's name, with its count and its figure."""
    yield name, (f"{scores['count']:,}", metric_of(scores, metric))
    for other in other_measures(scores, metric):
        yield f"  {METRIC_NAMES[other]}", ("", metric_of(scores, other))
    has_bias_parts = with_bias_parts and metric != "worst_group"
    parts = [(f"  bias-{p}", scores[p]) for p in ("aligned", "conflicting") if has_bias_parts and p in scores]
    for part, each in [*parts, *(_groups(scores, _MOST_GROUP_VALUES) if "/" not in name else ())]:
        yield part, (f"{each['count']:,}", metric_of(each, metric))


def _groups(scores: Mapping[str, Any], most_values: int | None) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for column, values in scores["groups"].items():
        if column != SHORTCUT_GROUPS and (most_values is None or len(values) <= most_values):
            yield from ((f"  {column}: {value}", each) for value, each in values.items())
