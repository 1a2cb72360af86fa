"""Make an evaluation set in which neither text alone tells the label, or check that a set is one."""

import argparse
import json
import shlex
import sys
from typing import Any

from simreg.cli.data_flags import add_data_flags, source_from
from simreg.cli.values import at_least
from simreg.console import say

EXAMPLES = """\
  simreg symmetric export fever/dev.jsonl --output sheet.csv --rows 200
  simreg symmetric build sheet.csv --output symmetric.jsonl
  simreg symmetric check symmetric.jsonl
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(dest="step", required=True, metavar="STEP")
    export, build, check = (
        steps.add_parser(name, help=step.__doc__, description=step.__doc__) for name, step in _STEPS.items()
    )
    for step in (export, check):
        step.add_argument("data", help="a file, a saved data set or a Hub id")
        add_data_flags(step)
    for step in (export, build):
        step.add_argument("-o", "--output", metavar="FILE", required=True, help="a .csv, .tsv or .jsonl file")
        step.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    export.add_argument(
        "--rows", metavar="N", type=at_least(1), default=200, help="rows to draw (default: 200)"
    )
    export.add_argument("--seed", type=at_least(0), default=0, help="draws the rows")
    export.add_argument(
        "--opposites", metavar="A,B", help="the two labels that are opposites, if there are more"
    )
    build.add_argument("filled", metavar="sheet", help="the filled sheet")
    build.add_argument("--encoding", metavar="NAME", help="the encoding of the sheet (default: UTF-8)")
    build.add_argument("--quoting", choices=("csv", "none"), help="whether quotes enclose cells, or are text")
    check.add_argument("--json", action="store_true", help="print JSON in place of the table")


def run(arguments: argparse.Namespace) -> None:
    _STEPS[arguments.step](arguments)


def _export(arguments: argparse.Namespace) -> None:
    """Write a sheet in which a person adds the opposite claim and evidence to each row."""
    from simreg.audit.sheet import blank_sheet, opposite_labels
    from simreg.audit.symmetry import require_pairs
    from simreg.data.reader import read_and_describe
    from simreg.data.wording import count_of, printable
    from simreg.data.writer import check_output, write_rows

    source = source_from(arguments.data, arguments)
    check_output(arguments.output, overwrite=arguments.overwrite, reading=source.path)
    examples = read_and_describe(source)
    require_pairs(examples)
    opposites = opposite_labels(examples, arguments.opposites and arguments.opposites.split(","))
    for label, count in examples.label_counts().items():
        if label not in opposites:
            print(
                f"  not drawn from: {count_of(count, 'row')} of {printable(label)}, which has no opposite",
                file=sys.stderr,
            )
    sheet = blank_sheet(examples, opposites, arguments.rows, arguments.seed)
    write_rows(arguments.output, sheet, overwrite=arguments.overwrite)
    print(
        f"Wrote {count_of(len(sheet['row']), 'row')} to {arguments.output}. In each row, write:\n"
        "  opposite_claim     a claim on which the old evidence gives the opposite verdict\n"
        "  opposite_evidence  evidence that turns the verdict round on both the old claim and the new\n"
        f"Then run: simreg symmetric build {shlex.quote(arguments.output)} --output symmetric.jsonl"
    )


def _build(arguments: argparse.Namespace) -> None:
    """Cross each filled row of a sheet into four labelled pairs."""
    from simreg.audit.sheet import crossed_pairs
    from simreg.data.wording import count_of, printable
    from simreg.data.writer import check_output, write_rows

    sheet = source_from(arguments.filled, arguments)
    check_output(arguments.output, overwrite=arguments.overwrite, reading=sheet.path)
    pairs, notes = crossed_pairs(sheet)
    for note in notes:
        say(printable(f"{sheet.path}: {note}"))
    write_rows(arguments.output, pairs, overwrite=arguments.overwrite)
    count = len(pairs["label"])
    print(
        f"Wrote {count_of(count, 'pair')}, from {count_of(count // 4, 'filled row')}, to {arguments.output}."
    )


def _check(arguments: argparse.Namespace) -> None:
    """Check that every text of a set occurs equally often with every label."""
    from simreg.audit.symmetry import check_symmetry
    from simreg.data.reader import read_and_describe

    report = check_symmetry(read_and_describe(source_from(arguments.data, arguments)))
    if arguments.json:
        print(json.dumps(report))
    else:
        _print_report(report)


def _print_report(report: dict[str, Any]) -> None:
    from simreg.cli.printing import print_table, show
    from simreg.data.wording import count_of, listing

    print_table(
        "Texts that do not occur equally often with every label",
        ["field", "texts", "unbalanced", "ceiling", "first at rows"],
        (
            [
                name,
                f"{field['texts']:,}",
                f"{field['unbalanced']:,}",
                f"{field['ceiling']:.1%}",
                listing(field["first_rows"]),
            ]
            for name, field in report["fields"].items()
        ),
    )
    if pairs := report["conflicts"]["pairs"]:
        rows = listing(report["conflicts"]["first_rows"])
        show(f"More than one label is given to {count_of(pairs, 'pair')}, first at rows {rows}.")
    if report["symmetric"]:
        show(f"Symmetric: no model that sees one field alone can beat chance ({report['chance']:.1%}).")
    else:
        show(
            "Not symmetric. The ceiling is the best that a model could score from that field alone; "
            f"in a symmetric set it is chance ({report['chance']:.1%})."
        )


_STEPS = {"export": _export, "build": _build, "check": _check}
