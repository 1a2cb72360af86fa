"""Take a shortcut out of a trained classifier, and get one better model or a plain no."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

from simreg.cli.data_flags import add_data_flags, source_from
from simreg.cli.shared_flags import add_fail_on, add_model_and_data, add_run_flags
from simreg.cli.values import points, words_from
from simreg.errors import InputError

EXAMPLES = """\
  simreg mend models/in-production train.csv --eval dev.csv --words she,her,wife
  simreg mend cross-encoder/nli-MiniLM2-L6-H768 mnli.jsonl --eval dev.jsonl --eval hans=hans.jsonl
  simreg mend models/sentiment reviews.csv --swap countries.txt
  simreg mend models/nli mnli.jsonl bias.kind=lexical-overlap method.guide.data=clean.jsonl
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "--eval",
        metavar="[NAME=]FILE",
        action="append",
        default=[],
        help="rows that the model has not seen. The first without a name is the development set, which "
        "chooses and judges; others are only scored (default: a tenth of DATA)",
    )
    shortcut = parser.add_mutually_exclusive_group()
    shortcut.add_argument(
        "--swap",
        metavar="FILE",
        type=words_from,
        help="words that must never change the answer, such as countries; DATA then needs no labels. "
        "A word that should change it, such as a negation, is a case for --words",
    )
    shortcut.add_argument(
        "--words",
        metavar="A,B",
        type=words_from,
        help="the shortcut's words, or a file of them (default: the shortcut that the audit finds)",
    )
    parser.add_argument(
        "--max-loss", metavar="POINTS", type=points, help="the most accuracy that it may cost (default: 1.5)"
    )
    parser.add_argument("-o", "--output", metavar="FOLDER", help="(default: runs/MODEL-mended)")
    add_fail_on(parser)
    add_run_flags(parser)
    add_data_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from simreg.api.training import mend
    from simreg.audit.recipe import as_written, short_names
    from simreg.cli.tables import print_run
    from simreg.data.reader import with_settings_of
    from simreg.recipes.load import with_overrides

    train, named, bare = source_from(arguments.data, arguments), dict[str, Any](), []
    for given in arguments.eval:
        name, path = found.groups() if (found := re.fullmatch(r"([\w.-]+)=(.+)", given)) else (None, given)
        if name is None or os.path.exists(given):
            bare.append(source_from(given))
        elif named.setdefault(name, source := source_from(path)) is not source:
            raise InputError(f"--eval names two sets '{name}'.")
    if bare and "dev" not in named:
        named["dev"] = bare.pop(0)
    for name, source in zip(short_names(bare), bare, strict=True):
        named[name + "-2" * (name in named)] = source
    sets = {name: as_written(with_settings_of(train, each)) for name, each in named.items()}
    stem = (
        Path(arguments.model).parent.name
        if Path(arguments.model).name == "model"
        else Path(arguments.model).name
    )
    entries = {
        "baseline": os.path.expanduser(arguments.model),
        "data": {"train": as_written(train), "eval": sets},
        "output": arguments.output or f"runs/{stem}-mended",
        **({"bias": {"kind": "words", "words": arguments.words}} if arguments.words is not None else {}),
        **({"bias": {"kind": "swaps", "words": arguments.swap}} if arguments.swap is not None else {}),
        **({"max_loss": arguments.max_loss} if arguments.max_loss is not None else {}),
    }
    entries = with_overrides(entries, arguments.overrides)
    finished = mend(
        entries, [Path(run) for run in arguments.reuse], arguments.overwrite, arguments.allow_code
    )
    return print_run(finished, arguments.allow_code, arguments.fail_on)
