"""Lines and tables for standard output, in which users' text is shown as it is."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from simreg.data.wording import printable
from simreg.tables import Table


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
