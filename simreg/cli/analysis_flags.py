"""Arguments that the analyses share."""

import argparse
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PurePath

from simreg.cli.shared_flags import add_allow_code

PLOT_SUFFIXES = (".png", ".pdf")
_PROPERTIES = ("overlap", "subsequence", "negation", "synthetic")


def add_models(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        nargs="+",
        metavar="MODEL",
        help="a classifier's folder or Hub name; a run or comparison stands for its baseline and main models",
    )


def add_property_flag(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--property",
        choices=_PROPERTIES,
        action="append",
        default=[],
        help=f"what to probe for; may be repeated (default: {default})",
    )


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument("--plot", metavar="FILE", help="also draw it, as .png or .pdf")
    parser.add_argument("--overwrite", action="store_true", help="replace the plot if it exists")
    add_allow_code(parser)


def checked_plot(arguments: argparse.Namespace) -> Path | None:
    from simreg.data.writer import check_output

    if arguments.plot is None:
        return None
    return check_output(arguments.plot, overwrite=arguments.overwrite, suffixes=PLOT_SUFFIXES)


def short_names(paths: Sequence[str]) -> dict[str, str]:
    """Each path without the folders that all of them start with."""
    parts = [PurePath(path).parts for path in paths]
    levels = zip(*(each[:-1] for each in parts), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {path: str(PurePath(*each[shared:])) for path, each in zip(paths, parts, strict=True)}
