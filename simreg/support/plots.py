"""Figures. They are built without pyplot, so they need no display and keep no global state."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text

from simreg.support.storage.files import replacing
from simreg.support.wording import printable

BLUE, ORANGE, GREY = "#2a6fb0", "#d9822b", "#6b7280"
_PALETTE = (BLUE, ORANGE, "#2f8f6b", "#a4508b", "#c0392b", "#4fb3d9", "#8a6d1f", "#1f2937")
_LONGEST_CAPTION = 36
_LETTERS_PER_INCH = 13
_MOST_PANELS_ACROSS = 3

Colours = Mapping[str, str]


def new_axes(width: float = 6.4, height: float = 3.4) -> tuple[Figure, Axes]:
    figure, (axes,) = new_panels(1, width, height)
    return figure, axes


def new_panels(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """The size is one panel's, in inches."""
    across = min(count, _MOST_PANELS_ACROSS)
    down = -(-count // across)
    figure = Figure((width * across, height * down), dpi=150, layout="constrained")
    panels = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def colours_of(names: Iterable[str]) -> Colours:
    listed = list(names)
    if len(listed) <= len(_PALETTE):
        return dict(zip(listed, _PALETTE, strict=False))
    shades = matplotlib.colormaps["turbo"](np.linspace(0, 1, len(listed)))
    return dict(zip(listed, map(to_hex, shades), strict=True))


def caption(name: str) -> str:
    """A user's name, short enough for an axis. Both ends stay, since either may tell it apart."""
    text, half = printable(name), _LONGEST_CAPTION // 2
    return text if len(text) <= _LONGEST_CAPTION else f"{text[: half - 1]}…{text[-half:]}"


def add_legend(figure: Figure, marks: Mapping[str, Any]) -> None:
    """Under the panels, which keep their height."""
    names = [caption(name) for name in marks]
    across = max(int(_LETTERS_PER_INCH * figure.get_figwidth() / (max(map(len, names)) + 6)), 1)
    figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(names) // across))
    # Named afterwards: Matplotlib 3.9 drops an entry whose name starts with an underscore.
    legend = figure.legend(
        marks.values(),
        ["-"] * len(names),
        loc="outside lower center",
        ncols=across,
        frameon=False,
        fontsize=9,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)


def as_text(figure: Figure) -> Figure:
    """Matplotlib would read whatever stands between two dollar signs as a formula."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    """PNG or PDF, by the suffix. Publishers ask for TrueType fonts, where Matplotlib's default is Type 3."""
    with replacing(path) as file, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(file.buffer, format=path.suffix[1:].lower(), dpi=200)


def plot_confidence(split: dict[str, Any], width: float = 6.4) -> Figure:
    figure, axes = new_axes(width)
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
    lines, colours = {}, colours_of(curves)
    for name, points in curves.items():
        _, overall, conflicting = zip(*points, strict=True)
        (lines[name],) = axes.plot(overall, conflicting, marker="o", color=colours[name])
        for weight, x, y in points:
            axes.annotate(weight, (x, y), (4, 4), textcoords="offset points", color=colours[name], fontsize=8)
    axes.set_xlabel(f"gain on {caption(development)} (points); labels are weights")
    axes.set_ylabel("gain on its bias-conflicting rows (points)")
    add_legend(figure, lines)
    return as_text(figure)
