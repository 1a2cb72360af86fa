"""What a swap found, as lines of text and as a page."""

from matplotlib.figure import Figure

from simreg.data.wording import count_of, excerpt, printable
from simreg.pipeline.swap import Swapped
from simreg.plots import BLUE, ORANGE, as_text, caption, new_axes
from simreg.report.page import templates
from simreg.tables import Table
from simreg.verdict.intervals import Estimate

_WORDS_LISTED, _WORDS_DRAWN = 5, 15
_LONGEST_TEXT = 300
# With fewer, resampling the texts gives too narrow an interval.
_FEW_TEXTS = 20


def summary(found: Swapped) -> list[str]:
    texts, gap, flips = count_of(len(found.templates), "text"), found.gap, found.flips
    lines = [
        f"Swapping {len(found.swaps.sets):,} words in {texts} moves the model by {gap.points:.1f} points.",
        f"That gap is the mean difference in probability between two copies of a text (95% interval "
        f"{gap.low:.1f} to {gap.high:.1f}).",
        f"The answer differs in {flips.points:.1f}% of such pairs ({flips.low:.1f} to {flips.high:.1f}).",
    ]
    if len(found.templates) < _FEW_TEXTS:
        lines.append(f"With only {texts}, the intervals are too narrow.")
    return lines


def lines_of(found: Swapped) -> list[str]:
    rows = [
        [caption(word), f"{shift.points:+.1f}", f"{shift.low:+.1f} to {shift.high:+.1f}"]
        for word, shift in _furthest(found, _WORDS_LISTED).items()
    ]
    words = Table(
        f"Words that move p({found.label}) furthest, in points", ["word", "shift", "95% interval"], rows
    )
    lines = [
        *summary(found),
        "",
        words.title,
        *words.lines(),
        *["Copies that lie furthest apart"] * bool(found.pairs),
    ]
    for pair in found.pairs:
        lines += [
            f"  p({each.label}) {each.p:.2f}  [{each.word}]  {excerpt(' | '.join(each.texts), _LONGEST_TEXT)}"
            for each in pair
        ]
        lines.append("")
    return [*map(printable, lines)]


def html_of(found: Swapped, model: str, *, whole_page: bool) -> str:
    template = templates().get_template("swap.html.jinja")
    return template.render(
        found=found, model=model, summary=summary(found), plot=_plot(found), whole_page=whole_page
    )


def _furthest(found: Swapped, each_way: int) -> dict[str, Estimate]:
    ranked = list(found.shifts.items())
    return dict(ranked[:each_way] + ranked[-each_way:])


def _plot(found: Swapped) -> Figure:
    shifts = _furthest(found, _WORDS_DRAWN)
    figure, axes = new_axes(height=0.9 + 0.2 * len(shifts))
    for place, shift in enumerate(shifts.values()):
        colour = BLUE if shift.points >= 0 else ORANGE
        axes.plot([shift.low, shift.high], [place, place], color=colour)
        axes.plot(shift.points, place, "o", color=colour)
    axes.axvline(0, color="0.8", linewidth=1, zorder=0)
    axes.set_yticks(range(len(shifts)), [*map(caption, shifts)])
    axes.set(xlabel=f"shift of p({caption(found.label)}), in points", ylim=(len(shifts) - 0.5, -0.5))
    return as_text(figure)
