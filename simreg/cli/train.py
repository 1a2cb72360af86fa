"""Run every stage of a recipe and print the table of results and the verdict."""

import argparse
from pathlib import Path

from simreg.cli.shared_flags import add_recipe_arguments, recipe_and_overrides

EXAMPLES = """\
  simreg train demo
  simreg train fever.yaml method.weight=100 output=runs/fever-100 --reuse runs/fever
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="check the recipe, and list its stages with what would be reused",
    )


def run(arguments: argparse.Namespace) -> None:
    from simreg.recipes.load import load_recipe

    recipe = load_recipe(*recipe_and_overrides(arguments), allow_code=arguments.allow_code)

    from simreg.api.training import finish
    from simreg.cli.tables import print_metrics, print_stages, print_verdict
    from simreg.pipeline.run import Pipeline
    from simreg.ranks import world
    from simreg.storage.layout import REPORT_FILE

    pipeline = Pipeline.checked(recipe, [Path(run) for run in arguments.reuse], arguments.allow_code)
    if arguments.dry_run:
        stages = list(pipeline.dry_run(arguments.overwrite))
        if world.rank() == 0:
            print_stages(stages, pipeline.runner)
        return
    finished = finish(pipeline, arguments.overwrite, arguments.allow_code)
    if world.rank() == 0:
        print_metrics(finished.metrics, finished.metric)
        print(f"The model is in {Path(recipe.output) / 'model'}")
        if not finished.is_one_model:
            print("It is two models, so from_pretrained cannot open it. Use simreg predict or evaluate.")
        if (report := finished.folder / REPORT_FILE).is_file():
            print(f"The report is {report}")
        if verdict := finished.verdict(arguments.allow_code):
            print_verdict(verdict)
