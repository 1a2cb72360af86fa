"""The figures of the three analyses."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from simreg.diagnosis.analysis.probe import Compression
from simreg.diagnosis.analysis.recover import Recovery
from simreg.support.plots import (
    BLUE,
    GREY,
    ORANGE,
    Colours,
    add_legend,
    as_text,
    caption,
    new_axes,
    new_panels,
)

MEASURE_NAMES = {"coscor": "CosCor", "cka": "CKA"}
# Past this many layers, a cell has no room for its value.
_MOST_LABELLED_LAYERS = 7


def plot_compression(
    properties: Mapping[str, Mapping[str, Sequence[Compression]]], colours: Colours, width: float = 4.6
) -> Figure:
    """A panel for each property, and a line for each model."""
    figure, panels = new_panels(len(properties), width, 3.0)
    for axes, (name, models) in zip(panels, properties.items(), strict=True):
        axes.axhline(1, color=GREY, linewidth=0.8, linestyle=":")
        lines = {
            model: axes.errorbar(
                [each.layer for each in layers],
                [each.mean for each in layers],
                [each.deviation or 0 for each in layers],
                color=colours[model],
                marker="o",
                markersize=4,
            )
            for model, layers in models.items()
        }
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlabel="layer", ylabel="compression (1 = chance)", title=caption(name))
    add_legend(figure, lines)
    return as_text(figure)


def plot_recovery(sets: Mapping[str, Mapping[str, Recovery]], width: float = 4.6) -> Figure:
    """A panel for each evaluation set, and a row for each model."""
    figure, panels = new_panels(len(sets), width, 1.0 + 0.32 * max(map(len, sets.values())))
    for axes, (name, models) in zip(panels, sets.items(), strict=True):
        places = np.arange(len(models))
        before, after = 100 * np.array([(each.before, each.after) for each in models.values()]).T
        axes.hlines(places, before, after, color=GREY, linewidth=1, zorder=1)
        dots = {
            "as trained": axes.scatter(before, places, s=60, color=BLUE),
            "last layer retrained": axes.scatter(after, places, s=24, color=ORANGE, marker="D"),
        }
        axes.set_yticks(places, map(caption, models))
        axes.set(xlabel="accuracy (%)", title=caption(name), ylim=(len(models) - 0.5, -0.5))
    add_legend(figure, dots)
    return as_text(figure)


def plot_heatmap(values: np.ndarray, first: str, second: str, measure: str) -> Figure:
    """The first model's layers go up the side. Every map has the same scale, so that two can be compared."""
    figure, axes = new_axes(4.2, 3.4)
    mesh = axes.pcolormesh(*map(np.arange, values.shape[::-1]), values, vmin=0, vmax=1, cmap="Blues")
    figure.colorbar(mesh, label=MEASURE_NAMES[measure])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(13, integer=True))
    if max(values.shape) <= _MOST_LABELLED_LAYERS:
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if value > 0.6 else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=9)
    axes.set(ylabel=f"layer of {caption(first)}", xlabel=f"layer of {caption(second)}")
    return as_text(figure)
