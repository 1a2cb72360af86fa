"""Trains each model of a run once. A stage whose settings match a finished one is taken from there."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from simreg.console import say
from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.models.learner import Learner, predict_logits
from simreg.ranks import world
from simreg.settings import Train
from simreg.stages.task import Task
from simreg.storage.files import drafting, read_json, remove, replacing, write_json
from simreg.storage.layout import LOG_FILE, NOTES, STAGE_FILE, WORK, logits_file, stage_folder
from simreg.training.batches import Batches
from simreg.training.ds_config import DeepSpeedConfig
from simreg.training.loop import Job, fit
from simreg.training.plan import Plan


@dataclass(frozen=True)
class Trained:
    name: str
    learner: Learner
    folder: Path
    # Differs whenever the weights would.
    key: str
    classes: int
    token_budget: int | None = None

    def load(self) -> nn.Module:
        return self.learner.build(None, self.folder)

    def logits(self, examples: Examples, rows: np.ndarray | None = None) -> np.ndarray:
        """Kept beside the model, for later stages, other runs and the report."""
        subject = examples.fingerprint if rows is None else fingerprint(examples.fingerprint, rows)
        path = logits_file(self.folder, subject)
        if world.on_first(path.exists):
            return np.load(path)
        feed = self.learner.feed(examples)
        logits = predict_logits(self.load(), feed, self.classes, self.name, rows, self.token_budget)
        world.on_first(lambda: _write_logits(path, logits))
        return logits


class Stages:
    def __init__(
        self,
        task: Task,
        settings: Train,
        deepspeed: DeepSpeedConfig,
        output: Path,
        reuse: Sequence[Path] = (),
    ) -> None:
        self.task, self.settings = task, settings
        self.trained: dict[str, Trained] = {}
        self._deepspeed, self._output, self._reuse = deepspeed, output, reuse

    def train(
        self,
        name: str,
        learner: Learner | None = None,
        plan: Plan | None = None,
        examples: Examples | None = None,
        depends_on: Any = None,
    ) -> Trained:
        """By default the run's model on its training set. `depends_on` is JSON for what else matters."""
        learner, plan = learner or self.task.model, plan or Plan()
        examples = self.task.data.train if examples is None else examples
        if "weight" in examples.table.column_names:
            own = examples.column("weight").to_numpy()
            plan = replace(plan, weights=own * (1.0 if plan.weights is None else plan.weights))
        settings = self.settings.overridden(plan.train)
        arrays = [
            plan.rows,
            plan.weights,
            plan.regularization and plan.regularization.rows,
            *plan.loss_inputs.values(),
        ]
        key = fingerprint(
            version("simreg"),
            learner.identity(),
            examples.fingerprint,
            # A lower budget is the cure for running out of memory, and must not cost the work done.
            settings.model_dump(exclude={"save_steps", "on_collapse"}) | {"token_budget": None},
            [self._deepspeed.entries, self._deepspeed.precision],
            arrays,
            depends_on,
        )
        folder = stage_folder(self._output, name)
        trained = Trained(name, learner, folder, key, len(self.task.labels), settings.token_budget)
        if not world.on_first(lambda: self._take_finished(trained)):
            work = self._output / WORK / f"{name}-{key[:12]}"
            world.on_first(lambda: work.mkdir(parents=True, exist_ok=True))
            if world.anywhere(not work.is_dir()):
                raise InputError(
                    f"The ranks do not see the same {self._output}, model or data. With several machines, "
                    "put them on a file system that all of them share."
                )
            torch.manual_seed(settings.seed)
            model = learner.build(settings.dropout, plan.start)
            batches = Batches(learner.feed(examples), self.task.gold, plan)
            job = Job(name, batches, settings, self._deepspeed, self._output, work)
            fit(model, job, keep=lambda weights: _save(trained, model, weights, work))
        self.trained[name] = trained
        return trained

    def adopt(self, name: str, learner: Learner, model: nn.Module) -> Trained:
        """Make a model that was trained elsewhere one of this run's."""
        key = fingerprint(learner.identity())
        trained = Trained(name, learner, stage_folder(self._output, name), key, len(self.task.labels))
        if not world.on_first(lambda: self._take_finished(trained)):
            world.on_first(lambda: _save(trained, model, model.state_dict(), None))
        self.trained[name] = trained
        return trained

    def assemble(
        self, name: str, key: str, save: Callable[[Path], None], logits: Mapping[str, np.ndarray]
    ) -> Trained:
        """Keep a model that `save` puts together from others. `logits` are by the examples' fingerprint."""
        folder = stage_folder(self._output, name)

        def write() -> None:
            with _drafting_stage(folder, key) as draft:
                save(draft)
                for subject, values in logits.items():
                    _write_logits(logits_file(draft, subject), values)

        world.on_first(write)
        self.trained[name] = Trained(name, self.task.model, folder, key, len(self.task.labels))
        return self.trained[name]

    def _take_finished(self, wanted: Trained) -> bool:
        if _key_of(wanted.folder) == wanted.key:
            say(f"{wanted.name}: already trained")
            return True
        for run in (self._output, *self._reuse):
            for folder in sorted(run.glob("[!.]*")):
                if _key_of(folder) == wanted.key:
                    with drafting(wanted.folder) as draft:
                        copy = os.link if folder.stat().st_dev == draft.stat().st_dev else shutil.copy2
                        shutil.copytree(folder, draft, copy_function=copy, dirs_exist_ok=True)
                    say(f"{wanted.name}: the same as {folder}")
                    return True
        return False


def fingerprint(*parts: Any) -> str:
    def digest_array(array: np.ndarray) -> str:
        return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=digest_array).encode()).hexdigest()[:32]


def _key_of(folder: Path) -> str | None:
    file = folder / NOTES / STAGE_FILE
    return read_json(file)["key"] if file.is_file() else None


def _write_logits(path: Path, logits: np.ndarray) -> None:
    with replacing(path) as file:
        np.save(file.buffer, logits)


@contextmanager
def _drafting_stage(folder: Path, key: str) -> Iterator[Path]:
    with drafting(folder) as draft:
        (draft / NOTES).mkdir()
        yield draft
        record = {"key": key, "ranks": world.size(), "device": world.device().type}
        write_json(draft / NOTES / STAGE_FILE, record)


def _save(trained: Trained, model: nn.Module, weights: dict[str, torch.Tensor], work: Path | None) -> None:
    with _drafting_stage(trained.folder, trained.key) as draft:
        trained.learner.save(model, weights, draft)
        if work:
            shutil.copy(work / LOG_FILE, draft / NOTES)
    if work:
        remove(work)
