"""Write a data set again, labelled or not, with a saved classifier's predictions added."""

import argparse

from simreg.cli.data_flags import add_data_flags, source_from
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

    from simreg.pipeline.saved import predictions

    table = predictions(arguments.model, source_from(arguments.data, arguments), arguments.allow_code)
    columns = table.astype(object).where(table.notna(), None).to_dict("list")
    write_rows(arguments.output, columns, overwrite=arguments.overwrite)
    print(f"Wrote {len(table):,} predictions to {arguments.output}")
