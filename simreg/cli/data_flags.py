"""The flags that say how to read a data set. Each stands for a key of a recipe's data source."""

import argparse
import os
from typing import TYPE_CHECKING, Any

from simreg.errors import InputError

if TYPE_CHECKING:
    from simreg.data.source import DataSource

_COLUMN_HELP = {
    "first": "the premise or evidence, or the only text",
    "second": "the hypothesis or claim",
    "label": "the label",
    "weight": "each row's weight in training",
}
_PLAIN_KEYS = ("split", "config", "revision", "encoding", "quoting", "header", "sheet")


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group("reading the data", "The usual files need none of these.")
    for role, meaning in _COLUMN_HELP.items():
        flags.add_argument(f"--{role}-column", metavar="NAME", help=f"the column of {meaning}")
    flags.add_argument(
        "--group-column",
        metavar="NAME",
        action="append",
        help="a column to report accuracy by; may be repeated",
    )
    flags.add_argument(
        "--labels", metavar="A,B", help="the names of labels 0, 1, ...; or renames: OLD=NEW,OLD=NEW"
    )
    flags.add_argument(
        "--split", metavar="NAME", help="the split of a data set, or a value of its `split` column"
    )
    flags.add_argument("--sheet", metavar="NAME", help="the sheet of an Excel workbook")
    flags.add_argument(
        "--no-header",
        dest="header",
        action="store_false",
        default=None,
        help="the first line is data, and the columns are 1, 2, ...",
    )
    flags.add_argument("--config", metavar="NAME", help="the configuration of a Hub data set")
    flags.add_argument("--revision", metavar="NAME", help="the revision of a Hub data set")
    flags.add_argument("--encoding", metavar="NAME", help="the encoding of a text file (default: UTF-8)")
    flags.add_argument("--quoting", choices=("csv", "none"), help="whether quotes enclose cells, or are text")


def source_from(path: str, arguments: argparse.Namespace | None = None) -> "DataSource":
    """`path` may also be a source as a recipe writes it, such as `{path: dev.csv, labels: [a, b]}`."""
    from simreg.data.source import source_of

    is_mapping = path.startswith("{") and not os.path.exists(path)
    settings: dict[str, Any] = _parse_mapping(path) if is_mapping else {"path": path}
    flags = {
        name: value for name, value in vars(arguments or argparse.Namespace()).items() if value is not None
    }
    settings |= {key: flags[key] for key in _PLAIN_KEYS if key in flags}
    if "labels" in flags:
        settings["labels"] = _parse_labels(flags["labels"])
    columns = {role: flags[f"{role}_column"] for role in _COLUMN_HELP if f"{role}_column" in flags}
    if "group_column" in flags:
        columns["groups"] = flags["group_column"]
    if columns and isinstance(given := settings.get("columns", {}), dict):
        settings["columns"] = given | columns
    return source_of(settings)


def _parse_mapping(text: str) -> dict[str, Any]:
    import yaml

    try:
        # Every value stays text, so that a class may be called `no`.
        return dict(yaml.load(text, yaml.BaseLoader))
    except (yaml.YAMLError, ValueError):
        raise InputError(f"Cannot read {text}. Write it as {{path: dev.csv, labels: [a, b]}}.") from None


def _parse_labels(text: str) -> list[str] | dict[str, str]:
    items = text.split(",")
    renames = [item.partition("=") for item in items if "=" in item]
    if not renames:
        return items
    if len({old.strip() for old, _, _ in renames}) < len(items):
        raise InputError(
            f"--labels {text}: give names in order (A,B), or one OLD=NEW for each label to rename."
        )
    return {old: new for old, _, new in renames}
