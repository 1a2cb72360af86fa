"""The `simreg` command. Each subcommand's module imports its heavy dependencies inside `run`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from simreg.cli.failures import explain_failure
from simreg.errors import InputError, require_posix

JOBS = {
    "mend your model": ("mend",),
    "test a model": ("evaluate", "swap", "predict"),
    "train a new one": ("audit", "train", "compare", "report", "recipes"),
    "mend the data": ("reweight", "symmetric"),
    "look inside a model": ("probe", "recover", "heatmap"),
}
# As a shell reports a command that SIGPIPE ended.
_CLOSED_PIPE = 141


def build_parser() -> argparse.ArgumentParser:
    modules = {name: import_module(f"simreg.cli.{name}") for names in JOBS.values() for name in names}
    summaries = {name: (module.__doc__ or "").strip() for name, module in modules.items()}
    parser = argparse.ArgumentParser(
        prog="simreg",
        description="Find the shortcuts that a text classifier has learnt, and train them away.",
        epilog="\n\n".join(
            f"{job}:" + "".join(f"\n  {name:<11}{summaries[name]}" for name in names)
            for job, names in JOBS.items()
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", help="one of those below"
    )
    for name, module in modules.items():
        command = commands.add_parser(
            name,
            description=summaries[name],
            epilog=f"examples:\n{module.EXAMPLES}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        try:
            return _run(argv)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has had enough, as `head` has. Python flushes both streams again when it exits.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return _CLOSED_PIPE


def _run(argv: Sequence[str] | None) -> int:
    parser = build_parser()
    arguments, extra = parser.parse_known_args(argv)
    # argparse takes no more positional arguments once a flag has come between them.
    if hasattr(arguments, "overrides") and not any(word.startswith("-") for word in extra):
        arguments.overrides = [*arguments.overrides, *extra]
    elif extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    try:
        require_posix()
        return arguments.run(arguments) or 0
    except BrokenPipeError:
        raise
    except KeyboardInterrupt as stop:
        _tell(f"stopped: {str(stop) or 'finished stages are kept.'}")
        return 130
    except InputError as error:
        _tell(f"error: {error}")
        return 2
    except Exception as error:
        if (explanation := explain_failure(error)) is None:
            raise
        _tell(f"error: {explanation}")
        return 1


def _tell(message: str) -> None:
    # Every rank says it: a launcher kills the others as soon as one has failed.
    rank = f"[rank {os.environ['RANK']}] " if int(os.environ.get("WORLD_SIZE", "1")) > 1 else ""
    print(f"{rank}{message}", file=sys.stderr)
