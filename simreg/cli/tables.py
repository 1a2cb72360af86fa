"""Scores and the verdict, for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from simreg.cli.plain_tables import print_table, show
from simreg.verdict.rule import Verdict

if TYPE_CHECKING:
    from simreg.stages.runner import Runner
    from simreg.stages.stage import Stage
    from simreg.stages.trained import Trained

_MOST_GROUP_VALUES = 12


def print_metrics(metrics: Mapping[str, Mapping[str, Any]]) -> None:
    rows = []
    for name, scores in metrics["main"].items():
        parts = [dict(_parts(name, each[name], f"{name}/biased" not in each)) for each in metrics.values()]
        for part, first in parts[0].items():
            majority = percent(scores["majority"]) if part == name else ""
            rows.append(
                [part, f"{first['count']:,}", majority, *(percent(each[part]["accuracy"]) for each in parts)]
            )
    print_table("Accuracy (%)", ["", "rows", "majority", *metrics], rows)


def print_stages(stages: "Sequence[tuple[Stage, Trained | None]]", runner: "Runner") -> None:
    rows = []
    for stage, finished in stages:
        model = stage.model or runner.task.model
        changes = [f"{key}={value}" for key, value in stage.train.items()]
        action = f"reuse {finished.folder}" if finished else "put together" if stage.assemble else "train"
        source = stage.start or getattr(model, "source", None) or "new weights"
        details = [source if not stage.assemble else "", ", ".join(stage.sources), " ".join(changes)]
        rows.append([stage.name, *details, action])
    print_table("Stages", ["", "starts from", "needs", "own settings", "action"], rows)


def print_verdict(verdict: Verdict) -> None:
    print()
    show(verdict.summary, "bold")
    for line in (*verdict.notes, verdict.advice, *(f"warning: {each}" for each in verdict.warnings)):
        show(line)


def print_scores(name: str, scores: Mapping[str, Any]) -> None:
    rows = [["accuracy", f"{scores['count']:,}", percent(scores["accuracy"])]]
    rows += [[part, f"{each['count']:,}", percent(each["accuracy"])] for part, each in _groups(scores, None)]
    rows += [["majority class", "", percent(scores["majority"])]]
    rows += [[f"F1 {label}", "", percent(value)] for label, value in scores["f1"].items()]
    print_table(name, ["", "rows", "%"], rows)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def _parts(
    name: str, scores: Mapping[str, Any], with_bias_parts: bool
) -> Iterator[tuple[str, Mapping[str, Any]]]:
    yield name, scores
    if with_bias_parts:
        yield from ((f"  bias-{part}", scores[part]) for part in ("aligned", "conflicting") if part in scores)
    if "/" not in name:
        yield from _groups(scores, _MOST_GROUP_VALUES)


def _groups(scores: Mapping[str, Any], most_values: int | None) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for column, values in scores["groups"].items():
        if most_values is None or len(values) <= most_values:
            yield from ((f"  {column}: {value}", each) for value, each in values.items())
