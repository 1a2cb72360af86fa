"""What a scan or a swap found, as lines of text and as a page."""

import json
import shlex
import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure

from simreg.data.edits import Swap
from simreg.data.source import DataSource, InMemory
from simreg.data.word_list import names_a_file
from simreg.diagnosis.audit.recipe import as_written
from simreg.diagnosis.scanning.phrases import Leaning
from simreg.diagnosis.scanning.swap import Swapped
from simreg.report.page import templates
from simreg.support.plots import BLUE, ORANGE, as_text, new_axes
from simreg.support.tables import Table
from simreg.support.wording import count_of, excerpt, listing, printable
from simreg.verdict.estimate import Estimate, signed
from simreg.verdict.phrasing import quoted

_WORDS_LISTED, _WORDS_DRAWN, _WORDS_NAMED = 5, 15, 4
_LONGEST_TEXT, _LABEL_WIDTH = 300, 22
# With fewer, resampling the texts gives too narrow an interval.
_FEW_TEXTS = 20
_CHOOSE = "Most should matter, and no test can tell which should not. That is for you to say."


def scan_lines(found: Sequence[Leaning], count: int, model: str, source: DataSource) -> list[str]:
    if not found:
        return [_scan_headline(found, count)]
    rows = [
        [
            x.phrase,
            excerpt(x.label),
            signed(x.push.points),
            _interval(x.push),
            f"{x.flips:.0f}",
            f"{x.rows:,}",
        ]
        for x in found
    ]
    table = Table("", ["phrase", "toward", "push (points)", "95% interval", "flips (%)", "texts"], rows)
    start, end = _command(model, source, ["PHRASE"])[::2]
    example = "'PHRASE'" if isinstance(source, InMemory) else " --ignore PHRASE"
    return [
        _scan_headline(found, count),
        "",
        *table.lines(),
        _CHOOSE,
        f"To train one out: {printable(start + example + end)}",
    ]


def scan_html(
    found: Sequence[Leaning], count: int, model: str, source: DataSource, *, whole_page: bool
) -> str:
    start, pieces, end = _command(model, source, [each.phrase for each in found])
    return (
        templates()
        .get_template("scan.html.jinja")
        .render(
            found=found,
            model=model,
            headline=_scan_headline(found, count),
            choose=_CHOOSE,
            start=start,
            pieces=pieces,
            end=end,
            whole_page=whole_page,
        )
    )


def swap_lines(found: Swapped) -> list[str]:
    rows = [
        [word, signed(shift.points), _interval(shift)]
        for word, shift in _furthest(found, _WORDS_LISTED).items()
    ]
    words = Table(
        f"Words that move p({found.label}) furthest, in points", ["word", "shift", "95% interval"], rows
    )
    lines = [
        *_swap_summary(found),
        "",
        words.title,
        *words.lines(),
        *(["Copies that lie furthest apart"] if found.pairs else []),
    ]
    for pair in found.pairs:
        lines += [
            f"  p({each.label}) {each.p:.2f}  [{each.word}]  {excerpt(' | '.join(each.texts), _LONGEST_TEXT)}"
            for each in pair
        ]
        lines.append("")
    return [*map(printable, lines)]


def swap_html(lists: Sequence[Swapped], model: str, *, whole_page: bool) -> str:
    parts = [(each, _swap_summary(each), _plot(each)) for each in lists]
    return templates().get_template("swap.html.jinja").render(lists=parts, model=model, whole_page=whole_page)


def _scan_headline(found: Sequence[Leaning], count: int) -> str:
    if not found:
        return f"No phrase of these {count_of(count, 'text')} clearly moves the model."
    return f"The model leans on {count_of(len(found), 'phrase')} of these {count_of(count, 'text')}."


def _command(model: str, source: DataSource, phrases: Sequence[str]) -> tuple[str, list[str], str]:
    """Its start, a piece for each phrase, and its end. A table in memory has no path to give to a shell."""
    if isinstance(source, InMemory):
        return (
            f"simreg.debias(texts, baseline={model!r}, ignore=[",
            [f"{each!r}, " for each in phrases],
            '], output="runs/mended")',
        )
    reading = as_written(source)
    data = (
        source.path
        if isinstance(reading, str) or reading.keys() == {"path"}
        else json.dumps(reading, ensure_ascii=False)
    )
    # A comma makes a list of what would be taken for a file's name.
    pieces = [f" --ignore {shlex.quote(f'{each},' if names_a_file(each) else each)}" for each in phrases]
    # A browser keeps its selection when a box is ticked. With an end, that takes in every piece.
    return shlex.join(["simreg", "mend", model, data]), pieces, " --output runs/mended"


def _swap_summary(found: Swapped) -> list[str]:
    texts, gap, flips = count_of(len(found.templates), "text"), found.gap, found.flips
    names = [f"'{name}'" for name, words in zip(found.names, found.sets, strict=True) if any(words)]
    named = listing(names, _WORDS_NAMED).replace(", ...", f" and {len(names) - _WORDS_NAMED:,} more")
    change = f"Swapping {named} in" if isinstance(found.edit, Swap) else f"Putting {named} into"
    lines = [
        f"{change} {texts} moves the model by {gap.points:.1f} points.",
        f"That gap is the mean difference in probability between two copies of a text (95% interval "
        f"{gap.low:.1f} to {gap.high:.1f}).",
        f"The answer differs in {flips.points:.1f}% of such pairs ({flips.low:.1f} to {flips.high:.1f}).",
    ]
    if len(found.sets) > 2:
        worst = found.worst
        lines.append(
            f"At its worst, with {' against '.join(map(quoted, worst.words))}, the gap is {worst.gap:.1f} "
            f"points, and {worst.flips:.1f}% of the answers differ."
        )
    if found.hidden_gap > found.worst.gap + 1:
        lines.append(
            "The model is sure of nearly all of these texts. In an undecided one, the same shift in log-odds "
            f"would make a gap of up to {found.hidden_gap:.1f} points."
        )
    if len(found.templates) < _FEW_TEXTS:
        lines.append(f"With only {texts}, the intervals are too narrow.")
    return lines


def _interval(estimate: Estimate) -> str:
    return f"{signed(estimate.low)} to {signed(estimate.high)}"


def _furthest(found: Swapped, each_way: int) -> dict[str, Estimate]:
    ranked = list(found.shifts.items())
    return dict(ranked[:each_way] + ranked[-each_way:])


def _plot(found: Swapped) -> Figure:
    shifts = _furthest(found, _WORDS_DRAWN)
    labels = [
        textwrap.fill(excerpt(word, _LONGEST_TEXT), _LABEL_WIDTH, break_on_hyphens=False) for word in shifts
    ]
    lines = 1 + max(each.count("\n") for each in labels)
    figure, axes = new_axes(4.6, 0.9 + 0.22 * lines * len(shifts))
    for place, shift in enumerate(shifts.values()):
        colour = BLUE if shift.points >= 0 else ORANGE
        axes.plot([shift.low, shift.high], [place, place], color=colour)
        axes.plot(shift.points, place, "o", color=colour)
    axes.axvline(0, color="0.8", linewidth=1, zorder=0)
    axes.set_yticks(range(len(shifts)), labels)
    axes.set(xlabel="shift, in points", ylim=(len(shifts) - 0.5, -0.5))
    return as_text(figure)
