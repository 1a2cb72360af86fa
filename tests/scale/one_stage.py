"""One regularized stage with a fixed guide and split, by the trainer and by a plain PyTorch loop."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from simreg.data.examples import Examples
from simreg.support.ranks import world
from simreg.support.settings import NewModel, Train
from simreg.support.storage.own_files import OwnFiles
from simreg.training.ds_config import DeepSpeedConfig, import_deepspeed
from simreg.training.plan import Plan, Regularization
from simreg.training.schedule import Schedule
from simreg.training.stages.runner import Runner
from simreg.training.stages.stage import Context, Stage
from simreg.training.stages.task import Data, Task
from tests.regularizer import textbook

LAYERS = [(0, 0), (1, 1), (2, 2)]
WEIGHT = 2.0


@dataclass(frozen=True)
class Case:
    # A shipped name, or the content of a user's file.
    deepspeed: str | dict = "zero0"
    target: str = "representations"
    train: dict = field(default_factory=dict)
    precision: str | None = None
    # How many of the 23 rows are regularized.
    biased: int = 13
    model: str | None = None
    weight: float | None = WEIGHT

    @property
    def settings(self):
        return Train(**{"max_steps": 5, "batch_size": 7, "lr": 1e-3, "dropout": 0} | self.train)


def ragged_examples(rows, seed=0):
    """Texts of 1 to 14 words. The first word gives the label away four times in five."""
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=rows)
    cues = np.where(random.random(rows) < 0.8, labels, random.integers(3, size=rows))
    texts = [
        " ".join([f"cue{cue}", *(f"w{n}" for n in random.integers(20, size=random.integers(14)))])
        for cue in cues
    ]
    return texts, [f"class{label}" for label in labels]


def allow_fp16():
    """DeepSpeed turns fp16 down on most CPUs, where torch computes it correctly but slowly."""
    import_deepspeed().get_accelerator().is_fp16_supported = lambda: True


def train_cases(cases, folder):
    """On the first rank, each case's saved weights and its log."""
    world.join()
    allow_fp16()
    results = {}
    for number, (name, case) in enumerate(cases.items()):
        print(name, flush=True)
        trained = train_case(case, Path(folder) / str(number))
        log = (trained.folder / "simreg/log.jsonl").read_text().splitlines()
        results[name] = load_file(trained.folder / "model.safetensors"), [json.loads(line) for line in log]
    return results if world.rank() == 0 else None


def train_case(case, folder):
    config = case.deepspeed
    if isinstance(config, dict):
        config = f"{folder}-rank{world.rank()}.json"
        Path(config).write_text(json.dumps(case.deepspeed))
    task, plan = _task_and_plan(case)
    runner = Runner(task, case.settings, DeepSpeedConfig.open(config, case.precision), OwnFiles(Path(folder)))
    return trained_by(runner, Stage("main", plan))


def trained_by(runner, stage):
    return runner.run(stage, Context(runner.task, runner.settings, runner.trained))


def plain_loop(case):
    """The first and last weights, and each step's loss. Only the data and its order are the trainer's."""
    (task, plan), settings = _task_and_plan(case), case.settings
    guide = plan.regularization.guide().eval()
    torch.manual_seed(settings.seed)
    model = task.model.build(0.0)
    start = {name: value.clone() for name, value in model.state_dict().items()}
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": 0.01 * decays}
        for decays in (True, False)
    ]
    optimizer, losses = torch.optim.AdamW(groups), []
    for step, draw in enumerate(Schedule.of(plan, len(task.gold), settings)):
        inputs, labels = (
            task.model.collator(task.data.train)(draw.rows),
            torch.from_numpy(task.gold[draw.rows]),
        )
        if draw.regularized:
            loss = textbook.textbook_loss(
                model, guide, inputs | {"labels": labels}, LAYERS, case.target, weight=WEIGHT
            )
        else:
            loss = model(**inputs, labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = settings.lr * (1 - step / settings.max_steps)
        optimizer.step()
        losses.append(loss.item())
    return start, model.state_dict(), losses


def _task_and_plan(case):
    texts, labels = ragged_examples(23)
    data = Data(Examples.from_columns("ragged", texts, None, labels), {})
    task = Task.open(data, case.model or NewModel(layers=2, width=16, heads=2), None, allow_code=False)

    def guide():
        with torch.random.fork_rng():
            torch.manual_seed(1)
            return task.model.build(0.0)

    options = {"target": case.target, "layers": LAYERS}
    rows = np.arange(len(texts)) < case.biased
    return task, Plan(regularization=Regularization(guide, None, rows, case.weight, options))
