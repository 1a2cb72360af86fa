"""List the shipped recipes, or print one to edit."""

import argparse

from simreg.errors import InputError, suggest
from simreg.recipes.shipped import shipped_recipes

EXAMPLES = """\
  simreg recipes
  simreg recipes fever > my-fever.yaml
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="the recipe to print")


def run(arguments: argparse.Namespace) -> None:
    recipes = shipped_recipes()
    if arguments.name is None:
        width = max(map(len, recipes))
        for name, text in recipes.items():
            print(f"{name:<{width}}  {text.splitlines()[0].removeprefix('# ')}")
    elif arguments.name in recipes:
        print(recipes[arguments.name], end="")
    else:
        raise InputError(
            f"No shipped recipe is called '{arguments.name}'. {suggest(arguments.name, recipes)}"
        )
