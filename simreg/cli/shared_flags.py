"""Arguments that several commands take."""

import argparse
import os

from simreg.cli.values import at_least, lengths


def add_allow_code(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-code",
        action="store_true",
        help="let a recipe import Python, and a model bring custom code or pickled weights",
    )


def add_recipe_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipe", nargs="?", default="demo", help="a YAML file or a shipped recipe (default: demo)"
    )
    add_run_flags(parser)
    add_allow_code(parser)


def add_fail_on(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--fail-on",
        choices=("unclear", "hurt", "collapsed"),
        help="exit with status 1 on this outcome or a worse one",
    )


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="recipe keys to change")
    parser.add_argument(
        "--reuse",
        metavar="RUN",
        action="append",
        default=[],
        help="take unchanged stages from this run; may be repeated",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace another recipe's results in `output`"
    )
    # The DeepSpeed launcher passes this, and sets LOCAL_RANK too.
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)


def recipe_and_overrides(arguments: argparse.Namespace) -> tuple[str, list[str]]:
    """With no recipe named, the first override lands in the recipe's place."""
    if "=" in arguments.recipe and not os.path.exists(arguments.recipe):
        return "demo", [arguments.recipe, *arguments.overrides]
    return arguments.recipe, arguments.overrides


def add_phrase_flags(parser: argparse.ArgumentParser, *, top: int, ngrams: list[int] | None) -> None:
    """With no `ngrams`, the command chooses them by the data."""
    usual = ",".join(map(str, ngrams)) if ngrams else "2 for pairs, 1,2 for single texts"
    parser.add_argument(
        "--field", metavar="NAME", help="the text column to search (default: the claim or hypothesis)"
    )
    parser.add_argument(
        "--ngrams",
        metavar="N,N",
        type=lengths,
        default=ngrams,
        help=f"the lengths of phrases, in words (default: {usual})",
    )
    parser.add_argument(
        "--top",
        metavar="N",
        type=at_least(1),
        default=top,
        help=f"phrases to show for each label (default: {top})",
    )


def add_model_and_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a classifier's folder or Hub name")
    parser.add_argument("data", help="a file, a saved data set or a Hub id")
    add_allow_code(parser)
