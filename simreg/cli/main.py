"""The `simreg` command. Each subcommand's module imports its heavy dependencies inside `run`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from simreg.errors import InputError

COMMANDS = ("train", "evaluate", "predict", "audit", "reweight", "symmetric")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="simreg", description="Find the shortcuts in a text classification data set and train them away."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"simreg.cli.{name}")
        summary = (module.__doc__ or "").strip()
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"examples:\n{module.EXAMPLES}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        arguments.run(arguments)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0
