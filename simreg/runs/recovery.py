"""Bias recovery for finished runs, and for the models that paths stand for."""

from collections.abc import Sequence

import numpy as np

from simreg.diagnosis.analysis.recover import Recoveries, Retrainer, recoveries
from simreg.runs.finished import Run, every_run_in, models_in


def recover_run(run: Run, retrainer: Retrainer) -> Recoveries:
    """By stage: the baseline, as a control, and the main model."""
    wanted = ("baseline", "main") if run.is_one_model else ("baseline",)
    stages = [stage for stage in wanted if stage in run.metrics]
    found = {stage: retrainer.outcomes(str(run.model(stage)), run.model_key(stage)) for stage in stages}
    parts = run.parts(retrainer.data)
    return {stage: recoveries(each, found.get("baseline"), parts) for stage, each in found.items()}


def recover_runs(paths: Sequence[str], most_rows: int, seed: int, allow_code: bool) -> Recoveries:
    """Each run's models are refitted and scored on that run's own data."""
    runs = every_run_in(paths, " For a model, give --train DATA and --eval DATA.")
    retrainers = {
        key: Retrainer(run.read_data(allow_code), most_rows, seed, allow_code)
        for key, run in {run.data_key: run for run in runs}.items()
    }
    results = {
        str(run.model(stage)): sets
        for run in runs
        for stage, sets in recover_run(run, retrainers[run.data_key]).items()
    }
    return {model: results[model] for model in models_in(paths)}


def recover_models(paths: Sequence[str], baseline: str | None, retrainer: Retrainer) -> Recoveries:
    baselines = [baseline] if baseline else []
    models = models_in([*baselines, *paths])
    for model in (*baselines, *models):
        retrainer.open(model)
    before = retrainer.outcomes(baseline) if baseline else None
    parts = {name: (name, np.ones(len(each), dtype=bool)) for name, each in retrainer.data.evals.items()}
    return {model: recoveries(retrainer.outcomes(model), before, parts) for model in models}
