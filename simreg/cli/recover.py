"""Retrain a model's last layer on the biased data, and see how much of its gain is left."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from simreg.cli.analysis_flags import add_models, add_output_flags, checked_plot, short_names
from simreg.cli.data_flags import add_data_flags, read_and_describe, source_from
from simreg.cli.phrase_flags import at_least
from simreg.errors import InputError

if TYPE_CHECKING:
    from simreg.analysis.recover import Recovery
    from simreg.stages.task import Data

    # By model, then by evaluation set.
    Results = dict[str, dict[str, Recovery]]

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
    from simreg.plots import save_figure

    results = _of_models(arguments) if arguments.train else _of_runs(arguments)
    names = short_names(list(results))
    sets: Results = {}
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


def _of_runs(arguments: argparse.Namespace) -> "Results":
    from simreg.analysis.recover import Retrainer
    from simreg.pipeline.finished import models_in, runs_in

    runs, retrainers = [], {}
    for path in arguments.models:
        if not (found := runs_in(path)):
            raise InputError(f"{path} is not a run's folder. For a model, give --train DATA and --eval DATA.")
        runs += found
    for key, run in {run.data_key: run for run in runs}.items():
        data = run.read_data(arguments.allow_code)
        retrainers[key] = Retrainer(data, arguments.rows, arguments.seed, arguments.allow_code)
    results = {
        str(run.model(stage)): sets
        for run in runs
        for stage, sets in retrainers[run.data_key].of_run(run).items()
    }
    return {model: results[model] for model in models_in(arguments.models)}


def _of_models(arguments: argparse.Namespace) -> "Results":
    import numpy as np

    from simreg.analysis.recover import Retrainer, recoveries
    from simreg.pipeline.finished import models_in

    baselines = [arguments.baseline] if arguments.baseline else []
    models, data = models_in([*baselines, *arguments.models]), _read_data(arguments, arguments.eval)
    retrainer = Retrainer(data, arguments.rows, arguments.seed, arguments.allow_code)
    for model in (*baselines, *models):
        retrainer.open(model)
    baseline = retrainer.outcomes(arguments.baseline) if baselines else None
    parts = {name: (name, np.ones(len(examples), dtype=bool)) for name, examples in data.evals.items()}
    return {model: recoveries(retrainer.outcomes(model), baseline, parts) for model in models}


def _read_data(arguments: argparse.Namespace, evals: Sequence[str]) -> "Data":
    from simreg.audit.findings import eval_set
    from simreg.audit.recipe import short_names as set_names
    from simreg.data.reader import with_settings_of
    from simreg.stages.task import Data

    train = read_and_describe(source := source_from(arguments.train, arguments), default_split="train")
    sources = [with_settings_of(source, source_from(path)) for path in evals]
    sets = [eval_set(train, read_and_describe(source)).examples for source in sources]
    return Data(train, dict(zip(set_names(sources), sets, strict=True)))


def _print_recovery(sets: "Results") -> None:
    from simreg.cli.plain_tables import print_table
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
