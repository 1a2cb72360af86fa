"""Tables and lines in which users' text is shown as it is."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from simreg.data.wording import printable

_HEADING_WIDTH = 14


def show(text: str, style: str = "") -> None:
    console = Console()
    # The terminal wraps the line, so that a command in it can be copied whole.
    console.print(_plain(text, console, style), soft_wrap=True)


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Names in the first column, figures in the others. However narrow the terminal, no cell is cut."""
    console = Console()
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    cells = [[_plain(cell, console) for cell in row] for row in rows]
    for index, heading in enumerate(headings):
        words = _plain(heading, console).split(" ")
        widest = max((text.cell_len for text in (*words, *(row[index] for row in cells))), default=0)
        room = max(widest, min(len(heading), _HEADING_WIDTH))
        justify: JustifyMethod = "right" if index else "left"
        table.add_column(_plain(heading, console), justify=justify, width=room)
    for row in cells:
        table.add_row(*row)
    console.width = console.measure(table, options=console.options.update_width(sys.maxsize)).maximum
    if title:
        show(title, "bold")
    if cells:
        console.print(table)
    else:
        show("  none")
    console.print()


def _plain(text: str, console: Console, style: str = "") -> Text:
    """A Text is never read as markup. What the terminal cannot encode is spelt out."""
    return Text(printable(text).encode(console.encoding, "backslashreplace").decode(console.encoding), style)
