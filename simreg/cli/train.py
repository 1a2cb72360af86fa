"""Run every stage of a recipe and print the table of results and the verdict."""

import argparse
from pathlib import Path

from simreg.cli.shared_flags import add_fail_on, add_recipe_arguments, recipe_and_overrides
from simreg.errors import InputError

EXAMPLES = """\
  simreg train demo
  simreg train fever.yaml method.weight=100 output=runs/fever-100 --reuse runs/fever
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    add_fail_on(parser)
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="check the recipe, and list its stages with what would be reused",
    )


def run(arguments: argparse.Namespace) -> int:
    from simreg.recipes.load import load_recipe

    recipe = load_recipe(*recipe_and_overrides(arguments), allow_code=arguments.allow_code)
    if arguments.fail_on and not recipe.baseline:
        raise InputError("--fail-on needs a verdict, and that needs a baseline. Set baseline=true.")

    from simreg.api.training import finish
    from simreg.cli.tables import print_run, print_stages
    from simreg.pipeline.run import Pipeline
    from simreg.ranks import world

    pipeline = Pipeline.checked(recipe, [Path(run) for run in arguments.reuse], arguments.allow_code)
    if arguments.dry_run:
        stages = list(pipeline.dry_run(arguments.overwrite))
        pipeline.explain_unused(pipeline.runner.reuse)
        if world.rank() == 0:
            print_stages(stages, pipeline.runner)
        return 0
    finished = finish(pipeline, arguments.overwrite, arguments.allow_code)
    return print_run(finished, arguments.allow_code, arguments.fail_on)
