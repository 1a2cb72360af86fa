"""The figures that only a report has."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from simreg.data.scoring import METRIC_NAMES
from simreg.report.scores import Focus
from simreg.report.study import Study
from simreg.runs.finished import Run
from simreg.support.plots import BLUE, GREY, Colours, add_legend, as_text, caption, new_axes
from simreg.verdict.answers import CONFLICTING
from simreg.verdict.goal import HARMS
from simreg.verdict.phrasing import rate_name
from simreg.verdict.rule import Verdict

# Inches. At this width, text in a figure is still readable on a phone.
WIDTH = 4.6
_POINTS_ON_A_CURVE = 40
_CURVES = {
    "cross_entropy": "cross-entropy",
    "similarity": "similarity, mean of layers",
    "validation_score": "score on rows not trained on",
    "validation_loss": "loss on rows not trained on",
}


@dataclass(frozen=True)
class Picture:
    """`kind` starts the name of its file."""

    kind: str
    description: str
    figure: Figure


def training_curves(study: Study, colours: Colours) -> list[Picture]:
    logs = {model.name: model.run.log(model.stage) for model in study.models}
    pictures = []
    for key, title in _CURVES.items():
        curves = {
            name: np.array(points)
            for name, log in logs.items()
            if (points := [(line["step"], np.mean(line[key])) for line in log if key in line])
        }
        if curves:
            description = f"{title.capitalize()} during training"
            pictures.append(Picture(key.replace("_", "-"), description, _plot_curves(curves, title, colours)))
    return pictures


def trade_off_curves(study: Study, focus: Focus, colours: Colours) -> list[Picture]:
    """For the settings with `max_loss`: hard rows against the development set, over the shares."""
    curves = {
        main.name: [run.curve for run in main.runs if run.curve]
        for main in study.mains
        if all(run.curve and "points" in run.curve for run in main.runs)
    }
    if not curves:
        return []
    run, first = study.run, [seeds[0]["points"][0] for seeds in curves.values()]
    development, metric = run.development, METRIC_NAMES[run.metric]
    known = set.intersection(*(set(point["accuracy"]) for point in first))
    wanted = dict.fromkeys(
        [
            str(focus.challenge),
            CONFLICTING.format(development),
            f"{development}/anti-biased",
            f"{development}/exchanged",
        ]
    )
    has_cost = run.metric != "worst_group" or all("whole" in point for point in first)
    hard = [name for name in wanted if name in known and run.metric != "worst_group"] or [development]
    is_apart = has_cost and (hard != [development] or run.metric == "worst_group")
    cost = f"the whole of {caption(development)} (%)" if is_apart else "share of the repair (%)"
    return [
        Picture(
            "trade-off",
            f"{metric[0].upper()}{metric[1:]} on {name} from the baseline (square) to the whole repair. "
            "The ring marks the share that was chosen",
            _plot_shares(
                curves,
                development if is_apart else None,
                name,
                (cost, f"{caption(name)}\n{metric} (%)"),
                colours,
            ),
        )
        for name in hard
    ]


def error_curves(run: Run, verdict: Verdict | None) -> list[Picture]:
    """For `reduce`: the harm against its price, as each model's threshold moves."""
    curves = (run.curve or {}).get("errors")
    if not (curves and verdict):
        return []
    figure, axes = new_axes(WIDTH, 3.4)
    marks, names = {}, (verdict.finding.metric, HARMS[verdict.finding.metric])
    points = 100 * np.array([curves[stage][0] for stage in ("baseline", "main")])
    for stage, name, colour, point in zip(
        ("baseline", "main"), ("baseline", "repaired"), (GREY, BLUE), points, strict=True
    ):
        line = 100 * np.array(curves[stage][1:])
        (marks[name],) = axes.plot(*line.T, color=colour, linestyle="-" if stage == "baseline" else "--")
        axes.plot(*point, color=colour, marker="o", markersize=11, markerfacecolor="none")
    harm, price = (f"{name.replace('-', ' ')} (%)" for name in names)
    axes.set(xlabel=harm, ylabel=price, xlim=(0, min(2.5 * points[:, 0].max() + 2, 100)), ylim=(0, 100))
    add_legend(figure, marks)
    across, up = (rate_name(verdict.finding, name) for name in names)
    description = f"Across are {across}, and up are {up}. A ring marks each model's own threshold"
    return [Picture("errors", description, as_text(figure))]


