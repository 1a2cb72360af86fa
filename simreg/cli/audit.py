"""Show a data set's shortcuts: give-away phrases, and what a model gets right without reading both texts."""

import argparse
import json
import shlex
from pathlib import Path

from simreg.audit import SAMPLE_ROWS, SMALL_MODEL
from simreg.cli.data_flags import add_data_flags, source_from
from simreg.cli.shared_flags import add_phrase_flags
from simreg.cli.values import above_zero, at_least, words_from
from simreg.errors import InputError

_OPTIONS = ("words", "column", "field", "ngrams", "top", "phrases_only", "sample", "seed", "model", "lr")

EXAMPLES = """\
  simreg audit fever/train.jsonl
  simreg audit fever/train.jsonl --eval fever/dev.jsonl fever/symmetric.jsonl --recipe fever.yaml
  simreg audit mnli/train.jsonl --eval '{path: hans.csv, labels: [entailment, non-entailment]}'
  simreg audit comments.csv --words she,her,wife --recipe comments.yaml
  simreg audit fever/train.jsonl --transformer both
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a file, a saved data set or a Hub id")
    # So that `simreg audit MODEL DATA` gets an answer.
    parser.add_argument("second", nargs="?", help=argparse.SUPPRESS)
    parser.add_argument(
        "--eval",
        metavar="OTHER",
        nargs="+",
        action="extend",
        default=[],
        help="sets to try the same shortcuts on: paths, or mappings such as '{path: P, labels: [A, B]}'",
    )
    parser.add_argument(
        "--words",
        metavar="A,B",
        type=words_from,
        help="name a shortcut by its words and phrases, or by a file with one on each line",
    )
    parser.add_argument("--column", metavar="NAME", help="name a shortcut by a column, such as a source")
    add_phrase_flags(parser, top=10, ngrams=None)
    parser.add_argument("--phrases-only", action="store_true", help="train no model")
    parser.add_argument(
        "--sample",
        metavar="N",
        type=at_least(10),
        default=SAMPLE_ROWS,
        help="the most rows for a model (default: 50,000)",
    )
    parser.add_argument("--seed", type=at_least(0), default=0, help="draws the sample and the folds")
    parser.add_argument(
        "--transformer",
        choices=("pretrained", "random", "both"),
        help="also train --model on the field alone, from these weights",
    )
    parser.add_argument(
        "--model",
        help="the model for --recipe (default: one that reads the data's language) and for --transformer "
        f"(default: {SMALL_MODEL})",
    )
    parser.add_argument(
        "--lr", type=above_zero, help="its learning rate (default: 2e-4 for the 2-layer BERT, else 2e-5)"
    )
    parser.add_argument(
        "--recipe", metavar="FILE", help="write a training recipe for the shortcut that is found"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the recipe if it exists")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")
    add_data_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from simreg.data.writer import check_output

    if arguments.second or _is_model(arguments.data):
        paths = [arguments.data, arguments.second or "DATA"]
        model, data = map(shlex.quote, reversed(paths) if _is_model(paths[1]) else paths)
        raise InputError(
            f"The audit reads one data set, and no model; other sets go after --eval. To mend a model, run: "
            f"simreg mend {model} {data}. To test it, run: simreg evaluate {model} {data} --words A,B"
        )
    if arguments.phrases_only and (arguments.recipe or arguments.transformer):
        raise InputError("--phrases-only trains no model, so it cannot go with --recipe or --transformer.")
    if arguments.recipe:
        check_output(arguments.recipe, overwrite=arguments.overwrite, suffixes=(".yaml", ".yml"))

    from simreg.audit.advice import advise
    from simreg.audit.api import EvalSetError, find_shortcuts
    from simreg.cli.printing import show

    try:
        audit = find_shortcuts(
            source_from(arguments.data, arguments),
            eval=[source_from(path) for path in arguments.eval],
            **{option: getattr(arguments, option) for option in _OPTIONS},
        )
    except EvalSetError as error:
        if "in a recipe" not in str(error):
            raise
        raise InputError(
            f"{error} Flags apply to the first data set only; for this one, write the recipe's keys "
            "as --eval '{path: FILE, KEY: VALUE}'."
        ) from None
    except InputError as error:
        if Path(arguments.data).exists() or arguments.data.count("/") > 1 or Path(arguments.data).suffix:
            raise
        raise InputError(
            f"{error} If it is a model, run: simreg mend {shlex.quote(arguments.data)} DATA"
        ) from None
    if arguments.transformer:
        from simreg.pipeline.partial_input import with_transformers

        audit = with_transformers(
            audit, arguments.transformer, arguments.model, arguments.lr, arguments.sample, arguments.seed
        )
    advice = advise(audit, arguments.recipe)
    if arguments.json:
        findings = audit.to_dict()
        print(json.dumps(findings | {"verdict": "\n".join([findings["verdict"], *advice])}))
    else:
        show(*str(audit).split("\n"), *advice)


def _is_model(path: str) -> bool:
    folder = Path(path).expanduser()
    return any((folder / name).is_file() for name in ("config.json", "adapter_config.json", "run.json"))
