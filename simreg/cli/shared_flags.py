"""Arguments that several commands take."""

import argparse
import os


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


def points(text: str) -> float:
    if not 0 <= (value := float(text)) <= 100:
        raise argparse.ArgumentTypeError("must be from 0 to 100")
    return value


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


def add_model_and_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a classifier's folder or Hub name")
    parser.add_argument("data", help="a file, a saved data set or a Hub id")
    add_allow_code(parser)
