"""Learn a weight for each row, so that give-away phrases no longer point to one label."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from simreg.audit import PENALTY, PHRASES_PER_LABEL
from simreg.cli.data_flags import add_data_flags, source_from
from simreg.cli.shared_flags import add_phrase_flags
from simreg.cli.values import at_least

if TYPE_CHECKING:
    from simreg.data.examples import Examples

EXAMPLES = """\
  simreg reweight fever/train.jsonl --output fever/weighted.jsonl
  simreg reweight mnli/train.jsonl --ngrams 1,2 --penalty 0.1
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a file, a saved data set or a Hub id")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write the rows and weights as .jsonl, .csv or .tsv"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    add_phrase_flags(parser, top=20, ngrams=[2])
    parser.add_argument(
        "--phrases",
        metavar="N",
        type=at_least(1),
        default=PHRASES_PER_LABEL,
        help="phrases to balance for each label (default: %(default)s)",
    )
    parser.add_argument(
        "--penalty",
        type=float,
        default=PENALTY,
        help="higher keeps the weights nearer 1 (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")
    add_data_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from simreg.audit.balance import balance_report
    from simreg.audit.reweight import learn_weights
    from simreg.data.reader import read_and_describe
    from simreg.data.writer import check_output, write_rows

    source = source_from(arguments.data, arguments)
    if arguments.output:
        check_output(arguments.output, overwrite=arguments.overwrite, reading=source.path)
    examples = read_and_describe(source, default_split="train")
    reweighting = learn_weights(
        examples,
        field=arguments.field,
        ngrams=arguments.ngrams,
        phrases=arguments.phrases,
        penalty=arguments.penalty,
    )
    if arguments.output:
        weights = (reweighting.base * reweighting.factors).tolist()
        write_rows(arguments.output, _columns(examples) | {"weight": weights}, overwrite=arguments.overwrite)
    report = balance_report(examples, reweighting, arguments.top)
    if arguments.json:
        print(json.dumps(report))
    else:
        _print_report(report, arguments.output)


def _print_report(report: dict[str, Any], output: str | None) -> None:
    from simreg.cli.printing import print_table, show

    for label, phrases in report["phrases"].items():
        share = report["shares"][label]
        print_table(
            f"p({label} | phrase); the label's share goes from {share['before']:.2f} to {share['after']:.2f}",
            ["phrase", "rows", "before", "after"],
            (
                [row["phrase"], f"{row['count']:,}", f"{row['before']:.2f}", f"{row['after']:.2f}"]
                for row in phrases
            ),
        )
    before, after = report["excess"]["before"], report["excess"]["after"]
    show(
        "For these phrases, the likeliest label's p exceeds its share on average by "
        f"{before:.3f} before and {after:.3f} after."
    )
    show(
        f"The largest weight is {report['max_weight']:.1f}, and the {report['count']:,} rows "
        f"are worth {report['effective_count']:,.0f} of equal weight."
    )
    show(f"Wrote {output}." if output else "To save the rows with their weights, add --output FILE.")


def _columns(examples: "Examples") -> dict[str, Any]:
    from simreg.data.columns import self_explaining
    from simreg.data.examples import ROLES

    texts = dict(zip(self_explaining(examples.fields), ROLES, strict=False))
    sources = {"row": "row", **texts, **{name: name for name in ("label", *examples.groups)}}
    return {name: examples.column(source).to_pylist() for name, source in sources.items()}
