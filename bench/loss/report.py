"""One table and one plot from pytest-benchmark's results."""

import json
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from bench.loss.cases import TOKEN_SWEEP
from bench.loss.contenders import CONTENDERS, SIMREG


@dataclass
class Row:
    floor_seconds: float
    seconds: dict[bool, float]  # By whether the backward pass is included.
    peak_bytes: dict[bool, int]
    replayed_seconds: float | None = None


Rows = dict[tuple[str, str], Row]  # By the names of the case and the contender.


def write(results: Path, machine: str) -> str:
    """Writes the table and the plot beside `results`, and returns the table."""
    benchmarks = json.loads(results.read_text())["benchmarks"]
    rates = [benchmark["extra_info"]["product_rate"] for benchmark in benchmarks]
    rows: Rows = {}
    for benchmark in benchmarks:
        info = benchmark["extra_info"]
        floor = max(info["least_flops"] / max(rates), info["least_bytes"] / info["copy_rate"])
        row = Row(
            floor, {False: info["forward_seconds"]}, {False: info["forward_bytes"]}, info["replayed_seconds"]
        )
        rows[info["case"], info["contender"]] = row
        row.seconds[info["backward"]] = benchmark["stats"]["min"]
        row.peak_bytes[info["backward"]] = info["peak_bytes"]
    text = (
        f"{machine}. Matrix product {min(rates) / 1e9:,.0f} to {max(rates) / 1e9:,.0f} GFLOP/s, "
        f"copy {info['copy_rate'] / 1e9:,.0f} GB/s.\n\n{_table(rows)}\n"
    )
    results.with_suffix(".md").write_text(text, encoding="utf-8")
    _plot(rows, machine).savefig(results.with_suffix(".png"), dpi=110)
    return text


def _table(rows: Rows) -> str:
    lines = [
        "| Tokens × width | Contender | Forward ms | With backward ms | × SimReg | Roofline "
        "| Forward MiB | With backward MiB | Replayed ms |",
        "|---|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    previous = None
    for (case, contender), row in rows.items():
        both, ours = row.seconds.get(True), rows.get((case, SIMREG.name), Row(0, {}, {})).seconds.get(True)
        ratio = f"{both / ours:.2f}" if both and ours else ""
        cells = [
            case if case != previous else "",
            contender,
            *(_figure(row.seconds.get(backward), 1e-3) for backward in (False, True)),
            f"**{ratio}**" if both and ours and both < ours else ratio,
            f"{row.floor_seconds / both:.0%}" if both else "",
            *(_figure(row.peak_bytes.get(backward), 2**20) for backward in (False, True)),
            _figure(row.replayed_seconds, 1e-3),
        ]
        lines.append(f"| {' | '.join(cells)} |")
        previous = case
    return "\n".join(lines)


def _figure(amount: float | None, unit: float) -> str:
    if amount is None:
        return ""
    value = amount / unit
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _plot(rows: Rows, machine: str) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    time, memory = figure.subplots(1, 2)
    for contender in CONTENDERS:
        found = [(case.tokens, rows.get((case.name, contender.name))) for case in TOKEN_SWEEP]
        points = [
            (tokens, row.seconds[True] * 1e3, row.peak_bytes[True] / 2**20)
            for tokens, row in found
            if row and True in row.seconds
        ]
        if points:
            tokens, *series = zip(*points, strict=True)
            for axes, values in zip((time, memory), series, strict=True):
                axes.loglog(tokens, values, "o-" if contender is SIMREG else ".--", label=contender.name)
    for axes, label in ((time, "Milliseconds"), (memory, "Peak MiB, gradient included")):
        axes.set(xlabel="Tokens", ylabel=label)
        axes.grid(alpha=0.3)
    if time.lines:
        time.legend()
    figure.suptitle(f"CosCor at width 768, forward plus backward\n{machine}", fontsize=10)
    return figure
