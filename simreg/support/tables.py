"""Lines and tables for a terminal or a notebook, in which users' text is shown as it is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from io import StringIO
from textwrap import fill

import rich.table
from rich.box import Box
from rich.console import Console
from rich.table import Column
from rich.text import Text

from simreg.support.wording import printable

_HEADING_WIDTH = 14
_RULE_UNDER_HEADINGS = Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)


@dataclass(frozen=True)
class Table:
    """Names in the first column, figures in the others."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    def lines(self) -> list[str]:
        """Without the title. However narrow the terminal, no cell is cut."""
        if not self.rows:
            return ["  none", ""]
        headings = (
            fill(printable(each), _HEADING_WIDTH, break_long_words=False, break_on_hyphens=False)
            for each in self.headings
        )
        columns = (Column(each, justify="right" if at else "left") for at, each in enumerate(headings))
        table = rich.table.Table(*columns, box=_RULE_UNDER_HEADINGS, show_edge=False)
        for row in self.rows:
            table.add_row(*map(printable, row))
        console = Console(
            file=(text := StringIO()),
            width=10**6,
            markup=False,
            emoji=False,
            color_system=None,
            force_jupyter=False,
        )
        console.print(table)
        return [*(line.rstrip() for line in text.getvalue().splitlines()), ""]

    def html(self) -> str:
        head = "".join(element("th", heading) for heading in self.headings)
        body = "".join(f"<tr>{''.join(element('td', cell) for cell in row)}</tr>" for row in self.rows)
        return (
            f"{element('h4', self.title)}<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        )


def element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(printable(text))}</{tag}>"


def show(*lines: str, style: str = "") -> None:
    """A Text is never read as markup. What the terminal cannot encode is spelt out."""
    console = Console()
    for line in map(printable, lines):
        encodable = line.encode(console.encoding, "backslashreplace").decode(console.encoding)
        # The terminal wraps the line, so that a command in it can be copied whole.
        console.print(Text(encodable, style), soft_wrap=True)


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    show(title, style="bold")
    show(*Table(title, headings, list(rows)).lines())


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"
