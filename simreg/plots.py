"""Figures. They are built without pyplot, so they need no display and keep no global state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE = "#2a6fb0", "#d9822b"


def new_axes(width: float = 6.4, height: float = 3.4) -> tuple[Figure, Axes]:
    figure = Figure((width, height), dpi=150, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot_confidence(split: dict[str, Any]) -> Figure:
    figure, axes = new_axes()
    edges, right, wrong = (np.array(split["histogram"][key]) for key in ("edges", "right", "wrong"))
    axes.stairs(wrong, edges, fill=True, color=ORANGE, label="bias model wrong")
    axes.stairs(wrong + right, edges, baseline=wrong, fill=True, color=BLUE, label="bias model right")
    axes.axvline(
        split["threshold"], color="black", linestyle="--", label=f"threshold {split['threshold']:.3g}"
    )
    axes.set(xlabel="confidence of the bias model", ylabel="training examples", xlim=(0, 1))
    axes.legend(frameon=False, loc="upper left")
    return figure


def plot_trade_off(curves: Mapping[str, Sequence[tuple[str, float, float]]], development: str) -> Figure:
    """Each point is (weight, gain on the whole development set, gain on its bias-conflicting part)."""
    figure, axes = new_axes(height=4.2)
    axes.axhline(0, color="0.8", linewidth=1)
    axes.axvline(0, color="0.8", linewidth=1)
    for name, points in curves.items():
        _, overall, conflicting = zip(*points, strict=True)
        colour = axes.plot(overall, conflicting, marker="o", label=name)[0].get_color()
        for weight, *place in points:
            axes.annotate(weight, tuple(place), (4, 4), textcoords="offset points", color=colour, fontsize=8)
    axes.set_xlabel(f"gain on {development} (points); labels are weights", parse_math=False)
    axes.set_ylabel("gain on its bias-conflicting rows (points)")
    for text in axes.legend(frameon=False, fontsize=8).get_texts():
        text.set_parse_math(False)
    return figure
