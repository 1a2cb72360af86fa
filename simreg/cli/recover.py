"""Retrain a model's last layer on the biased data, and see how much of its gain is left."""

import argparse
import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from simreg.cli.analysis_flags import add_models, add_output_flags, checked_plot, short_names
from simreg.cli.data_flags import add_data_flags, source_from
from simreg.cli.values import at_least
from simreg.errors import InputError

if TYPE_CHECKING:
    from simreg.analysis.recover import Recoveries

EXAMPLES = """\
  simreg recover runs/demo
  simreg recover runs/fever runs/fever-poe --plot recovery.pdf
  simreg recover debiased/ --baseline plain/ --train mnli/train.jsonl --eval mnli/dev.jsonl hans.jsonl --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_models(parser)
    parser.add_argument("--train", metavar="DATA", help="the biased training data (default: the run's)")
    parser.add_argument(
        "--eval",
        metavar="DATA",
        nargs="+",
        action="extend",
        default=[],
        help="sets to score on: paths, or mappings such as '{path: P, labels: [A, B]}'",
    )
    parser.add_argument("--baseline", metavar="MODEL", help="with --train: the model to measure gains from")
    parser.add_argument(
        "--rows",
        type=at_least(10),
        default=10_000,
        metavar="N",
        help="the most to train on (default: 10,000)",
    )
    parser.add_argument("--seed", type=at_least(0), default=0, help="draws those rows")
    add_output_flags(parser)
    add_data_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    plot = checked_plot(arguments)
    if bool(arguments.train) != bool(arguments.eval) or (arguments.baseline and not arguments.train):
        raise InputError(
            "--train and --eval go together, and --baseline needs both. A run needs none of them."
        )

    from simreg.analysis.figures import plot_recovery
    from simreg.analysis.recover import Retrainer, read_sets, recover_models, recover_runs
    from simreg.plots import save_figure

    settings = arguments.rows, arguments.seed, arguments.allow_code
    if arguments.train:
        data = read_sets(source_from(arguments.train, arguments), list(map(source_from, arguments.eval)))
        results = recover_models(arguments.models, arguments.baseline, Retrainer(data, *settings))
    else:
        results = recover_runs(arguments.models, *settings)
    names = short_names(list(results))
    sets: Recoveries = {}
    for model, own in results.items():
        for name, each in own.items():
            sets.setdefault(name, {})[names[model]] = each
    if arguments.json:
        models = {
            model: {name: asdict(each) | {"left": each.left} for name, each in own.items()}
            for model, own in results.items()
        }
        print(json.dumps({"models": models}))
    else:
        _print_recovery(sets)
    if plot:
        save_figure(plot_recovery(sets), plot)


def _print_recovery(sets: "Recoveries") -> None:
    from simreg.cli.printing import print_table
    from simreg.cli.tables import percent

    for name, models in sets.items():
        rows = []
        for model, each in models.items():
            gains = [
                "-" if each.baseline is None else f"{100 * (score - each.baseline):+.1f}"
                for score in (each.before, each.after)
            ]
            left = "-" if each.left is None else f"{each.left:.0%}"
            rows.append([model, f"{each.count:,}", percent(each.before), percent(each.after), *gains, left])
        title = f"{name}: accuracy (%), and gain over the baseline (points)"
        print_table(title, ["", "rows", "as trained", "retrained", "gain", "gain after", "left"], rows)
