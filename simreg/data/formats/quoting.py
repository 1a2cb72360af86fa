"""Whether the quotes in a tab-separated file are CSV quoting, as in QQP, or text, as in MNLI."""

from collections.abc import Iterable
from typing import Literal


def tsv_quoting(lines: Iterable[str], width: int) -> Literal["csv", "none"] | None:
    """Weighs what only a CSV writer leaves against what it never does. None if no cell opens a quote."""
    for_csv = for_text = 0
    opens_with_quote = quoted_comma = bare_comma = False
    for line in lines:
        if '"' not in line:
            bare_comma = bare_comma or "," in line
            continue
        cells = [cell.strip() for cell in line.split("\t")]
        for cell in cells:
            opens, closes = cell.startswith('"'), cell.endswith('"')
            opens_with_quote |= opens
            if '"' in cell.strip('"').replace('""', ""):
                for_text += 1
            elif opens and '""' in cell[1:-1]:
                for_csv += 1
            elif opens != closes or cell == '"':
                # A quoted tab or line break splits its row, which a quote that is text does not.
                for_csv += len(cells) != width
            elif "," in cell:
                quoted_comma |= opens
                bare_comma |= not opens
    if not opens_with_quote:
        return None
    # Excel quotes every cell that holds a comma, even between tabs.
    for_csv += quoted_comma and not bare_comma
    return "csv" if for_csv > for_text else "none"
