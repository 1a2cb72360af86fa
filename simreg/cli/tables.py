"""Scores as tables in the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from simreg.data.wording import printable

_MOST_GROUP_VALUES = 12


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """The first column is names, the others are figures."""
    columns = [
        Column(printable(name), justify="right" if index else "left") for index, name in enumerate(header)
    ]
    table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, highlight=False, emoji=False)
    # Wide enough that no figure is cut short, even in a narrow terminal or a log file.
    console.width = max(
        console.width, console.measure(table, options=console.options.update_width(10_000)).maximum
    )
    console.print(table)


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


def print_scores(name: str, scores: Mapping[str, Any]) -> None:
    rows = [["accuracy", f"{scores['count']:,}", percent(scores["accuracy"])]]
    rows += [[part, f"{each['count']:,}", percent(each["accuracy"])] for part, each in _groups(scores, None)]
    rows += [["majority class", "", percent(scores["majority"])]]
    rows += [[f"F1 {label}", "", percent(value)] for label, value in scores["f1"].items()]
    print(printable(name))
    print_table("", ["", "rows", "%"], rows)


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
