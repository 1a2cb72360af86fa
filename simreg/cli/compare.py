"""Run a recipe over methods, seeds and swept keys, and recommend a setting."""

import argparse
from pathlib import Path
from typing import Any

from simreg.cli.shared_flags import add_recipe_arguments, recipe_and_overrides
from simreg.errors import InputError, suggest

EXAMPLES = """\
  simreg compare demo output=runs/methods --methods simreg,poe,confreg
  simreg compare fever.yaml --sweep method.weight=1,10,100 --sweep method.tokens=all,mean --seeds 0
  simreg compare fever.yaml --methods 'poe,{name: simreg, combine: poe}' --sweep 'method.layers=[1],[1,2]'
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument(
        "--methods", default="", metavar="A,B", help="names or method sections (default: the recipe's)"
    )
    parser.add_argument("--seeds", default="0,1,2", metavar="0,1", help="(default: %(default)s)")
    parser.add_argument(
        "--sweep",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="a recipe key and its values; may be repeated",
    )
    parser.add_argument(
        "--dev", metavar="NAME", help="the evaluation set to choose by (default: `dev`, or the first)"
    )
    parser.add_argument(
        "--max-loss",
        type=float,
        metavar="POINTS",
        help="the most accuracy that the recommended setting may lose on that set "
        "(default: the recipe's max_loss, or 1.5)",
    )


def run(arguments: argparse.Namespace) -> None:
    from simreg.pipeline.grid import build_grid
    from simreg.recipes.load import read_recipe
    from simreg.settings import development_set

    entries = read_recipe(*recipe_and_overrides(arguments), default_output="runs/{}-comparison")
    sweeps = {}
    for sweep in arguments.sweep:
        key, _, values = sweep.partition("=")
        if not values or key in sweeps:
            raise InputError(
                f"--sweep {sweep}: give each key once, with its values, as in method.weight=1,10."
            )
        sweeps[key] = _values(values, "--sweep")
    seeds = _values(arguments.seeds, "--seeds")
    settings = build_grid(
        entries, _values(arguments.methods, "--methods"), sweeps, seeds, arguments.allow_code
    )
    names = list(settings[0].recipes[0].data.eval)
    development = arguments.dev or development_set(names)
    if development not in names:
        raise InputError(
            f"--dev: the recipe has no evaluation set '{development}'. {suggest(development, names)}"
        )

    from simreg.cli.printing import print_table, show
    from simreg.pipeline.compare import run_grid
    from simreg.pipeline.summary import Comparison
    from simreg.ranks import world
    from simreg.report.comparison import tables, write_comparison

    output, reuse = Path(str(entries["output"])).expanduser(), [Path(run) for run in arguments.reuse]
    results = run_grid(settings, output, reuse, arguments.overwrite, arguments.allow_code)
    if world.rank() == 0:
        comparison = Comparison.of(settings, results, development, arguments.max_loss, arguments.allow_code)
        for title, table in tables(comparison).items():
            print_table(title, *table)
        show(comparison.advice)
        print(f"Wrote {', '.join(map(str, write_comparison(comparison, output)))}")


def _values(text: str, flag: str) -> list[Any]:
    from simreg.recipes.yaml_text import parse_yaml

    return parse_yaml(f"[{text}]", f"{flag} {text}")
