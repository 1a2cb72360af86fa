"""A comparison as a table for the terminal, and as Markdown, CSV and a plot."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

from simreg.data.scoring import METRIC_NAMES
from simreg.data.writer import write_table
from simreg.runs.folder import comparison_files
from simreg.runs.pipeline.summary import Comparison, Row
from simreg.support.plots import plot_trade_off, save_figure
from simreg.support.storage.layout import COMPARISON_FILES
from simreg.support.wording import markdown_text
from simreg.verdict.answers import CONFLICTING
from simreg.verdict.estimate import Cell, signed

_WEIGHT = "method.weight"


def tables(comparison: Comparison) -> dict[str, tuple[list[str], list[list[str]]]]:
    """Header and rows, by title."""
    rows, verdicts = comparison.rows, comparison.verdicts
    columns = list(dict.fromkeys(column for row in rows for column in row.cells))
    metric = METRIC_NAMES[next((each.finding.metric for each in verdicts.values()), "accuracy")]

    def table(chosen: Sequence[Row], gains: bool) -> tuple[list[str], list[list[str]]]:
        return ["", *columns], [
            [row.name, *(_text(row.cells.get(c), gains) for c in columns)] for row in chosen
        ]

    return {
        f"{metric[0].upper()}{metric[1:]} (%), mean ± standard deviation over seeds": table(rows, False),
        "Gain over the baseline (points), ± 95% interval paired by seed": table(
            [r for r in rows if r.setting], True
        ),
        "Verdict, and the net gain (points) with its 95% interval over rows and seeds": (
            ["", "verdict", "net gain", "from", "to"],
            [
                [name, each.outcome, *(signed(value) for value in astuple(each.finding.net_gain)[:3])]
                for name, each in verdicts.items()
            ],
        ),
    }


def write_comparison(comparison: Comparison, output: Path) -> list[Path]:
    rows, development = comparison.rows, comparison.development
    files, (markdown, sheet, picture) = comparison_files(output), (output / name for name in COMPARISON_FILES)
    with files.writing(markdown) as draft, draft.open("w", encoding="utf-8") as file:
        for title, (header, body) in tables(comparison).items():
            lines = [
                map(markdown_text, header),
                ["---", *["--:"] * (len(header) - 1)],
                *(map(markdown_text, r) for r in body),
            ]
            file.write(f"{title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n")
        file.write(f"{markdown_text(comparison.advice)}\n")

    cells = [(row.name, column, cell) for row in rows for column, cell in row.cells.items()]
    figures = {"mean": "mean", "deviation": "deviation", "gain": "gain", "margin": "gain_margin_95"}
    columns: dict[str, Sequence] = {
        "setting": [name for name, _, _ in cells],
        "set": [column for _, column, _ in cells],
        "seeds": [len(cell.values) for _, _, cell in cells],
    }
    for figure, name in figures.items():
        columns[name] = [
            None if (value := getattr(cell, figure)) is None else round(value, 3) for _, _, cell in cells
        ]
    with files.writing(sheet) as draft:
        write_table(draft, columns)

    curves: dict[str, list[tuple[str, float, float]]] = defaultdict(list)
    conflicting = CONFLICTING.format(development)
    for row in rows:
        if row.setting and _WEIGHT in row.setting.swept and conflicting in row.cells:
            weight = row.setting.swept[_WEIGHT]
            point = (str(weight), row.cells[development].gain, row.cells[conflicting].gain)
            curves[row.name.replace(f" weight={weight}", "")].append(point)
    files.remove(picture)
    if not curves:
        return [markdown, sheet]
    with files.writing(picture) as draft:
        save_figure(plot_trade_off(curves, development), draft)
    return [markdown, sheet, picture]


def _text(cell: Cell | None, gain: bool) -> str:
    if cell is None:
        return "-"
    if not gain:
        return f"{cell:.1f}"
    return signed(cell.gain) + ("" if cell.margin is None else f" ± {cell.margin:.1f}")
