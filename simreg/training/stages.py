"""Trains each model of a run once. A stage whose settings match a finished one is taken from there."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from simreg.data.examples import Examples
from simreg.settings import Train
from simreg.training import world
from simreg.training.batches import Batches
from simreg.training.ds_config import DeepSpeedConfig
from simreg.training.files import draft_of, publish, read_json, remove, write_json
from simreg.training.inference import predict_logits
from simreg.training.layout import LOG_FILE, NOTES, STAGE_FILE, WORK, stage_folder
from simreg.training.learner import Learner
from simreg.training.loop import Job, fit
from simreg.training.plan import Plan
from simreg.training.progress import say
from simreg.training.task import Task


@dataclass(frozen=True)
class Trained:
    name: str
    learner: Learner
    folder: Path
    # Differs whenever the weights would.
    key: str
    classes: int

    def load(self) -> nn.Module:
        return self.learner.build(None, self.folder)

    def logits(self, examples: Examples, rows: np.ndarray | None = None) -> np.ndarray:
        """Kept beside the model, for later stages, other runs and the report."""
        subject = examples.fingerprint if rows is None else fingerprint(examples.fingerprint, rows)
        path = self.folder / NOTES / f"logits-{subject}.npy"
        if world.on_first(path.exists):
            return np.load(path)
        logits = predict_logits(self.load(), self.learner.feed(examples), self.classes, self.name, rows)

        def keep() -> None:
            draft = path.with_suffix(".part.npy")
            np.save(draft, logits)
            draft.replace(path)

        world.on_first(keep)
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
        """By default the run's model on its training set. `depends_on` is JSON for what the arguments hide."""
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
            settings.model_dump(exclude={"save_steps"}),
            [self._deepspeed.entries, self._deepspeed.precision],
            arrays,
            depends_on,
        )
        trained = Trained(name, learner, stage_folder(self._output, name), key, len(self.task.labels))
        if not world.on_first(lambda: self._take_finished(trained)):
            work = self._output / WORK / f"{name}-{key[:12]}"
            world.on_first(lambda: work.mkdir(parents=True, exist_ok=True))
            torch.manual_seed(settings.seed)
            model = learner.build(settings.dropout, plan.start)
            batches = Batches(learner.feed(examples), self.task.gold, plan)
            weights = fit(model, Job(name, batches, settings, self._deepspeed, work))
            world.on_first(lambda: _save(trained, model, weights, work))
        self.trained[name] = trained
        return trained

    def adopt(self, name: str, learner: Learner, model: nn.Module) -> Trained:
        """Make a model that was trained elsewhere one of this run's."""
        key = fingerprint(learner.identity())
        trained = Trained(name, learner, stage_folder(self._output, name), key, len(self.task.labels))
        world.on_first(
            lambda: self._take_finished(trained) or _save(trained, model, model.state_dict(), None)
        )
        self.trained[name] = trained
        return trained

    def _take_finished(self, wanted: Trained) -> bool:
        if _key_of(wanted.folder) == wanted.key:
            say(f"{wanted.name}: already trained")
            return True
        for run in (self._output, *self._reuse):
            for folder in sorted(run.glob("[!.]*")):
                if _key_of(folder) == wanted.key:
                    draft = draft_of(wanted.folder)
                    same_disk = folder.stat().st_dev == draft.stat().st_dev
                    shutil.copytree(
                        folder,
                        draft,
                        copy_function=os.link if same_disk else shutil.copy2,
                        dirs_exist_ok=True,
                    )
                    publish(draft, wanted.folder)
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


def _save(trained: Trained, model: nn.Module, weights: dict[str, torch.Tensor], work: Path | None) -> None:
    draft = draft_of(trained.folder)
    trained.learner.save(model, weights, draft)
    (draft / NOTES).mkdir()
    if work:
        shutil.copy(work / LOG_FILE, draft / NOTES)
    write_json(draft / NOTES / STAGE_FILE, {"key": trained.key})
    publish(draft, trained.folder)
    if work:
        remove(work)
