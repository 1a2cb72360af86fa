"""Test whether a saved classifier's answer changes with words that should not matter. It needs no labels."""

import argparse
import json
import sys

from simreg.cli.data_flags import add_data_flags, source_from
from simreg.cli.shared_flags import add_model_and_data
from simreg.cli.values import at_least, not_negative, words_from

EXAMPLES = """\
  simreg swap runs/reviews/model reviews.csv --words countries.txt
  simreg swap runs/reviews/model sentences.txt --words India,Iraq --output swap.html
  simreg swap runs/reviews/model reviews.csv --words countries.txt --max-gap 2
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "--words",
        metavar="FILE",
        type=words_from,
        required=True,
        help="a word, a phrase or a set such as 'he, him, his' on each line; or the words, as A,B. "
        "A word that should change the answer, such as a negation, is a case for `simreg audit --words`",
    )
    parser.add_argument(
        "--max-gap", metavar="POINTS", type=not_negative, help="exit with status 1 if the gap is above this"
    )
    parser.add_argument(
        "--sample",
        metavar="N",
        type=at_least(1),
        help="the most texts to score with every word (default: 100, or fewer if they are long)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")
    parser.add_argument("-o", "--output", metavar="PAGE", help="also write an .html page with a plot")
    parser.add_argument("--overwrite", action="store_true", help="replace the page if it exists")
    add_data_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from simreg.data.writer import check_output

    page = arguments.output and check_output(
        arguments.output, overwrite=arguments.overwrite, suffixes=(".html",)
    )

    from simreg.api.swap import swap
    from simreg.cli.printing import show
    from simreg.storage.files import replacing

    texts = source_from(arguments.data, arguments)
    found = swap(
        arguments.model, texts, arguments.words, sample=arguments.sample, allow_code=arguments.allow_code
    )
    if page:
        with replacing(page) as file:
            file.write(found.to_html())
        print(f"Wrote {page}", file=sys.stderr)
    if arguments.json:
        print(json.dumps(found.to_dict()))
    else:
        show(*str(found).split("\n"))
    if is_above := arguments.max_gap is not None and round(found.gap, 3) > arguments.max_gap:
        print(
            f"failed: the gap of {found.gap:.3f} points is above --max-gap {arguments.max_gap:g}.",
            file=sys.stderr,
        )
    return int(is_above)
