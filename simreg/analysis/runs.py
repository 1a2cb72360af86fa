"""Finished runs, read back: their models, their scores and the data that they were made with."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from simreg.data.labels import match_labels
from simreg.errors import InputError
from simreg.pipeline.inputs import read_data
from simreg.pipeline.run_folder import read_run
from simreg.pipeline.scores import Metrics
from simreg.pipeline.summary import CONFLICTING
from simreg.recipes.load import validate_recipe
from simreg.recipes.schema import development_set
from simreg.training.files import read_json
from simreg.training.layout import METRICS_FILE, NOTES, RUN_FILE, STAGE_FILE, logits_file, stage_folder
from simreg.training.stages import fingerprint
from simreg.training.task import Data


@dataclass(frozen=True)
class Run:
    folder: Path
    # As stored. Reading it imports none of the Python that it may name.
    recipe: dict[str, Any]
    inputs: dict[str, str]
    metrics: Metrics

    @classmethod
    def open(cls, folder: Path) -> Self:
        record = read_run(folder)
        if not (folder / METRICS_FILE).is_file():
            raise InputError(f"{folder} has not finished. Run its `simreg train` command again to finish it.")
        return cls(folder, record["recipe"], record["inputs"], read_json(folder / METRICS_FILE))

    @property
    def development(self) -> str:
        return development_set(self.recipe["data"]["eval"])

    @property
    def bias(self) -> dict[str, Any]:
        return self.recipe["bias"] or {}

    @property
    def is_planted(self) -> bool:
        return f"{self.development}/anti-biased" in self.metrics["main"]

    @cached_property
    def data_key(self) -> str:
        """Equal for runs that were trained and scored on the same rows."""
        files = {name: digest for name, digest in self.inputs.items() if name.startswith("data.")}
        planting = [self.bias.get(key) for key in ("kind", "prevalence", "strength")]
        return fingerprint(files, self.is_planted and planting)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        names = read_json(self.model("main") / "config.json")["id2label"]
        return tuple(names[str(index)] for index in range(len(names)))

    def model(self, stage: str) -> Path:
        return stage_folder(self.folder, stage)

    def model_key(self, stage: str) -> str:
        """Equal for the copies of one model that the runs of a comparison share."""
        return read_json(self.model(stage) / NOTES / STAGE_FILE)["key"]

    def read_data(self, allow_code: bool) -> Data:
        """With its planted tokens, and only if the files are as they were."""
        bias = self.recipe["bias"] if self.is_planted else None
        recipe = validate_recipe(self.recipe | {"method": "none", "bias": bias}, allow_code=allow_code)
        try:
            data = read_data(recipe)
        except InputError as error:
            raise InputError(
                f"Cannot read the data of {self.folder} (relative paths start where it was trained): {error}"
            ) from None
        sets = {"data.train": data.train} | {f"data.eval.{name}": each for name, each in data.evals.items()}
        for key, examples in sets.items():
            if self.inputs[key] != examples.fingerprint:
                raise InputError(f"{examples.name} has changed since {self.folder} was trained.")
        return recipe.bias.plant(data) if recipe.bias else data

    def logits(self, stage: str, data: Data, name: str) -> np.ndarray:
        """What the stage gave on an evaluation set when the run was scored."""
        if not (file := logits_file(self.model(stage), data.evals[name].fingerprint)).is_file():
            raise InputError(f"The predictions of {self.model(stage)} on {name} are gone from {file.parent}.")
        return np.load(file)

    def right(self, stage: str, data: Data, name: str) -> np.ndarray:
        match = match_labels(data.evals[name], self.labels)
        return match.predicted_ids(self.logits(stage, data, name)) == match.gold_ids

    def parts(self, data: Data) -> dict[str, tuple[str, np.ndarray]]:
        """By name, an evaluation set and which of its rows: each whole, and where the bias model errs."""
        parts = {name: (name, np.ones(len(each), dtype=bool)) for name, each in data.evals.items()}
        has_judge = "bias" in self.metrics and not self.is_planted
        if has_judge and (wrong := ~self.right("bias", data, self.development)).any():
            parts[CONFLICTING.format(self.development)] = (self.development, wrong)
        return parts


def runs_in(path: str | Path) -> list[Run]:
    """The run in a run's folder, the finished ones in a comparison's, and none for anything else."""
    folder = Path(path).expanduser()
    if (folder / RUN_FILE).is_file():
        return [Run.open(folder)]
    found = [file.parent for file in sorted(folder.glob(f"*/seed-*/{RUN_FILE}"))]
    return [Run.open(each) for each in [each for each in found if (each / METRICS_FILE).is_file()] or found]


def models_in(paths: Sequence[str]) -> list[str]:
    """A run stands for its baseline and its main model. A baseline that runs share is listed once."""
    models: dict[str, str] = {}
    for path in paths:
        if not (runs := runs_in(path)):
            models.setdefault(os.path.realpath(path), path)
        for run in runs:
            if "baseline" in run.metrics:
                models.setdefault(run.model_key("baseline"), str(run.model("baseline")))
            models.setdefault(os.path.realpath(run.model("main")), str(run.model("main")))
    return list(dict.fromkeys(models.values()))
