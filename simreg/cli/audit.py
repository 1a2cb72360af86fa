"""Show a data set's shortcuts: give-away phrases, and what a model gets right without reading both texts."""

import argparse
import json
import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from simreg.cli.data_flags import add_data_flags, read_and_describe, source_from
from simreg.cli.phrase_flags import above_zero, add_phrase_flags, at_least
from simreg.console import say
from simreg.errors import InputError

if TYPE_CHECKING:
    from simreg.audit.findings import Findings
    from simreg.audit.results import EvalSet, ModelScores
    from simreg.data.examples import Examples, Role
    from simreg.data.source import DataSource

_SMALL_MODEL = "google/bert_uncased_L-2_H-128_A-2"

EXAMPLES = """\
  simreg audit fever/train.jsonl
  simreg audit fever/train.jsonl --eval fever/dev.jsonl fever/symmetric.jsonl --recipe fever.yaml
  simreg audit mnli/train.jsonl --eval '{path: hans.csv, labels: [entailment, non-entailment]}'
  simreg audit fever/train.jsonl --transformer both
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a file, a saved data set or a Hub id")
    parser.add_argument(
        "--eval",
        metavar="OTHER",
        nargs="+",
        action="extend",
        default=[],
        help="sets to try the same shortcuts on: paths, or mappings such as '{path: P, labels: [A, B]}'",
    )
    add_phrase_flags(parser, top=10)
    parser.add_argument("--phrases-only", action="store_true", help="train no model")
    parser.add_argument(
        "--sample",
        metavar="N",
        type=at_least(10),
        default=50_000,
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
        default=_SMALL_MODEL,
        help="the model for --transformer and --recipe (default: %(default)s)",
    )
    parser.add_argument(
        "--lr", type=above_zero, help="its learning rate (default: 2e-4 for the default model, else 2e-5)"
    )
    parser.add_argument(
        "--recipe", metavar="FILE", help="write a training recipe for the shortcut that is found"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the recipe if it exists")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")
    add_data_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from simreg.data.reader import with_columns_of
    from simreg.data.writer import check_output

    if arguments.phrases_only and (arguments.recipe or arguments.transformer):
        raise InputError("--phrases-only trains no model, so it cannot go with --recipe or --transformer.")
    if arguments.recipe:
        check_output(arguments.recipe, overwrite=arguments.overwrite, suffixes=(".yaml", ".yml"))
    source = source_from(arguments.data, arguments)
    eval_sources = [with_columns_of(source, source_from(path)) for path in arguments.eval]
    examples = read_and_describe(source, default_split="train")
    role = examples.field_role(arguments.field)
    if "weight" in examples.table.column_names:
        say("  the audit counts every row once, whatever its weight")

    from simreg.audit.findings import Findings, give_aways
    from simreg.audit.verdict import sees, shortcuts, verdict
    from simreg.cli.audit_tables import print_findings

    evals = _read_evals(examples, eval_sources)
    phrases = give_aways(examples, role, arguments.ngrams, arguments.top, evals)
    models = {}
    if not arguments.phrases_only:
        from simreg.audit.cheap_models import cheap_models

        models = cheap_models(examples, evals, arguments.sample, arguments.seed)
    if arguments.transformer:
        models |= _train_transformers(examples, role, arguments)
    findings = Findings(examples, evals, role, arguments.ngrams, phrases, models)
    paragraphs = verdict(findings)
    if advice := _advise(findings, source, eval_sources, arguments):
        paragraphs.append(advice)
    if arguments.json:
        found = [sees(findings, model) for model in shortcuts(findings)]
        print(json.dumps({**findings.as_json(), "shortcuts": found, "verdict": "\n".join(paragraphs)}))
    else:
        print_findings(findings, paragraphs)


def _read_evals(examples: "Examples", sources: "list[DataSource]") -> "dict[str, EvalSet]":
    from simreg.audit.findings import eval_set
    from simreg.audit.recipe import short_names

    evals = {}
    for name, source in zip(short_names(sources), sources, strict=True):
        try:
            evals[name] = eval_set(examples, read_and_describe(source))
        except InputError as error:
            if "in a recipe" not in str(error):
                raise
            raise InputError(
                f"{error} Flags apply to the first data set only; for this one, write the recipe's keys "
                "as --eval '{path: FILE, KEY: VALUE}'."
            ) from None
        if folding := evals[name].match.describe():
            say(f"  {folding}")
    return evals


def _train_transformers(
    examples: "Examples", role: "Role", arguments: argparse.Namespace
) -> "dict[str, ModelScores]":
    from simreg.audit.cheap_models import transformer_models
    from simreg.audit.results import PRETRAINED, RANDOM
    from simreg.pipeline.partial_input import partial_input_accuracy

    names = {"pretrained": [PRETRAINED], "random": [RANDOM], "both": [PRETRAINED, RANDOM]}[
        arguments.transformer
    ]
    train = partial(
        partial_input_accuracy,
        examples,
        field=role,
        model=arguments.model,
        lr=_learning_rate(arguments),
        seed=arguments.seed,
    )
    return transformer_models(examples, role, names, train, arguments.sample, arguments.seed)


def _learning_rate(arguments: argparse.Namespace) -> float:
    """The rate that suits the two-layer model is ten times the usual one for fine-tuning."""
    return arguments.lr or (2e-4 if arguments.model == _SMALL_MODEL else 2e-5)


def _advise(
    findings: "Findings",
    source: "DataSource",
    eval_sources: "list[DataSource]",
    arguments: argparse.Namespace,
) -> str:
    """Writes the recipe if one was asked for, and says what to do next."""
    from simreg.audit.recipe import bias_section, recipe_text
    from simreg.audit.verdict import seen_in_words, shortcuts
    from simreg.storage.files import replacing

    if not (found := shortcuts(findings)):
        return "No recipe was written." if arguments.recipe else ""
    aim = f"To train against the shortcut in {seen_in_words(findings, found[0])}"
    if not arguments.recipe:
        return f"{aim}, add --recipe FILE.yaml."
    target, bias = Path(arguments.recipe).expanduser(), bias_section(findings, found[0])
    train = source.model_copy(update={"split": findings.examples.split})
    with replacing(target) as file:
        file.write(
            recipe_text(bias, train, eval_sources, arguments.model, _learning_rate(arguments), target.stem)
        )
    caution = (
        ""
        if eval_sources
        else "The recipe scores only the training rows; add held-out sets under data.eval. "
    )
    return f"{caution}{aim}, run: simreg train {shlex.quote(str(target))}"
