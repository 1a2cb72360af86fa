"""How well a Transformer does on one field alone, for the audit."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from simreg.audit import SMALL_MODEL
from simreg.audit.api import Audit
from simreg.audit.cheap_models import transformer_models
from simreg.audit.recipe import learning_rate
from simreg.audit.results import PRETRAINED, RANDOM
from simreg.data.examples import Examples, Role
from simreg.ranks import world
from simreg.settings import Train
from simreg.stages.runner import Runner
from simreg.stages.stage import Stage
from simreg.stages.task import Data, Task
from simreg.training.ds_config import DeepSpeedConfig
from simreg.training.plan import Plan

_STARTS = {"pretrained": [PRETRAINED], "random": [RANDOM], "both": [PRETRAINED, RANDOM]}


def with_transformers(
    audit: Audit, weights: str, model: str | None, lr: float | None, sample: int, seed: int
) -> Audit:
    """With the scores of `model` added, from "pretrained" or "random" weights, or from "both"."""
    model, examples = model or SMALL_MODEL, audit.examples
    lr = lr or learning_rate(model)
    train = partial(partial_input_accuracy, examples, field=audit.role, model=model, lr=lr, seed=seed)
    added = transformer_models(examples, audit.role, _STARTS[weights], train, sample, seed)
    return replace(audit, models=audit.models | added)


def partial_input_accuracy(
    examples: Examples,
    *,
    field: Role,
    model: str,
    pretrained: bool,
    train_rows: np.ndarray,
    test_rows: np.ndarray,
    epochs: int = 3,
    lr: float = 2e-4,
    seed: int = 0,
) -> float:
    world.join()
    task = Task.open(Data(examples, {}), model, None, allow_code=False)
    learner = task.model.for_training(task.labels, [field])
    if not pretrained:
        learner = replace(learner, source=None)
    plan = Plan(rows=np.isin(np.arange(len(examples)), train_rows))
    with TemporaryDirectory() as scratch:
        runner = Runner(
            task, Train(epochs=epochs, lr=lr, seed=seed), DeepSpeedConfig.open("zero0", None), Path(scratch)
        )
        logits = runner.run(Stage("one-field", plan, model=learner)).logits(examples, test_rows)
    return float((logits.argmax(axis=1) == task.gold[test_rows]).mean())
