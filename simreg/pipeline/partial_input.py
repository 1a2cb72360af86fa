"""How well a Transformer does on one field alone, for the audit."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from simreg.data.examples import Examples, Role
from simreg.ranks import world
from simreg.settings import Train
from simreg.stages.runner import Runner
from simreg.stages.stage import Stage
from simreg.stages.task import Data, Task
from simreg.training.ds_config import DeepSpeedConfig
from simreg.training.plan import Plan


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