def _plot_shares(
    curves: Mapping[str, list[dict]],
    development: str | None,
    hard: str,
    labels: tuple[str, str],
    colours: Colours,
) -> Figure:
    """Means over seeds. Without a development set to show the cost, the share itself is on the level axis."""

    def place(seeds: list[dict], shares: list[float]) -> np.ndarray:
        points = [
            next(point for point in seed["points"] if point["share"] == share)
            for seed, share in zip(seeds, shares, strict=True)
        ]
        costs = [p.get("whole", p["accuracy"][development]) if development else p["share"] for p in points]
        return 100 * np.mean([costs, [p["accuracy"][hard] for p in points]], axis=1)

    figure, axes = new_axes(WIDTH, 3.2)
    marks = {}
    for name, seeds in curves.items():
        common = set.intersection(*({point["share"] for point in seed["points"]} for seed in seeds))
        kept = [seed["share"] for seed in seeds]
        ring = place(seeds, kept)
        places = {float(np.mean(kept)): ring} | {
            share: place(seeds, [share] * len(seeds)) for share in common
        }
        line = np.array([xy for _, xy in sorted(places.items())])
        (marks[name],) = axes.plot(*line.T, color=colours[name], marker="o", markersize=3.5)
        axes.plot(*line[0], color=GREY, marker="s")
        axes.plot(*ring, color=colours[name], marker="o", markersize=11, markerfacecolor="none")
        labelled: list[np.ndarray] = []
        for share in [float(np.mean(kept)), *sorted(common)] if development else ():
            # A label goes only where it would cover no other.
            if all(
                (abs(places[share] - other) > 0.12 * np.ptp(line, axis=0) + 0.1).any() for other in labelled
            ):
                labelled.append(places[share])
                axes.annotate(
                    f"{share:.0%}", tuple(places[share]), (6, 5), textcoords="offset points", fontsize=8
                )
        if development:
            marks["max_loss"] = axes.axvline(
                line[0, 0] - seeds[0]["max_loss"], color=GREY, linestyle=":", linewidth=1
            )
    axes.margins(0.12)
    axes.set(xlabel=labels[0], ylabel=labels[1])
    add_legend(figure, dict(sorted(marks.items(), key=lambda mark: mark[0] == "max_loss")))
    return as_text(figure)


def plot_compression_against_accuracy(
    points: Mapping[str, tuple[float, float, float]], shortcut: str, score: str, colours: Colours
) -> Figure:
    """Each point is (accuracy, compression, its deviation)."""
    figure, axes = new_axes(WIDTH, 3.0)
    axes.axhline(1, color=GREY, linewidth=0.8, linestyle=":")
    marks = {
        name: axes.errorbar(*point, color=colours[name], marker="o", markersize=8, linestyle="none")
        for name, point in points.items()
    }
    axes.margins(0.12)
    axes.set(
        xlabel=f"{caption(score)} (%)",
        ylabel="compression, top layer",
        title=caption(shortcut),
    )
    add_legend(figure, marks)
    return as_text(figure)


def _plot_curves(curves: Mapping[str, np.ndarray], title: str, colours: Colours) -> Figure:
    figure, axes = new_axes(WIDTH, 2.8)
    lines, last_step = {}, max(points[-1, 0] for points in curves.values())
    for name, points in curves.items():
        spans = np.array_split(
            points, min(len(points), math.ceil(_POINTS_ON_A_CURVE * points[-1, 0] / last_step))
        )
        steps, values = np.array([span.mean(axis=0) for span in spans]).T
        (lines[name],) = axes.plot(steps, values, color=colours[name], marker="o" if len(spans) == 1 else "")
    axes.set(xlabel="step", ylabel=title)
    add_legend(figure, lines)
    return as_text(figure)
