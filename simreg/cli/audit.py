"""Show a data set's shortcuts: give-away phrases, and what a model gets right without reading both texts."""

import argparse
import json
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from simreg.audit import SAMPLE_ROWS, SMALL_MODEL
from simreg.cli.data_flags import add_data_flags, source_from
from simreg.cli.phrase_flags import above_zero, add_phrase_flags, at_least, words_from
from simreg.errors import InputError

if TYPE_CHECKING:
    from simreg.audit.api import Audit
    from simreg.audit.results import ModelScores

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

    from simreg.audit.api import EvalSetError, find_shortcuts
    from simreg.cli.plain_tables import show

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
        audit = replace(audit, models=audit.models | _train_transformers(audit, arguments))
    advice = _advise(audit, arguments.recipe)
    if arguments.json:
        findings = audit.to_dict()
        print(json.dumps(findings | {"verdict": "\n".join([findings["verdict"], *advice])}))
    else:
        for line in (*str(audit).split("\n"), *advice):
            show(line)


def _is_model(path: str) -> bool:
    folder = Path(path).expanduser()
    return any((folder / name).is_file() for name in ("config.json", "adapter_config.json", "run.json"))


def _train_transformers(audit: "Audit", arguments: argparse.Namespace) -> "dict[str, ModelScores]":
    from simreg.audit.cheap_models import transformer_models
    from simreg.audit.recipe import learning_rate
    from simreg.audit.results import PRETRAINED, RANDOM
    from simreg.pipeline.partial_input import partial_input_accuracy

    names = {"pretrained": [PRETRAINED], "random": [RANDOM], "both": [PRETRAINED, RANDOM]}[
        arguments.transformer
    ]
    train = partial(
        partial_input_accuracy,
        audit.examples,
        field=audit.role,
        model=(model := arguments.model or SMALL_MODEL),
        lr=arguments.lr or learning_rate(model),
        seed=arguments.seed,
    )
    return transformer_models(audit.examples, audit.role, names, train, arguments.sample, arguments.seed)


def _advise(audit: "Audit", recipe_path: str | None) -> list[str]:
    """Writes the recipe if one was asked for, and says what to do next."""
    import yaml

    from simreg.audit.recipe import bias_section, is_english, learning_rate
    from simreg.audit.verdict import seen_in_words, shortcuts
    from simreg.storage.files import replacing

    if bias_section(audit) is None:
        return ["No recipe was written."] if recipe_path else []
    advice = []
    if audit.named:
        aim = "To train against the named shortcut"
    elif found := shortcuts(audit):
        aim = f"To train against the shortcut in {seen_in_words(audit, found[0])}"
    else:
        advice.append("To name a shortcut, add --words A,B or --column NAME.")
        aim = "To train against whatever a weak model learns first, which may be the task itself"
    if not recipe_path or not audit.recipe:
        return [
            *advice,
            f"{aim}, {'leave out --phrases-only and ' * (not audit.models)}add --recipe FILE.yaml.",
        ]
    target = Path(recipe_path).expanduser()
    with replacing(target) as file:
        yaml.safe_dump(
            audit.recipe | {"output": f"runs/{target.stem}"}, file, sort_keys=False, allow_unicode=True
        )
    if audit.recipe["data"]["eval"].get("train") == audit.recipe["data"]["train"]:
        advice.append("The recipe scores the training rows; add held-out sets under data.eval.")
    command = f"simreg train {shlex.quote(str(target))}"
    if audit.model != SMALL_MODEL and is_english(audit.examples):
        output = shlex.quote(f"output=runs/{target.stem}-trial")
        trial = f"model={SMALL_MODEL} train.lr={learning_rate(SMALL_MODEL):g} {output}"
        advice.append(f"For a quick trial with a 2-layer BERT, add to the command below: {trial}")
    return [*advice, f"{aim}, run: {command}"]
