"""How well a Transformer does on one field alone, for the audit."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from simreg.diagnosis.audit import SMALL_MODEL
from simreg.diagnosis.audit.api import Audit
from simreg.diagnosis.audit.recipe import learning_rate
from simreg.diagnosis.audit.results import PRETRAINED, RANDOM, Folds, ModelScores, Score
from simreg.errors import InputError
from simreg.support.ranks import world
from simreg.support.settings import Train
from simreg.support.storage.own_files import OwnFiles
from simreg.training.ds_config import DeepSpeedConfig
from simreg.training.plan import Plan
from simreg.training.stages.runner import Runner
from simreg.training.stages.stage import Context, Stage
from simreg.training.stages.task import Data, Task

_STARTS = {"pretrained": [PRETRAINED], "random": [RANDOM], "both": [PRETRAINED, RANDOM]}


def with_transformers(
    audit: Audit, weights: str, model: str | None, lr: float | None, sample: int, seed: int
) -> Audit:
    """With the scores of `model` added, from "pretrained" or "random" weights, or from "both"."""
    model, examples, role = model or SMALL_MODEL, audit.examples, audit.role
    folds = Folds.by_text(examples.texts_of(role), sample, seed)
    train_rows, test_rows = (folds.rows[part] for part in next(folds.splits()))
    if not len(train_rows):
        raise InputError(
            f"Every row of {examples.name} has the same {examples.field_name(role)}; none can be held out."
        )
    world.join()
    task, added = Task.open(Data(examples, {}), model, None, allow_code=False), {}
    spec, gold = task.model.for_training(task.labels, [role]), task.gold[test_rows]
    plan = Plan(rows=np.isin(np.arange(len(examples)), train_rows))
    settings = Train(lr=lr or learning_rate(model), seed=seed)
    with TemporaryDirectory() as scratch:
        runner = Runner(task, settings, DeepSpeedConfig.open("zero0", None), OwnFiles(Path(scratch)))
        for name in _STARTS[weights]:
            start = spec if name == PRETRAINED else replace(spec, source=None)
            logits = runner.run(Stage(name, plan, model=start), Context(task, settings, {})).logits(
                examples, test_rows
            )
            added[name] = ModelScores(Score.of(gold, np.mean(logits.argmax(axis=1) == gold)), {})
    return replace(audit, models=audit.models | added)
