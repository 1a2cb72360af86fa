"""Score a saved classifier on a labelled data set, or judge it against another."""

import argparse
import json

from simreg.cli.data_flags import add_data_flags, source_from
from simreg.cli.shared_flags import add_fail_on, add_model_and_data
from simreg.cli.values import points, words_from
from simreg.errors import InputError

EXAMPLES = """\
  simreg evaluate runs/demo/model demo:dev
  simreg evaluate runs/mnli/model hans.csv --labels entailment,non-entailment --json
  simreg evaluate models/new test.csv --against models/current --words she,her --fail-on hurt
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "--words", metavar="A,B", type=words_from, help="score the groups with and without these"
    )
    parser.add_argument(
        "--field", metavar="NAME", help="the text of a pair to look for them in (default: both)"
    )
    parser.add_argument(
        "--column",
        metavar="NAME",
        action="append",
        default=[],
        help="score the groups of this column's values",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    verdict = parser.add_argument_group("the verdict")
    verdict.add_argument("--against", metavar="CURRENT", help="the model that it would replace")
    verdict.add_argument(
        "--metric",
        choices=("accuracy", "balanced_accuracy", "macro_f1", "worst_group"),
        help="what it should gain in (default: worst_group where there are groups, else accuracy)",
    )
    verdict.add_argument(
        "--max-loss",
        metavar="POINTS",
        type=points,
        default=1.5,
        help="what it may cost (default: %(default)s)",
    )
    verdict.add_argument("--balanced", action="store_true", help="count that cost in balanced accuracy")
    add_fail_on(verdict)
    add_data_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.fail_on and not arguments.against:
        raise InputError("--fail-on needs a verdict. Name the model to compare with, in --against.")

    from simreg.api.evaluation import evaluate
    from simreg.cli.tables import print_groups, print_metrics, print_scores, print_verdict

    source = source_from(arguments.data, arguments)
    has_groups = arguments.words is not None or arguments.column
    scores, verdict = evaluate(
        arguments.model,
        source,
        arguments.against,
        words=arguments.words,
        field=arguments.field,
        columns=arguments.column or (arguments.against and not has_groups and arguments.group_column) or (),
        metric=arguments.metric,
        max_loss=arguments.max_loss,
        is_balanced=arguments.balanced,
        allow_code=arguments.allow_code,
    )
    metrics = {stage: {source.path: each} for stage, each in scores.items()}
    if arguments.json:
        print(
            json.dumps(
                scores["main"] | ({"baseline": scores["baseline"]} | verdict.to_json() if verdict else {})
            )
        )
    elif verdict:
        print_metrics(metrics, verdict.finding.metric)
        print_verdict(verdict)
    else:
        print_scores(source.path, scores["main"])
        print_groups(metrics)
    return int(verdict is not None and verdict.is_as_bad_as(arguments.fail_on))
