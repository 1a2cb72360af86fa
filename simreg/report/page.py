"""Chapters as one HTML file that loads nothing and runs nothing."""

import base64
import difflib
import io
import math
import re
import shlex
import warnings
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import regex
import yaml
from matplotlib.figure import Figure

from simreg.data.scoring import METRIC_NAMES
from simreg.data.words import UNSPACED
from simreg.report import verdict_tables
from simreg.report.chapter import Chapter, Missing
from simreg.runs.finished import Run
from simreg.runs.folder import writing_report
from simreg.support.console import say
from simreg.support.plots import save_figure
from simreg.support.storage.files import replacing
from simreg.support.storage.layout import REPORT_FILE
from simreg.support.wording import count_of, printable
from simreg.verdict import sentences
from simreg.verdict.advice import advice
from simreg.verdict.estimate import signed

_MOST_CARDS_ACROSS = 4
# Characters on each side of a marked word.
_CONTEXT = 200
# Control characters, the marks that reverse what follows them, and halves of a surrogate pair.
_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def write_page(chapters: Sequence[Chapter], path: Path) -> None:
    html = templates().get_template("page.html.jinja").render(chapters=chapters)
    with replacing(path) as file:
        file.write(html)


def write_quick_report(run: Run, allow_code: bool) -> None:
    """The one that training ends with. Call it on one rank. A report that is there already is kept."""
    try:
        if not (run.folder / REPORT_FILE).exists():
            with writing_report(run.folder) as draft:
                write_page([Chapter.of_run(run, allow_code, quick=True)], draft)
    except Exception as error:
        # Whatever went wrong here, the run has finished and its model is good.
        say(f"warning: the run has finished, but its report was not written: {error}")


def excerpt_html(chapter: Chapter) -> str:
    """The verdict, the scores and the curves."""
    return templates().get_template("excerpt.html.jinja").render(chapter=chapter)


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("simreg.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_spell_out_unseen,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "across": _cards_across,
        "address": _data_address,
        "beside": _beside,
        "count_of": count_of,
        "metric_name": METRIC_NAMES.get,
        "shell": lambda folder: shlex.quote(str(folder)),
        "signed": lambda number: signed(number).replace("-", "−"),
        "python": lambda folder: repr(str(folder)),
        "typeset": lambda text: re.sub(r"(?<=[ (])-(?=\d)", "−", text),
        "yaml": lambda recipe: yaml.safe_dump(_without_blanks(recipe), sort_keys=False, allow_unicode=True),
    }
    environment.globals |= {"sentences": sentences, "advice": advice, "tables": verdict_tables}
    environment.tests["missing"] = lambda section: isinstance(section, Missing)
    return environment


def save_plots(chapters: Sequence[Chapter], folder: Path, suffix: str) -> int:
    """Files of one kind are numbered in the order of the page. Returns how many there are."""
    seen: Counter[str] = Counter()
    for picture in (picture for chapter in chapters for picture in chapter.pictures):
        seen[picture.kind] += 1
        save_figure(picture.figure, folder / f"{picture.kind}-{seen[picture.kind]}.{suffix}")
    return seen.total()


def _beside(text: str, other: str) -> list[tuple[str, bool]]:
    """A text in pieces, and whether the other lacks each. Long stretches that both have are shortened."""
    own, others = (
        regex.findall(rf"{UNSPACED}|[\w--{UNSPACED}]+|.", each, regex.V1 | regex.S) for each in (text, other)
    )
    pieces = []
    for kind, start, end, _, _ in difflib.SequenceMatcher(None, own, others).get_opcodes():
        piece = "".join(own[start:end])
        if len(piece) > 2 * _CONTEXT:
            piece = f"{piece[:_CONTEXT]} … {piece[-_CONTEXT:]}"
        pieces.append((piece, kind != "equal"))
    return [each for each in pieces if each[0]]


def _cards_across(count: int) -> int:
    """Rows as even as they can be, so that no card is left alone under a full row."""
    return math.ceil(count / math.ceil(count / _MOST_CARDS_ACROSS))


def _data_address(figure: Figure) -> str:
    """The browser draws the text, so it may be in a script that Matplotlib's own font lacks."""
    picture = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "simreg"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"


def _spell_out_unseen(value: Any) -> Any:
    # What a macro returns has been through here already, and must stay markup.
    return value if hasattr(value, "__html__") else _UNSEEN.sub(lambda found: printable(found[0]), str(value))


def _without_blanks(section: Any) -> Any:
    if not isinstance(section, dict):
        return section
    entries = {key: _without_blanks(value) for key, value in section.items()}
    return {key: value for key, value in entries.items() if value not in (None, {})}
