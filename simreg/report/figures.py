"""The figures that only a report has."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from simreg.plots import GREY, Colours, add_legend, as_text, caption, new_axes
from simreg.report.study import Study
from simreg.training.layout import LOG_FILE, NOTES

# Inches. At this width, text in a figure is still readable on a phone.
WIDTH = 4.6
_POINTS_ON_A_CURVE = 40


@dataclass(frozen=True)
class Picture:
    """`kind` starts the name of its file."""

    kind: str
    description: str
    figure: Figure


def training_curves(study: Study, colours: Colours) -> list[Picture]:
    # A bias model that was trained elsewhere has no log.
    files = {model.name: Path(model.path) / NOTES / LOG_FILE for model in study.models}
    logs = {
        name: [json.loads(line) for line in file.read_text().splitlines()]
        for name, file in files.items()
        if file.is_file()
    }
    pictures = []
    for key, title in (("cross_entropy", "cross-entropy"), ("similarity", "similarity, mean of layers")):
        curves = {
            name: np.array(points)
            for name, log in logs.items()
            if (points := [(line["step"], np.mean(line[key])) for line in log if key in line])
        }
        if curves:
            description = f"{title.capitalize()} during training"
            pictures.append(Picture(key.replace("_", "-"), description, _plot_curves(curves, title, colours)))
    return pictures


def plot_compression_against_accuracy(
    points: Mapping[str, tuple[float, float, float]], shortcut: str, challenge: str, colours: Colours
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
        xlabel=f"accuracy on {caption(challenge)} (%)",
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
