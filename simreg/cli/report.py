"""Write one HTML page that tells what a run gained, at what cost, and whether the bias is gone."""

import argparse
from pathlib import Path

from simreg.cli.analysis_flags import add_property_flag
from simreg.cli.shared_flags import add_allow_code
from simreg.errors import InputError

EXAMPLES = """\
  simreg report runs/demo
  simreg report runs/fever runs/fever-poe --output fever.html --challenge symmetric
  simreg report runs/fever-comparison --plots figures --format pdf
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="the folder of a run or of a comparison")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="(default: report.html, in RUN if there is one, which replaces the earlier report there)",
    )
    parser.add_argument("--quick", action="store_true", help="run no model: no heat-maps, probes or recovery")
    parser.add_argument(
        "--challenge",
        metavar="NAME",
        help="the evaluation set for figures and examples (default: the hardest)",
    )
    add_property_flag(parser, "by the kind of bias")
    parser.add_argument("--plots", metavar="FOLDER", help="also save each figure there")
    parser.add_argument("--format", choices=("png", "pdf"), default="png", help="for --plots (default: png)")
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")
    add_allow_code(parser)


def run(arguments: argparse.Namespace) -> None:
    from simreg.data.writer import check_output
    from simreg.storage.layout import REPORT_FILE

    is_own = arguments.output is None and len(arguments.runs) == 1
    name = Path(arguments.runs[0], REPORT_FILE) if is_own else arguments.output or REPORT_FILE
    output = check_output(name, overwrite=arguments.overwrite or is_own, suffixes=(".html", ".htm"))
    plots = _checked_folder(arguments)

    from simreg.report.chapter import chapters_of
    from simreg.report.page import save_plots, write_page

    chapters = chapters_of(
        arguments.runs, arguments.challenge, arguments.quick, arguments.property, arguments.allow_code
    )
    write_page(chapters, output)

    from simreg.cli.printing import show
    from simreg.cli.tables import print_verdict

    for chapter in chapters:
        if chapter.answer.verdict:
            print_verdict(chapter.answer.verdict)
        else:
            show(chapter.answer.headline)
        show(*chapter.verdicts)
    show(f"Wrote {output}")
    if plots:
        show(f"Wrote {save_plots(chapters, plots, arguments.format)} figures to {plots}")


def _checked_folder(arguments: argparse.Namespace) -> Path | None:
    if arguments.plots is None:
        return None
    folder = Path(arguments.plots).expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--plots: {folder} is a file, not a folder.")
    if any(folder.glob(f"*-[0-9]*.{arguments.format}")) and not arguments.overwrite:
        raise InputError(f"{folder} holds figures already. Choose another folder, or pass --overwrite.")
    return folder
