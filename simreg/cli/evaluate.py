"""Score a saved classifier on a labelled data set."""

import argparse
import json

from simreg.cli.data_flags import add_data_flags, source_from
from simreg.cli.shared_flags import add_model_and_data

EXAMPLES = """\
  simreg evaluate runs/demo/model demo:dev
  simreg evaluate runs/mnli/model hans.csv --labels entailment,non-entailment --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    add_data_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from simreg.cli.tables import print_scores
    from simreg.pipeline.saved import open_classifier, read_labelled

    source = source_from(arguments.data, arguments)
    examples = read_labelled(arguments.model, source, arguments.allow_code)
    scores = open_classifier(arguments.model, examples, source.labels, arguments.allow_code).scores(examples)
    if arguments.json:
        print(json.dumps(scores))
    else:
        print_scores(source.path, scores)
