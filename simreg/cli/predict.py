"""Write a saved classifier's predictions for a data set, labelled or not."""

import argparse

from simreg.cli.data_flags import add_data_flags, read_and_describe, source_from
from simreg.cli.shared_flags import add_model_and_data

EXAMPLES = """\
  simreg predict runs/demo/model demo:dev
  simreg predict runs/mnli/model test.tsv --output predictions.csv
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "-o",
        "--output",
        default="predictions.jsonl",
        metavar="FILE",
        help=".jsonl, .csv or .tsv (default: %(default)s)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the output file if it exists")
    add_data_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from simreg.data.writer import check_output, write_rows

    check_output(arguments.output, overwrite=arguments.overwrite, reading=arguments.data)

    from simreg.pipeline.saved import open_classifier

    source = source_from(arguments.data, arguments)
    examples = read_and_describe(source, need_labels=False)
    classifier = open_classifier(arguments.model, examples, source.labels, arguments.allow_code)
    write_rows(arguments.output, classifier.predictions(examples), overwrite=arguments.overwrite)
    print(f"Wrote {len(examples):,} predictions to {arguments.output}")
