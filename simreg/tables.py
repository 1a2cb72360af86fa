"""A table as text or HTML, in which users' text is shown as it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import zip_longest
from textwrap import wrap

from rich.cells import cell_len

from simreg.data.wording import printable

_HEADING_WIDTH = 14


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
        wrapped = [
            wrap(printable(heading), _HEADING_WIDTH, break_long_words=False, break_on_hyphens=False)[::-1]
            for heading in self.headings
        ]
        head = [*zip_longest(*wrapped, fillvalue="")][::-1]
        grid = [*head, *([*map(printable, row)] for row in self.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*grid, strict=True)]
        lines = []
        for row in grid:
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
            figures = [gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True)]
            lines.append(" " + "   ".join([row[0] + gaps[0], *figures]).rstrip())
        return [*lines[: len(head)], "-" * (sum(widths) + 3 * len(widths) - 1), *lines[len(head) :], ""]

    def html(self) -> str:
        head = "".join(element("th", heading) for heading in self.headings)
        body = "".join(f"<tr>{''.join(element('td', cell) for cell in row)}</tr>" for row in self.rows)
        return (
            f"{element('h4', self.title)}<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        )


def element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(printable(text))}</{tag}>"
