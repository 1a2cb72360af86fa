"""The commands by job, and the command line that Typer makes of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import typer

from simreg.cli import analysis, datasets, testing, training
from simreg.cli.options import as_command

JOBS: dict[str, list[Callable[..., int | None]]] = {
    "Find and mend what your model leans on": [testing.scan, training.mend],
    "Test a model": [testing.evaluate, testing.swap, testing.predict],
    "Train a new one": [datasets.audit, training.train, training.compare, analysis.report, training.recipes],
    "Mend the data": [datasets.reweight],
    "Look inside a model": [analysis.probe, analysis.recover, analysis.heatmap],
}


def parse(argv: Sequence[str]) -> partial | int:
    """The command with its arguments, or the exit status where Typer has printed the help or an error."""
    calls: list[partial] = []
    settings: dict[str, Any] = {
        "add_completion": False,
        "no_args_is_help": True,
        "rich_markup_mode": "rich",
        "context_settings": {"help_option_names": ["-h", "--help"]},
    }
    app = typer.Typer(
        help="Find the shortcuts that a text classifier has learnt, and train them away.", **settings
    )
    for job, commands in JOBS.items():
        for command in commands:
            app.command(rich_help_panel=job)(as_command(command, calls.append))
    symmetric = typer.Typer(
        help="Make a set in which neither text alone tells the label, or check that a set is one.", **settings
    )
    for step in (datasets.export, datasets.build, datasets.check):
        symmetric.command()(as_command(step, calls.append))
    app.add_typer(symmetric, name="symmetric", rich_help_panel="Mend the data")
    try:
        typer.main.get_command(app).main(_one_value_each(argv), "simreg")
    except SystemExit as end:
        if isinstance(end.__context__, BrokenPipeError):
            raise
        return calls[0] if calls else int(end.code or 0)
    return calls[0]


def _one_value_each(argv: Sequence[str]) -> list[str]:
    """`audit` and `recover` take `--eval A B`, which Typer knows as `--eval A --eval B`."""
    words: list[str] = []
    for word in argv:
        goes_on = argv[0] in ("audit", "recover") and words[-2:-1] == ["--eval"] and not word.startswith("-")
        words += ["--eval", word] if goes_on else [word]
    return words
